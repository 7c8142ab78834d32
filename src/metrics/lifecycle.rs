//! What `/metrics` shows of a lifecycle.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::{Metrics, Page};
use crate::lifecycle::{Lifecycle, Observer, Phase, Report, State};
use crate::sync::lock;

const STATES: [(State, &str); 4] = [
    (State::Starting, "starting"),
    (State::Ready, "ready"),
    (State::Draining, "draining"),
    (State::Stopped, "stopped"),
];

/// What each lifecycle keeps for `/metrics`.
pub(crate) struct LifecycleSeries {
    app: Metrics,
    /// When the step that is under way began. No other lock is taken under this one.
    step_began: Mutex<Option<Instant>>,
}

impl LifecycleSeries {
    pub fn new() -> Self {
        Self { app: Metrics::new(), step_began: Mutex::default() }
    }
}

impl Observer for LifecycleSeries {
    fn step_began(&self, _: Phase, now: Instant) {
        *lock(&self.step_began) = Some(now);
    }

    fn step_ended(&self, _: bool, _: &Report) {
        *lock(&self.step_began) = None;
    }
}

impl Lifecycle {
    /// The app's own series, which every admin listener of this lifecycle shows at `/metrics`.
    /// Needs the feature `metrics`.
    #[must_use]
    pub fn metrics(&self) -> &Metrics {
        &self.observer::<LifecycleSeries>().app
    }

    pub(crate) fn show(&self, page: &mut Page) {
        let (state, report) = (self.state(), self.report_so_far());

        let mut states = page.gauge("lameduck_state", "1 for the current state, 0 for the others.");
        for (each, name) in STATES {
            states.value(&[("state", name)], f64::from(each == state));
        }

        // No scrape comes after the exit, so the step under way shows its time so far.
        let mut steps = Vec::from_iter(report.steps().map(|(_, took)| took));
        let step_began = *lock(&self.observer::<LifecycleSeries>().step_began);
        steps.extend(step_began.map(|began| began.elapsed()));
        let help = "What each step of the drain took, or has taken so far.";
        let mut times = page.gauge("lameduck_drain_step_seconds", help);
        for (index, name) in Report::STEP_NAMES.into_iter().enumerate() {
            times.value(&[("step", name)], steps.get(index).map_or(0.0, Duration::as_secs_f64));
        }

        page.counter("lameduck_late_requests_total", "Requests that came during the drain.")
            .value(&[], report.requests.into());
        let help = "How long after the start of the drain the last request came.";
        page.gauge("lameduck_drain_last_request_seconds", help)
            .value(&[], report.last_request().unwrap_or_default().as_secs_f64());

        let help = "Health checkers that a drain could not tell in time, or that check too rarely.";
        page.gauge("lameduck_untold_health_checkers", help)
            .value(&[], self.untold_checkers(Instant::now()) as f64);

        self.metrics().show(page);
    }
}
