//! Takes in what the servers report of their traffic, at next to no cost for each request.

use std::net::IpAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::messages;
use super::pollers::Pollers;
use super::slow_requests::SLOW;
use super::traffic::{History, RESOLUTION, Traffic};
use crate::config::Timing;
use crate::logging::warn;
use crate::sync::lock;

pub(super) struct Recorder {
    timing: Timing,
    origin: Instant,
    /// The microseconds from `origin` before which an arrival need not be recorded. It only saves
    /// taking the lock, so relaxed ordering is enough.
    skip_until: AtomicU64,
    /// No other lock is taken under either of these.
    history: Mutex<History>,
    pollers: Mutex<Pollers>,
}

impl Recorder {
    pub fn new(timing: Timing, now: Instant) -> Self {
        Self {
            timing,
            origin: now,
            skip_until: AtomicU64::new(0),
            history: Mutex::new(History::new(now)),
            pollers: Mutex::new(Pollers::new(timing.accept_limit(Duration::ZERO))),
        }
    }

    pub fn request_arrived(&self, now: Instant, in_drain: bool) {
        if in_drain {
            return lock(&self.history).arrived_in_drain(now);
        }
        let micros = now.saturating_duration_since(self.origin).as_micros() as u64;
        let skip_until = self.skip_until.load(Ordering::Relaxed);
        if micros >= skip_until {
            self.skip_until.store(micros + RESOLUTION.as_micros() as u64, Ordering::Relaxed);
            lock(&self.history).arrived_before_drain(now);
        }
    }

    pub fn request_ended(&self, now: Instant, took: Duration, in_drain: bool) {
        if in_drain {
            lock(&self.history).ended_in_drain(now, took);
        } else if took >= SLOW {
            lock(&self.history).ended_before_drain(now, took);
        }
    }

    pub fn readiness_polled(&self, peer: Option<IpAddr>, user_agent: &[u8], now: Instant) {
        let slow_interval = lock(&self.pollers).record(peer, user_agent, now);
        if let Some(interval) = slow_interval {
            warn!("{}", messages::slow_poller(peer, interval, &self.timing));
        }
    }

    /// Call this only once a drain has begun.
    pub fn traffic(&self, now: Instant) -> Traffic {
        lock(&self.history).traffic(now)
    }
}
