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
    /// The time from the stop signal to SIGKILL.
    pub grace: Duration,
    pub min: Duration,
    pub quiet: Duration,
    /// No listener stays open beyond this.
    pub max: Duration,
    /// Half of the grace, or more above a long minimum. Slow requests make a drain stop accepting
    /// early, but no earlier than this.
    pub half_time: Duration,
    /// The longest wait for traffic that keeps coming.
    longest_traffic_wait: Duration,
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
            .or(platform.default_grace().filter(fits_waits))
            .or(Some(DEFAULT_GRACE).filter(fits_waits))
            .unwrap_or(longest_wait * 2);
        // A platform that allows more time for work gives no reason to wait longer for traffic.
        let is_default_enough = given.grace.is_none() && fits_waits(&DEFAULT_GRACE);
        let for_traffic = if is_default_enough { grace.min(DEFAULT_GRACE) } else { grace };
        let half_time = match min {
            // Leave the wait for a silence some room above a long minimum.
            Some(min) if min >= for_traffic / 2 => (min + cut(for_traffic)) / 2,
            _ => for_traffic / 2,
        };
        let max = max.unwrap_or(Duration::MAX).min(cut(grace));
        Self {
            grace,
            min: min.unwrap_or(DEFAULT_MIN.min(half_time).min(max)),
            quiet: bounded(given.quiet).unwrap_or(DEFAULT_QUIET),
            max,
            half_time: half_time.min(max),
            longest_traffic_wait: half_time.max(for_traffic * 3 / 4),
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

    /// When the last endless stream ends if the `first` does then. That leaves it time to close
    /// before the cut.
    pub fn last_stream_end(&self, first: Duration) -> Duration {
        let wanted = self.longest_traffic_wait.max(first + DEFAULT_MIN);
        wanted.min(self.last_start()) + self.grace / 40
    }

    /// When a drain stops accepting whatever happens.
    pub fn accept_limit(&self) -> Duration {
        self.last_start().clamp(self.half_time, self.max)
    }

    /// When it stops in order to leave time for a request that `needs` this long.
    pub fn work_limit(&self, needs: Duration) -> Duration {
        self.cut().saturating_sub(needs).clamp(self.half_time, self.accept_limit())
    }

    /// The same for a drain that waits for nothing but its traffic.
    pub fn traffic_limit(&self, needs: Duration) -> Duration {
        self.work_limit(needs).min(self.longest_traffic_wait)
    }

    /// What the user should know of waits that are long for the grace.
    pub fn warning(&self) -> Option<String> {
        let usual_grace = self.platform.default_grace().unwrap_or(DEFAULT_GRACE);
        if self.given.grace.is_none() && self.grace > usual_grace {
            Some(format!(
                "the drain's waits need a grace of {:?}; set LAMEDUCK_GRACE and the platform's \
                 grace period to that",
                self.grace
            ))
        } else if self.half_time > self.last_start() {
            Some(format!(
                "a drain may accept requests for {:?} and abandons them at {:?}; raise \
                 LAMEDUCK_GRACE, or lower LAMEDUCK_DRAIN_MIN",
                self.half_time,
                self.cut()
            ))
        } else {
            None
        }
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

    /// The minimum, half time, the limit for traffic, and the cut.
    fn limits(given: DrainSettings, platform: Platform) -> [f64; 4] {
        let timing = Timing::new(given, platform);
        [timing.min, timing.half_time, timing.traffic_limit(Duration::ZERO), timing.cut()]
            .map(|time| time.as_secs_f64())
    }

    #[test]
    fn the_platforms_grace_is_the_grace_and_a_long_one_adds_no_wait_for_traffic() {
        assert_eq!(limits(DrainSettings::default(), Platform::None), [5.0, 15.0, 22.5, 24.0]);
        assert_eq!(limits(DrainSettings::default(), Platform::Systemd), [5.0, 15.0, 22.5, 72.0]);
        assert_eq!(limits(DrainSettings::default(), Platform::Docker), [5.0, 5.0, 7.5, 8.0]);
        assert_eq!(limits(DrainSettings::default(), Platform::Fly), [2.5, 2.5, 3.75, 4.0]);
    }

    #[test]
    fn a_maximum_only_ever_shortens_the_waits() {
        for (max, expected) in [(3, [3.0; 3]), (20, [5.0, 15.0, 20.0]), (24, [5.0, 15.0, 22.5])] {
            let given = DrainSettings { max: seconds(max), ..DrainSettings::default() };
            assert_eq!(limits(given, Platform::None)[..3], expected);
        }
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
