//! The limits of one kind of listener, together.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::budget::Budget;
use super::connections::ConnectionCount;
use super::route_limit::RouteLimit;
use super::subscribers::Subscribers;
use crate::app::{ConcurrencyLimit, Table};
use crate::config::{Limits, Timeouts};

pub(in crate::server) struct Admission {
    pub connections: Arc<ConnectionCount>,
    pub subscribers: Arc<Subscribers>,
    /// The callbacks of WebSockets get half of the workers, which leaves the rest to requests.
    #[cfg(feature = "websocket")]
    pub callbacks: Arc<RouteLimit>,
    pub timeouts: Timeouts,
    pub queue_timeout: Duration,
    pub connection_age: Option<Duration>,
    max_queued: usize,
    /// Each request that waits for the end of start-up holds a clone.
    early_requests: Arc<()>,
    /// One for each concurrency group of the routes, made on first use.
    route_limits: OnceLock<Vec<OnceLock<Arc<RouteLimit>>>>,
}

pub(in crate::server) struct EarlyRequest {
    _count: Arc<()>,
}

impl Admission {
    pub fn new(limits: &Limits, connections: Arc<ConnectionCount>, budget: Arc<Budget>) -> Self {
        Self {
            connections,
            subscribers: Arc::new(Subscribers::new(budget)),
            #[cfg(feature = "websocket")]
            callbacks: Arc::new(RouteLimit::refusing_none(limits.workers.div_ceil(2))),
            timeouts: limits.timeouts,
            queue_timeout: limits.queue_timeout,
            connection_age: limits.connection_age,
            max_queued: limits.queued,
            early_requests: Arc::new(()),
            route_limits: OnceLock::new(),
        }
    }

    /// Counts a request that waits for the end of start-up, unless the queue has no room for it.
    pub fn add_early_request(&self) -> Option<EarlyRequest> {
        let place = EarlyRequest { _count: self.early_requests.clone() };
        (Arc::strong_count(&self.early_requests) - 1 <= self.max_queued).then_some(place)
    }

    pub fn route_limit(&self, routes: &Table, limit: &ConcurrencyLimit) -> &Arc<RouteLimit> {
        let groups = || (0..routes.concurrency_groups()).map(|_| OnceLock::new()).collect();
        self.route_limits.get_or_init(groups)[limit.group].get_or_init(|| {
            // Each request that waits holds a connection, and one route must not get them all.
            let max_waiting = self.max_queued.min(self.connections.limit().div_ceil(4));
            Arc::new(RouteLimit::new(limit.max, max_waiting))
        })
    }
}
