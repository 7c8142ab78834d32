//! A server that refused everything would keep the letter of "Whole answers". So a request that never
//! reaches a handler must have been refused for a cause that is true, or lost in a named way.

use std::time::Duration;

use super::{Case, LATENCY};
use crate::simulation::deploy::{
    Answer, Balancer, Call, Outcome, ROUTE_TIMEOUT, Reading, Route, Sending, Source, Stop, Time, ms,
};

pub(super) fn check(case: &mut Case, id: usize, call: &Call) {
    let excuse = match &call.outcome {
        Outcome::Answered(answer) if has_true_cause(case, call, answer) => return,
        Outcome::Answered(_) => Err("a request was refused for a cause that is not true"),
        Outcome::ConnectionRefused => excuse_for_refused_connection(case, call)
            .ok_or("the listener closed before DRAIN_MIN, or while traffic flowed"),
        _ => excuse_for_silence(case, call).ok_or("a request arrived, and got no answer"),
    };
    match excuse {
        Ok(exception) => case.exception(exception),
        Err(what) => case.violation(what, call.follows.into_iter().chain([id])),
    }
}

fn has_true_cause(case: &Case, call: &Call, answer: &Answer) -> bool {
    let (settings, at) = (&case.scenario.settings, call.answered.unwrap_or(call.ended));
    let waited = at.saturating_sub(call.head_arrived.unwrap_or(at));
    let has_timed_out = waited >= settings.queue_timeout()
        || (call.client.route == Route::Timed && waited >= ROUTE_TIMEOUT);
    let says = |cause| answer.status == 503 && answer.cause.contains(cause);
    if answer.status == 408 || says("memory") {
        // "Fair timeouts" and "Bounded memory" judge these.
        true
    } else if says("is starting") {
        let was_early = case.history.ready.is_none_or(|ready| call.head_arrived <= Some(ready));
        was_early && (has_timed_out || case.is_draining(at))
    } else if says("is stopping") {
        at >= case.work_ended() && case.has_failed()
    } else if says("waited too long") {
        // By default, a request that joins a long queue waits there for three seconds.
        let long_queue = settings.max_connections.map_or(1024, |connections| connections / 2);
        let joined_long_queue = |at| others_waiting(case, call, at) >= long_queue / 2;
        let joined = call.read.max(case.history.ready);
        has_timed_out
            || (settings.max_queued.is_none()
                && waited >= ms(3_000)
                && joined.is_some_and(joined_long_queue))
    } else if says("requests are waiting") {
        // A route may have only a share of the queue, or of the connections.
        let share = settings.max_connections.map_or(usize::MAX, |connections| connections / 4);
        others_waiting(case, call, at) >= settings.max_queued.unwrap_or(1024).min(share) / 2
    } else if says("too many connections") {
        settings.max_connections.is_some()
    } else {
        false
    }
}

/// The most requests that can have been waiting for a handler when `call` was refused.
fn others_waiting(case: &Case, call: &Call, at: Time) -> usize {
    // A client that closes right after its request looks like one that has only closed its sending half.
    let waits_until = |other: &Call| match other
        .read
        .filter(|_| other.outcome == Outcome::Left && other.began.is_none())
    {
        Some(read) if case.time_run(read, other.over()) <= ms(100) => {
            read + case.scenario.settings.queue_timeout()
        }
        _ => other.wait_ended(),
    };
    // A process that is paused learns late that a client has left.
    let is_waiting =
        |other: &Call| other.sent <= at && case.time_run(waits_until(other), at) <= LATENCY;
    case.calls().filter(|(_, other)| !std::ptr::eq(*other, call) && is_waiting(other)).count()
}

fn excuse_for_refused_connection(case: &Case, call: &Call) -> Option<&'static str> {
    let Source::Group(group) = call.source else { return None };
    let (settings, grace) = (&case.scenario.settings, case.scenario.grace);
    let least = (settings.drain_min.unwrap_or(ms(5_000).min(grace / 2)))
        .min(settings.drain_max.unwrap_or(Duration::MAX));
    let late = (call.sent + call.client.delay).checked_sub(case.stop_at())?;
    if case.stop() == Stop::CtrlC || case.history.ready.is_none() {
        return Some("Ctrl-C, or a stop during start-up, waits for no load balancer");
    }
    let name = match case.scenario.balancers[case.scenario.groups[group].balancer] {
        Balancer::None | Balancer::Nginx => "nothing tells the client of the drain",
        _ if late >= grace => "a load balancer is later than SIGKILL",
        _ => "a load balancer is later than its traffic shows",
    };
    (late >= least && !has_left_flowing_traffic(case, call)).then_some(name)
}

/// Whether the listener closed early in the grace period, and right after a request from the clients
/// that it then refused.
fn has_left_flowing_traffic(case: &Case, refused: &Call) -> bool {
    let (scenario, Some(closed)) = (case.scenario, case.history.listener_closed) else {
        return false;
    };
    let is_just_before =
        |at: Time| (closed.saturating_sub(ms(900))..closed - LATENCY).contains(&at);
    let mut same_group = case.calls().filter(|(_, call)| call.source == refused.source);
    scenario.settings.drain_quiet.or(scenario.settings.drain_max).is_none()
        && closed < case.stop_at() + scenario.grace.min(ms(30_000)) / 2
        && same_group
            .any(|(_, call)| call.began.is_some() && call.head_arrived.is_some_and(is_just_before))
}

fn excuse_for_silence(case: &Case, call: &Call) -> Option<&'static str> {
    let before = call.follows.filter(|_| call.is_pipelined).map(|id| &case.record.calls[id]);
    let is_at_limit = case.scenario.settings.max_connections.is_some();
    if before.is_some_and(|before| before.answer().is_none_or(|answer| answer.closes)) {
        Some("a request is pipelined behind the last answer of its connection")
    } else if call.answered.is_some() && call.client.reading != Reading::AtOnce {
        Some("a client is slow to read its refusal")
    } else if call.first_arrived.is_none_or(|arrived| Some(arrived) >= call.closed) {
        Some("a close crosses a request")
    } else if call.closed >= Some(case.work_ended()) && case.has_failed() {
        Some("the deadline comes before the request is read")
    } else if is_at_limit && call.client.sending != Sending::AtOnce && call.read.is_none() {
        Some("a slow head makes room at MAX_CONNECTIONS")
    } else {
        None
    }
}
