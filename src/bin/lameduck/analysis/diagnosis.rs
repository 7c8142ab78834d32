//! Finds the step of the shutdown whose absence made a request fail. It does no I/O.
//!
//! Two facts decide: how the request failed, and what had last happened to its replica.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use crate::record::{
    Connection, Event, Fault, Persistence, Run, Sample, Timeline, format_duration,
};

/// A fault is not blamed on the shutdown if one request in this many had it before the shutdown.
const USUAL_FAULT_RATIO: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    StoppedAccepting,
    DroppedAcceptQueue,
    StoppedServing,
    CutKeptAlive,
    AbandonedRequests,
    OutlivedGrace,
    ReadyTooSoon,
    NoReplica,
    Crashed,
    /// It fails with no shutdown under way, too.
    Unrelated,
    /// The one cause that is no fault of the server.
    Evicted,
}

/// The last thing that had happened to a replica when a request to it failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Moment {
    Load,
    Ready,
    Command,
    PreStop,
    Sigterm,
    GraceExpired,
    Evicted,
}

impl Moment {
    pub fn name(self) -> &'static str {
        match self {
            Self::Load => "the load began",
            Self::Ready => "it was ready",
            Self::Command => "the command began",
            Self::PreStop => "PreStop began",
            Self::Sigterm => "SIGTERM",
            Self::GraceExpired | Self::Evicted => "SIGKILL",
        }
    }
}

/// Requests that failed in the same way for the same reason.
#[derive(Debug)]
pub struct Finding {
    pub cause: Cause,
    pub fault: Fault,
    pub moment: Moment,
    pub count: usize,
    /// How long after that moment the first and the last of them failed.
    pub first: Duration,
    pub last: Duration,
}

impl Finding {
    /// What happened, when, and what to do about it.
    pub fn diagnosis(&self) -> String {
        let symptom = match (self.fault, self.cause) {
            (Fault::Refused, _) => "refused connections".into(),
            (Fault::Unreachable, _) => "could not be reached".into(),
            (Fault::Reset, Cause::CutKeptAlive) => "closed kept-alive connections in use".into(),
            (Fault::Reset, _) => "reset connections unread".into(),
            (Fault::Unanswered, _) => "dropped requests that it had read".into(),
            (Fault::Truncated, _) => "cut responses short".into(),
            (Fault::Malformed, _) => "sent malformed responses".into(),
            (Fault::Timeout, _) => "let requests time out".into(),
            (Fault::Status(status), _) => format!("answered {status}"),
        };
        let remedy = match self.cause {
            Cause::StoppedAccepting => "keep accepting until routing has caught up",
            Cause::DroppedAcceptQueue => "empty the accept queue before closing the listener",
            Cause::StoppedServing => "fail readiness alone, and keep serving until traffic stops",
            Cause::CutKeptAlive => "answer with `Connection: close` before closing a connection",
            Cause::AbandonedRequests => "finish the requests under way before exiting",
            Cause::OutlivedGrace => "finish within the grace, or raise it",
            Cause::ReadyTooSoon => "fail readiness until requests can be served",
            Cause::NoReplica => "no replica was ready; run more of them",
            Cause::Crashed => "the server exited unasked; run it alone to see why",
            Cause::Unrelated => "no shutdown was under way; check --path, --method and --rate",
            Cause::Evicted => "no server can prevent this; clients must retry",
        };
        let (delay, moment) = (format_duration(self.first), self.moment.name());
        format!("{symptom} {delay} after {moment}: {remedy}")
    }
}

pub fn findings(run: &Run) -> Vec<Finding> {
    let failures = (run.samples.iter()).filter_map(|sample| Some((sample, sample.outcome.err()?)));
    let first_answers: Vec<_> =
        (0..run.timelines.len()).map(|replica| first_answer(run, replica)).collect();
    let judged: Vec<_> = failures
        .map(|(sample, fault)| {
            let Some(replica) = sample.replica else {
                let cause = match run.timelines.iter().any(crashed) {
                    true => Cause::Crashed,
                    false => Cause::NoReplica,
                };
                return (cause, fault, Moment::Load, sample.ended - run.began);
            };
            let timeline = &run.timelines[replica];
            let (at, moment) = moment(timeline, run.began, sample.ended);
            let cause = match moment {
                Moment::Load | Moment::Ready if crashed(timeline) => Cause::Crashed,
                Moment::Ready if first_answers[replica] > Some(sample.sent) => Cause::ReadyTooSoon,
                _ => cause(sample, fault, moment),
            };
            (cause, fault, moment, sample.failed_at().saturating_duration_since(at))
        })
        .collect();

    // A wrong path gets its 404 after SIGTERM as it did before, and the shutdown is not to blame.
    let mut unrelated = BTreeMap::<Fault, usize>::new();
    for judged in &judged {
        if let (Cause::Unrelated, fault @ (Fault::Status(_) | Fault::Timeout), ..) = *judged {
            *unrelated.entry(fault).or_default() += 1;
        }
    }
    let before_shutdown =
        run.samples.iter().filter(|sample| is_before_shutdown(run, sample)).count();
    let is_usual = |fault| {
        unrelated.get(&fault).is_some_and(|count| count * USUAL_FAULT_RATIO >= before_shutdown)
    };

    let mut groups = BTreeMap::<_, Vec<Duration>>::new();
    for (cause, fault, moment, delay) in judged {
        let cause = match is_usual(fault) {
            true => Cause::Unrelated,
            false => cause,
        };
        groups.entry((cause, moment, fault)).or_default().push(delay);
    }
    let finding = |((cause, moment, fault), delays): (_, Vec<Duration>)| Finding {
        cause,
        fault,
        moment,
        count: delays.len(),
        first: delays.iter().copied().min().unwrap_or_default(),
        last: delays.iter().copied().max().unwrap_or_default(),
    };
    groups.into_iter().map(finding).collect()
}

