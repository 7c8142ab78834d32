//! A reload hands the listeners to a new process, or changes nothing.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs};

use lameduck::{Config, Lifecycle, Response, Server};
use support::load::{Traffic, under_load_of};
use support::{Client, Signal, Testbed, await_all_read, await_refusal, eventually, get};
use tempfile::TempDir;

use crate::programs::{
    DRAIN_MIN, activate, hello, install, install_script, let_load_run, listener, program, routes,
    served_by,
};
use crate::service::Service;

pub fn reloadable(command: &mut Command) -> &mut Command {
    command.env("LAMEDUCK_ADDR", "127.0.0.1:0").env("LAMEDUCK_ADMIN_ADDR", "127.0.0.1:0");
    command.env("LAMEDUCK_RELOAD_SIGNAL", "SIGHUP")
}

/// A service that was started through a symbolic link, which a test points at the next release.
pub struct Deployment {
    pub service: Service,
    pub link: PathBuf,
    folder: TempDir,
}

impl Deployment {
    pub fn of(release: &Path, settings: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        let link = folder.path().join("app");
        install(&link, release);
        let mut command = Command::new(&link);
        reloadable(&mut command).envs(settings.iter().copied());
        Self { service: Service::start(&mut command, Stdio::null()), link, folder }
    }

    /// Starts a reload, and returns the id of the new process.
    fn start_reload(&self) -> u32 {
        self.service
            .logs_after(" as process ", || self.service.signal(Signal::HUP))
            .parse()
            .unwrap()
    }

    /// Reloads, and returns why that failed.
    fn failed_reload(&self) -> String {
        self.service.logs_after("the reload failed: ", || self.service.signal(Signal::HUP))
    }
}

fn exists(id: u32) -> bool {
    Path::new(&format!("/proc/{id}")).exists()
}

/// The descriptors of a process, leaving out its connections.
fn descriptors(id: u32) -> usize {
    let tcp = fs::read_to_string("/proc/net/tcp").unwrap();
    let sockets = tcp.lines().map(|line| Vec::from_iter(line.split_whitespace().take(10)));
    let connections: HashSet<_> = sockets
        .filter(|s| s[3] != "0A")
        .map(|s| PathBuf::from(format!("socket:[{}]", s[9])))
        .collect();
    let is_connection = |target: PathBuf| connections.contains(&target);
    let entries = fs::read_dir(format!("/proc/{id}/fd")).unwrap().flatten();
    entries.filter(|entry| !fs::read_link(entry.path()).is_ok_and(is_connection)).count()
}

fn reload_under_load(service: &mut Service, times: u32) {
    let (addr, at_first) = (service.addr(), descriptors(service.current));
    let mut longest = Duration::ZERO;
    let reload = || {
        for _reload in 0..times {
            let_load_run();
            let start = Instant::now();
            service.reload();
            longest = longest.max(start.elapsed());
        }
    };
    let tally = under_load_of(Traffic::Hello, || addr, reload);
    assert_eq!(tally.failures, [""; 0]);
    assert_eq!(tally.late, 0, "a response said ReadOnly");
    eventually("no descriptor has leaked", || descriptors(service.current) <= at_first);
    let at_last = descriptors(service.current);
    println!("{tally}; the longest reload took {longest:.2?}");
    println!("{at_first} descriptors at first, and {at_last} at last");
}

#[test]
#[ignore = "slow"]
fn reloads_under_load_lose_nothing() {
    reload_under_load(&mut Deployment::of(hello(), &[]).service, 5);
}

#[test]
#[ignore = "slow"]
fn a_hundred_reloads_lose_nothing_and_leak_no_descriptor() {
    reload_under_load(&mut Deployment::of(hello(), &[]).service, 100);
}

#[test]
fn a_supervisors_socket_stays_shared_through_reloads() {
    let (listener, addr) = listener();
    let mut command = Command::new(hello());
    let stdin = activate(&mut command, &[&listener]);
    let mut service = Service::start(command.env("LAMEDUCK_RELOAD_SIGNAL", "SIGHUP"), stdin);
    reload_under_load(&mut service, 2);
    let start = Instant::now();
    service.stop();
    assert!(start.elapsed() < DRAIN_MIN);
    Client::connect(addr);
}

#[test]
fn the_successor_is_the_new_release_and_later_drains_as_usual() {
    let mut deployment = Deployment::of(hello(), &[("LAMEDUCK_DRAIN_MIN", "60s")]);
    let (addr, admin) = (deployment.service.addr(), deployment.service.admin_addr());
    assert_eq!(get(addr, "/bytes?n=1").status, 404);
    install(&deployment.link, Testbed::path());
    deployment.service.reload();
    assert_eq!(get(addr, "/bytes?n=1").status, 200);
    assert_eq!(get(admin, "/readyz").status, 200);

    // The listener is its own again, so it goes on serving while readiness fails.
    deployment.service.signal(Signal::TERM);
    eventually("readiness fails", || get(addr, "/readyz").status == 503);
    assert_eq!(get(addr, "/").header("readonly"), Some("true"));
}

