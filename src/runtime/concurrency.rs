//! Decides how many jobs of one class are worth running at once.
//!
//! Jobs that block gain from every further thread. Jobs that compute gain nothing beyond one thread
//! for each CPU, and hundreds of runnable threads starve the event loops, so that probes fail. The
//! limit therefore starts at about the number of CPUs. While it holds jobs back, the monitor samples
//! the threads that run them, and the limit follows how many of those are blocked.
//!
//! A job that has run far longer than is usual for its class is *overdue*, and no longer counts
//! against the limit. So a long computation does not shut out the quick jobs of its own class.

use std::time::{Duration, Instant};

/// The shortest time after which a job is overdue. Each job that is overdue adds as much again, so
/// that a flood of long jobs gets more threads only slowly.
const OVERDUE_AFTER: Duration = Duration::from_millis(20);

/// After this long a job is overdue whatever is usual for its class, as long as fewer than
/// [`LONG_JOBS_PER_CPU`] are. Otherwise a few long jobs would make long waits look usual.
const LONG_JOB: Duration = Duration::from_secs(1);
const LONG_JOBS_PER_CPU: usize = 4;

/// The pause between samples, except while the limit is rising.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(5);

pub(super) struct Concurrency {
    cpus: usize,
    limit: usize,
    /// Running jobs that count against the limit.
    counted: usize,
    overdue: usize,
    /// A moving average of the jobs' times, which falls faster than it rises.
    usual_time: Duration,
    started_since_sample: bool,
    last_sample_was_busy: bool,
    next_sample: Option<Instant>,
}

/// What the monitor saw of some of the threads that run counted jobs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub threads: usize,
    pub runnable: usize,
}

impl Concurrency {
    pub fn new(cpus: usize) -> Self {
        Self {
            cpus,
            limit: lowest_limit(cpus),
            counted: 0,
            overdue: 0,
            usual_time: Duration::ZERO,
            started_since_sample: false,
            last_sample_was_busy: false,
            next_sample: None,
        }
    }

    pub fn has_room(&self) -> bool {
        self.counted < self.limit
    }

    pub fn running(&self) -> usize {
        self.counted + self.overdue
    }

    pub fn job_started(&mut self) {
        self.counted += 1;
        self.started_since_sample = true;
    }

    pub fn add_overdue_job(&mut self) {
        self.overdue += 1;
    }

    pub fn job_finished(&mut self, took: Duration, was_overdue: bool) {
        if was_overdue {
            self.overdue -= 1;
        } else {
            self.counted -= 1;
        }
        if took < self.usual_time {
            self.usual_time = (self.usual_time + took) / 2;
        } else {
            self.usual_time += (took - self.usual_time) / 8;
        }
    }

    /// Stops counting a job that has run for `age`, if that makes it overdue.
    pub fn mark_if_overdue(&mut self, age: Duration) -> bool {
        let shortest = OVERDUE_AFTER * u32::try_from(self.overdue + 1).unwrap_or(u32::MAX);
        let is_unusual = age >= shortest.max(self.usual_time * 4);
        let is_long = age >= LONG_JOB && self.overdue < LONG_JOBS_PER_CPU * self.cpus;
        let is_overdue = is_unusual || is_long;
        if is_overdue {
            self.counted -= 1;
            self.overdue += 1;
        }
        is_overdue
    }

    /// Whether the limit may be too low or too high, so that the monitor has to watch this class.
    pub fn needs_watching(&self, jobs_wait: bool) -> bool {
        let is_raised = self.counted > lowest_limit(self.cpus);
        (jobs_wait && !self.has_room()) || (self.started_since_sample && is_raised)
    }

    pub fn is_sample_due(&self, now: Instant) -> bool {
        self.next_sample.is_none_or(|due| now >= due)
    }

    pub fn adjust(&mut self, sample: Sample, jobs_wait: bool, now: Instant) {
        let Sample { threads, runnable } = sample;
        let mostly_blocked = runnable * 4 <= threads;
        let a_cpu_is_idle = runnable * self.counted < self.cpus * threads;
        let is_busy = runnable * 2 > threads && !a_cpu_is_idle;

        self.next_sample = Some(now + SAMPLE_INTERVAL);
        if jobs_wait && !self.has_room() && (mostly_blocked || a_cpu_is_idle) {
            let factor = if runnable == 0 { 4 } else { 2 };
            self.limit = self.counted * factor;
            self.next_sample = None;
        } else if is_busy && self.last_sample_was_busy {
            // One busy sample proves little: threads that slept equally long wake together.
            self.limit = (self.limit.min(self.counted) / 2).max(lowest_limit(self.cpus));
        }
        self.last_sample_was_busy = is_busy;
        self.started_since_sample = false;
    }
}

/// The kernel often wakes two threads on the same CPU, and another CPU is then idle. One spare thread
/// fills such gaps.
fn lowest_limit(cpus: usize) -> usize {
    if cpus == 1 { 1 } else { cpus + 1 }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keeps the class full for ten samples, and returns how many jobs then run at once.
    fn settle(class: &mut Concurrency, threads_block: bool) -> usize {
        for _ in 0..10 {
            while class.running() > 0 {
                class.job_finished(Duration::from_millis(1), false);
            }
            while class.has_room() && class.running() < 256 {
                class.job_started();
            }
            let threads = class.running().min(8);
            let runnable = if threads_block { 0 } else { threads };
            class.adjust(Sample { threads, runnable }, true, Instant::now());
        }
        class.running()
    }

    #[test]
    fn jobs_that_block_get_every_worker_and_jobs_that_compute_about_one_for_each_cpu() {
        for (cpus, computing) in [(1, 1), (2, 3), (8, 9)] {
            let mut class = Concurrency::new(cpus);
            assert_eq!(settle(&mut class, false), computing);
            assert_eq!(settle(&mut class, true), 256);
            assert_eq!(settle(&mut class, false), computing);
        }
    }

    #[test]
    fn a_long_computation_makes_room_for_another_job() {
        let mut class = Concurrency::new(1);
        class.job_started();
        assert!(!class.mark_if_overdue(OVERDUE_AFTER / 2) && !class.has_room());
        assert!(class.mark_if_overdue(OVERDUE_AFTER) && class.has_room());
    }

    #[test]
    fn a_job_is_not_overdue_in_a_class_whose_jobs_are_all_long() {
        let (mut class, usual) = (Concurrency::new(1), Duration::from_millis(250));
        for _ in 0..5 {
            class.job_started();
            class.job_finished(usual, false);
        }
        class.job_started();
        assert!(!class.mark_if_overdue(usual));
    }

    #[test]
    fn very_long_jobs_make_room_for_a_few_more_even_once_they_are_usual() {
        let mut class = Concurrency::new(1);
        for _ in 0..20 {
            class.job_started();
            class.job_finished(Duration::from_secs(10), false);
        }
        let overdue = (0..10).take_while(|_| {
            class.job_started();
            class.mark_if_overdue(LONG_JOB)
        });
        assert_eq!(overdue.count(), LONG_JOBS_PER_CPU);
    }
}
