//! What `run` makes of the platform, and of its signals.

use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use support::load::{Traffic, under_load_of};
use support::{Signal, eventually, get, ms};

use crate::programs::{hello, install};
use crate::service::Service;

fn start(command: &mut Command, variables: &[(&str, &str)]) -> Service {
    command.env("LAMEDUCK_ADDR", "127.0.0.1:0").envs(variables.iter().copied());
    Service::start(command, Stdio::null())
}

/// Stops one of two instances with SIGINT, behind a load balancer that learns of it a second late.
fn failures_after_sigint(variables: &[(&str, &str)]) -> Vec<String> {
    let [mut leaving, staying] = [0, 1].map(|_| start(&mut Command::new(hello()), variables));
    let routes = Mutex::new(vec![leaving.addr(), staying.addr()]);
    let route = || {
        let mut routes = routes.lock().unwrap();
        routes.rotate_left(1);
        routes[0]
    };
    let stop = || {
        let start = Instant::now();
        leaving.signal(Signal::INT);
        thread::sleep(ms(1000));
        *routes.lock().unwrap() = vec![staying.addr()];
        assert_eq!(leaving.wait(), Some(0));
        println!("the stop took {:.2?}", start.elapsed());
    };
    let tally = under_load_of(Traffic::Hello, route, stop);
    println!("{tally}");
    tally.failures
}

#[test]
fn sigint_is_a_full_drain_on_fly() {
    assert_eq!(failures_after_sigint(&[("FLY_APP_NAME", "shop")]), [""; 0]);
}

#[test]
fn sigint_is_a_full_drain_on_nomad() {
    assert_eq!(failures_after_sigint(&[("NOMAD_ALLOC_ID", "5456bd7a")]), [""; 0]);
}

#[test]
fn sigint_waits_for_no_balancer_once_the_platform_is_overruled() {
    let variables = [("FLY_APP_NAME", "shop"), ("LAMEDUCK_PLATFORM", "none")];
    assert_ne!(failures_after_sigint(&variables), [""; 0]);
}

#[test]
fn one_line_says_what_was_assumed() {
    let service = start(&mut Command::new(hello()), &[("K_SERVICE", "shop")]);
    let line = service.await_log("the platform is ");
    assert!(line.starts_with("cloud-run (detected") && line.contains("within 10s"), "{line}");
}

/// A shell under the name that `docker run --init` gives tini stands in for it.
#[test]
#[ignore = "needs unshare, and user namespaces"]
fn the_child_of_a_containers_init_has_the_grace_of_docker() {
    for (name, is_init) in [("docker-init", true), ("ci-runner", false)] {
        let folder = tempfile::TempDir::new().unwrap();
        let first = folder.path().join(name);
        install(&first, "/bin/sh".as_ref());
        let script = r#"mount -t tmpfs tmpfs /run && touch /run/.containerenv &&
            exec "$0" -c '"$0" & wait' "$1""#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount-proc", "--pid", "--kill-child"]);
        let service = start(command.args(["sh", "-c", script]).arg(first).arg(hello()), &[]);
        let log = service.log();
        assert_eq!(
            log.contains("docker (detected") && log.contains("within 10s"),
            is_init,
            "{log}"
        );
    }
}

#[test]
fn sighup_starts_a_drain() {
    let variables = [("LAMEDUCK_DRAIN_MIN", "60s")];
    let service = start(Command::new("env").arg("--default-signal=HUP").arg(hello()), &variables);
    service.signal(Signal::HUP);
    eventually("readiness fails", || get(service.addr(), "/readyz").status == 503);
    assert_eq!(get(service.addr(), "/").status, 200);
}

#[test]
fn sighup_stays_ignored_under_nohup() {
    let variables = [("LAMEDUCK_DRAIN_MIN", "0"), ("LAMEDUCK_DRAIN_QUIET", "0")];
    let mut service =
        start(Command::new("env").arg("--ignore-signal=HUP").arg(hello()), &variables);
    service.signal(Signal::HUP);
    service.stop();
    assert!(service.await_log("drain 1/6").contains("SIGTERM"));
}

#[test]
fn a_bad_setting_is_printed_as_a_sentence() {
    let mut command = Command::new(hello());
    let output = command.env("LAMEDUCK_GRACE", "soon").env_remove("RUST_LOG").output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    let sentence = "Error: LAMEDUCK_GRACE is not a duration; write 30s or 500ms";
    assert_eq!((output.status.code(), stderr.lines().last()), (Some(1), Some(sentence)));
    // `run` logs it too, for a `main` that returns `io::Result`, whose error is printed less plainly.
    assert!(stderr.contains(&sentence.replace("Error:", "can't start:")), "{stderr}");
}
