//! The result of a drill, as text and as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::{Value, json};

use super::conclusion::Conclusion;
use super::diagnosis;
use super::finding::{Cause, Finding};
use super::warnings::warnings;
use crate::cli::Scenario;
use crate::record::{Event, Run, Timeline, counted, format_duration};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    Failed,
    /// The drill did not reach its rate, or only its own stalls explain the failures.
    Inconclusive,
}

#[derive(Debug)]
pub struct Summary<'a> {
    pub outcomes: Vec<Outcome<'a>>,
}

/// One run, and what was found in it.
#[derive(Debug)]
pub struct Outcome<'a> {
    pub run: &'a Run,
    pub findings: Vec<Finding>,
}

impl<'a> Summary<'a> {
    pub fn new(runs: &'a [Run]) -> Self {
        let outcome = |run| Outcome { run, findings: diagnosis::findings(run) };
        let outcomes = runs.iter().map(outcome).collect();
        Self { outcomes }
    }

    pub fn sent(&self) -> usize {
        self.outcomes.iter().map(Outcome::sent).sum()
    }

    pub fn failed(&self) -> usize {
        self.outcomes.iter().map(Outcome::failed).sum()
    }

    fn lost(&self) -> usize {
        self.outcomes.iter().map(Outcome::lost).sum()
    }

    /// The failures that would not have happened with no deploy.
    pub(super) fn failed_by_deploys(&self) -> usize {
        let failures = self.outcomes.iter().flat_map(Outcome::failures);
        count(failures.filter(|it| !matches!(it.cause, Cause::Unrelated | Cause::Crashed)))
    }

    pub(super) fn unjudged(&self) -> usize {
        self.outcomes.iter().map(Outcome::unjudged).sum()
    }

    pub(super) fn reached_its_rate(&self) -> bool {
        self.runs().all(Run::reached_its_rate)
    }

    pub(super) fn unsent(&self) -> u64 {
        self.runs().map(|run| run.unsent).sum()
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.outcomes.iter().map(|outcome| outcome.run)
    }

    /// The reload signal, if a server began to stop on it.
    pub(super) fn stopping_signal(&self) -> Option<&'static str> {
        let stopped = |run: &&Run| run.timelines.iter().any(|it| it.has(Event::ReloadStopped));
        self.runs().find(stopped).map(|run| run.options.reload_signal.name)
    }

    pub fn verdict(&self) -> Verdict {
        if !self.reached_its_rate() {
            Verdict::Inconclusive
        } else if self.failed() > 0
            || self.runs().any(|run| run.verified == Some(false))
            || self.stopping_signal().is_some()
        {
            Verdict::Failed
        } else if self.unjudged() > 0 {
            Verdict::Inconclusive
        } else {
            Verdict::Passed
        }
    }

    /// The runs that say something of the server. One in which the drill fell behind does not.
    fn judged(&self) -> impl Iterator<Item = &Outcome<'a>> {
        self.outcomes.iter().filter(|outcome| outcome.run.reached_its_rate())
    }

    /// One sentence for each thing to fix.
    pub fn diagnoses(&self) -> Vec<String> {
        let mut by_cause = BTreeMap::new();
        for finding in self.outcomes.iter().flat_map(Outcome::failures) {
            by_cause.entry(finding.cause).or_insert(finding);
        }
        let stopped = self.stopping_signal().map(|signal| {
            format!(
                "after {signal} the server failed readiness and replaced no process, so it was \
                 stopping: name its reload signal with --reload-signal, or give a lameduck server \
                 LAMEDUCK_RELOAD_SIGNAL={signal}"
            )
        });
        by_cause.into_values().map(Finding::diagnosis).chain(stopped).collect()
    }

    pub fn warnings(&self) -> BTreeSet<String> {
        let evictions = self.judged().filter(|outcome| outcome.run.is_eviction());
        let eviction_warnings = evictions.flat_map(Outcome::eviction_warnings);
        self.judged().flat_map(|outcome| warnings(outcome.run)).chain(eviction_warnings).collect()
    }

    pub fn json(&self) -> Value {
        json!({
            "sent": self.sent(),
            "failed": self.failed(),
            "lost": self.lost(),
            "unsent": self.unsent(),
            "unjudged": self.unjudged(),
            "conclusion": Conclusion::of(self).headline,
            "diagnoses": self.diagnoses(),
            "warnings": self.warnings(),
            "scenarios": self.outcomes.iter().map(Outcome::json).collect::<Value>(),
        })
    }
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let conclusion = Conclusion::of(self);
        writeln!(f, "{}\n{}", conclusion.headline, conclusion.next_step)?;
        for diagnosis in self.diagnoses() {
            writeln!(f, "  - {diagnosis}")?;
        }
        if let Some(eviction) = conclusion.eviction {
            writeln!(f, "\n{eviction}")?;
        }
        for warning in self.warnings() {
            writeln!(f, "warning: {warning}")?;
        }
        if self
            .runs()
            .any(|run| run.scenario == Some(Scenario::Rolling) && run.options.replicas == 1)
        {
            writeln!(
                f,
                "note: rolling runs the old and the new replica side by side; for one server on \
                 one port, use --scenario restart, socket-restart or reload"
            )?;
        }
        let width = self.runs().map(|run| run.name().len()).fold(11, usize::max);
        for outcome in &self.outcomes {
            writeln!(f, "\n{:<width$} {}", outcome.run.name(), outcome.run.explanation())?;
            writeln!(f, "{:<width$} {}", "", outcome.headline())?;
            writeln!(f, "{:<width$} {}", "", outcome.answers())?;
            for finding in &outcome.findings {
                writeln!(f, "{:<width$} {finding}", "")?;
            }
        }
        Ok(())
    }
}

