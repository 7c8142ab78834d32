//! The real daemon, with the default settings, loses no job and no line.
#![cfg(target_os = "linux")]

use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, kill_process, kill_process_group};
use support::{Client, PATIENCE, Process, Signal, eventually, get, ms};

/// The first process and its successors. Dropping it kills them all.
struct Daemon {
    first: Process,
    current: Pid,
    output: PipeReader,
    http: SocketAddr,
    lines: SocketAddr,
}

impl Daemon {
    fn start() -> Self {
        let (output, stdout) = io::pipe().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_daemon"));
        command.env("LAMEDUCK_ADDR", "127.0.0.1:0").env("DAEMON_LINES_ADDR", "127.0.0.1:0");
        command.env("LAMEDUCK_RELOAD_SIGNAL", "SIGHUP").env("RUST_LOG", "info");
        let first = Process::spawn(command.stdout(stdout).process_group(0));
        first.await_log("] ready");
        Self {
            http: first.await_log("listening on http://").parse().unwrap(),
            lines: first.await_log("listener \"lines\" on ").parse().unwrap(),
            current: Pid::from_raw(first.id() as i32).unwrap(),
            first,
            output,
        }
    }

    fn signal(&self, signal: Signal) {
        kill_process(self.current, signal).unwrap();
    }

    fn reload(&mut self) {
        const DONE: &str = "reloaded: process ";
        let earlier = self.first.log().matches(DONE).count();
        self.signal(Signal::HUP);
        let successor =
            || self.first.log().split(DONE).nth(earlier + 1)?.split(' ').next()?.parse().ok();
        eventually("a successor takes over", || successor().is_some());
        self.current = Pid::from_raw(successor().unwrap()).unwrap();
    }

    /// Waits until all `processes` have stopped cleanly, and adds up their jobs.
    fn jobs_done(&mut self, processes: usize) -> u64 {
        assert!(self.first.wait().success());
        assert_eq!(self.first.log().matches("nothing was abandoned").count(), processes);
        let output = io::read_to_string(&self.output).unwrap();
        assert_eq!(output.lines().count(), processes);
        let count = |line: &str| line.strip_suffix(" jobs done").unwrap().parse::<u64>().unwrap();
        output.lines().map(count).sum()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_raw(self.first.id() as i32).unwrap(), Signal::KILL);
    }
}

fn connect(addr: SocketAddr) -> BufReader<TcpStream> {
    let stream = TcpStream::connect(addr).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    BufReader::new(stream)
}

fn ask(connection: &mut BufReader<TcpStream>, line: &str) -> String {
    connection.get_mut().write_all(line.as_bytes()).unwrap();
    let mut answer = String::new();
    connection.read_line(&mut answer).unwrap();
    answer
}

/// Calls `send` again and again while `action` runs, and returns how often.
fn while_sending(mut send: impl FnMut() + Send, action: impl FnOnce()) -> u64 {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let must_stop = AtomicBool::new(false);
    thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let mut sent = 0;
            while !must_stop.load(Ordering::Relaxed) {
                send();
                sent += 1;
                thread::sleep(ms(5));
            }
            sent
        });
        let stop = StopOnDrop(&must_stop);
        action();
        drop(stop);
        sender.join().unwrap()
    })
}

fn post_job(addr: SocketAddr) {
    assert_eq!(Client::connect(addr).post("/jobs", "a job").unwrap().status, 202);
}

/// Pings on a new connection and on one that is kept, which is replaced only after a `bye`.
fn pinger(addr: SocketAddr) -> impl FnMut() + Send {
    let mut kept = connect(addr);
    move || {
        assert_eq!(ask(&mut connect(addr), "ping\n"), "pong\n");
        let mut answer = ask(&mut kept, "ping\n");
        if answer == "bye\n" {
            kept = connect(addr);
            answer = ask(&mut kept, "ping\n");
        }
        assert_eq!(answer, "pong\n");
    }
}

#[test]
fn the_pool_the_main_loop_and_the_line_protocol_answer() {
    let mut daemon = Daemon::start();
    assert!(get(daemon.http, "/status").text().starts_with("jobs: 0 in all"));
    let mut idle = connect(daemon.lines);
    assert_eq!(ask(&mut idle, "ping\r\n"), "pong\n");
    assert_eq!(ask(&mut idle, "pang\n"), "error: the only command is ping\n");
    let answer = ask(&mut connect(daemon.lines), &"x".repeat(1024));
    assert_eq!(answer, "error: the line is too long\n");

    (0..100).for_each(|_| post_job(daemon.http));
    daemon.signal(Signal::INT);
    assert_eq!(io::read_to_string(idle).unwrap(), "bye\n");
    assert_eq!(daemon.jobs_done(1), 100);
}

#[test]
#[ignore = "slow"]
fn a_drain_with_routing_eight_seconds_late_loses_no_job_and_no_line() {
    let mut daemon = Daemon::start();
    let (http, mut jobs) = (daemon.http, 0);
    // The jobs stop first, so that only the lines keep the listeners open after that.
    let pings = while_sending(pinger(daemon.lines), || {
        jobs = while_sending(
            || post_job(http),
            || {
                thread::sleep(ms(500));
                daemon.signal(Signal::TERM);
                thread::sleep(Duration::from_secs(8));
            },
        );
        thread::sleep(Duration::from_secs(5));
    });
    assert_eq!(daemon.jobs_done(1), jobs);
    println!("{jobs} jobs and {} lines", pings * 2);
}

#[test]
#[ignore = "slow"]
fn ten_reloads_lose_no_job_and_no_line() {
    let mut daemon = Daemon::start();
    let (http, mut jobs) = (daemon.http, 0);
    let pings = while_sending(pinger(daemon.lines), || {
        jobs = while_sending(
            || post_job(http),
            || {
                for _reload in 0..10 {
                    daemon.reload();
                    thread::sleep(ms(400));
                }
            },
        );
    });
    daemon.signal(Signal::INT);
    assert_eq!(daemon.jobs_done(11), jobs);
    println!("{jobs} jobs and {} lines", pings * 2);
}
