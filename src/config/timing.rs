//! The times of a drain. Defaults are adjusted to fit the values that were set, and the platform.

use std::time::Duration;

use super::platform::Platform;
use super::settings::{Config, LONGEST};

const DEFAULT_GRACE: Duration = Duration::from_secs(30);
const DEFAULT_MIN: Duration = Duration::from_secs(5);
const DEFAULT_QUIET: Duration = Duration::from_secs(1);
const DEFAULT_IDLE: Duration = Duration::from_secs(2);

/// The drain's settings as the user gave them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DrainSettings {
    pub grace: Option<Duration>,
    pub min: Option<Duration>,
    pub quiet: Option<Duration>,
    pub max: Option<Duration>,
    pub idle: Option<Duration>,
}

/// The times of a drain, with the defaults filled in. Limits count from the start of the drain.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    /// The grace period that decides when work is abandoned.
    pub grace: Duration,
    /// The grace period that the waits are fitted into. It is shorter than `grace` on a platform
    /// whose default is short, unless the settings show that the user has raised it.
    pub expected_grace: Duration,
    pub min: Duration,
    pub quiet: Duration,
    /// The limit for waiting on a guess. If it was set, it is the limit for accepting at all.
    pub max: Duration,
    pub idle: Duration,
    pub given: DrainSettings,
    pub platform: Platform,
}

impl Config {
    pub(crate) fn timing(&self) -> Timing {
        let given = DrainSettings {
            grace: self.grace,
            min: self.drain_min,
            quiet: self.drain_quiet,
            max: self.drain_max,
            idle: self.drain_idle,
        };
        Timing::new(given, self.platform)
    }
}

impl Timing {
    fn new(given: DrainSettings, platform: Platform) -> Self {
        let bounded = |time: Option<Duration>| time.map(|time| time.min(LONGEST));
        let (min, max) = (bounded(given.min), bounded(given.max));
        let longest_wait = min.max(max).unwrap_or_default();
        let fits_waits = |grace: &Duration| longest_wait <= cut(*grace);
        let grace = bounded(given.grace)
            .or(Some(DEFAULT_GRACE).filter(fits_waits))
            .unwrap_or(longest_wait * 2);
        let expected_grace = platform
            .default_grace()
            .filter(|short| given.grace.is_none() && *short < grace && fits_waits(short))
            .unwrap_or(grace);
        let max = max.unwrap_or(match min {
            // Leave the adaptive wait some room above a long minimum.
            Some(min) if min >= expected_grace / 2 => (min + cut(expected_grace)) / 2,
            _ => expected_grace / 2,
        });
        Self {
            grace,
            expected_grace,
            min: min.unwrap_or(DEFAULT_MIN.min(max)),
            quiet: bounded(given.quiet).unwrap_or(DEFAULT_QUIET),
            max,
            idle: bounded(given.idle).unwrap_or(DEFAULT_IDLE),
            given,
            platform,
        }
    }

    /// When unfinished work is abandoned.
    pub fn cut(&self) -> Duration {
        cut(self.grace)
    }

    /// When the clean-up is abandoned. The rest of the grace is for the process to exit in.
    pub fn end(&self) -> Duration {
        self.grace * 9 / 10
    }

    /// The latest that a quick request may come and still be answered before the cut.
    pub fn last_start(&self) -> Duration {
        self.cut() - self.grace / 20
    }

    /// The latest that a request that `needs` this long may come, and still be answered with time
    /// left for the clean-up in the expected grace.
    pub fn expected_last_start(&self, needs: Duration) -> Duration {
        cut(self.expected_grace).saturating_sub(needs.max(self.expected_grace / 20))
    }

    /// When a drain stops accepting whatever the traffic, if a request `needs` this long.
    pub fn accept_limit(&self, needs: Duration) -> Duration {
        let limit = match self.given.max {
            Some(_) => self.max,
            None => self.max.max(self.expected_last_start(needs)),
        };
        limit.min(self.cut())
    }

    /// Whether the grace is longer than its default only because the waits would not fit in that.
    pub fn assumes_longer_grace(&self) -> bool {
        self.given.grace.is_none() && self.grace > DEFAULT_GRACE
    }
}

/// When work is abandoned in a drain that has this grace.
pub(super) fn cut(grace: Duration) -> Duration {
    // A grace that was not given may be twice the longest wait.
    grace.min(LONGEST * 2) * 8 / 10
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(seconds: u64) -> Option<Duration> {
        Some(Duration::from_secs(seconds))
    }

    /// The minimum, the limit for a guess, the limit for accepting, and the cut.
    fn limits(given: DrainSettings, platform: Platform) -> [f64; 4] {
        let timing = Timing::new(given, platform);
        [timing.min, timing.max, timing.accept_limit(Duration::ZERO), timing.cut()]
            .map(|time| time.as_secs_f64())
    }

    #[test]
    fn a_short_platform_grace_shortens_the_waits_and_abandons_nothing_sooner() {
        assert_eq!(limits(DrainSettings::default(), Platform::Systemd), [5.0, 15.0, 22.5, 24.0]);
        assert_eq!(limits(DrainSettings::default(), Platform::Docker), [5.0, 5.0, 7.5, 24.0]);
        assert_eq!(limits(DrainSettings::default(), Platform::Fly), [2.5, 2.5, 3.75, 24.0]);
    }

    #[test]
    fn settings_that_need_a_longer_grace_overrule_the_platform() {
        let unset = DrainSettings::default();
        for (given, expected) in [
            (DrainSettings { grace: seconds(30), ..unset }, [5.0, 15.0, 22.5, 24.0]),
            (DrainSettings { min: seconds(9), ..unset }, [9.0, 15.0, 22.5, 24.0]),
            (DrainSettings { max: seconds(12), ..unset }, [5.0, 12.0, 12.0, 24.0]),
        ] {
            assert_eq!(limits(given, Platform::Docker), expected, "{given:?}");
        }
    }
}