fn count<'a>(findings: impl Iterator<Item = &'a Finding>) -> usize {
    findings.map(|finding| finding.count).sum()
}

impl Outcome<'_> {
    fn sent(&self) -> usize {
        self.run.samples.len()
    }

    /// The findings that count against the server.
    fn failures(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| self.counts(finding))
    }

    pub fn counts(&self, finding: &Finding) -> bool {
        let is_judged = self.run.reached_its_rate() && finding.cause != Cause::DrillStalled;
        is_judged && !self.run.is_eviction()
    }

    /// What the deliberate kill cost.
    pub(super) fn killed(&self) -> usize {
        let is_killed = |it: &&Finding| matches!(it.cause, Cause::Evicted | Cause::NoReplica);
        count(self.findings.iter().filter(is_killed))
    }

    /// Only `--verify` can fail an eviction, but what SIGKILL did not cause is worth a warning.
    fn eviction_warnings(&self) -> impl Iterator<Item = String> {
        self.findings
            .iter()
            .filter(|finding| {
                !matches!(finding.cause, Cause::Evicted | Cause::NoReplica | Cause::DrillStalled)
            })
            .map(|finding| {
                format!("not all that evict lost is due to SIGKILL: {}", finding.diagnosis())
            })
    }

    fn failed(&self) -> usize {
        count(self.failures())
    }

    fn lost(&self) -> usize {
        count(self.findings.iter().filter(|_| self.run.is_eviction()))
    }

    /// The failures that the drill may have caused itself.
    fn unjudged(&self) -> usize {
        count(self.findings.iter()) - self.failed() - self.lost()
    }

    pub fn headline(&self) -> String {
        let mut parts = vec![format!("{} requests sent", self.sent())];
        parts.push(match self.lost() {
            0 => format!("{} failed", self.failed()),
            lost => format!("{lost} lost"),
        });
        parts.extend((self.unjudged() > 0).then(|| format!("{} not judged", self.unjudged())));
        let slowest = self.run.timelines.iter().filter_map(Timeline::time_to_leave).max();
        let ending = if self.run.timelines.iter().any(|it| it.has(Event::GraceExpired)) {
            "killed at the end of the grace period, after"
        } else if self.run.is_on_one_host() {
            "stopped within"
        } else {
            "replicas left within"
        };
        parts.extend(slowest.map(|time| format!("{ending} {}", format_duration(time))));
        parts.extend(self.run.verified.map(|verified| match verified {
            true => "verified".into(),
            false => "--verify failed".into(),
        }));
        parts.join(", ")
    }

    /// What the server answered, and how slowly.
    pub fn answers(&self) -> String {
        let describe =
            |(status, count)| format!("{} with status {status}", counted(count, "answer"));
        let mut parts: Vec<_> = self.statuses().into_iter().map(describe).collect();
        parts.extend(self.streams_ended().map(|count| format!("{count} streams ended properly")));
        parts.push(match self.run.slowest() {
            Some(slowest) => format!("slowest request {}", format_duration(slowest)),
            None => "no request succeeded".into(),
        });
        parts.join(", ")
    }

    fn statuses(&self) -> BTreeMap<u16, usize> {
        let mut counts = BTreeMap::new();
        for status in self.run.samples.iter().filter_map(|sample| sample.status) {
            *counts.entry(status).or_default() += 1;
        }
        counts
    }

    fn streams_ended(&self) -> Option<usize> {
        self.run.options.protocol().is_stream().then_some(self.run.closures.len())
    }

    fn json(&self) -> Value {
        let finding = |finding: &Finding| {
            json!({
                "kind": finding.fault.to_string(),
                "count": finding.count,
                "after": finding.after,
                "diagnosis": finding.diagnosis(),
                "first_ms": finding.first.as_millis(),
                "last_ms": finding.last.as_millis(),
            })
        };
        let left = self.run.timelines.iter().filter_map(Timeline::time_to_leave);
        json!({
            "name": self.run.name(),
            "sent": self.sent(),
            "failed": self.failed(),
            "lost": self.lost(),
            "statuses": self.statuses(),
            "slowest_ms": self.run.slowest().map(|time| time.as_millis()),
            "streams_ended": self.streams_ended(),
            "verified": self.run.verified,
            "left_ms": left.map(|time| time.as_millis()).collect::<Vec<_>>(),
            "failures": self.findings.iter().map(finding).collect::<Value>(),
        })
    }
}
