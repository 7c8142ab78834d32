//! The times of a drain, with the defaults adjusted to fit the values that were set.

use std::time::Duration;

use super::settings::{Config, LONGEST};

const GRACE: Duration = Duration::from_secs(30);
const DRAIN_MIN: Duration = Duration::from_secs(5);
const DRAIN_QUIET: Duration = Duration::from_secs(1);
const DRAIN_IDLE: Duration = Duration::from_secs(2);

/// The times of a drain.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub grace: Duration,
    pub min: Duration,
    pub quiet: Duration,
    pub max: Duration,
    pub idle: Duration,
}

impl Timing {
    /// When steps 1 to 5 are cut.
    pub fn cut(&self) -> Duration {
        cut(self.grace)
    }

    /// The latest that a request may come and still have time to be answered.
    pub fn last_start(&self) -> Duration {
        self.cut() - self.grace / 20
    }

    /// When step 6 is cut. The rest of the grace is for the process to exit in.
    pub fn end(&self) -> Duration {
        self.grace * 9 / 10
    }
}

pub(super) fn cut(grace: Duration) -> Duration {
    // A grace that was not given may be twice the longest wait.
    grace.min(LONGEST * 2) * 8 / 10
}

impl Config {
    pub(crate) fn timing(&self) -> Timing {
        let bounded = |given: Option<Duration>| given.map(|time| time.min(LONGEST));
        let (min, max) = (bounded(self.drain_min), bounded(self.drain_max));
        let grace = bounded(self.grace).unwrap_or(match min.max(max) {
            Some(longest) if longest > cut(GRACE) => longest * 2,
            _ => GRACE,
        });
        let max = max.unwrap_or(match min {
            // Leave the adaptive wait some room above a long floor.
            Some(min) if min >= grace / 2 => (min + cut(grace)) / 2,
            _ => grace / 2,
        });
        Timing {
            grace,
            min: min.unwrap_or(DRAIN_MIN.min(max)),
            quiet: self.drain_quiet.unwrap_or(DRAIN_QUIET).min(LONGEST),
            max,
            idle: self.drain_idle.unwrap_or(DRAIN_IDLE).min(LONGEST),
        }
    }

    /// Whether the grace is longer than its default only because the waits would not fit in that.
    pub(crate) fn assumes_longer_grace(&self) -> bool {
        self.grace.is_none() && self.timing().grace > GRACE
    }
}
