//! A probe is answered, whatever the load.

use std::time::Duration;

use super::Case;
use crate::simulation::deploy::{Outcome, Route, Time, ms};

/// How long the kubelet waits by default.
const TIMEOUT: Duration = ms(1_000);

pub(super) fn check(case: &mut Case) {
    let history = case.history;
    for (id, call) in case.calls().filter(|(_, call)| call.client.route.is_probe()) {
        if call.outcome == Outcome::ConnectionRefused {
            continue;
        }
        let arrived = call.sent + call.client.delay;
        let is_ready = |at: Time| history.ready.is_some_and(|it| it <= at) && !case.is_draining(at);
        let status_at =
            |at| if call.client.route == Route::Liveness || is_ready(at) { 200 } else { 503 };
        let is_true = |status| {
            let times = [Some(arrived), call.answered, history.ready.filter(|&it| it >= arrived)];
            times.into_iter().flatten().any(|at| at <= call.ended && status_at(at) == status)
        };
        if case.time_run(arrived, call.wait_ended()) > TIMEOUT {
            match case.scenario.settings.max_connections {
                Some(_) => case.exception("more wait at MAX_CONNECTIONS than can be let in"),
                None => case.violation("a probe waited for over a second", [id]),
            }
        } else if let Some(status) = call.status() {
            if !is_true(status) {
                case.violation("a probe got an answer that was not true", [id]);
            }
        } else if call.closed >= Some(case.work_ended()) && case.has_failed() {
            case.exception("the process ends at its deadline");
        } else {
            case.violation("a probe got no answer", [id]);
        }
    }
}
