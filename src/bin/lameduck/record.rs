//! The record of a scenario: every request, and every event of every replica.

use std::fmt;
use std::ops::Range;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use crate::cli::{Options, Scenario};

/// A thread that wakes this late has been kept from the CPU. Less is usual on any machine.
pub const MIN_STALL: Duration = Duration::from_millis(20);

/// One scenario, from its first request to its last.
#[derive(Debug)]
pub struct Run {
    /// None for a real deployment.
    pub scenario: Option<Scenario>,
    pub options: Options,
    pub began: Instant,
    pub ended: Instant,
    pub samples: Vec<Sample>,
    pub closures: Vec<Closure>,
    /// Requests that were due, and that this machine could not send.
    pub unsent: u64,
    /// The times in which the drill was due to run, and got no CPU.
    pub stalls: Vec<Range<Instant>>,
    /// One for each replica, or one for the whole of a real deployment.
    pub timelines: Vec<Timeline>,
    /// Whether `--verify` succeeded, if it was given.
    pub verified: Option<bool>,
    /// Every request was rejected from the start, so nothing was deployed.
    pub stopped_early: bool,
}

/// One request or WebSocket message, or the failure of a stream that was open.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub sent: Instant,
    pub ended: Instant,
    /// An index into [`Run::timelines`]; none if the load balancer had nowhere to send it.
    pub replica: Option<usize>,
    pub connection: Connection,
    /// The status of the response, if a whole one came.
    pub status: Option<u16>,
    /// The length of a good answer's body, if it was read.
    pub length: Option<u64>,
    /// How long the thread that sent it was kept waiting for a CPU.
    pub cpu_wait: Duration,
    pub outcome: Result<Persistence, Fault>,
}

impl Sample {
    /// A failure of an open stream, which belongs to no request.
    pub fn stream_failure(replica: usize, fault: Fault, at: Instant) -> Self {
        Self {
            sent: at,
            ended: at,
            replica: Some(replica),
            connection: Connection::Reused,
            status: None,
            length: None,
            cpu_wait: Duration::ZERO,
            outcome: Err(fault),
        }
    }

    /// How long a request that succeeded took.
    pub fn latency(&self) -> Option<Duration> {
        self.outcome.is_ok().then(|| self.ended - self.sent)
    }

    /// When the request failed. For a timeout this is when it was sent, since its end depends only
    /// on `--timeout`.
    pub fn failed_at(&self) -> Instant {
        match self.outcome {
            Err(Fault::Timeout) => self.sent,
            _ => self.ended,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Connection {
    New,
    Reused,
}

/// Whether a connection stays open after a response.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Persistence {
    KeepAlive,
    Close,
}

/// The server ended a stream or an HTTP/2 connection, and no request failed because of that.
#[derive(Debug, Clone, Copy)]
pub struct Closure {
    pub replica: usize,
    /// Whether it said so first: by GOAWAY, a Close frame, or the end of the response.
    pub announced: bool,
    /// For an event stream, the request that it answered, with the length of the whole stream.
    pub answer: Option<Sample>,
}

/// The ways in which a request fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Refused,
    Unreachable,
    /// The server's kernel threw the request away unread.
    Reset,
    /// The server read the request, and closed the connection without an answer.
    Unanswered,
    Truncated,
    Malformed,
    Timeout,
    Status(u16),
    /// The response was ended properly, and lacks the text of `--expect-body`.
    WrongBody,
    Tls,
    /// The route answered, but not with an event stream or a WebSocket.
    NotAStream,
    /// A stream's connection ended before the stream did.
    Cut,
    /// An event's id was skipped, or a WebSocket message was read and never answered.
    LostMessage,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Refused => "refused",
            Self::Unreachable => "unreachable",
            Self::Reset => "reset",
            Self::Unanswered => "unanswered",
            Self::Truncated => "truncated",
            Self::Malformed => "malformed",
            Self::Timeout => "timeout",
            Self::WrongBody => "wrong body",
            Self::Tls => "TLS error",
            Self::NotAStream => "not a stream",
            Self::Cut => "cut",
            Self::LostMessage => "lost message",
            Self::Status(status) => return write!(f, "status {status}"),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// The replica opened `LAMEDUCK_ADMIN_ADDR`, so it reads `LAMEDUCK_*` settings.
    AdminOpened,
    Ready,
    /// The readiness route gave this status, which says that there is no such route.
    NoReadinessRoute(u16),
    /// Readiness still passed a while after the replica was removed.
    ReadinessPassed,
    /// Readiness gave a failing status after the replica was removed.
    ReadinessFailed,
    /// The platform decided to stop the replica. The grace and the load balancer's lag start here.
    Removed,
    /// The load balancer caught up.
    Unrouted,
    PreStop,
    PreStopFailed(ExitStatus),
    StopSignal,
    /// The process had no handler for the stop signal when that was sent.
    NoSignalHandler,
    ReloadSignal,
    /// New processes have replaced old ones.
    Reloaded,
    /// No process started or ended after the reload signal.
    ReloadUnseen,
    /// No process was replaced, and readiness failed: the server took the signal for a stop.
    ReloadStopped,
    /// The reload had not finished at the end of the grace.
    ReloadOverdue,
    /// By its log, the replica began this step of its drain.
    Step(u8),
    /// SIGKILL at the end of the grace.
    GraceExpired,
    /// SIGKILL with no warning.
    Evicted,
    Exited(ExitStatus),
    CommandBegan,
    CommandEnded,
}

#[derive(Debug, Clone, Default)]
pub struct Timeline {
    pub name: String,
    pub events: Vec<(Instant, Event)>,
}

impl Timeline {
    pub fn new(name: String) -> Self {
        let events = Vec::new();
        Self { name, events }
    }

