//! The limits of a server, with the defaults adjusted to fit the values that were set.

use std::num::NonZero;
use std::time::Duration;

use super::settings::{Config, LONGEST, Timeouts};

const MAX_BODY: usize = 2 << 20;
const MAX_BUFFERED: usize = 256 << 20;

/// The limits of one server. Every duration is safe to add to an `Instant`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub workers: usize,
    pub loops: usize,
    pub queued: usize,
    /// The longest that a request may wait for a worker.
    pub queue_timeout: Duration,
    pub connections: usize,
    /// A connection is retired after about this long.
    pub connection_age: Option<Duration>,
    pub body: usize,
    pub buffered: usize,
    pub timeouts: Timeouts,
    pub pool_watchdog: Option<Duration>,
}

impl Config {
    /// How many event loops a server has.
    pub(crate) fn loop_count(&self) -> usize {
        self.loops.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get))
    }

    /// The limits of a server in a process that may open `descriptors` files.
    pub(crate) fn limits(&self, descriptors: usize) -> Limits {
        // The rest is for the app's own files and sockets, and for probes.
        let spare = (descriptors / 4).max(32);
        let buffered = self.max_buffered.unwrap_or(MAX_BUFFERED.max(self.max_body.unwrap_or(0)));
        Limits {
            workers: self.workers,
            loops: self.loop_count(),
            queued: self.max_queued,
            queue_timeout: self.queue_timeout.min(LONGEST),
            connections: self.max_connections.unwrap_or(descriptors.saturating_sub(spare).max(1)),
            connection_age: self.max_connection_age.map(|age| age.min(LONGEST)),
            body: self.max_body.unwrap_or(MAX_BODY.min(buffered)),
            buffered,
            timeouts: Timeouts {
                header: self.timeouts.header.min(LONGEST),
                stall: self.timeouts.stall.min(LONGEST),
                idle: self.timeouts.idle.min(LONGEST),
            },
            pool_watchdog: self.pool_watchdog,
        }
    }
}
