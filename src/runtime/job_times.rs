//! Learns for each class whether its jobs cost less than handing them to a worker would.
//!
//! Each loop has its own record under its own lock, so a quick job writes nothing that loops share.

use std::time::Duration;

use super::class::Class;

/// The mean time of a job, in nanoseconds, up to which running it inline pays.
const QUICK_NANOS: u32 = 10_000;

/// How many jobs the mean is taken over. It takes a few slow ones to pass `QUICK_NANOS`, because a
/// single one has most often just lost its CPU.
const MEAN_OVER: u32 = 256;

/// A class runs on the workers until one of its jobs has ended within this time. Otherwise each slow
/// class would stall the loop in turn.
const PROMISING: Duration = Duration::from_micros(100);

/// No job counts for more than this in the mean.
const LONGEST_SCORED: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct JobTimes {
    classes: Vec<Record>,
}

#[derive(Clone, Copy, Default)]
struct Record {
    is_promising: bool,
    mean_nanos: u32,
    /// Jobs that began inline, and are still running after they have cost their thread the role.
    taken_over: u32,
}

impl JobTimes {
    pub fn is_quick(&self, class: Class) -> bool {
        let Some(record) = self.classes.get(class.index()) else { return false };
        record.is_promising && record.mean_nanos < QUICK_NANOS && record.taken_over == 0
    }

    pub fn record(&mut self, class: Class, took: Duration) {
        let nanos = took.min(LONGEST_SCORED).subsec_nanos();
        let Record { is_promising, mean_nanos: mean, .. } = self.entry(class);
        *is_promising |= took <= PROMISING;
        *mean = *mean - *mean / MEAN_OVER + nanos / MEAN_OVER;
    }

    pub fn begin_take_over(&mut self, class: Class) {
        self.record(class, LONGEST_SCORED);
        self.entry(class).taken_over += 1;
    }

    pub fn end_take_over(&mut self, class: Class) {
        self.entry(class).taken_over -= 1;
    }

    fn entry(&mut self, class: Class) -> &mut Record {
        if self.classes.len() <= class.index() {
            self.classes.resize(class.index() + 1, Record::default());
        }
        &mut self.classes[class.index()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_class_sends_no_other_to_the_workers() {
        let (mut times, [quick, slow]) = (JobTimes::default(), [0, 1].map(Class::new));
        assert!(!times.is_quick(quick));
        times.record(quick, Duration::from_micros(1));
        times.record(slow, Duration::from_millis(5));
        assert!(!times.is_quick(slow));
        times.record(slow, Duration::from_micros(1));
        (0..3).for_each(|_| times.record(slow, Duration::from_millis(5)));
        assert_eq!([quick, slow].map(|class| times.is_quick(class)), [true, false]);
    }

    #[test]
    fn a_quick_class_goes_to_the_workers_for_as_long_as_one_of_its_jobs_hangs() {
        let (mut times, class) = (JobTimes::default(), Class::new(0));
        times.record(class, Duration::from_micros(1));
        times.begin_take_over(class);
        assert!(!times.is_quick(class));
        times.end_take_over(class);
        assert!(times.is_quick(class));
    }
}
