//! What `/metrics` shows of a lifecycle.

use std::time::{Duration, Instant};

use super::handle::Lifecycle;
use super::report::STEP_NAMES;
use super::state::State;
use crate::metrics::{Metrics, Page};

const STATES: [(State, &str); 4] = [
    (State::Starting, "starting"),
    (State::Ready, "ready"),
    (State::Draining, "draining"),
    (State::Stopped, "stopped"),
];

impl Lifecycle {
    /// The app's own series, which every admin listener of this lifecycle shows at `/metrics`.
    /// Needs the feature `metrics`.
    #[must_use]
    pub fn metrics(&self) -> &Metrics {
        &self.parts().metrics
    }

    pub(crate) fn show(&self, page: &mut Page) {
        let (status, recorder) = (&self.parts().status, &self.parts().recorder);
        let (state, start, mut steps) =
            (status.state(), status.drain_start(), status.report().steps);
        let traffic = start.map(|_| recorder.traffic(Instant::now())).unwrap_or_default();

        let mut states = page.gauge("lameduck_state", "1 for the current state, 0 for the others.");
        for (each, name) in STATES {
            states.value(&[("state", name)], f64::from(each == state));
        }

        // No scrape comes after the exit, so the step under way shows its time so far.
        let ended: Duration = steps.iter().sum();
        steps.extend(start.map(|start| start.elapsed().saturating_sub(ended)));
        let help = "What each step of the drain took, or has taken so far.";
        let mut times = page.gauge("lameduck_drain_step_seconds", help);
        for (index, name) in STEP_NAMES.into_iter().enumerate() {
            times.value(&[("step", name)], steps.get(index).map_or(0.0, Duration::as_secs_f64));
        }

        page.counter("lameduck_late_requests_total", "Requests that came during the drain.")
            .value(&[], traffic.requests.into());
        let lag = traffic.last_arrival.zip(start).map(|(last, start)| last - start);
        let help = "How long after the start of the drain the last request came.";
        page.gauge("lameduck_drain_last_request_seconds", help)
            .value(&[], lag.unwrap_or_default().as_secs_f64());

        self.metrics().show(page);
    }
}
