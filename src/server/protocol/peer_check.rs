//! Finds the dead client of an endless stream.
//!
//! Events and heartbeats are small, so the kernel would take them for hours without complaint. A dead
//! client shows only in that it acknowledges none of them.

use std::time::{Duration, Instant};

use crate::os::Transport;

/// The longest time between two looks at whether the client is still there.
const INTERVAL: Duration = Duration::from_secs(15);

pub(super) struct PeerCheck {
    next_look: Instant,
    /// Since when bytes have been waiting with none acknowledged, and the total acknowledged before.
    stuck: Option<(Instant, u64)>,
}

impl PeerCheck {
    pub fn new(now: Instant) -> Self {
        Self { next_look: now, stuck: None }
    }

    /// Returns when to call again, or `None` if the client has acknowledged nothing for `timeout`.
    pub fn poll(
        &mut self,
        transport: &Transport,
        timeout: Duration,
        now: Instant,
    ) -> Option<Instant> {
        if now >= self.next_look {
            self.next_look = now + INTERVAL.min(timeout);
            let delivered = transport.delivered();
            let still_stuck = self.stuck.filter(|&(_, before)| before == delivered);
            self.stuck =
                (transport.undelivered() > 0).then(|| still_stuck.unwrap_or((now, delivered)));
            if self.stuck.is_some_and(|(since, _)| now >= since + timeout) {
                return None;
            }
        }
        Some(self.next_look)
    }
}
