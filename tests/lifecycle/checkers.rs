//! A drain and the health checkers that poll it, on real sockets.

use std::io;
use std::net::SocketAddr;
use std::thread;

use lameduck::Router;
use support::{App, Client, Reply, Signal, Testbed, config, get, ms};

const ENVOY_HEADER: &str = "x-envoy-immediate-health-check-fail";

/// Checks, and then waits for the rest of an interval of 700 ms.
fn check(addr: SocketAddr) -> io::Result<Reply> {
    let interval = thread::spawn(|| thread::sleep(ms(700)));
    let reply = Client::try_connect(addr).and_then(|mut client| client.get("/readyz"));
    interval.join().unwrap();
    reply
}

#[test]
fn a_drain_stays_for_three_failed_checks_and_then_needs_no_long_silence() {
    let mut server = Testbed::start(&[("DRAIN_QUIET", "1ms"), ("GRACE", "600s")]);
    // Without the checks, requests this far apart would need a silence of a minute.
    get(server.addr, "/");
    (0..9).for_each(|_| assert_eq!(check(server.addr).unwrap().status, 200));
    get(server.addr, "/");
    server.signal(Signal::TERM);
    assert!(server.await_log("drain 2/6").contains("the health checker 127.0.0.1 (every "));
    (0..3).for_each(|_| assert_eq!(check(server.addr).unwrap().status, 503));
    assert!(server.wait().success());
    assert!(server.await_log("drain 3/6").contains("was told and nobody else was sending"));
}

#[test]
fn a_checker_that_could_not_be_told_in_time_is_in_the_report_and_the_metrics() {
    let app = App::start(config().drain_quiet(ms(1)).drain_max(ms(100)), Router::new());
    let assert_shows = |_untold: u8| {
        #[cfg(feature = "metrics")]
        assert!(
            (get(app.admin, "/metrics").text().lines())
                .any(|line| line == format!("lameduck_untold_health_checkers {_untold}"))
        );
    };
    assert_shows(0);
    (0..4).for_each(|_| drop(check(app.addr).unwrap()));
    assert_shows(1);

    let hold = app.life.hold("keeps the admin listener open");
    app.life.drain();
    support::await_refusal(app.addr);
    assert_shows(1);
    drop(hold);
    let report = app.life.wait();
    let [note] = Vec::from_iter(report.notes())[..] else { panic!("{report}") };
    assert!(note.contains("0 failed checks) could not be told in time"), "{note}");
    assert!(report.is_clean());
}

#[test]
fn only_readiness_that_fails_for_a_drain_tells_envoy_to_leave_at_once() {
    let app = App::start(config(), Router::new());
    let tells_envoy = |path| get(app.admin, path).header(ENVOY_HEADER).is_some();
    let (gate, _hold) = (app.life.gate("cache"), app.life.hold("job"));
    gate.shut("reloading");
    assert!(!tells_envoy("/readyz"));
    gate.open();
    app.life.drain();
    let paths = ["/readyz", "/readyz?exclude=shutdown", "/livez"];
    assert_eq!(paths.map(tells_envoy), [true, false, false]);
}
