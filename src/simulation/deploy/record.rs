//! What the clients, the network, the app and the platform saw. None of it is the server's own count,
//! apart from the report that a process leaves.

use std::fmt::Write;

use super::Time;
use super::scenario::{Client, Scenario, Schedule};
use crate::lifecycle::Report;

pub(crate) struct Record {
    pub scenario: Scenario,
    pub instances: Vec<History>,
    pub calls: Vec<Call>,
}

/// What became of one instance.
#[derive(Debug, Default)]
pub(crate) struct History {
    pub ready: Option<Time>,
    /// When the process got its first signal, which a pause puts off.
    pub signalled: Option<Time>,
    pub listener_closed: Option<Time>,
    pub cleaned_up: Option<Time>,
    pub ended: Time,
    /// `None` if the process was killed.
    pub report: Option<Report>,
    /// The most memory that it was seen to hold for its clients, and when.
    pub most_held: (usize, Time),
}

/// One request. The times from `first_arrived` to `closed` are those at the server's socket.
#[derive(Debug)]
pub(crate) struct Call {
    pub client: Client,
    pub source: Source,
    pub instance: usize,
    /// The call before it on its connection.
    pub follows: Option<usize>,
    /// It was sent before the answer to that one had come.
    pub is_pipelined: bool,
    pub sent: Time,
    pub first_arrived: Option<Time>,
    pub head_arrived: Option<Time>,
    pub arrived: Option<Time>,
    /// When the server had read all that its handler needs in order to begin.
    pub read: Option<Time>,
    pub began: Option<Time>,
    /// When the first byte of the answer left.
    pub answered: Option<Time>,
    /// When the server closed the connection, if that ended the call.
    pub closed: Option<Time>,
    pub handler_runs: usize,
    pub outcome: Outcome,
    /// When the client knew the outcome.
    pub ended: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Group(usize),
    /// The health check of this load balancer.
    Checker(usize),
    Kubelet,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Pending,
    Answered(Answer),
    ConnectionRefused,
    /// The connection ended before the answer did.
    Cut,
    /// The client gave up.
    Left,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Answer {
    pub status: u16,
    /// The call that the handler says it has answered.
    pub id: Option<usize>,
    /// The size of the body. Of an event stream, only the data counts.
    pub bytes: usize,
    /// The body, if the status is an error.
    pub cause: String,
    pub closes: bool,
}

impl Call {
    pub fn answer(&self) -> Option<&Answer> {
        if let Outcome::Answered(answer) = &self.outcome { Some(answer) } else { None }
    }

    pub fn status(&self) -> Option<u16> {
        self.answer().map(|answer| answer.status)
    }

    pub fn was_refused_for(&self, cause: &str) -> bool {
        self.answer().is_some_and(|answer| answer.cause.contains(cause))
    }

    /// When the server could know that the call was over.
    pub fn over(&self) -> Time {
        self.ended + self.client.delay
    }

    /// When it stopped waiting for its handler, for whatever reason.
    pub fn wait_ended(&self) -> Time {
        self.began.or(self.answered).or(self.closed).unwrap_or(self.over())
    }
}

impl Record {
    /// The calls to one instance, with their numbers.
    pub fn calls_to(&self, instance: usize) -> impl Iterator<Item = (usize, &Call)> + Clone {
        self.calls.iter().enumerate().filter(move |(_, call)| call.instance == instance)
    }

    /// The scenario, and then what happened to one instance and to some of its calls.
    pub fn timeline(&self, instance: usize, calls: &[usize]) -> String {
        let Scenario { platform, grace, loops, settings, instances, balancers, groups } =
            &self.scenario;
        let mut text = format!("{platform}, SIGKILL after {grace:?}, {loops} loops\n");
        let settings = format!("{settings:?}");
        let given = settings.split([',', '{', '}']).filter(|it| it.contains("Some"));
        let _ = writeln!(text, "settings:{}\nbalancers: {balancers:?}", String::from_iter(given));
        for (index, group) in groups.iter().enumerate() {
            let _ = writeln!(text, "group {index}: {group:?}");
        }

        let Schedule { stop, stop_at, second_signal_at, pause, .. } = instances[instance];
        let history = &self.instances[instance];
        let end = history.report.as_ref().map_or("is killed".into(), |report| {
            let (lost, notes) =
                (Vec::from_iter(report.abandoned()), Vec::from_iter(report.notes()));
            format!("exits; abandoned: {lost:?}, notes: {notes:?}")
        });
        let mut lines = Vec::new();
        let mut add = |at: Option<Time>, who: &str, what: &str| {
            lines.extend(at.map(|at| (at, format!("{who} {what}"))));
        };
        let who = &format!("instance {instance}");
        add(history.ready, who, "is ready");
        add(pause.map(|(from, _)| from), who, "is paused");
        add(pause.map(|(_, until)| until), who, "goes on");
        add(Some(stop_at), who, &format!("is stopped ({stop:?})"));
        add(second_signal_at, who, "is signalled again");
        add(history.listener_closed, who, "closes its listener");
        add(history.cleaned_up, who, "cleans up");
        add(Some(history.ended), who, &end);
        for &id in calls {
            let (call, who) = (&self.calls[id], &format!("call {id}"));
            let Call { source, follows, client, .. } = call;
            let behind = follows.map(|id| format!(", on the connection of call {id}"));
            let sent = format!("is sent to {:?} by {source:?}", client.route);
            add(Some(call.sent), who, &(sent + &behind.unwrap_or_default()));
            add(call.first_arrived.filter(|&at| Some(at) != call.arrived), who, "begins to arrive");
            add(call.arrived, who, "has arrived");
            add(call.read, who, "has been read");
            add(call.began, who, "reaches its handler");
            add(call.answered, who, "begins to be answered");
            add(call.closed, who, "has its connection closed");
            add(Some(call.ended), who, &format!("ends: {:?}", call.outcome));
        }
        lines.sort_by_key(|(at, _)| *at);
        for (at, line) in lines {
            let _ = writeln!(text, "{:11.6} s  {line}", at.as_secs_f64());
        }
        text
    }
}
