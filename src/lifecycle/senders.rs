//! Who has sent requests lately, and at what pace.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::traffic::{History, MEMORY};

/// The most addresses that are tracked. More senders than that are not just load balancers.
const CAPACITY: usize = 16;

/// Where a request or a check came from. It is `None` on a Unix socket.
pub(super) type Address = Option<IpAddr>;

#[derive(Default)]
pub(super) struct Senders {
    known: Vec<(Address, Box<History>)>,
    /// The last request of any sender that has had to make room.
    last_forgotten: Option<Instant>,
    is_draining: bool,
}

impl Senders {
    pub fn arrived(&mut self, address: Address, now: Instant) {
        if let Some((_, history)) = self.known.iter_mut().find(|(other, _)| *other == address) {
            return history.arrived(now);
        }
        if self.known.len() == CAPACITY {
            let last_arrival = |index: &usize| self.known[*index].1.last_arrival();
            let oldest = (0..CAPACITY).min_by_key(last_arrival).unwrap_or_default();
            let (_, forgotten) = self.known.swap_remove(oldest);
            self.last_forgotten = self.last_forgotten.max(forgotten.last_arrival());
        }
        let mut history = Box::new(History::new(now));
        if self.is_draining {
            history.begin_drain(now);
        }
        history.arrived(now);
        self.known.push((address, history));
    }

    pub fn begin_drain(&mut self, now: Instant) {
        self.is_draining = true;
        self.known.iter_mut().for_each(|(_, history)| history.begin_drain(now));
    }

    /// The last request from `address`, and the silence that would be long for that sender. It is
    /// `None` unless two of its requests are remembered.
    pub fn pace_of(&self, address: Address) -> Option<(Instant, Duration)> {
        let (_, history) = self.known.iter().find(|(other, _)| *other == address)?;
        let long_silence = history.traffic().long_silence();
        history.last_arrival().filter(|_| !long_silence.is_zero()).map(|last| (last, long_silence))
    }

    /// Whether `holds` is true of each recent sender and its last request, in a drain that began at
    /// `start`.
    pub fn all(&self, start: Instant, holds: impl Fn(Address, Instant) -> bool) -> bool {
        let is_recent = |last: &Instant| *last + MEMORY > start;
        self.last_forgotten.filter(is_recent).is_none()
            && self.known.iter().all(|(address, history)| {
                history.last_arrival().filter(is_recent).is_none_or(|last| holds(*address, last))
            })
    }
}
