//! A request gets its whole answer, or never reaches a handler, or is cut in a way that its client can
//! see and is counted in the report. `refusals.rs` judges those that never reach a handler.

use super::{Case, refusals};
use crate::simulation::deploy::{Answer, Call, Outcome, ROUTE_TIMEOUT, Reading, Route, Sending};

pub(super) fn check(case: &mut Case) {
    let mut cut = Vec::new();
    for (id, call) in case.calls().filter(|(_, call)| !call.client.route.is_probe()) {
        if call.handler_runs > 1 {
            case.violation("a handler ran twice for one request", [id]);
        }
        match &call.outcome {
            Outcome::Left => {}
            Outcome::Pending => case.violation("a request has no outcome", [id]),
            _ if call.began.is_none() => refusals::check(case, id, call),
            Outcome::Answered(answer) => check_answer(case, id, call, answer),
            Outcome::Cut | Outcome::ConnectionRefused => match excuse_for_cut(case, call) {
                Some(exception) => case.exception(exception),
                None if call.ended >= case.work_ended() => cut.push(id),
                None => case.violation("an answer was cut before the deadline", [id]),
            },
        }
    }

    let Some(report) = &case.history.report else {
        return cut
            .iter()
            .for_each(|_| case.exception("a process that is killed leaves no report"));
    };
    let requests = report.abandoned().filter(|what| what.contains(" request"));
    let counted: usize =
        requests.filter_map(|it| it.split(' ').next()?.parse::<usize>().ok()).sum();
    if counted < cut.len() {
        case.violation("more answers were cut than the report counts", cut.into_iter().take(3));
    }
}

fn check_answer(case: &mut Case, id: usize, call: &Call, answer: &Answer) {
    let route = call.client.route;
    let waited = call.answered.zip(call.read).map(|(answered, read)| answered - read);
    let is_right = match answer.status {
        200 if answer.id != Some(id) => false,
        200 if route == Route::Subscription => true,
        200 if route == Route::BrokenReader => false,
        200 => answer.bytes == if route.has_long_answer() { call.client.bytes } else { 0 },
        500 => route == Route::Panicking,
        504 => route == Route::Timed && waited >= Some(ROUTE_TIMEOUT),
        // "Fair timeouts" judges this one.
        408 => route == Route::Upload,
        503 if !route.takes_body() && answer.cause.contains("memory") => {
            return case.exception("the answer to a safe request does not fit in memory");
        }
        _ => false,
    };
    if !is_right {
        case.violation("a request reached its handler, and got a wrong or short answer", [id]);
    }
}

fn excuse_for_cut(case: &Case, call: &Call) -> Option<&'static str> {
    let client = &call.client;
    let is_stalled =
        client.reading == Reading::Stalls || matches!(client.sending, Sending::Stalls { .. });
    let stall_timeout = case.scenario.settings.stall_timeout();
    if client.route == Route::BrokenReader {
        Some("the app's own body fails")
    } else if client.route == Route::Subscription && case.is_draining(call.ended) {
        Some("a drain ends a subscription")
    } else if is_stalled && call.began.is_some_and(|began| call.ended >= began + stall_timeout) {
        Some("the client has stalled")
    } else {
        None
    }
}
