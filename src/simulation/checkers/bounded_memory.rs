//! What clients make the server hold stays within the budget, and nobody is refused for memory that is
//! not held.

use super::{Case, LATENCY};
use crate::simulation::deploy::{Call, PART, Route};

/// One body may be all of the budget, so the budget has this much to spare for its head.
const SPARE: usize = 256 << 10;

pub(super) fn check(case: &mut Case) {
    let budget = case.scenario.settings.budget();
    let (most_held, at) = case.history.most_held;
    if most_held > budget + SPARE {
        let open = case.calls().filter(|(_, it)| (it.sent..it.ended).contains(&at));
        case.violation("the server held more than its budget", open.map(|(id, _)| id).take(3));
    }

    for (id, call) in case.calls().filter(|(_, call)| call.was_refused_for("memory")) {
        let (from, until) = (call.sent, call.answered.unwrap_or(call.ended));
        let overlaps = |it: &Call| it.sent <= until && case.time_run(it.over(), from) <= LATENCY;
        let held: usize =
            case.calls().filter(|(_, it)| overlaps(it)).map(|(_, it)| most_memory(it)).sum();
        if held < budget / 2 {
            case.violation("a request was refused for memory that was not held", [id]);
        }
    }
}

/// The most that a server can really be holding for a call.
fn most_memory(call: &Call) -> usize {
    let bytes = call.client.bytes;
    match call.client.route {
        // A buffer grows by doubling.
        Route::Post => 2 * bytes,
        Route::Reader | Route::BrokenReader => 2 * PART,
        // A pipe, and the part that is on its way through it.
        Route::Upload | Route::Writer => 128 << 10,
        _ => bytes,
    }
}
