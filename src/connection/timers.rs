//! All the timers of one connection.
//!
//! A timer starts when it is first asked about, so time that the server took is never held against
//! a client. It runs for as long as the connection asks about it in each turn that ends in a wait.
//! So a protocol asks about what it is waiting for, and need not remember what it waited for before.

use std::time::{Duration, Instant};

/// The slowest that a body may move, in bytes a second, averaged over the stall timeout.
const SLOWEST: u128 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timer {
    /// For the first byte of a request, or for any sign of life on a WebSocket.
    Idle,
    /// For the rest of a request's head, or of a TLS handshake.
    Head,
    /// For more of a request's body, or of a WebSocket's message.
    Body,
    /// For the client to take what has been written.
    Delivery,
    /// For the end of start-up, a place in a route's limit, a worker, or the formatter of a refusal.
    Queue,
    /// For a handler whose route has a timeout.
    Handler,
    /// Until a quiet event stream sends a comment.
    Heartbeat,
    /// Until the next look at whether the client of an event stream is still there.
    PeerCheck,
    /// For the answer to a Ping.
    Pong,
    /// For a client to stop sending, before its connection or stream is closed.
    Linger,
    /// Until a drain closes an idle connection or ends a subscription.
    Drain,
    /// Until the next attempt to hand the connection to a successor.
    HandOver,
}

#[cfg(test)]
thread_local! {
    /// A bit for each timer that has expired on this thread.
    static EXPIRED: std::cell::Cell<u32> = const { std::cell::Cell::new(0) };
}

impl Timer {
    /// Lets the simulation show that it reaches each timer. In any other build it does nothing.
    pub(super) fn mark_expired(self) {
        #[cfg(test)]
        EXPIRED.set(EXPIRED.get() | 1 << self as u32);
    }

    /// Whether it has expired on this thread since the last call.
    #[cfg(test)]
    pub fn take_mark(self) -> bool {
        let bit = 1 << self as u32;
        EXPIRED.replace(EXPIRED.get() & !bit) & bit != 0
    }
}

#[derive(Default)]
pub(super) struct Timers {
    /// Most often there is one.
    running: Vec<Running>,
}

struct Running {
    timer: Timer,
    pace: Pace,
    due: Instant,
    was_asked_about: bool,
}

impl Timers {
    /// Whether `timeout` has passed with too little progress. `moved` is a running total of bytes.
    /// A timer that has expired is stopped.
    #[inline]
    pub fn has_stalled(
        &mut self,
        timer: Timer,
        moved: u64,
        timeout: Duration,
        now: Instant,
    ) -> bool {
        let running = self.start(timer, moved, now);
        match running.pace.deadline(moved, timeout, now) {
            Some(due) => {
                (running.due, running.was_asked_about) = (due, true);
                false
            }
            None => {
                timer.mark_expired();
                self.stop(timer);
                true
            }
        }
    }

    /// Asks for a turn at `due`, for a time that is worked out elsewhere. Of several, the earliest counts.
    #[inline]
    pub fn wake_at(&mut self, timer: Timer, due: Instant, now: Instant) {
        let running = self.start(timer, 0, now);
        if !std::mem::replace(&mut running.was_asked_about, true) || due < running.due {
            running.due = due;
        }
    }

    /// Starts a timer that has been running in another process `since` then.
    pub fn resume(&mut self, timer: Timer, since: Instant) {
        self.start(timer, 0, since);
    }

    fn start(&mut self, timer: Timer, moved: u64, now: Instant) -> &mut Running {
        let index = self.running.iter().position(|it| it.timer == timer).unwrap_or_else(|| {
            self.running.reserve_exact(1);
            let pace = Pace::new(moved, now);
            self.running.push(Running { timer, pace, due: now, was_asked_about: false });
            self.running.len() - 1
        });
        &mut self.running[index]
    }

    pub fn stop(&mut self, timer: Timer) {
        self.running.retain(|running| running.timer != timer);
    }

    pub fn stop_all(&mut self) {
        self.running.clear();
    }

    /// When a timer started, if it is running.
    pub fn started(&self, timer: Timer) -> Option<Instant> {
        self.running.iter().find(|running| running.timer == timer).map(|it| it.pace.since)
    }

    /// Stops the timers that nobody has asked about since the last call.
    #[inline]
    pub fn begin_wait(&mut self) {
        self.running.retain_mut(|running| std::mem::take(&mut running.was_asked_about));
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<Instant> {
        self.running.iter().map(|running| running.due).min()
    }
}

/// Tells a slow body from a stalled one, in either direction. A trickle renews no deadline.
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
        if moved > self.moved
            && u128::from(moved - self.moved) >= SLOWEST * timeout.as_millis() / 1000
        {
            *self = Self::new(moved, now);
        }
        Some(self.since + timeout).filter(|&deadline| now < deadline)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(10);

    #[test]
    fn a_timer_stops_when_the_connection_waits_for_something_else() {
        let (mut timers, start) = (Timers::default(), Instant::now());
        assert!(!timers.has_stalled(Timer::Body, 0, TIMEOUT, start));
        timers.begin_wait();
        assert_eq!(timers.next_deadline(), Some(start + TIMEOUT));

        timers.wake_at(Timer::Queue, start + 6 * TIMEOUT, start);
        timers.wake_at(Timer::Queue, start + 7 * TIMEOUT, start);
        timers.begin_wait();
        assert_eq!(timers.next_deadline(), Some(start + 6 * TIMEOUT));
        assert!(!timers.has_stalled(Timer::Body, 0, TIMEOUT, start + 5 * TIMEOUT));
    }

    #[test]
    fn progress_renews_a_timer_and_a_trickle_does_not() {
        for (each_second, stalls) in [(255, true), (256, false)] {
            let (mut timers, start) = (Timers::default(), Instant::now());
            let mut has_stalled = |second: u64| {
                let now = start + Duration::from_secs(second);
                timers.has_stalled(Timer::Body, second * each_second, TIMEOUT, now)
            };
            assert_eq!((0..100).any(&mut has_stalled), stalls);
        }
    }
}