fn cause(sample: &Sample, fault: Fault, moment: Moment) -> Cause {
    match (moment, fault, sample.connection) {
        (Moment::Load | Moment::Ready, ..) => Cause::Unrelated,
        (Moment::Evicted, ..) => Cause::Evicted,
        (Moment::GraceExpired, ..) => Cause::OutlivedGrace,
        // In a cluster, packets for a pod that has gone get no answer at all.
        (Moment::Command, Fault::Timeout, Connection::New) => Cause::StoppedAccepting,
        (_, Fault::Refused | Fault::Unreachable, _) => Cause::StoppedAccepting,
        (_, Fault::Reset, Connection::New) => Cause::DroppedAcceptQueue,
        (_, Fault::Reset, Connection::Reused) => Cause::CutKeptAlive,
        (_, Fault::Unanswered | Fault::Truncated | Fault::Malformed, _) => Cause::AbandonedRequests,
        (_, Fault::Timeout | Fault::Status(_), _) => Cause::StoppedServing,
    }
}

fn moment(timeline: &Timeline, began: Instant, failed: Instant) -> (Instant, Moment) {
    let moments = timeline.events.iter().filter_map(|&(at, event)| {
        let moment = match event {
            Event::Ready => Moment::Ready,
            Event::CommandBegan => Moment::Command,
            Event::PreStop => Moment::PreStop,
            Event::Sigterm => Moment::Sigterm,
            Event::GraceExpired => Moment::GraceExpired,
            Event::Evicted => Moment::Evicted,
            _ => return None,
        };
        (at <= failed).then_some((at, moment))
    });
    moments.max().unwrap_or((began, Moment::Load))
}

/// Whether it ended before anything was done to its replica.
fn is_before_shutdown(run: &Run, sample: &Sample) -> bool {
    let moment = |replica: usize| moment(&run.timelines[replica], run.began, sample.ended).1;
    sample.replica.is_some_and(|replica| moment(replica) <= Moment::Ready)
}

fn first_answer(run: &Run, replica: usize) -> Option<Instant> {
    let answered = run.samples_of(replica).filter(|sample| sample.outcome.is_ok());
    answered.map(|sample| sample.ended).min()
}

fn crashed(timeline: &Timeline) -> bool {
    let asked = timeline.when(Event::Removed).or(timeline.when(Event::Evicted));
    timeline.exit().is_some() && asked.is_none()
}

/// What is wrong with a shutdown even when no request failed.
pub fn warnings(run: &Run) -> BTreeSet<String> {
    let mut warnings = BTreeSet::new();
    if run.unsent > 0 && run.reached_its_rate() {
        let (unsent, name) = (run.unsent, run.name);
        warnings.insert(format!("this machine was too busy to send {unsent} requests of {name}"));
    }
    for (replica, timeline) in run.timelines.iter().enumerate() {
        warnings.extend(timeline.events.iter().filter_map(|(_, event)| {
            match event {
                Event::PreStopFailed(status) => Some(format!("--pre-stop failed ({status})")),
                Event::GraceExpired => Some(
                    "a replica was still running at the end of the grace, and got SIGKILL: \
                     exit once the work is done, and see that SIGTERM reaches the server"
                        .into(),
                ),
                Event::Exited(status) if crashed(timeline) => {
                    Some(format!("a replica exited unasked ({status})"))
                }
                _ => None,
            }
        }));
        // Some servers drain and then raise the signal again, so it means nothing without a loss.
        let signal = timeline.exit().and_then(|(_, status)| status.signal());
        let lost = run.samples_of(replica).any(|sample| sample.outcome.is_err());
        if signal == Some(libc::SIGTERM) && lost {
            warnings.insert(
                "a replica died of SIGTERM: see that the server handles the signal, and that a \
                 script which starts it uses `exec`"
                    .into(),
            );
        }
        if never_closed_kept_alive(run, replica) {
            warnings.insert(
                "kept-alive connections outlasted routing and were closed with no notice, which \
                 loses a request now and then: answer with `Connection: close` while draining"
                    .into(),
            );
        }
    }
    warnings
}

/// Whether kept-alive connections were still in use after routing had caught up, and were never
/// told to close.
fn never_closed_kept_alive(run: &Run, replica: usize) -> bool {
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
    said_late(Persistence::KeepAlive) && !said_late(Persistence::Close)
}
