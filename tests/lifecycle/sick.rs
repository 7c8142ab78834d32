//! A process whose logger blocks or panics, or whose warm-up hangs, still drains.

use std::io::{self, BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, Termination};
use std::sync::Mutex;
use std::thread;

use lameduck::{Lifecycle, Router, Server, State};
use rustix::io::ioctl_fionbio;
use rustix::process::{Pid, kill_process};
use support::{App, Client, Signal, Testbed, child, config, eventually, get, ms};

struct Logger(fn(&log::Record<'_>));

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0(record);
    }

    fn flush(&self) {}
}

fn install(logger: &'static Logger) {
    log::set_logger(logger).unwrap();
    log::set_max_level(log::LevelFilter::Info);
}

fn send_bad_request(addr: SocketAddr) {
    assert_eq!(
        Client::connect(addr).send("nonsense\r\n\r\n").unwrap().reply().unwrap().status,
        400
    );
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn with_stderr_on_a_full_pipe_probes_are_answered_and_sigterm_drains() {
    let (reader, mut writer) = io::pipe().unwrap();
    let mut command = Command::new(Testbed::path());
    command.env("LAMEDUCK_ADDR", "127.0.0.1:0").env("RUST_LOG", "info");
    command.env("LAMEDUCK_DRAIN_MIN", "0").env("LAMEDUCK_DRAIN_QUIET", "0");
    let mut server = KillOnDrop(command.stderr(writer.try_clone().unwrap()).spawn().unwrap());
    let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
    let addr = lines.find_map(|line| line.split_once("listening on http://")?.1.parse().ok());
    let addr: SocketAddr = addr.unwrap();
    lines.find(|line| line.ends_with("] ready")).unwrap();

    ioctl_fionbio(&writer, true).unwrap();
    while writer.write(b"x").is_ok() {}
    ioctl_fionbio(&writer, false).unwrap();

    send_bad_request(addr);
    assert_eq!(["/livez", "/readyz", "/"].map(|path| get(addr, path).status), [200; 3]);
    kill_process(Pid::from_child(&server.0), Signal::TERM).unwrap();
    eventually("the process exits", || server.0.try_wait().unwrap().is_some());
    assert!(server.0.wait().unwrap().success());
}

#[test]
fn a_logger_that_panics_stops_neither_the_server_nor_the_drain() {
    let mut process = child::spawn(|| {
        install(&Logger(|_| std::panic::resume_unwind(Box::new("the pipe is closed"))));
        let app = App::start(config(), Router::new().get("/", |_| Err("on purpose".into())));
        app.life.on_drain("registry", |_| Err("refused".into()));
        app.life.on_stop("pool", |_| Ok(writeln!(io::stderr(), "the pool is closed")?));
        send_bad_request(app.addr);
        assert_eq!(["/readyz", "/"].map(|path| get(app.addr, path).status), [200, 500]);
        app.life.drain();
        assert!(app.life.wait().is_clean());
    });
    assert!(process.wait().success());
    process.await_log("the pool is closed");
}

#[test]
fn lines_that_a_blocked_logger_has_no_room_for_are_counted() {
    const LINES: usize = 10_000;
    let mut process = child::spawn(|| {
        static BLOCKED: Mutex<()> = Mutex::new(());
        install(&Logger(|record| {
            drop(BLOCKED.lock());
            eprintln!("{}", record.args());
        }));
        let (life, blocked) = (Lifecycle::new(&config()), BLOCKED.lock());
        (0..LINES).for_each(|_| life.note("a note"));
        drop(blocked);
        thread::sleep(support::PATIENCE);
    });
    process.await_log("log lines were dropped");
    let log = process.log();
    let dropped = log.lines().find_map(|line| line.split_once(" log lines")?.0.parse().ok());
    let dropped: usize = dropped.unwrap();
    eventually("each line is logged or counted", || {
        process.log().matches("a note").count() + dropped == LINES
    });
    assert!(process.is_running());
}

#[test]
fn a_note_that_is_made_just_before_the_exit_reaches_a_slow_logger() {
    let mut process = child::spawn(|| {
        install(&Logger(|record| {
            thread::sleep(ms(20));
            eprintln!("{}", record.args());
        }));
        let life = Lifecycle::new(&config());
        life.drain();
        life.wait();
        life.note("the last note");
    });
    assert!(process.wait().success());
    process.await_log("the last note");
}

#[test]
#[cfg(feature = "tracing")]
fn a_tracing_subscriber_that_blocks_stops_neither_the_hooks_nor_the_drain() {
    use tracing::span::{Attributes, Id};
    use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

    struct Blocks;

    impl<S: tracing::Subscriber> Layer<S> for Blocks {
        fn on_new_span(&self, _: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
            eprintln!("the subscriber blocks");
            thread::sleep(support::PATIENCE * 2);
        }
    }

    let mut process = child::spawn(|| {
        let subscriber = tracing_subscriber::registry().with(Blocks);
        tracing::subscriber::set_global_default(subscriber).unwrap();
        let app = App::start(config(), Router::new());
        app.life.on_stop("pool", |_| Ok(()));
        app.life.drain();
        assert!(app.life.wait().is_clean());
    });
    assert!(process.wait().success());
    process.await_log("the subscriber blocks");
}

#[test]
fn a_second_ctrl_c_ends_a_warm_up_that_hangs_after_its_clean_up() {
    let mut process = child::spawn(|| {
        let life = Lifecycle::new(&config());
        life.drain_on_signals().unwrap();
        let _server = Server::bind(&config(), &life).unwrap();
        life.on_stop("pool", |_| Ok(writeln!(io::stderr(), "the pool is closed")?));
        eprintln!("warming up");
        thread::sleep(support::PATIENCE * 2);
    });
    process.await_log("warming up");
    process.signal(Signal::INT);
    process.await_log("the pool is closed");
    assert!(process.is_running());
    process.signal(Signal::INT);
    assert_eq!(process.wait().signal(), Some(Signal::INT.as_raw()));
}

#[test]
fn sigterm_ends_a_warm_up_that_hangs_after_its_clean_up() {
    let mut process = child::spawn(|| {
        let life = Lifecycle::new(&config().grace(ms(2000)));
        life.drain_on_signals().unwrap();
        let _server = Server::bind(&config(), &life).unwrap();
        life.on_stop("pool", |_| Ok(writeln!(io::stderr(), "the pool is closed")?));
        eprintln!("warming up");
        thread::sleep(support::PATIENCE * 2);
    });
    process.await_log("warming up");
    process.signal(Signal::TERM);
    assert_eq!(process.wait().signal(), Some(Signal::TERM.as_raw()));
    process.await_log("the pool is closed");
}

#[test]
fn an_unclean_report_from_main_says_what_was_abandoned_with_no_logger() {
    let mut process = child::spawn(|| {
        let life = Lifecycle::new(&config().grace(ms(100)));
        let _hold = life.hold("job 7");
        life.drain();
        assert_eq!(life.wait().report(), ExitCode::FAILURE);
    });
    assert!(process.wait().success());
    assert_eq!(process.await_log("Abandoned: "), "the hold `job 7`");
}

#[test]
fn ctrl_c_does_not_end_a_program_that_has_its_report() {
    let mut process = child::spawn(|| {
        let life = Lifecycle::new(&config());
        life.drain_on_signals().unwrap();
        signal_hook::low_level::raise(Signal::INT.as_raw()).unwrap();
        life.wait();
        signal_hook::low_level::raise(Signal::INT.as_raw()).unwrap();
        thread::sleep(ms(1000));
        assert_eq!(life.state(), State::Stopped);
    });
    assert!(process.wait().success());
}
