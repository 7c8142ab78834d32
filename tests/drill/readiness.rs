//! A server must fail readiness when it shuts down, because some load balancers learn only by that.

use crate::{Ended, SERVERS, drill, node};

/// The load balancer learns within 0.4 s of readiness failing, and the server accepts for 1.5 s.
const CHECKED: [&str; 4] =
    ["--scenario=scale-down", "--replicas=2", "--rate=60", "--health-interval=200ms"];

fn checked(flaw: &str) -> Ended {
    drill(&CHECKED, &["node", &format!("{SERVERS}/node.js"), flaw])
}

#[test]
#[ignore = "needs node"]
fn readiness_that_never_fails_is_a_warning() {
    node("always-ready", &[]).exits(0).says(&["warning: readiness (/readyz) kept passing"]);
}

#[test]
#[ignore = "needs node"]
fn with_health_checks_only_a_server_that_fails_readiness_passes() {
    checked("always-ready").exits(1).says(&["refused connections", "fail readiness first"]);
    checked("exits-after-delay").exits(0).never_says("warning");
}

#[test]
#[ignore = "needs node"]
fn a_readiness_route_that_does_not_exist_is_a_warning() {
    node("none", &["--ready-path", "/redy"])
        .exits(0)
        .says(&["warning: /redy answers 404"])
        .never_says("kept passing");
}
