//! The limits of a server, with the defaults adjusted to fit the values that were set.

use std::num::NonZero;
use std::time::Duration;

use super::settings::{Config, LONGEST, Timeouts};

const WORKERS: usize = 256;
const LONG_QUEUE: usize = 1024;
const MAX_BODY: usize = 2 << 20;
const MAX_BUFFERED: usize = 256 << 20;

/// About the memory that a small request takes while it waits.
const WAITING_REQUEST: usize = 4 << 10;

/// The limits of one server. Every duration is safe to add to an `Instant`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub workers: usize,
    /// Further workers, for the routes that hold few while the others hold all of `workers`.
    pub reserve: usize,
    pub loops: usize,
    pub queued: usize,
    /// From this length on, a route's queue takes a request only for a short wait.
    pub long_queue: usize,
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

    /// The limits of a server in a process that may open `descriptors` files, and use `memory` bytes.
    pub(crate) fn limits(&self, descriptors: usize, memory: Option<usize>) -> Limits {
        // The rest is for the app's own files and sockets, and for probes.
        let spare = (descriptors / 4).max(32);
        // The rest is for the handlers' copies of bodies, the kernel's buffers and the app itself.
        let affordable = memory.map_or(MAX_BUFFERED, |memory| MAX_BUFFERED.min(memory / 4));
        let buffered = self.max_buffered.unwrap_or(affordable.max(self.max_body.unwrap_or(0)));
        let connections = self.max_connections.unwrap_or(descriptors.saturating_sub(spare).max(1));
        Limits {
            workers: self.workers.unwrap_or(WORKERS),
            // A number that the user has set is the total.
            reserve: self.workers.map_or(WORKERS, |_| 0),
            loops: self.loop_count(),
            queued: self.max_queued.unwrap_or(LONG_QUEUE.max(buffered / WAITING_REQUEST)),
            // A request that waits holds a connection, and one route must not keep them all.
            long_queue: self
                .max_queued
                .map_or(LONG_QUEUE.min(connections.div_ceil(2)), |_| usize::MAX),
            queue_timeout: self.queue_timeout.min(LONGEST),
            connections,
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

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn the_default_budget_fits_in_the_memory_limit_and_a_set_one_stays() {
        let buffered = |config: Config, memory| config.limits(1024, memory).buffered / MIB;
        let defaults = [None, Some(4096 * MIB), Some(128 * MIB)];
        assert_eq!(defaults.map(|memory| buffered(Config::default(), memory)), [256, 256, 32]);
        assert_eq!(buffered(Config::default().max_buffered(100 * MIB), Some(128 * MIB)), 100);
    }
}
