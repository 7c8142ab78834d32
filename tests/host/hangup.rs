//! What SIGHUP does under a supervisor, and in a terminal.

use std::process::{Command, Stdio};

use lameduck::{Config, Lifecycle, Server};
use support::{Signal, get};

use crate::programs::{hello, program, routes};
use crate::service::Service;

fn assert_is_ignored_under_supervisord(command: &mut Command) {
    command.env("LAMEDUCK_ADDR", "127.0.0.1:0").env("SUPERVISOR_ENABLED", "1");
    let service = Service::start(command, Stdio::null());
    service.signal(Signal::HUP);
    service.await_log("SIGHUP is ignored");
    assert_eq!(get(service.addr(), "/readyz").status, 200);
}

#[test]
fn under_a_supervisor_that_cannot_reload_run_ignores_it() {
    assert_is_ignored_under_supervisord(&mut Command::new(hello()));
}

#[test]
fn under_a_supervisor_that_cannot_reload_the_long_form_ignores_it() {
    assert_is_ignored_under_supervisord(&mut program(|| {
        let config = Config::from_env()?;
        let life = Lifecycle::new(&config);
        life.drain_on_signals()?;
        let server = Server::bind(&config, &life)?;
        server.serve(routes())?;
        Ok(life.wait())
    }));
}

#[test]
fn a_reload_signal_that_the_supervisor_cannot_follow_stops_the_start() {
    for (platform, advice) in [("supervisord", "restart the service"), ("systemd", "Type=notify")] {
        let mut command = Command::new(hello());
        command.env("LAMEDUCK_ADDR", "127.0.0.1:0").env("LAMEDUCK_RELOAD_SIGNAL", "SIGHUP");
        let mut service = Service::spawn(command.env("LAMEDUCK_PLATFORM", platform), Stdio::null());
        assert_eq!(service.wait(), Some(1));
        assert!(service.await_log("LAMEDUCK_RELOAD_SIGNAL can't work here").contains(advice));
    }
}

/// A shell in a container inherits the variables that show the container's platform.
#[test]
#[ignore = "needs script"]
fn a_terminal_that_hangs_up_starts_the_drain_even_on_a_platform() {
    let folder = tempfile::TempDir::new().unwrap();
    let log = folder.path().join("log");
    let mut terminal = Command::new("script");
    terminal.args(["-qc", &format!("exec {:?} 2>{log:?}", hello()), "/dev/null"]);
    terminal.env("LAMEDUCK_ADDR", "127.0.0.1:0").env("LAMEDUCK_PLATFORM", "kubernetes");
    terminal.env("LAMEDUCK_DRAIN_MIN", "0").env("SHELL", "/bin/sh");
    let terminal = Service::spawn(&mut terminal, Stdio::piped());
    let has_logged = |text| std::fs::read_to_string(&log).is_ok_and(|log| log.contains(text));
    support::eventually("it is ready", || has_logged("] ready"));
    terminal.signal(Signal::KILL);
    support::eventually("it drains", || has_logged("nothing was abandoned"));
}