#[test]
fn the_old_process_finishes_its_work_and_never_fails_readiness() {
    let mut deployment = Deployment::of(Testbed::path(), &[("LAMEDUCK_DRAIN_IDLE", "20s")]);
    let service = &mut deployment.service;
    let (addr, admin) = (service.addr(), service.admin_addr());
    let [mut slow, mut probe] = [addr, addr].map(Client::connect);
    probe.get("/readyz").unwrap();
    slow.send("POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\n\r\na").unwrap();
    await_all_read(addr);

    let old = service.hand_over(|service| service.signal(Signal::HUP));
    assert_eq!(probe.get("/readyz").unwrap().status, 200);
    for _probe in 0..20 {
        assert_eq!([addr, admin].map(|addr| get(addr, "/readyz").status), [200, 200]);
    }
    let reply = slow.send("b").unwrap().reply().unwrap();
    assert_eq!((reply.text(), reply.header("readonly"), reply.closes()), ("ab", None, false));
    drop((slow, probe));
    assert_eq!(service.wait_for(old), Some(0));
}

#[test]
fn the_grace_of_the_old_process_begins_only_with_a_sigterm() {
    let mut deployment = Deployment::of(Testbed::path(), &[("LAMEDUCK_GRACE", "1s")]);
    let service = &mut deployment.service;
    let [mut slow, mut stuck] = [service.addr(); 2].map(Client::connect);
    slow.send_get("/sleep?ms=2500").unwrap();
    stuck.send_get("/sleep?ms=600000").unwrap();
    await_all_read(service.addr());

    let old = service.hand_over(|service| service.signal(Signal::HUP));
    assert_eq!(slow.reply().unwrap().status, 200);
    drop(slow);
    service.signal_process(old, Signal::TERM);
    assert_eq!(service.wait_for(old), Some(1));
    assert!(stuck.reply().is_err());
}

#[test]
#[ignore = "slow"]
fn a_release_that_is_missing_crashes_or_hangs_leaves_the_old_process_serving() {
    let mut deployment = Deployment::of(hello(), &[("LAMEDUCK_GRACE", "2s")]);
    let (addr, before) = (deployment.service.addr(), descriptors(deployment.service.current));
    let fail_in_each_way = || {
        fs::remove_file(&deployment.link).unwrap();
        assert!(deployment.failed_reload().contains("No such file"));
        install_script(&deployment.link, "exit 3");
        assert!(deployment.failed_reload().contains("ended before it was ready (exit status: 3)"));
        install_script(&deployment.link, "trap '' TERM; exec sleep 600");
        let reason = deployment.failed_reload();
        assert!(reason.contains("was not ready within 2s"), "{reason}");
        assert!(!exists(reason.split(' ').nth(1).unwrap().parse().unwrap()));
    };
    let tally = under_load_of(Traffic::Hello, || addr, fail_in_each_way);
    assert_eq!((tally.failures, tally.late), (vec![], 0));
    eventually("no descriptor has leaked", || descriptors(deployment.service.current) <= before);

    install(&deployment.link, hello());
    deployment.service.reload();
    assert_eq!(get(addr, "/").status, 200);
}

#[test]
fn one_reload_runs_at_a_time_and_the_last_request_wins() {
    let mut deployment = Deployment::of(hello(), &[]);
    let go = deployment.folder.path().join("go");
    let script = format!("until [ -e {go:?} ]; do sleep 0.02; done; exec {:?}", hello());
    install_script(&deployment.link, &script);
    deployment.start_reload();
    let service = &mut deployment.service;
    service.signal(Signal::HUP);
    service.signal(Signal::HUP);
    assert_eq!(service.log().matches("reloading: started").count(), 1);
    fs::write(&go, "").unwrap();
    eventually("both have ended", || service.log().matches("stopped at").count() == 2);
    assert_eq!(service.log().matches("reloading: started").count(), 2);
}

#[test]
fn a_request_that_reaches_the_old_process_late_goes_to_its_successor() {
    let mut deployment = Deployment::of(Testbed::path(), &[]);
    let (service, link) = (&mut deployment.service, &deployment.link);
    let mut slow = Client::connect(service.addr());
    slow.send_get("/sleep?ms=600000").unwrap();
    await_all_read(service.addr());
    let old = service.hand_over(|service| service.signal(Signal::HUP));
    install(link, hello());
    service.hand_over(|service| service.signal_process(old, Signal::HUP));
    eventually("the last release serves", || get(service.addr(), "/bytes?n=1").status == 404);
}

#[test]
fn sigterm_during_a_reload_ends_both_processes() {
    let settings = [("LAMEDUCK_DRAIN_MIN", "0"), ("LAMEDUCK_DRAIN_QUIET", "0")];
    let mut deployment = Deployment::of(hello(), &settings);
    install_script(&deployment.link, "exec sleep 600");
    let successor = deployment.start_reload();
    deployment.service.stop();
    assert!(!exists(successor));
    await_refusal(deployment.service.addr());
}

