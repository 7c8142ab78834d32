//! Finds the step of the shutdown whose absence made a request fail.
//!
//! Two facts decide most cases: how the request failed, and what had last happened to its replica.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::finding::{Cause, Finding};
use crate::cli::{Options, Protocol, Scenario};
use crate::record::{Connection, Event, Fault, Persistence, Run, Sample, Timeline};

/// A fault is not blamed on the shutdown if one request in this many had it before the shutdown.
const USUAL_FAULT_RATIO: usize = 10;

/// The last thing that had happened to a replica when a request to it failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Moment {
    Load,
    Ready,
    Command,
    PreStop,
    StopSignal,
    ReloadSignal,
    GraceExpired,
    Evicted,
}

impl Moment {
    fn name(self, options: &Options) -> &'static str {
        match self {
            Self::Load => "the load began",
            Self::Ready => "it was ready",
            Self::Command => "the command began",
            Self::PreStop => "PreStop began",
            Self::StopSignal => options.stop_signal.name,
            Self::ReloadSignal => options.reload_signal.name,
            Self::GraceExpired | Self::Evicted => "SIGKILL",
        }
    }
}

/// What is known of one replica, worked out once for all of its requests.
struct History<'a> {
    timeline: &'a Timeline,
    first_answer: Option<Instant>,
    never_asked_clients_to_leave: bool,
}

/// One failed request, with its cause.
struct Failure {
    cause: Cause,
    fault: Fault,
    moment: Moment,
    /// How long after that moment it failed.
    delay: Duration,
}

pub fn findings(run: &Run) -> Vec<Finding> {
    let histories: Vec<_> = (0..run.timelines.len()).map(|replica| history(run, replica)).collect();
    let failures: Vec<_> =
        run.samples.iter().filter_map(|sample| explain(run, &histories, sample)).collect();

    // A wrong path gets its 404 after SIGTERM as it did before, and the shutdown is not to blame.
    let mut unrelated = BTreeMap::<Fault, usize>::new();
    for failure in failures.iter().filter(|failure| failure.cause == Cause::Unrelated) {
        if matches!(
            failure.fault,
            Fault::Status(_) | Fault::Timeout | Fault::NotAStream | Fault::WrongBody
        ) {
            *unrelated.entry(failure.fault).or_default() += 1;
        }
    }
    let before_shutdown =
        run.samples.iter().filter(|sample| is_before_shutdown(run, sample)).count();
    let is_usual = |fault| {
        unrelated.get(&fault).is_some_and(|count| count * USUAL_FAULT_RATIO >= before_shutdown)
    };

    let mut groups = BTreeMap::<_, Vec<Duration>>::new();
    for Failure { cause, fault, moment, delay } in failures {
        let cause =
            if is_usual(fault) && cause != Cause::DrillStalled { Cause::Unrelated } else { cause };
        groups.entry((cause, moment, fault)).or_default().push(delay);
    }
    let finding = |((cause, moment, fault), delays): ((_, Moment, _), Vec<Duration>)| Finding {
        cause,
        fault,
        protocol: run.options.protocol(),
        count: delays.len(),
        after: moment.name(&run.options),
        first: delays.iter().copied().min().unwrap_or_default(),
        last: delays.iter().copied().max().unwrap_or_default(),
        workaround: workaround(run, cause),
    };
    groups.into_iter().map(finding).collect()
}

