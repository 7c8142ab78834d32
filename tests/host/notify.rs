//! What is sent to `NOTIFY_SOCKET`. The test takes the place of systemd.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::{Command, Stdio};

use lameduck::{Config, Lifecycle, Response, Server};
use support::{PATIENCE, Signal, eventually, get, ms};
use tempfile::TempDir;

use crate::programs::{hello, install, install_script, program, routes};
use crate::service::Service;

struct Manager(UnixDatagram);

impl Manager {
    /// Listens at a name in the abstract namespace, and has `command` notify it.
    fn of(command: &mut Command) -> Self {
        let name = format!("lameduck-test-{}", fastrand::u64(..));
        command.env("NOTIFY_SOCKET", format!("@{name}")).env("LAMEDUCK_ADDR", "127.0.0.1:0");
        command.env_remove("SYSTEMD_EXEC_PID");
        command.env("LAMEDUCK_DRAIN_MIN", "0").env("LAMEDUCK_DRAIN_QUIET", "0");
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name).unwrap());
        Self(socket.unwrap())
    }

    fn next_within(&self, timeout: std::time::Duration) -> Option<String> {
        let mut buffer = [0; 4096];
        self.0.set_read_timeout(Some(timeout)).unwrap();
        let length = self.0.recv(&mut buffer).ok()?;
        Some(String::from_utf8_lossy(&buffer[..length]).into())
    }

    #[track_caller]
    fn next(&self) -> String {
        self.next_within(PATIENCE).expect("a notification comes")
    }
}

#[test]
fn each_state_is_reported_in_order() {
    let mut command = Command::new(hello());
    let manager = Manager::of(&mut command);
    let mut service = Service::spawn(&mut command, Stdio::null());
    assert_eq!(manager.next(), "STATUS=warming up");
    assert_eq!(manager.next(), format!("READY=1\nMAINPID={}\nSTATUS=serving", service.current));
    assert_eq!(get(service.addr(), "/").status, 200);
    service.stop();
    assert_eq!(manager.next(), "STOPPING=1\nEXTEND_TIMEOUT_USEC=90000000\nSTATUS=draining");
}

#[test]
fn a_process_that_is_not_its_units_own_neither_takes_the_unit_over_nor_stops_it() {
    for variable in ["SUPERVISOR_ENABLED", "SYSTEMD_EXEC_PID"] {
        let mut command = Command::new(hello());
        let can_reload = variable != "SUPERVISOR_ENABLED";
        let manager =
            Manager::of(command.envs(can_reload.then_some(("LAMEDUCK_RELOAD_SIGNAL", "SIGHUP"))));
        let mut service = Service::start(command.env(variable, "1"), Stdio::null());
        if can_reload {
            service.reload();
        }
        service.stop();
        let all = Vec::from_iter(std::iter::from_fn(|| manager.next_within(ms(1)))).join("\n");
        assert!(all.contains("READY=1"), "{variable}: {all}");
        for forbidden in ["MAINPID", "STOPPING", "RELOADING"] {
            assert!(!all.contains(forbidden), "{variable}: {all}");
        }
    }
}

#[test]
fn sighup_reloads_the_long_form_with_no_setting() {
    let mut command = program(|| {
        let config = Config::from_env()?;
        let life = Lifecycle::new(&config);
        life.drain_on_signals()?;
        let server = Server::bind(&config, &life)?;
        server.serve(routes())?;
        Ok(life.wait())
    });
    let _manager = Manager::of(&mut command);
    let mut service = Service::start(&mut command, Stdio::null());
    service.reload();
    assert_eq!(get(service.addr(), "/pid").text(), service.current.to_string());
}

#[test]
fn nothing_is_reported_if_the_platform_is_set_to_none() {
    let mut command = Command::new(hello());
    let manager = Manager::of(command.env("LAMEDUCK_PLATFORM", "none"));
    Service::start(&mut command, Stdio::null()).stop();
    assert_eq!(manager.next_within(ms(1)), None);
}

#[test]
fn a_reload_changes_the_main_process_and_a_failed_one_says_why() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("app");
    install(&path, hello());
    let mut command = Command::new(&path);
    let manager = Manager::of(command.env("LAMEDUCK_RELOAD_SIGNAL", "SIGHUP"));
    let mut service = Service::start(&mut command, Stdio::null());
    while !manager.next().starts_with("READY=1") {}

    service.reload();
    assert!(manager.next().starts_with("RELOADING=1\nMONOTONIC_USEC="));
    // First from the old process, which never says that it stops, and then from the new one.
    assert_eq!(manager.next(), format!("MAINPID={}\nREADY=1\nSTATUS=serving", service.current));
    assert_eq!(manager.next(), format!("READY=1\nMAINPID={}\nSTATUS=serving", service.current));

    install_script(&path, "exit 3");
    service.signal(Signal::HUP);
    assert!(manager.next().starts_with("RELOADING=1"));
    let failure = manager.next();
    assert!(failure.starts_with("READY=1\nSTATUS=the reload failed"), "{failure}");
    assert!(failure.contains("exit status: 3"), "{failure}");

    std::fs::remove_file(&path).unwrap();
    service.signal(Signal::HUP);
    assert!(manager.next().starts_with("RELOADING=1"));
    assert!(manager.next().contains("No such file"));

    install_script(&path, "exec sleep 600");
    let successor = service.logs_after(" as process ", || service.signal(Signal::HUP));
    service.stop();
    assert!(!std::path::Path::new("/proc").join(successor).exists());
}

#[test]
fn the_watchdog_is_fed_only_while_liveness_passes() {
    let mut command = program(|| {
        let config = Config::from_env()?;
        let life = Lifecycle::new(&config);
        let server = Server::bind(&config, &life)?;
        let stuck = life.clone();
        server.serve(routes().get("/hang", move |_| {
            std::mem::forget(stuck.watchdog("job", ms(1)));
            Ok(Response::text("hanging"))
        }))?;
        Ok(life.wait())
    });
    let manager = Manager::of(command.env("WATCHDOG_USEC", "200000"));
    let service = Service::start(&mut command, Stdio::null());
    for _ping in 0..3 {
        while manager.next() != "WATCHDOG=1" {}
    }
    get(service.addr(), "/hang");
    eventually("liveness fails", || get(service.addr(), "/livez").status != 200);
    eventually("the pings end", || manager.next_within(ms(400)).is_none());
}

#[test]
fn a_socket_that_nobody_listens_on_stops_nothing() {
    let mut command = Command::new(hello());
    drop(Manager::of(&mut command));
    let mut service = Service::start(&mut command, Stdio::null());
    service.await_log("can't notify systemd");
    assert_eq!(get(service.addr(), "/").status, 200);
    service.stop();
}
