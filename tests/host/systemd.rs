//! The units of `examples/systemd`, under a real systemd.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use support::load::{Traffic, under_load_of};
use support::{Client, PATIENCE, Process, Testbed, await_all_read, eventually, get, ms};
use tempfile::TempDir;

use crate::programs::{
    DRAIN_MIN, free_addr, hello, install, install_script, let_load_run, shipped,
};

/// The options that only the system's manager can apply. The limits on system calls stay.
const NEEDS_PRIVILEGE: [&str; 4] = ["DynamicUser", "Protect", "Private", "CapabilityBoundingSet"];

pub struct Systemd {
    namespaces: Process,
    pub addr: SocketAddr,
    pub binary: PathBuf,
    folder: TempDir,
}

impl Systemd {
    /// Starts the example's service, with these lines added to it.
    pub fn start(has_socket_unit: bool, lines: &str) -> Self {
        Self::start_program(hello(), has_socket_unit, lines)
    }

    pub fn start_program(program: &Path, has_socket_unit: bool, lines: &str) -> Self {
        let (folder, addr) = (TempDir::new().unwrap(), free_addr());
        let (units, binary) = (folder.path().join("units"), folder.path().join("hello"));
        install(&binary, program);
        let service =
            shipped("systemd/hello.service", &[("/usr/local/bin/hello", binary.to_str().unwrap())]);
        let is_kept = |line: &&str| {
            !NEEDS_PRIVILEGE.iter().any(|option| line.starts_with(option))
                && (has_socket_unit || !line.contains("hello.socket"))
        };
        let service: String =
            service.lines().filter(is_kept).flat_map(|line| [line, "\n"]).collect();
        let log = folder.path().join("log");
        let address = if has_socket_unit { String::new() } else { addr.to_string() };
        let service = format!(
            "{service}[Unit]\nStartLimitIntervalSec=0\n[Service]\nStandardOutput=append:{}\n\
             Environment=LAMEDUCK_ADDR={address}\n{lines}\n",
            log.display()
        );
        fs::create_dir(&units).unwrap();
        fs::write(units.join("hello.service"), service).unwrap();
        if has_socket_unit {
            let socket = shipped("systemd/hello.socket", &[("8080", &addr.to_string())]);
            fs::write(units.join("hello.socket"), socket).unwrap();
        }

        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "--mount-proc", "--pid", "--kill-child"]);
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/host/user-systemd.sh"));
        let namespaces = Process::spawn(command.arg(folder.path()));
        let systemd = Self { namespaces, addr, binary, folder };
        let control_socket = systemd.folder.path().join("runtime/systemd/private");
        eventually("systemd starts", || control_socket.exists());
        systemd.systemctl(&["start"]);
        systemd
    }

    /// Runs `systemctl` on the service, in systemd's namespaces, and returns what it prints.
    #[track_caller]
    pub fn systemctl(&self, arguments: &[&str]) -> String {
        self.try_systemctl(arguments).unwrap()
    }

    pub fn try_systemctl(&self, arguments: &[&str]) -> Result<String, String> {
        let mut command = Command::new("nsenter");
        for (kind, file) in [("user", "user"), ("mount", "mnt"), ("pid", "pid_for_children")] {
            command.arg(format!("--{kind}=/proc/{}/ns/{file}", self.namespaces.id()));
        }
        command.args(["--preserve-credentials", "systemctl", "--user"]).args(arguments);
        command.arg("hello.service").env("XDG_RUNTIME_DIR", self.folder.path().join("runtime"));
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap().trim().into();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    pub fn show(&self, property: &str) -> String {
        self.systemctl(&["show", "--value", "--property", property])
    }

    fn reload(&self) {
        let old = self.show("MainPID");
        self.systemctl(&["reload"]);
        assert_ne!(self.show("MainPID"), old);
        assert_eq!(self.show("ActiveState"), "active");
    }

    /// Does `deploy` five times under load, each time beside an idle client.
    fn assert_loses_nothing(&self, deploy: impl Fn()) {
        let mut longest = Duration::ZERO;
        let deploy_five_times = || {
            for _deploy in 0..5 {
                let_load_run();
                let mut idle = Client::connect(self.addr);
                assert_eq!(idle.get("/").unwrap().status, 200);
                let start = Instant::now();
                deploy();
                longest = longest.max(start.elapsed());
            }
        };
        let tally = under_load_of(Traffic::Hello, || self.addr, deploy_five_times);
        println!("{tally}; the longest deploy took {longest:.2?}");
        assert_eq!(tally.failures, [""; 0]);
        assert_eq!([self.show("ActiveState"), self.show("NRestarts")], ["active", "0"]);
        assert!(longest < DRAIN_MIN, "{longest:?}");
    }
}