#[test]
fn a_successor_takes_over_from_an_old_process_that_was_killed() {
    let mut deployment = Deployment::of(hello(), &[("LAMEDUCK_DRAIN_MIN", "60s")]);
    let (addr, go) = (deployment.service.addr(), deployment.folder.path().join("go"));
    let script = format!("until [ -e {go:?} ]; do sleep 0.02; done; exec {:?}", hello());
    install_script(&deployment.link, &script);
    deployment.start_reload();
    deployment.service.signal(Signal::KILL);
    assert_eq!(deployment.service.wait(), None);
    fs::write(go, "").unwrap();
    assert_eq!(get(addr, "/").status, 200);
}

#[test]
fn an_embedder_reloads_all_its_servers_with_a_method_and_announces_nothing() {
    let mut command = program(|| {
        let config = Config::default().addr(([127, 0, 0, 1], 0));
        let life = Lifecycle::new(&config);
        life.on_drain("announcement", |_| {
            eprintln!("the drain was announced");
            Ok(())
        });
        life.on_stop("clean-up", |_| {
            eprintln!("the clean-up ran");
            Ok(())
        });
        let (first, second) = (Server::bind(&config, &life)?, Server::bind(&config, &life)?);
        assert!(first.reload().unwrap_err().to_string().contains("not ready yet"));
        log::info!("the servers are at {} {}", first.local_addr(), second.local_addr());
        let (ask, asked) = mpsc::channel();
        first.serve(routes().get("/reload", move |_| {
            ask.send(())?;
            Ok(Response::text("asked"))
        }))?;
        second.serve(routes())?;
        asked.recv().unwrap();
        log::info!("the method gave {}", first.reload()?);
        Ok(life.wait())
    });
    let mut service = Service::start(&mut command, Stdio::null());
    let addrs = service.await_log("the servers are at ");
    let addrs: Vec<_> = addrs.split(' ').map(|addr| addr.parse().unwrap()).collect();
    let old = service.hand_over(|_| drop(get(addrs[0], "/reload")));
    assert_eq!(service.wait_for(old), Some(0));
    assert_eq!(service.await_log("the method gave "), service.current.to_string());
    assert_eq!([served_by(addrs[0]), served_by(addrs[1])], [Some(service.current); 2]);
    assert_eq!(get(addrs[1], "/reload").status, 404, "each server has its own listener back");
    service.await_log("the clean-up ran");
    assert!(!service.log().contains("the drain was announced"));
}

#[test]
#[ignore = "needs unshare, and user namespaces"]
fn process_1_refuses_the_setting() {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--pid", "--fork"]).arg(hello());
    let mut service = Service::spawn(reloadable(&mut command), Stdio::null());
    assert_eq!(service.wait(), Some(1));
    service.await_log("LAMEDUCK_RELOAD_SIGNAL can't work in process 1");
}

/// Loads a `.env` file before any call of the library, and lets a variable that is set win, as dotenv
/// loaders do. It also removes one variable. `GET /NAME` gives a variable.
#[allow(unsafe_code)]
fn serve_variables() -> std::io::Result<lameduck::Report> {
    let file = fs::read_to_string(env::var_os("ENV_FILE").unwrap())?;
    let unset = (file.lines().filter_map(|line| line.split_once('=')))
        .filter(|(name, _)| env::var_os(name).is_none());
    // SAFETY: the only other thread is that of the test harness, which waits for this one.
    unset.for_each(|(name, value)| unsafe { env::set_var(name, value) });
    let password = env::var("PASSWORD").unwrap_or_default();
    // SAFETY: as above.
    unsafe { env::remove_var("PASSWORD") };
    let variable = |name: &str| format!("{:?}", env::var_os(name).unwrap_or_default());
    lameduck::run(
        lameduck::Router::new()
            .get("/password", move |_| Ok(Response::text(password.clone())))
            .get("/{name}", move |req| Ok(Response::text(variable(&req.path()[1..])))),
    )
}

#[test]
fn a_successor_gets_the_variables_that_the_first_process_was_started_with() {
    let mut command = program(serve_variables);
    let folder = TempDir::new().unwrap();
    let file = folder.path().join(".env");
    fs::write(&file, "COLOR=red\nDROPPED=yes\nGIVEN=file").unwrap();
    reloadable(&mut command).env("ENV_FILE", &file).env("PASSWORD", "duck").env("GIVEN", "a=b\nc");
    command.env("LATIN_1", OsStr::from_bytes(b"\xe9"));
    let mut service = Service::start(&mut command, Stdio::null());
    let addr = service.addr();
    let variable = |name| get(addr, &format!("/{name}")).text().to_owned();
    assert_eq!(variable("COLOR"), r#""red""#);

    for color in ["green", "blue"] {
        fs::write(&file, format!("COLOR={color}\nGIVEN=file")).unwrap();
        service.reload();
        assert_eq!(variable("COLOR"), format!("{color:?}"));
        assert_eq!(variable("DROPPED"), r#""""#);
        assert_eq!(variable("GIVEN"), r#""a=b\nc""#);
        assert_eq!(variable("LATIN_1"), r#""\xE9""#);
        assert_eq!(variable("password"), "duck");
    }
}
