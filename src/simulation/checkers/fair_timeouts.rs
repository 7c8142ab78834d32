//! No client is timed out for bytes that arrived in time.

use super::Case;
use crate::simulation::deploy::{Call, Outcome, Sending};

/// A body that moves at this many bytes a second has not stalled. It is twice the least that may.
const FAIR_RATE: f64 = 512.0;

pub(super) fn check(case: &mut Case) {
    for (id, call) in case.calls() {
        if call.status() == Some(408) && was_sent_in_time(case, call) {
            case.violation("a request that came in time got 408", [id]);
        } else if call.outcome == Outcome::Cut
            && call.began.or(call.answered).is_none()
            && !call.is_pipelined
        {
            check_idle_close(case, id, call);
        }
    }
}

fn was_sent_in_time(case: &Case, call: &Call) -> bool {
    let settings = &case.scenario.settings;
    let (pieces, pause) = match call.client.sending {
        Sending::AtOnce => return true,
        Sending::Stalls { .. } => return false,
        Sending::Split { pieces, pause } => (pieces, pause),
    };
    let head_took = call.head_arrived.zip(call.first_arrived).map(|(last, first)| last - first);
    let rate = (call.client.bytes / pieces) as f64 / pause.as_secs_f64();
    let body_moves = pause * 2 < settings.stall_timeout() && rate >= FAIR_RATE;
    head_took.unwrap_or(pause * (pieces as u32 - 1)) < settings.header_timeout()
        && (body_moves || !call.client.route.takes_body())
}

/// Judges a connection that was closed with no word, as an idle one is.
fn check_idle_close(case: &mut Case, id: usize, call: &Call) {
    let settings = &case.scenario.settings;
    let Some(closed) = call.closed.filter(|&at| !case.is_draining(at) && at < case.history.ended)
    else {
        return;
    };
    let due = match call.follows.and_then(|before| case.record.calls[before].answered) {
        Some(answered) => answered + settings.idle_timeout(),
        None => call.sent + settings.header_timeout(),
    };
    let calls = call.follows.into_iter().chain([id]);
    if settings.max_connections.is_some() {
        case.exception("an idle connection makes room at MAX_CONNECTIONS");
    } else if closed < due {
        case.violation("an idle connection was closed before its time", calls);
    } else if call.first_arrived.is_some_and(|arrived| arrived < closed) {
        case.violation("a connection was closed as idle, although a request had come", calls);
    }
}