impl Drop for Systemd {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}

#[test]
#[ignore = "needs systemd"]
fn restarts_with_a_socket_unit_lose_nothing() {
    let systemd = Systemd::start(true, "");
    assert_eq!(systemd.show("StatusText"), "serving");
    systemd.assert_loses_nothing(|| drop(systemd.systemctl(&["restart"])));
    systemd.systemctl(&["stop"]);
    assert_eq!(systemd.show("Result"), "success");
}

#[test]
#[ignore = "needs systemd"]
fn reloads_and_restarts_can_follow_each_other() {
    let systemd = Systemd::start(true, "");
    systemd.assert_loses_nothing(|| {
        systemd.reload();
        systemd.systemctl(&["restart"]);
    });
}

#[test]
#[ignore = "needs systemd"]
fn a_stop_after_a_reload_waits_for_the_drain() {
    let systemd = Systemd::start(true, "");
    systemd.reload();
    eventually("the old process stops", || systemd.log().contains("stopped at"));
    let mut slow = Client::connect(systemd.addr);
    slow.send("GET / HTTP/1.1\r\n").unwrap();
    await_all_read(systemd.addr);
    systemd.systemctl(&["stop", "--no-block"]);
    eventually("the drain waits", || systemd.log().matches("drain 2/6").count() == 2);
    assert_eq!(systemd.show("SubState"), "stop-sigterm");
    assert_eq!(slow.send("Host: test\r\n\r\n").unwrap().reply().unwrap().status, 200);
    drop(slow);
    eventually("the service stops", || systemd.show("ActiveState") == "inactive");
    assert_eq!(systemd.show("Result"), "success");
}

#[test]
#[ignore = "needs systemd"]
fn reloads_lose_nothing_without_a_socket_unit() {
    let systemd = Systemd::start(false, "");
    systemd.assert_loses_nothing(|| systemd.reload());
}

/// Nothing holds the socket here, so connections are refused between the two processes.
#[test]
#[ignore = "needs systemd, and is slow"]
fn a_restart_without_a_socket_unit_advises_one() {
    let systemd = Systemd::start(false, "");
    let mut idle = Client::connect(systemd.addr);
    assert_eq!(idle.get("/").unwrap().status, 200);
    let start = Instant::now();
    let restart = || drop(systemd.systemctl(&["restart"]));
    let tally = under_load_of(Traffic::Hello, || systemd.addr, restart);
    println!("{tally}; the restart took {:.2?}", start.elapsed());
    let log = systemd.log();
    assert!(log.contains("socket unit") && log.contains("nothing was abandoned"), "{log}");
}

/// The service asks for its grace, so even a unit that allows only 2 s does not cut the request.
#[test]
#[ignore = "needs systemd, and is slow"]
fn a_request_of_27_s_is_answered_in_a_stop_and_in_a_reload() {
    let answer_during = |verb, lines| {
        let systemd = Systemd::start_program(Testbed::path(), true, lines);
        let mut client = Client::connect(systemd.addr);
        client.stream().set_read_timeout(Some(PATIENCE * 2)).unwrap();
        client.send_get("/sleep?ms=27000").unwrap();
        await_all_read(systemd.addr);
        systemd.systemctl(&[verb, "--no-block"]);
        assert_eq!(client.reply().unwrap().status, 200, "{verb} {lines}");
        drop(client);
        eventually("the drain is clean", || systemd.log().contains("nothing was abandoned"));
    };
    thread::scope(|scope| {
        scope.spawn(|| answer_during("stop", ""));
        scope.spawn(|| answer_during("stop", "TimeoutStopSec=2s"));
        scope.spawn(|| answer_during("reload", "Environment=LAMEDUCK_GRACE=30s"));
    });
}

