//! Three replicas behind a router that picks one for each connection, as kube-proxy does, and that
//! learns of each removal late.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use support::load::{Tally, under_load};
use support::{Signal, Testbed, ms};

/// A floor of 1 s, and the defaults otherwise: an empty value is an unset one.
pub const FLOOR: &[(&str, &str)] = &[("DRAIN_MIN", "1s"), ("DRAIN_QUIET", ""), ("DRAIN_IDLE", "")];

/// Returns the tally, and the longest that a replica stayed after the router had dropped it.
fn roll(settings: &[(&str, &str)], lag: Duration) -> (Tally, Duration) {
    let mut replicas: Vec<_> = (0..3).map(|_| Testbed::start(settings)).collect();
    let routes = Mutex::new(replicas.iter().map(|replica| replica.addr).collect::<Vec<_>>());
    let route = || {
        let mut routes = routes.lock().unwrap();
        routes.rotate_left(1);
        routes[0]
    };
    let mut longest_stay = Duration::ZERO;
    let tally = under_load(route, || {
        for replica in &mut replicas {
            let mut old = std::mem::replace(replica, Testbed::start(settings));
            routes.lock().unwrap().push(replica.addr);
            old.signal(Signal::TERM);
            thread::sleep(lag);
            routes.lock().unwrap().retain(|&addr| addr != old.addr);
            let dropped = Instant::now();
            assert!(old.wait().success());
            longest_stay = longest_stay.max(dropped.elapsed());
        }
    });
    println!(
        "{} of {} failed; the longest stay was {longest_stay:.2?}",
        tally.failures.len(),
        tally.sent
    );
    (tally, longest_stay)
}

fn assert_no_loss(lag: Duration) {
    let (tally, longest_stay) = roll(FLOOR, lag);
    assert_eq!(tally.failures, [""; 0]);
    assert!(tally.late > 0, "no request met a drain");
    // The quiet period and DRAIN_IDLE come to 3 s at most. DRAIN_MAX would be 15 s.
    assert!(longest_stay < Duration::from_secs(5), "{longest_stay:?}");
}

#[test]
fn nothing_fails_with_the_router_half_a_second_late() {
    assert_no_loss(ms(500));
}

#[test]
#[ignore = "slow"]
fn nothing_fails_with_the_router_three_times_later_than_the_floor() {
    assert_no_loss(ms(3000));
}

#[test]
fn a_server_that_stops_accepting_at_once_fails_this_test() {
    let (tally, _) = roll(&[("DRAIN_MAX", "0")], ms(500));
    assert!(
        tally.failures.iter().any(|failure| failure.contains("ConnectionRefused")),
        "{tally:?}"
    );
}
