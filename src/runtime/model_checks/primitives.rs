//! The model checker's locks, atomics and threads.

use std::sync::PoisonError;

pub(super) use shuttle::sync::{Condvar, Mutex, MutexGuard, atomic};
pub(super) use shuttle::thread;

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
