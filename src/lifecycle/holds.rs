//! Work outside a request that the drain waits for before it cleans up.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use slab::Slab;

use super::status::Status;
use crate::sync::lock;

pub(super) struct Holds {
    status: Arc<Status>,
    /// The name of each hold, and when it was taken. No other lock is taken under this one.
    held: Mutex<Slab<(String, Instant)>>,
}

/// Keeps a drain from cleaning up until this is dropped, or until the drain's deadline.
#[must_use = "a hold ends when it is dropped"]
pub struct Hold {
    holds: Arc<Holds>,
    key: usize,
}

impl Holds {
    pub fn new(status: Arc<Status>) -> Self {
        Self { status, held: Mutex::default() }
    }

    pub fn hold(self: &Arc<Self>, name: String) -> Hold {
        Hold { holds: self.clone(), key: lock(&self.held).insert((name, Instant::now())) }
    }

    /// The state is read under the lock, so either the drain sees the hold or there is none.
    pub fn claim(self: &Arc<Self>, name: String) -> Option<Hold> {
        let mut held = lock(&self.held);
        (!self.status.is_draining())
            .then(|| Hold { holds: self.clone(), key: held.insert((name, Instant::now())) })
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.held).is_empty()
    }

    pub fn list(&self) -> Vec<(String, Instant)> {
        lock(&self.held).iter().map(|(_, hold)| hold.clone()).collect()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        lock(&self.holds.held).remove(self.key);
        if self.holds.status.is_draining() {
            self.holds.status.notify_driver();
        }
    }
}

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = lock(&self.holds.held)[self.key].0.clone();
        f.debug_tuple("Hold").field(&name).finish()
    }
}