/// A server that stops accepting too soon can be given a delay from outside.
fn workaround(run: &Run, cause: Cause) -> Option<String> {
    if !matches!(cause, Cause::StoppedAccepting | Cause::DroppedAcceptQueue) {
        return None;
    }
    let seconds = run.options.routing_delay().as_secs_f64().ceil() + 1.0;
    let is_lameduck = run.timelines.iter().all(|timeline| timeline.has(Event::AdminOpened));
    Some(match run.scenario {
        None => "or delay the stop signal, as a preStop sleep does in Kubernetes".into(),
        Some(_) if is_lameduck => format!("set LAMEDUCK_DRAIN_MIN={seconds}s"),
        // Readiness still passes during a PreStop sleep, so health checks gain nothing by it.
        Some(_) if run.options.health_interval.is_some() || run.is_on_one_host() => return None,
        Some(_) => format!(
            "or delay the signal with --pre-stop 'sleep {seconds}', which stands for a preStop \
             sleep in Kubernetes (--tune finds the shortest)"
        ),
    })
}

fn history(run: &Run, replica: usize) -> History<'_> {
    let answered = run.samples_of(replica).filter(|sample| sample.outcome.is_ok());
    History {
        timeline: &run.timelines[replica],
        first_answer: answered.map(|sample| sample.ended).min(),
        never_asked_clients_to_leave: never_asked_clients_to_leave(run, replica),
    }
}

fn explain(run: &Run, histories: &[History], sample: &Sample) -> Option<Failure> {
    let fault = sample.outcome.err()?;
    let Some(history) = sample.replica.map(|replica| &histories[replica]) else {
        let cause = if run.timelines.iter().any(crashed) {
            Cause::Crashed
        } else if run.may_have_caused(sample) {
            Cause::DrillStalled
        } else {
            Cause::NoReplica
        };
        return Some(Failure {
            cause,
            fault,
            moment: Moment::Load,
            delay: sample.ended - run.began,
        });
    };
    let (at, moment) = moment(history.timeline, run.began, sample.ended);
    let cause = match moment {
        Moment::Evicted => Cause::Evicted,
        _ if run.may_have_caused(sample) => Cause::DrillStalled,
        Moment::Load | Moment::Ready if crashed(history.timeline) => Cause::Crashed,
        // A stream that is resumed on a new replica shows there what the move has lost.
        Moment::Ready if fault == Fault::LostMessage => Cause::LostMessage,
        Moment::Ready if history.first_answer > Some(sample.sent) => Cause::ReadyTooSoon,
        Moment::Load | Moment::Ready => Cause::Unrelated,
        _ => cause_on_one_host(run, history.timeline, sample, fault)
            .unwrap_or_else(|| cause_in_shutdown(run, history, sample, fault, moment)),
    };
    Some(Failure { cause, fault, moment, delay: sample.failed_at().saturating_duration_since(at) })
}

/// The causes whose remedy differs when there is no load balancer and no other replica.
fn cause_on_one_host(
    run: &Run,
    timeline: &Timeline,
    sample: &Sample,
    fault: Fault,
) -> Option<Cause> {
    let scenario = run.scenario.filter(|scenario| scenario.is_on_one_host())?;
    let exited = timeline.exit().map(|(at, _)| at);
    match (scenario, fault, sample.connection) {
        (Scenario::Reload, ..) if exited.is_some() => Some(Cause::DiedOfReload),
        (Scenario::Reload, Fault::Refused, _) => Some(Cause::ReloadClosedListener),
        (Scenario::Restart, Fault::Refused, _)
        | (Scenario::Restart, Fault::Reset, Connection::New) => Some(Cause::PortClosed),
        (Scenario::SocketRestart, Fault::Refused, _) => Some(Cause::ShutDownSharedSocket),
        (_, Fault::Status(_), _) if exited.is_some_and(|exited| sample.ended > exited) => {
            Some(Cause::AcceptedTooSoon)
        }
        (_, Fault::Status(_) | Fault::Timeout, _) => Some(Cause::InterruptedService),
        (_, Fault::Reset, Connection::New) => Some(Cause::AbandonedRequests),
        _ => None,
    }
}