    pub fn when(&self, wanted: Event) -> Option<Instant> {
        let found = self.events.iter().find(|(_, event)| *event == wanted);
        found.map(|(at, _)| *at)
    }

    pub fn has(&self, event: Event) -> bool {
        self.when(event).is_some()
    }

    pub fn exit(&self) -> Option<(Instant, ExitStatus)> {
        self.events.iter().find_map(|&(at, event)| match event {
            Event::Exited(status) => Some((at, status)),
            _ => None,
        })
    }

    pub fn time_to_leave(&self) -> Option<Duration> {
        Some(self.exit()?.0 - self.when(Event::Removed)?)
    }
}

impl Run {
    pub fn name(&self) -> &'static str {
        self.scenario.map_or("live", Scenario::name)
    }

    pub fn explanation(&self) -> &'static str {
        self.scenario.map_or("Your --during command deploys, under load.", Scenario::explanation)
    }

    pub fn is_eviction(&self) -> bool {
        self.scenario == Some(Scenario::Evict)
    }

    pub fn is_on_one_host(&self) -> bool {
        self.scenario.is_some_and(Scenario::is_on_one_host)
    }

    pub fn slowest(&self) -> Option<Duration> {
        self.samples.iter().filter_map(Sample::latency).max()
    }

    /// A busy machine may miss a few turns. One in twenty is no longer the load asked for.
    pub fn reached_its_rate(&self) -> bool {
        self.unsent * 19 <= self.samples.len() as u64
    }

    /// For how much of this time the drill stood still.
    pub fn stalled_during(&self, time: Range<Instant>) -> Duration {
        let first = self.stalls.partition_point(|stall| stall.end <= time.start);
        let stalls = self.stalls[first..].iter().take_while(|stall| stall.start < time.end);
        stalls.map(|stall| stall.end.min(time.end) - stall.start.max(time.start)).sum()
    }

    /// Whether the drill's own lateness can explain a failure: that depends on timing, and the drill
    /// stood still for half of the time that decided it. When its own threads crowd each other out
    /// it never stands still as a whole, so a long wait of the request's thread counts too.
    pub fn may_have_caused(&self, sample: &Sample) -> bool {
        let request = sample.sent..sample.ended;
        let came_after_routing = |replica: usize| {
            self.timelines[replica].when(Event::Unrouted).is_some_and(|at| request.contains(&at))
        };
        let time = match (sample.outcome, sample.replica) {
            (Err(Fault::Timeout | Fault::LostMessage), _) => request,
            (Err(Fault::Refused | Fault::Reset), Some(it)) if came_after_routing(it) => request,
            // The drill's own health checks may have timed out.
            (Err(_), None) if self.options.health_interval.is_some() => self.began..sample.ended,
            _ => return false,
        };
        let length = time.end - time.start;
        sample.cpu_wait >= MIN_STALL.max(length / 10)
            || self.stalled_during(time) >= MIN_STALL.max(length / 2)
    }

    pub fn samples_of(&self, replica: usize) -> impl Iterator<Item = &Sample> {
        let samples = self.samples.iter();
        samples.filter(move |sample| sample.replica == Some(replica))
    }
}

/// A number with its noun: `1 request`, `2 requests`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A duration as the drill writes it: `4 ms`, `1.25 s`.
pub fn format_duration(duration: Duration) -> String {
    match duration.as_millis() {
        millis @ ..1000 => format!("{millis} ms"),
        _ => format!("{:.2} s", duration.as_secs_f64()),
    }
}
