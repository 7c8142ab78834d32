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

/// The same for a job that no other task is waiting behind, so that a hand-over gains nothing.
///
/// A class also runs on the workers until one of its jobs has ended within this time. Otherwise each
/// slow class would stall the loop in turn.
const BRIEF_NANOS: u32 = 100_000;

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
    /// Whether the next job of a class is best run inline. It `is_alone` if the loop has no other work.
    pub fn is_quick(&self, class: Class, is_alone: bool) -> bool {
        let Some(record) = self.classes.get(class.index()) else { return false };
        let longest = if is_alone { BRIEF_NANOS } else { QUICK_NANOS };
        record.is_promising && record.mean_nanos < longest && record.taken_over == 0
    }

    pub fn record(&mut self, class: Class, took: Duration) {
        let nanos = took.min(LONGEST_SCORED).subsec_nanos();
        let Record { is_promising, mean_nanos: mean, .. } = self.entry(class);
        *is_promising |= nanos <= BRIEF_NANOS;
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
        assert!(!times.is_quick(quick, true));
        times.record(quick, Duration::from_micros(1));
        times.record(slow, Duration::from_millis(5));
        assert!(!times.is_quick(slow, true));
        times.record(slow, Duration::from_micros(1));
        (0..3).for_each(|_| times.record(slow, Duration::from_millis(5)));
        assert_eq!([quick, slow].map(|class| times.is_quick(class, false)), [true, false]);
    }

    #[test]
    fn a_brief_job_runs_inline_only_when_it_is_alone_and_a_slow_one_never() {
        for (micros, expected) in [(2, [true, true]), (40, [false, true]), (400, [false, false])] {
            let (mut times, class) = (JobTimes::default(), Class::new(0));
            times.record(class, Duration::ZERO);
            (0..1000).for_each(|_| times.record(class, Duration::from_micros(micros)));
            assert_eq!([false, true].map(|is_alone| times.is_quick(class, is_alone)), expected);
        }
    }

    #[test]
    fn a_quick_class_goes_to_the_workers_for_as_long_as_one_of_its_jobs_hangs() {
        let (mut times, class) = (JobTimes::default(), Class::new(0));
        times.record(class, Duration::from_micros(1));
        times.begin_take_over(class);
        assert!(!times.is_quick(class, true));
        times.end_take_over(class);
        assert!(times.is_quick(class, false));
    }
}
