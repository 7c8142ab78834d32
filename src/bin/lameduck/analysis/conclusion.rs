//! What a drill's result means, in the words that open both the terminal's text and the report.

use super::summary::{Summary, Verdict};
use super::warnings::{lucky_restart, short_answers};
use crate::record::{Run, counted};

#[derive(Debug)]
pub struct Conclusion {
    /// Whether the deploys lost anything.
    pub headline: String,
    /// What to do. The diagnoses follow it.
    pub next_step: String,
    /// Whether the drill passed, and nothing casts doubt on that.
    pub is_good: bool,
    /// What the deliberate SIGKILL cost, if there was one.
    pub eviction: Option<String>,
}

impl Conclusion {
    pub fn of(summary: &Summary) -> Self {
        let doubt = doubt(summary);
        let is_good = summary.verdict() == Verdict::Passed && doubt.is_none();
        let (headline, next_step) = match summary.verdict() {
            Verdict::Inconclusive => inconclusive(summary),
            Verdict::Failed => failed(summary),
            Verdict::Passed => doubt.unwrap_or_else(|| passed(summary)),
        };
        Self { headline, next_step, is_good, eviction: eviction(summary) }
    }
}

/// Why a run with no failure may still have proved nothing.
fn doubt(summary: &Summary) -> Option<(String, String)> {
    let (doubt, remedy) = if summary.runs().any(|run| short_answers(run).is_some()) {
        ("answers may have been cut short", "--expect-body")
    } else if summary.runs().any(|run| lucky_restart(run).is_some()) {
        ("only by chance", "a higher --rate")
    } else {
        return None;
    };
    Some((
        format!("No request failed, but {doubt}."),
        format!("Run the drill again with {remedy}, as the warning says."),
    ))
}

fn inconclusive(summary: &Summary) -> (String, String) {
    let evidence = match summary.reached_its_rate() {
        true => {
            format!(
                "{} failed while the drill itself was held up",
                counted(summary.unjudged(), "request")
            )
        }
        false => {
            format!(
                "Could not reach the rate: {} sent, {} unsent",
                summary.sent(),
                summary.unsent()
            )
        }
    };
    (
        "No verdict: the drill could not keep up.".into(),
        format!(
            "{evidence}. It was short of CPU or of connections, so this run does not judge the \
             server. Lower --rate, or use a machine that is less busy."
        ),
    )
}

fn failed(summary: &Summary) -> (String, String) {
    let (sent, failed) = (summary.sent(), summary.failed());
    let headline = if summary.runs().any(|run| run.stopped_early) {
        format!("{failed} of {sent} requests failed, so the drill stopped before deploying.")
    } else if summary.stopping_signal().is_some() {
        format!("{failed} of {sent} requests failed, and the reload did not happen.")
    } else if failed == 0 {
        let next_step = "Store work before you answer for it, and resume it after a restart.";
        return ("--verify says that work was lost.".into(), next_step.into());
    } else if summary.failed_by_deploys() == failed {
        format!("{} lost {failed} of {sent} requests.", deploys(summary))
    } else {
        let by_deploys = summary.failed_by_deploys();
        format!("{failed} of {sent} requests failed, {by_deploys} of them because of a deploy.")
    };
    (headline, "Fix this, and run the drill again:".into())
}

fn passed(summary: &Summary) -> (String, String) {
    let deployed = summary.runs().filter(|run| !run.is_eviction());
    let sent: usize = deployed.map(|run| run.samples.len()).sum();
    if summary.runs().all(Run::is_eviction) {
        let next_step = "To test one, name another --scenario, such as rolling.";
        return ("No deploy was tested, only a kill.".into(), next_step.into());
    }
    let next_step = if summary.runs().any(|run| run.options.tune) {
        "That was the best trial of --tune, so use the settings that it advises."
    } else if summary.warnings().is_empty() {
        "There is nothing to fix."
    } else {
        "Read the warnings, which name what could still go wrong."
    };
    let scope = if summary.runs().any(Run::is_eviction) { " outside evict" } else { "" };
    (
        format!("{} lost nothing.", deploys(summary)),
        format!("All {sent} requests{scope} were answered. {next_step}"),
    )
}

fn deploys(summary: &Summary) -> &'static str {
    let count = summary.runs().filter(|run| !run.is_eviction()).count();
    if count == 1 { "The deploy" } else { "The deploys" }
}

fn eviction(summary: &Summary) -> Option<String> {
    let cost = summary.outcomes.iter().find(|outcome| outcome.run.is_eviction())?.killed();
    Some(format!(
        "In evict, one replica was killed on purpose, with SIGKILL. That cost {}, which no \
         shutdown code can save: only a client that tries again can. This does not count against \
         the server.",
        counted(cost, "request")
    ))
}
