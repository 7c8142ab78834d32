//! Tells which call of a callback, if any, the current thread is in.
//!
//! A callback may run on its event loop's thread, where nothing is written until it returns. So
//! what it sends piles up however quickly the clients read, and counts as one [`Burst`].

use std::cell::Cell;
use std::thread;

use crate::app::Burst;

thread_local! {
    /// How many callbacks have begun or ended on this thread. It is odd during one.
    static CALLS: Cell<u64> = const { Cell::new(0) };
}

/// Runs a callback, which must not unwind.
pub(super) fn during<T>(callback: impl FnOnce() -> T) -> T {
    // One callback can drop another, whose last call then belongs to the same burst.
    let step = u64::from(current().is_none());
    CALLS.set(CALLS.get() + step);
    let outcome = callback();
    CALLS.set(CALLS.get() + step);
    outcome
}

pub(super) fn current() -> Option<Burst> {
    let call = CALLS.get();
    (call % 2 == 1).then(|| Burst { thread: thread::current().id(), call })
}

/// The burst of a handler on this thread, which sends before its socket has opened.
pub(super) fn of_handler() -> Burst {
    Burst { thread: thread::current().id(), call: 0 }
}
