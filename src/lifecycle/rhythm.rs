//! Tells the timer of a health checker from a person with curl, by the times of their polls.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

/// The intervals of health checkers. A quicker loop is a script that waits for a change.
const INTERVALS: RangeInclusive<Duration> = Duration::from_millis(150)..=Duration::from_secs(310);

/// The most checkers that can be told apart when they have the same address and name, as those of
/// one proxy do that lists a server in several backends.
const MOST_ALIKE: usize = 4;

/// How many polls are enough to find any rhythm.
pub(super) const POLLS: usize = 4 * MOST_ALIKE;

/// Polls that repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rhythm {
    pub interval: Duration,
    /// How many polls come in each interval. Each is taken for a checker of its own.
    pub checkers: usize,
}

impl Rhythm {
    /// The rhythm that explains the most of the latest `polls`, which are in order.
    pub fn of(polls: &[Instant]) -> Option<Self> {
        let found = (1..=MOST_ALIKE).rev().filter_map(|checkers| Self::fit(polls, checkers));
        let best = found.max_by_key(|(_, explained)| *explained).map(|(rhythm, _)| rhythm);
        best.or_else(|| Self::guess(polls)).filter(|rhythm| INTERVALS.contains(&rhythm.interval))
    }

    /// The rhythm of this many `checkers`, and how many polls keep to it, if each checker has had two
    /// intervals that agree.
    fn fit(polls: &[Instant], checkers: usize) -> Option<(Self, usize)> {
        let mut intervals = polls.windows(checkers + 1).rev().map(|run| run[checkers] - run[0]);
        let interval = intervals.next()?;
        // Sums of several gaps agree by chance more easily, so they have to agree better.
        let tolerance =
            if checkers == 1 { interval / 5 } else { interval / (10 * checkers as u32) };
        let agreeing = 1 + intervals.take_while(|it| it.abs_diff(interval) <= tolerance).count();
        (agreeing > checkers).then_some((Self { interval, checkers }, agreeing + checkers))
    }

    /// A slow checker takes a minute to show two intervals. One is enough if it is a multiple of 5 s
    /// to within 0.1 s, which a person seldom hits.
    fn guess(polls: &[Instant]) -> Option<Self> {
        let [first, second] = *polls else { return None };
        let millis = (second - first).as_millis() + 100;
        (millis >= 5000 && millis % 5000 <= 200)
            .then_some(Self { interval: second - first, checkers: 1 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The interval and the number of checkers, for polls at these milliseconds.
    fn rhythm(polls: &[u64]) -> Option<(u128, usize)> {
        let start = Instant::now();
        let polls = Vec::from_iter(polls.iter().map(|at| start + Duration::from_millis(*at)));
        Rhythm::of(&polls).map(|rhythm| (rhythm.interval.as_millis(), rhythm.checkers))
    }

    #[test]
    fn a_timer_is_found_despite_jitter_and_earlier_polls() {
        assert_eq!(rhythm(&[0, 2000, 4000, 6000, 8000, 10_000, 12_000]), Some((2000, 1)));
        assert_eq!(rhythm(&[0, 2150, 4000]), Some((1850, 1)));
        assert_eq!(rhythm(&[0, 25, 50, 75, 100, 900, 2900, 4900]), Some((2000, 1)));
        assert_eq!(rhythm(&[0, 30_010]), Some((30_010, 1)));
    }

    #[test]
    fn checkers_that_look_alike_are_counted() {
        assert_eq!(rhythm(&[0, 300, 2000, 2300, 4000]), Some((2000, 2)));
        assert_eq!(rhythm(&[0, 200, 400, 2000, 2200, 2400, 4000, 4200, 4400]), Some((2000, 3)));
    }

    #[test]
    fn a_person_and_a_quick_loop_have_no_rhythm() {
        for polls in [&[0][..], &[0, 23_400], &[0, 40_000, 300_000, 390_000], &[0, 50, 100, 150]] {
            assert_eq!(rhythm(polls), None, "{polls:?}");
        }
    }
}
