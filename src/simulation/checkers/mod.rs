//! One checker for each guarantee. Each judges one instance of a [`Record`], and either finds a
//! violation or names the exception of `docs/guarantees.md` that applies.

mod bounded_memory;
mod fair_timeouts;
mod isolation;
mod no_starvation;
mod probes;
mod real_deadlines;
mod refusals;
mod told_before_leaving;
mod whole_answers;

use std::time::Duration;

use super::deploy::{Call, History, Record, Scenario, Stop, Time, ms};

/// How late a process may see an event, on a busy host or behind an inline job.
const LATENCY: Duration = ms(25);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Guarantee {
    WholeAnswers,
    ToldBeforeLeaving,
    RealDeadlines,
    NoStarvation,
    Isolation,
    Probes,
    BoundedMemory,
    FairTimeouts,
}

#[derive(Default)]
pub(super) struct Verdict {
    pub violations: Vec<Violation>,
    pub exceptions: Vec<&'static str>,
}

pub(super) struct Violation {
    pub what: &'static str,
    pub instance: usize,
    /// The calls that show it.
    pub calls: Vec<usize>,
}

/// One instance under judgement.
struct Case<'a> {
    record: &'a Record,
    scenario: &'a Scenario,
    instance: usize,
    history: &'a History,
    verdict: &'a mut Verdict,
}

impl Guarantee {
    pub const ALL: [Self; 8] = [
        Self::WholeAnswers,
        Self::ToldBeforeLeaving,
        Self::RealDeadlines,
        Self::NoStarvation,
        Self::Isolation,
        Self::Probes,
        Self::BoundedMemory,
        Self::FairTimeouts,
    ];

    pub fn check(self, record: &Record) -> Verdict {
        let check = match self {
            Self::WholeAnswers => whole_answers::check,
            Self::ToldBeforeLeaving => told_before_leaving::check,
            Self::RealDeadlines => real_deadlines::check,
            Self::NoStarvation => no_starvation::check,
            Self::Isolation => isolation::check,
            Self::Probes => probes::check,
            Self::BoundedMemory => bounded_memory::check,
            Self::FairTimeouts => fair_timeouts::check,
        };
        let (scenario, mut verdict) = (&record.scenario, Verdict::default());
        for (instance, history) in record.instances.iter().enumerate() {
            check(&mut Case { record, scenario, instance, history, verdict: &mut verdict });
        }
        verdict
    }
}

impl<'a> Case<'a> {
    fn violation(&mut self, what: &'static str, calls: impl IntoIterator<Item = usize>) {
        let (instance, calls) = (self.instance, calls.into_iter().collect());
        self.verdict.violations.push(Violation { what, instance, calls });
    }

    fn exception(&mut self, name: &'static str) {
        self.verdict.exceptions.push(name);
    }

    fn calls(&self) -> impl Iterator<Item = (usize, &'a Call)> + Clone + use<'a> {
        self.record.calls_to(self.instance)
    }

    fn stop(&self) -> Stop {
        self.scenario.instances[self.instance].stop
    }

    fn stop_at(&self) -> Time {
        self.scenario.instances[self.instance].stop_at
    }

    fn time_run(&self, from: Time, until: Time) -> Duration {
        self.scenario.instances[self.instance].time_run(from, until)
    }

    fn was_paused(&self, from: Time, until: Time) -> bool {
        self.scenario.instances[self.instance].was_paused(from, until)
    }

    fn is_draining(&self, at: Time) -> bool {
        self.history.signalled.is_some_and(|signalled| signalled <= at)
    }

    /// When the process stopped waiting for its work.
    fn work_ended(&self) -> Time {
        self.history.cleaned_up.unwrap_or(self.history.ended)
    }

    /// Whether it was killed, or said that it had abandoned something.
    fn has_failed(&self) -> bool {
        self.history.report.as_ref().is_none_or(|report| !report.is_clean())
    }
}
