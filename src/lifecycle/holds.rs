//! Work outside a request that the drain waits for before it cleans up.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use super::shared::Shared;

/// Keeps a drain from cleaning up until this is dropped, or until the drain's deadline.
#[must_use = "keep this in a named variable such as `_hold` until the work is done; `let _ =` would end it at once"]
pub struct Hold {
    shared: Arc<Shared>,
    key: usize,
}

impl Hold {
    pub(super) fn take(shared: &Arc<Shared>, name: String) -> Self {
        Self { shared: shared.clone(), key: shared.lock().holds.insert((name, Instant::now())) }
    }

    /// A drain begins under the same lock, so either it sees the hold or there is none.
    pub(super) fn claim(shared: &Arc<Shared>, name: String) -> Option<Self> {
        let mut inner = shared.lock();
        let key = (!shared.is_draining()).then(|| inner.holds.insert((name, Instant::now())))?;
        Some(Self { shared: shared.clone(), key })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut inner = self.shared.lock();
        inner.holds.remove(self.key);
        if self.shared.is_draining() {
            self.shared.notify(&mut inner);
        }
    }
}

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.shared.lock().holds[self.key].0.clone();
        f.debug_tuple("Hold").field(&name).finish()
    }
}
