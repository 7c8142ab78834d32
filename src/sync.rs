//! Locks and panics, as the whole crate treats them.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

/// Takes a lock whether or not it is poisoned: a drain must run to its end after any panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits while `pending` holds, and until `deadline` at the latest.
pub(crate) fn wait_while<'a, T>(
    changed: &Condvar,
    guard: MutexGuard<'a, T>,
    deadline: Option<Instant>,
    pending: impl FnMut(&mut T) -> bool,
) -> MutexGuard<'a, T> {
    let Some(deadline) = deadline else {
        return changed.wait_while(guard, pending).unwrap_or_else(PoisonError::into_inner);
    };
    let timeout = deadline.saturating_duration_since(Instant::now());
    changed.wait_timeout_while(guard, timeout, pending).unwrap_or_else(PoisonError::into_inner).0
}

/// Runs the user's code, and turns a panic into its message.
#[inline]
pub(crate) fn catch_panic<T>(code: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(code)).map_err(describe_panic)
}

#[cold]
fn describe_panic(payload: Box<dyn Any + Send>) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied());
    let message = format!("panicked: {}", text.unwrap_or("(no message)"));
    // The payload is the user's value too, and its `Drop` may panic in turn.
    if let Err(again) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
        std::mem::forget(again);
    }
    message
}
