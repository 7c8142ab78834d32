//! Lets a polling thread run a job itself, and lets the monitor take its role if the job is slow.
//!
//! The slot's sequence number is odd while a job runs inline. The polling thread makes it odd before
//! it unlocks the loop, and makes it even when it has locked the loop again. To take the role away,
//! the monitor locks the loop and makes it even first. The polling thread then finds another number
//! than the one it left, and knows that it has become a worker.

use super::primitives::atomic::AtomicU64;
use super::primitives::atomic::Ordering::{Relaxed, SeqCst};

/// One inline job in so many is timed. The monitor notices the very slow ones among the rest. It is
/// prime, so that a class whose jobs alternate with those of others is timed too.
const TIMED_ONE_IN: u64 = 7;

/// Aligned so that two loops share no cache line.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct InlineSlot {
    /// Written only under the loop's lock. The store that makes it odd is `SeqCst` for the sake of
    /// the monitor's alarm; every decision is checked again under the lock.
    sequence: AtomicU64,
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
            self.sequence.store(sequence + 1, Relaxed);
        }
        is_same_job
    }
}
