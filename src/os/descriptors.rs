//! Raises the soft limit on descriptors when connections come near it.
//!
//! systemd and containerd keep that limit at 1,024 for the sake of `select`, and expect a program
//! that needs more to raise it. It is not raised sooner, because child processes inherit it.

use std::os::fd::{AsFd, RawFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::sys;
use crate::logging::info;
use crate::sync::lock;

/// The limit is raised this far at most. It is Linux's default for `fs.nr_open`.
const MOST: usize = 1 << 20;

/// The soft limit that may be raised, or else `usize::MAX`. It is written under [`CHANGING`]. A read
/// without that only decides whether to take it, so relaxed ordering is enough.
static RAISABLE: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Held while the limit changes. No other lock is taken under it.
static CHANGING: Mutex<()> = Mutex::new(());

/// Returns how many descriptors a listener's connections can count on. With `may_raise`, that is the
/// limit as it will be once they need it.
pub(crate) fn prepare(any: impl AsFd, may_raise: bool) -> usize {
    let _one_at_a_time = lock(&CHANGING);
    let soft = sys::descriptor_limit();
    let most = if may_raise { highest().max(soft) } else { soft };
    if most > soft {
        RAISABLE.store(soft, Ordering::Relaxed);
        // The table can only grow as far as the limit, and later that would stall an event loop.
        sys::set_descriptor_limit(most);
        sys::grow_descriptor_table(any, most);
        sys::set_descriptor_limit(soft);
    } else {
        sys::grow_descriptor_table(any, soft);
    }
    most
}

/// A connection has got `descriptor`. The kernel gives out the lowest number that is free, so at
/// least that many are in use. The limit is raised at half, to leave room for the program's own files.
pub(super) fn opened(descriptor: RawFd) {
    if descriptor as usize >= RAISABLE.load(Ordering::Relaxed) / 2 {
        raise();
    }
}

/// Returns whether the limit has risen. One that somebody else has set since the start stays.
pub(super) fn raise() -> bool {
    let one_at_a_time = lock(&CHANGING);
    let (soft, most) = (RAISABLE.swap(usize::MAX, Ordering::Relaxed), highest());
    let has_risen = soft == sys::descriptor_limit() && sys::set_descriptor_limit(most);
    drop(one_at_a_time);
    if has_risen {
        info!("raised the limit on descriptors from {soft} to {most}");
    }
    has_risen
}

fn highest() -> usize {
    sys::hard_descriptor_limit().min(MOST)
}
