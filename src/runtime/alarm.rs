//! Wakes the monitor, at the cost of one load while it is already awake.

use std::sync::PoisonError;

use super::primitives::atomic::AtomicBool;
use super::primitives::atomic::Ordering::SeqCst;
use super::primitives::{Condvar, Mutex, lock};

/// A thread makes its change first, and rings afterwards. The sleeper says that it is going to sleep
/// first, and looks for changes afterwards. Both use `SeqCst` or a lock, so at least one of them sees
/// what the other did.
#[derive(Default)]
pub(super) struct Alarm {
    is_set: AtomicBool,
    /// It guards no data. It prevents a lost wake-up between the sleeper's check and its wait.
    mutex: Mutex<()>,
    rung: Condvar,
}

impl Alarm {
    pub fn ring(&self) {
        if self.is_set.load(SeqCst) && self.is_set.swap(false, SeqCst) {
            drop(lock(&self.mutex));
            self.rung.notify_one();
        }
    }

    /// Blocks until the next ring, unless `has_work` finds a reason to stay awake.
    pub fn sleep_unless(&self, has_work: impl FnOnce() -> bool) {
        self.is_set.store(true, SeqCst);
        if has_work() {
            self.is_set.store(false, SeqCst);
            return;
        }
        let mut guard = lock(&self.mutex);
        while self.is_set.load(SeqCst) {
            guard = self.rung.wait(guard).unwrap_or_else(PoisonError::into_inner);
        }
    }
}
