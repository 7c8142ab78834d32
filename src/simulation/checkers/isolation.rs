//! No route, connection or slow client keeps another route from being answered. A panic costs only
//! its own connection, or "Whole answers" would find another one cut.

use std::time::Duration;

use super::Case;
use crate::simulation::deploy::{Outcome, Route, ms};

/// A request to the quick route is answered within this time.
const QUICK: Duration = ms(100);

pub(super) fn check(case: &mut Case) {
    let Some(ready) = case.history.ready else { return };
    let settings = &case.scenario.settings;
    for (id, call) in case.calls().filter(|(_, it)| it.client.route == Route::Quick) {
        let Some(arrived) = call.arrived.filter(|_| !call.is_pipelined) else { continue };
        let waited = case.time_run(arrived.max(ready), call.wait_ended());
        let is_refused = matches!(&call.outcome, Outcome::Answered(answer) if answer.status == 503)
            && arrived > ready
            && call.wait_ended() < case.work_ended();
        if waited <= QUICK && !is_refused {
            continue;
        }
        if settings.max_connections.is_some() {
            case.exception("MAX_CONNECTIONS is set, and all routes share it");
        } else if settings.workers.is_some() {
            case.exception("WORKERS is set, and all routes share it");
        } else {
            case.violation("a quick request was held up or refused", [id]);
        }
    }
}
