//! Under a real supervisord.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use lameduck::{Config, Lifecycle, Response, Server};
use support::load::{Traffic, under_load_of};
use support::{Client, Signal, await_all_read, eventually, ms};
use tempfile::TempDir;

use crate::programs::{free_addr, hello, program, routes, shipped};
use crate::service::Service;

struct Supervisord {
    service: Service,
    config: PathBuf,
    folder: TempDir,
}

impl Supervisord {
    fn start(program: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let config = folder.path().join("supervisord.conf");
        let text = format!(
            "[supervisord]\nnodaemon=true\nlogfile=%(here)s/log\npidfile=%(here)s/pid\n\
             childlogdir=%(here)s\n[unix_http_server]\nfile=%(here)s/control\n\
             [supervisorctl]\nserverurl=unix://%(here)s/control\n[rpcinterface:supervisor]\n\
             supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface\n{program}"
        );
        fs::write(&config, text).unwrap();
        let mut command = Command::new("supervisord");
        command.arg("-c").arg(&config).stdout(Stdio::null());
        let supervisord =
            Self { service: Service::spawn(&mut command, Stdio::null()), config, folder };
        eventually("the program runs", || supervisord.log().contains("entered RUNNING state"));
        supervisord
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    fn restart(&self, name: &str) -> Duration {
        let (start, mut command) = (Instant::now(), Command::new("supervisorctl"));
        let output = command.arg("-c").arg(&self.config).args(["restart", name]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        start.elapsed()
    }
}

impl Drop for Supervisord {
    /// Its programs have process groups of their own, so only it can end them.
    fn drop(&mut self) {
        self.service.signal(Signal::TERM);
        self.service.wait();
    }
}

#[test]
#[ignore = "needs supervisord"]
fn restarts_on_supervisords_socket_lose_nothing() {
    let addr = free_addr();
    let replacements =
        [("/usr/local/bin/hello", hello().to_str().unwrap()), ("0.0.0.0:8080", &addr.to_string())];
    let supervisord = Supervisord::start(&shipped("supervisord/hello.conf", &replacements));
    let mut idle = Client::connect(addr);
    assert_eq!(idle.get("/").unwrap().status, 200);
    let restart_both = || {
        for name in ["hello:hello_0", "hello:hello_1"] {
            println!("restarting {name} took {:.2?}", supervisord.restart(name));
        }
    };
    let tally = under_load_of(Traffic::Hello, || addr, restart_both);
    println!("{tally}");
    assert_eq!(tally.failures, [""; 0]);
    assert_eq!(supervisord.log().matches("(exit status 0)").count(), 2, "{}", supervisord.log());
}

/// Nothing holds the socket here, so connections are refused between the two processes.
#[test]
#[ignore = "needs supervisord"]
fn a_plain_program_ends_cleanly_before_sigkill_although_traffic_never_stops() {
    let addr = free_addr();
    let supervisord = Supervisord::start(&format!(
        "[program:hello]\ncommand={}\nenvironment=LAMEDUCK_ADDR=\"{addr}\"\n",
        hello().display()
    ));
    let restart = || println!("the restart took {:.2?}", supervisord.restart("hello"));
    println!("{}", under_load_of(Traffic::Hello, || addr, restart));
    let log = supervisord.log();
    assert!(log.contains("stopped: hello (exit status 0)") && !log.contains("SIGKILL"), "{log}");
}

#[test]
#[ignore = "needs supervisord"]
fn a_request_of_15_s_is_cut_in_time_for_the_hooks() {
    let command = program(|| {
        let config = Config::from_env()?;
        let life = Lifecycle::new(&config);
        life.drain_on_signals()?;
        life.on_stop("mark", |_| Ok(fs::write(std::env::var("MARK")?, "")?));
        let server = Server::bind(&config, &life)?;
        server.serve(routes().get("/slow", |_| {
            thread::sleep(ms(15_000));
            Ok(Response::text("late"))
        }))?;
        Ok(life.wait())
    });
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let words = Vec::from_iter(words.map(|word| word.to_str().unwrap())).join(" ");
    let (is_program, addr) = (command.get_envs().next().unwrap().0.display(), free_addr());
    let supervisord = Supervisord::start(&format!(
        "[program:slow]\ncommand={words}\n\
         environment={is_program}=1,LAMEDUCK_ADDR=\"{addr}\",MARK=\"%(here)s/mark\"\n"
    ));
    let mut client = Client::connect(addr);
    client.send_get("/slow").unwrap();
    await_all_read(addr);
    // This stops the program at once, where `supervisorctl` can take seconds to start.
    supervisord.service.signal(Signal::TERM);
    eventually("the program ends", || supervisord.log().contains("stopped: slow"));

    assert!(client.reply().is_err());
    let log = supervisord.log();
    assert!(log.contains("stopped: slow (exit status 1)") && !log.contains("SIGKILL"), "{log}");
    assert!(supervisord.folder.path().join("mark").exists());
}
