//! Lets a polling thread run a job itself, and lets the monitor take its role if the job is slow.
//!
//! The slot's sequence number is odd while a job runs inline. The polling thread makes it odd before
//! it unlocks the loop, and makes it even when it has locked the loop again. To take the role away,
//! the monitor locks the loop and makes it even first. The polling thread then finds another number
//! than the one it left, and knows that it has become a worker.

use std::time::Duration;

use super::primitives::atomic::Ordering::{Relaxed, SeqCst};
use super::primitives::atomic::{AtomicU32, AtomicU64, AtomicUsize};

/// The mean time of a job, in nanoseconds, up to which running it inline pays.
const QUICK_NANOS: u32 = 10_000;

/// How many jobs the mean is taken over. It takes a few slow ones to pass `QUICK_NANOS`, because a
/// single one has most often just lost its CPU.
const MEAN_OVER: u32 = 256;

/// One inline job in so many is timed. The monitor notices the very slow ones among the rest.
const TIMED_ONE_IN: u64 = 8;

/// No job counts for more than this in the mean.
pub(super) const LONGEST_SCORED: Duration = Duration::from_millis(1);

/// Aligned so that two loops share no cache line.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct InlineSlot {
    /// Written only under the loop's lock. The store that makes it odd is `SeqCst` for the sake of
    /// the monitor's alarm; every decision is checked again under the lock.
    sequence: AtomicU64,
    /// Inline jobs that are still running after the monitor took the polling role from their thread.
    /// Written under the loop's lock, and read only to count busy workers.
    reassigned: AtomicUsize,
    /// A moving average of the times of this loop's jobs. It is a hint, so a lost update is harmless.
    mean_nanos: AtomicU32,
}

impl InlineSlot {
    /// Returns the sequence number of a job that is about to run. The loop must be locked.
    pub fn begin_job(&self) -> u64 {
        let sequence = self.sequence.load(Relaxed) + 1;
        self.sequence.store(sequence, SeqCst);
        sequence
    }

    /// Returns whether the thread that ran a job still has the role. The loop must be locked.
    pub fn end_job(&self, sequence: u64) -> bool {
        let kept_role = self.sequence.load(Relaxed) == sequence;
        if kept_role {
            self.sequence.store(sequence + 1, Relaxed);
        } else {
            self.reassigned.fetch_sub(1, Relaxed);
        }
        kept_role
    }

    /// A number that changes whenever a job begins or ends inline.
    pub fn sequence(&self) -> u64 {
        self.sequence.load(SeqCst)
    }

    pub fn is_running(sequence: u64) -> bool {
        sequence % 2 == 1
    }

    pub fn is_timed(sequence: u64) -> bool {
        (sequence / 2).is_multiple_of(TIMED_ONE_IN)
    }

    /// Takes the role from the polling thread, if it is still in the job that gave `sequence`. The
    /// loop must be locked, and the caller must then find another thread for the role.
    pub fn take_role(&self, sequence: u64) -> bool {
        let is_same_job = Self::is_running(sequence) && self.sequence.load(Relaxed) == sequence;
        if is_same_job {
            self.reassigned.fetch_add(1, Relaxed);
            self.sequence.store(sequence + 1, Relaxed);
        }
        is_same_job
    }

    /// How many jobs that began inline on this loop are running.
    pub fn running_jobs(&self) -> usize {
        usize::from(Self::is_running(self.sequence())) + self.reassigned.load(Relaxed)
    }

    /// Whether this loop's jobs have lately cost less than handing them to a worker would. There is
    /// one mean for the loop, because one for each class would let every slow class stall it in turn.
    pub fn jobs_are_quick(&self) -> bool {
        self.mean_nanos.load(Relaxed) < QUICK_NANOS
    }

    /// Whether jobs are quick, and none that began inline is still running without the role.
    pub fn has_no_slow_jobs(&self) -> bool {
        self.jobs_are_quick() && self.reassigned.load(Relaxed) == 0
    }

    pub fn record_time(&self, took: Duration) {
        let mean = self.mean_nanos.load(Relaxed);
        let nanos = took.min(LONGEST_SCORED).subsec_nanos();
        self.mean_nanos.store(mean - mean / MEAN_OVER + nanos / MEAN_OVER, Relaxed);
    }
}
