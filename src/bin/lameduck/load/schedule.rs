//! When each request is due. It reads no clock.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use fastrand::Rng;

/// How long a burst lasts, with `--gaps`.
const BURST_MILLIS: RangeInclusive<u64> = 100..=500;

/// Requests at a steady rate, or in bursts at that rate with a random gap after each.
#[derive(Debug)]
pub struct Schedule {
    rate: u32,
    longest_gap: Option<Duration>,
    random: Rng,
    /// When the load began, moved on by the gaps so far.
    origin: Instant,
    turns_taken: u64,
    /// The first turn of the next burst.
    next_burst: u64,
}

impl Schedule {
    pub fn new(began: Instant, rate: u32, longest_gap: Option<Duration>, random: Rng) -> Self {
        let mut schedule =
            Self { rate, longest_gap, random, origin: began, turns_taken: 0, next_burst: u64::MAX };
        if longest_gap.is_some() {
            schedule.begin_burst();
        }
        schedule
    }

    pub fn turns_taken(&self) -> u64 {
        self.turns_taken
    }

    pub fn next_due(&self) -> Instant {
        self.origin + Duration::from_secs(self.turns_taken) / self.rate
    }

    /// Takes up to `count` turns, but none beyond the end of this burst.
    pub fn take_turns(&mut self, count: u64) {
        self.turns_taken = (self.turns_taken + count).min(self.next_burst);
        if let Some(longest) = self.longest_gap.filter(|_| self.turns_taken == self.next_burst) {
            self.origin += longest.mul_f64(0.5 + self.random.f64() / 2.0);
            self.begin_burst();
        }
    }

    /// Takes every turn that was due before `time`.
    pub fn skip_to(&mut self, time: Instant) {
        while self.next_due() < time {
            self.take_turns(((time - self.next_due()) * self.rate).as_secs().max(1));
        }
    }

    fn begin_burst(&mut self) {
        let turns = self.random.u64(BURST_MILLIS) * u64::from(self.rate) / 1000;
        self.next_burst = self.turns_taken + turns.max(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn gaps_vary_from_half_of_the_longest_to_all_of_it() {
        let mut schedule = Schedule::new(Instant::now(), 100, Some(2 * SECOND), Rng::with_seed(1));
        let pause = |_| {
            let before = schedule.next_due();
            schedule.take_turns(1);
            schedule.next_due() - before - SECOND / 100
        };
        let gaps: Vec<_> = (0..1000).map(pause).filter(|pause| !pause.is_zero()).collect();
        assert!((20..=100).contains(&gaps.len()), "{gaps:?}");
        assert!(gaps.iter().all(|gap| (SECOND..=2 * SECOND).contains(gap)), "{gaps:?}");
        assert_ne!(gaps[0], gaps[1]);
    }

    #[test]
    fn skipping_counts_the_same_turns_as_taking_them() {
        for gap in [None, Some(SECOND)] {
            let began = Instant::now();
            let [mut taken, mut skipped] =
                [(); 2].map(|()| Schedule::new(began, 70, gap, Rng::with_seed(2)));
            while taken.next_due() < began + 9 * SECOND {
                taken.take_turns(1);
            }
            skipped.skip_to(began + 9 * SECOND);
            assert_eq!(skipped.turns_taken(), taken.turns_taken());
        }
    }
}
