//! One event loop's counts.
//!
//! Adding to a shared histogram from several cores costs far more than the rest of the counting, because
//! its cache lines move between them. So each loop counts in local handles of its own,
//! and a scrape flushes them. A loop makes the handles of a route when it first serves that route.

use std::time::Instant;

use http::StatusCode;
use prometheus::local::{LocalHistogram, LocalIntCounter};

use super::requests::RequestSeries;
use crate::app::EndpointId;

pub(super) struct LocalSeries {
    pub queue_wait: LocalHistogram,
    /// The first is for requests that were not routed, and the endpoints follow it.
    routes: Vec<Option<Box<LocalRoute>>>,
}

struct LocalRoute {
    durations: LocalHistogram,
    /// A route has few statuses, and the usual one tends to come first.
    statuses: Vec<(StatusCode, LocalIntCounter)>,
}

impl LocalSeries {
    pub fn new(series: &RequestSeries) -> Self {
        Self { queue_wait: series.queue_wait.local(), routes: Vec::new() }
    }

    /// Counts a response. It is timed only if its request was routed.
    pub fn count_response(
        &mut self,
        series: &RequestSeries,
        endpoint: Option<EndpointId>,
        status: StatusCode,
        arrived: Instant,
    ) {
        let routes = &mut self.routes;
        let index = endpoint.map_or(0, |endpoint| endpoint.index() + 1);
        if routes.len() <= index {
            routes.resize_with(index + 1, || None);
        }
        let route = routes[index].get_or_insert_with(|| {
            let durations = series.durations.with_label_values(&[series.label(endpoint)]).local();
            Box::new(LocalRoute { durations, statuses: Vec::new() })
        });
        let known = route.statuses.iter().position(|(known, _)| *known == status);
        let position = known.unwrap_or_else(|| {
            let counter =
                series.requests.with_label_values(&[series.label(endpoint), status.as_str()]);
            route.statuses.push((status, counter.local()));
            route.statuses.len() - 1
        });
        route.statuses[position].1.inc();
        if endpoint.is_some() {
            route.durations.observe(arrived.elapsed().as_secs_f64());
        }
    }

    /// Adds what has been counted since the last flush to the shared series.
    pub fn flush(&mut self) {
        self.queue_wait.flush();
        for route in self.routes.iter().flatten() {
            route.durations.flush();
            route.statuses.iter().for_each(|(_, counter)| counter.flush());
        }
    }
}