fn cause_in_shutdown(
    run: &Run,
    history: &History,
    sample: &Sample,
    fault: Fault,
    moment: Moment,
) -> Cause {
    let timeline = history.timeline;
    let outstayed_routing = history.never_asked_clients_to_leave
        && sample.connection == Connection::Reused
        && timeline.when(Event::Unrouted).is_some_and(|unrouted| sample.sent > unrouted);
    let gave_no_notice =
        run.options.health_interval.is_some() && !timeline.has(Event::ReadinessFailed);
    match (moment, fault, sample.connection) {
        (_, Fault::Cut, _) => Cause::CutStream,
        (_, Fault::LostMessage, _) => Cause::LostMessage,
        (Moment::GraceExpired, ..) | (_, Fault::Unanswered | Fault::Truncated, _)
            if outstayed_routing =>
        {
            Cause::KeptConnectionsOpen
        }
        (_, Fault::Refused, _) if gave_no_notice => Cause::ReadinessNeverFailed,
        (Moment::GraceExpired, ..) => Cause::OutlivedGrace,
        // In a cluster, packets for a pod that has gone get no answer at all.
        (Moment::Command, Fault::Timeout, Connection::New) => Cause::StoppedAccepting,
        (_, Fault::Refused | Fault::Unreachable, _) => Cause::StoppedAccepting,
        (_, Fault::Reset, Connection::New) => Cause::DroppedAcceptQueue,
        (_, Fault::Reset, Connection::Reused) => Cause::CutKeptAlive,
        (_, Fault::Unanswered | Fault::Truncated | Fault::Malformed | Fault::Tls, _)
        | (_, Fault::WrongBody, _) => Cause::AbandonedRequests,
        (_, Fault::Timeout | Fault::Status(_) | Fault::NotAStream, _) => Cause::StoppedServing,
    }
}

fn moment(timeline: &Timeline, began: Instant, failed: Instant) -> (Instant, Moment) {
    let moments = timeline.events.iter().filter_map(|&(at, event)| {
        let moment = match event {
            Event::Ready => Moment::Ready,
            Event::CommandBegan => Moment::Command,
            Event::PreStop => Moment::PreStop,
            Event::StopSignal => Moment::StopSignal,
            Event::ReloadSignal => Moment::ReloadSignal,
            Event::GraceExpired => Moment::GraceExpired,
            Event::Evicted => Moment::Evicted,
            _ => return None,
        };
        (at <= failed).then_some((at, moment))
    });
    moments.max().unwrap_or((began, Moment::Load))
}

/// Whether a request ended before anything was done to its replica.
pub fn is_before_shutdown(run: &Run, sample: &Sample) -> bool {
    let moment = |replica: usize| moment(&run.timelines[replica], run.began, sample.ended).1;
    sample.replica.is_some_and(|replica| moment(replica) <= Moment::Ready)
}

pub fn crashed(timeline: &Timeline) -> bool {
    let asked = [Event::Removed, Event::Evicted, Event::ReloadSignal];
    timeline.exit().is_some() && !asked.into_iter().any(|event| timeline.has(event))
}

/// Whether kept-alive connections were still in use after routing had caught up, and none was
/// ever told to close.
pub fn never_asked_clients_to_leave(run: &Run, replica: usize) -> bool {
    let timeline = &run.timelines[replica];
    let (Some(_), Some(unrouted)) = (timeline.time_to_leave(), timeline.when(Event::Unrouted))
    else {
        return false;
    };
    let said_late = |persistence| {
        run.samples_of(replica).any(|sample| {
            let kept_alive = sample.connection == Connection::Reused;
            kept_alive && sample.sent > unrouted && sample.outcome == Ok(persistence)
        })
    };
    let gave_notice = match run.options.protocol() {
        Protocol::Http1 => said_late(Persistence::Close),
        Protocol::Http2 => {
            run.closures.iter().any(|closure| closure.replica == replica && closure.announced)
        }
        // A stream that ends with no notice is a failure in itself.
        Protocol::Events | Protocol::Websocket => return false,
    };
    said_late(Persistence::KeepAlive) && !gave_notice
}
