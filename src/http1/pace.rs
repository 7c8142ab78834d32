//! Tells a slow body from a stalled one. A trickle of bytes counts as stalled.

use std::time::{Duration, Instant};

/// The slowest that a body may move, in bytes a second, averaged over the stall timeout.
const SLOWEST: u128 = 256;

/// The progress of a body, in either direction. A trickle renews no deadline.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    since: Instant,
    moved: u64,
}

impl Pace {
    pub fn new(moved: u64, now: Instant) -> Self {
        Self { since: now, moved }
    }

    /// Takes the running total of bytes moved. Returns when the body will count as stalled, or
    /// `None` if it does now.
    pub fn deadline(&mut self, moved: u64, timeout: Duration, now: Instant) -> Option<Instant> {
        let enough = (SLOWEST * timeout.as_millis() / 1000).max(1);
        if u128::from(moved.saturating_sub(self.moved)) >= enough {
            *self = Self::new(moved, now);
        }
        Some(self.since + timeout).filter(|&deadline| now < deadline)
    }
}
