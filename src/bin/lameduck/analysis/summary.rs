//! The result of a drill, as text and as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::{Value, json};

use super::diagnosis;
use super::finding::{Cause, Finding};
use super::warnings::warnings;
use crate::cli::Scenario;
use crate::record::{Event, Run, Timeline, format_duration};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    Failed,
    /// The drill did not reach its rate.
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

    fn unsent(&self) -> u64 {
        self.runs().map(|run| run.unsent).sum()
    }

    fn runs(&self) -> impl Iterator<Item = &Run> {
        self.outcomes.iter().map(|outcome| outcome.run)
    }

    /// The reload signal, if a server began to stop on it.
    fn stopping_signal(&self) -> Option<&'static str> {
        let stopped = |run: &&Run| run.timelines.iter().any(|it| it.has(Event::ReloadStopped));
        self.runs().find(stopped).map(|run| run.options.reload_signal.name)
    }

    pub fn verdict(&self) -> Verdict {
        if !self.runs().all(Run::reached_its_rate) {
            Verdict::Inconclusive
        } else if self.failed() > 0
            || self.runs().any(|run| run.verified == Some(false))
            || self.stopping_signal().is_some()
        {
            Verdict::Failed
        } else {
            Verdict::Passed
        }
    }

    pub fn conclusion(&self) -> String {
        let (sent, failed, unsent) = (self.sent(), self.failed(), self.unsent());
        match (self.verdict(), self.lost()) {
            (Verdict::Inconclusive, _) => {
                format!("Could not reach the rate: {sent} sent, {unsent} unsent. Lower --rate.")
            }
            _ if self.runs().any(|run| run.stopped_early) => {
                format!(
                    "{failed} of {sent} requests failed, so the drill stopped before deploying."
                )
            }
            _ if self.stopping_signal().is_some() => {
                format!("{failed} of {sent} requests failed, and the reload did not happen.")
            }
            (Verdict::Failed, _) if failed == 0 => "--verify says that work was lost.".into(),
            (_, 0) => format!("{failed} of {sent} requests failed."),
            (_, lost) => {
                format!("{failed} of {sent} requests failed; {lost} were lost to SIGKILL.")
            }
        }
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
        let evictions = self.outcomes.iter().filter(|outcome| outcome.is_eviction());
        let eviction_warnings = evictions.flat_map(Outcome::eviction_warnings);
        self.runs().flat_map(warnings).chain(eviction_warnings).collect()
    }

    pub fn json(&self) -> Value {
        json!({
            "sent": self.sent(),
            "failed": self.failed(),
            "lost": self.lost(),
            "unsent": self.unsent(),
            "diagnoses": self.diagnoses(),
            "warnings": self.warnings(),
            "scenarios": self.outcomes.iter().map(Outcome::json).collect::<Value>(),
        })
    }
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let width = self.runs().map(|run| run.name().len()).fold(11, usize::max);
        for outcome in &self.outcomes {
            writeln!(f, "{:<width$} {}", outcome.run.name(), outcome.headline())?;
            writeln!(f, "{:<width$} {}", "", outcome.answers())?;
            for finding in &outcome.findings {
                writeln!(f, "{:<width$} {finding}", "")?;
            }
        }
        writeln!(f, "\n{}", self.conclusion())?;
        for diagnosis in self.diagnoses() {
            writeln!(f, "  - {diagnosis}")?;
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
        Ok(())
    }
}

impl Outcome<'_> {
    fn sent(&self) -> usize {
        self.run.samples.len()
    }

    /// The findings that count against the server.
    fn failures(&self) -> impl Iterator<Item = &Finding> {
        let excused = self.is_eviction();
        self.findings.iter().filter(move |_| !excused)
    }

    fn is_eviction(&self) -> bool {
        self.run.timelines.iter().any(|timeline| timeline.has(Event::Evicted))
    }

    /// Only `--verify` can fail an eviction, but what SIGKILL did not cause is worth a warning.
    fn eviction_warnings(&self) -> impl Iterator<Item = String> {
        self.findings
            .iter()
            .filter(|finding| !matches!(finding.cause, Cause::Evicted | Cause::NoReplica))
            .map(|finding| {
                format!("not all that evict lost is due to SIGKILL: {}", finding.diagnosis())
            })
    }

    fn failed(&self) -> usize {
        self.failures().map(|finding| finding.count).sum()
    }

    fn lost(&self) -> usize {
        let all: usize = self.findings.iter().map(|finding| finding.count).sum();
        all - self.failed()
    }

    pub fn headline(&self) -> String {
        let mut parts = vec![format!("{} sent", self.sent())];
        parts.push(match self.lost() {
            0 => format!("{} failed", self.failed()),
            lost => format!("{lost} lost"),
        });
        let slowest = self.run.timelines.iter().filter_map(Timeline::time_to_leave).max();
        let who = if self.run.is_on_one_host() { "stopped" } else { "replicas left" };
        parts.extend(slowest.map(|time| format!("{who} within {}", format_duration(time))));
        parts.extend(self.run.verified.map(|verified| match verified {
            true => "verified".into(),
            false => "--verify failed".into(),
        }));
        parts.join(", ")
    }

    /// What the server answered, and how slowly.
    pub fn answers(&self) -> String {
        let count = |(status, count)| format!("{count} × {status}");
        let mut parts: Vec<_> = self.statuses().into_iter().map(count).collect();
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
