//! When a drain ends the connections that would never end by themselves.

use std::time::{Duration, Instant};

/// Endless streams end this far apart if there is time, which is 50 reconnections a second.
const STREAM_SPACING: Duration = Duration::from_millis(20);

/// How long a connection with no request under way stays usable. Its client was never told to
/// close it, and may be about to send.
#[derive(Clone, Copy, Debug)]
pub(super) struct IdleWindow {
    /// No connection is closed before this.
    pub earliest: Instant,
    /// How long a connection must have been idle.
    pub idle_for: Duration,
    /// How long no request must have come on any connection. While a client works its way through a
    /// pool, each connection is then closed by a response, which can lose nothing.
    pub quiet_for: Duration,
    /// Every connection is closed by this time.
    pub latest: Instant,
}

impl IdleWindow {
    pub fn immediate(now: Instant) -> Self {
        Self { earliest: now, idle_for: Duration::ZERO, quiet_for: Duration::ZERO, latest: now }
    }

    /// A window that stays open until no connection has been used for `time`.
    pub fn patient(time: Duration, now: Instant, latest: Instant) -> Self {
        Self { earliest: now + time, idle_for: time, quiet_for: time, latest }
    }

    pub fn deadline(&self, idle_since: Instant, last_arrival: Option<Instant>) -> Instant {
        let quiet = last_arrival.map_or(self.earliest, |arrival| arrival + self.quiet_for);
        self.earliest.max(idle_since + self.idle_for).max(quiet).min(self.latest)
    }
}

/// The time over which the endings of endless streams are spread.
#[derive(Clone, Copy, Debug)]
pub(super) struct StreamWindow {
    start: Instant,
    pub end: Instant,
}

impl StreamWindow {
    pub fn immediate(now: Instant) -> Self {
        Self { start: now, end: now }
    }

    /// A window for this many streams, which is over by `latest`.
    pub fn spread(streams: usize, now: Instant, latest: Instant) -> Self {
        let gaps = u32::try_from(streams.saturating_sub(1)).unwrap_or(u32::MAX);
        Self { start: now, end: (now + STREAM_SPACING * gaps).min(latest).max(now) }
    }

    pub fn deadline(&self, position: f32) -> Instant {
        self.start + (self.end - self.start).mul_f32(position.clamp(0.0, 1.0))
    }
}
