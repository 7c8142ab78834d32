//! Tells a stalled body from one that waits for its turn on a slow connection.

use std::time::{Duration, Instant};

use crate::connection::Pace;

/// What all the streams of a connection have moved in one direction.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Traffic {
    pub moved: u64,
    pub streams: u32,
}

/// A body has stalled if no body of its connection moves for the stall timeout. While others move, it
/// may be waiting behind them, and so gets that timeout once for each stream.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SharedPace {
    own: Pace,
    all: Pace,
    /// The most streams that were open during this wait.
    streams: u32,
}

impl SharedPace {
    pub fn new(moved: u64, traffic: Traffic, now: Instant) -> Self {
        Self { own: Pace::new(moved, now), all: Pace::new(traffic.moved, now), streams: 1 }
    }

    /// Like [`Pace::deadline`].
    pub fn deadline(
        &mut self,
        moved: u64,
        traffic: Traffic,
        timeout: Duration,
        now: Instant,
    ) -> Option<Instant> {
        self.streams = self.streams.max(traffic.streams);
        let all = self.all.deadline(traffic.moved, timeout, now)?;
        Some(all.min(self.own.deadline(moved, timeout * self.streams, now)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For how many seconds a body that stands still is waited for, beside two other streams.
    fn seconds_waited(others_move_each_second: u64) -> u64 {
        let (start, timeout) = (Instant::now(), Duration::from_secs(10));
        let mut pace = SharedPace::new(0, Traffic::default(), start);
        let has_stalled = |&second: &u64| {
            let traffic = Traffic { moved: second * others_move_each_second, streams: 3 };
            pace.deadline(0, traffic, timeout, start + Duration::from_secs(second)).is_none()
        };
        (0..100).find(has_stalled).unwrap()
    }

    #[test]
    fn a_body_gets_more_time_only_while_others_move() {
        assert_eq!([0, 10, 5000].map(seconds_waited), [10, 10, 30]);
    }
}