#[test]
#[ignore = "needs systemd"]
fn offline_ends_the_service_without_waiting_for_a_sigterm() {
    let admin = free_addr();
    let systemd = Systemd::start(false, &format!("Environment=LAMEDUCK_ADMIN_ADDR={admin}"));
    assert_eq!(get(admin, "/offline").status, 200);
    eventually("the service stops", || systemd.show("ActiveState") == "inactive");
    assert_eq!(systemd.show("Result"), "success");
    assert!(!systemd.log().contains("waiting for SIGTERM"));
}

#[test]
#[ignore = "needs systemd"]
fn a_failed_reload_fails_systemctl_and_shows_in_the_status() {
    let systemd = Systemd::start(true, "");
    let main_process = systemd.show("MainPID");
    install_script(&systemd.binary, "exit 3");
    assert!(systemd.try_systemctl(&["reload"]).is_err());
    assert!(systemd.show("StatusText").contains("exit status: 3"));
    assert_eq!(systemd.show("ActiveState"), "active");
    assert_eq!(systemd.show("MainPID"), main_process);
    assert_eq!(get(systemd.addr, "/").status, 200);
    install(&systemd.binary, hello());
    systemd.reload();
}

#[test]
#[ignore = "needs systemd"]
fn of_two_reloads_that_overlap_the_last_wins() {
    for lines in
        ["", "ExecReload=\nExecReload=/bin/kill -HUP $MAINPID\nEnvironment=LAMEDUCK_RELOAD_SIGNAL="]
    {
        let systemd = Systemd::start(true, lines);
        let go = systemd.folder.path().join("go");
        // A process is started again from the path that it was run by.
        let (link, first) = (&systemd.binary, hello());
        let script = format!(
            "touch {go:?}.started; until [ -e {go:?} ]; do sleep 0.02; done; exec {link:?}"
        );
        install_script(link, &script);
        systemd.systemctl(&["reload", "--no-block"]);
        eventually("the reload begins", || go.with_extension("started").exists());
        install(link, first);
        systemd.systemctl(&["reload", "--no-block"]);
        fs::write(go, "").unwrap();
        eventually("both have ended", || systemd.log().matches("stopped at").count() == 2);
        eventually("the service is active", || systemd.show("ActiveState") == "active");
        assert_eq!(systemd.show("NRestarts"), "0");
    }
}

#[test]
#[ignore = "needs systemd"]
fn a_successor_feeds_the_watchdog() {
    let systemd = Systemd::start(true, "WatchdogSec=2s");
    systemd.reload();
    let main_process = systemd.show("MainPID");
    thread::sleep(ms(3000));
    assert_eq!([systemd.show("MainPID"), systemd.show("NRestarts")], [main_process, "0".into()]);
}

#[test]
#[ignore = "needs systemd"]
fn reloads_in_quick_succession_do_not_starve_the_watchdog() {
    let (systemd, start) = (Systemd::start(true, "WatchdogSec=4s"), Instant::now());
    while start.elapsed() < ms(5000) {
        systemd.systemctl(&["reload"]);
    }
    assert_eq!([systemd.show("ActiveState"), systemd.show("NRestarts")], ["active", "0"]);
}

#[test]
#[ignore = "needs systemd"]
fn the_whole_unit_is_valid_and_hardened() {
    let folder = TempDir::new().unwrap();
    let [service, socket] = ["hello.service", "hello.socket"].map(|name| folder.path().join(name));
    let text = shipped("systemd/hello.service", &[("/usr/local/bin/hello", "/bin/true")]);
    fs::write(&service, text).unwrap();
    fs::write(socket, shipped("systemd/hello.socket", &[])).unwrap();
    // The exposure runs from 0 to 100, and a unit with no options has 96.
    for check in [&["verify"][..], &["security", "--offline=true", "--threshold=20"]] {
        let output = Command::new("systemd-analyze").args(check).arg(&service).output().unwrap();
        let complaints = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && !complaints.contains("hello."),
            "{check:?}: {complaints}"
        );
    }
}
