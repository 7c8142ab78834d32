//! The series of one server's requests, which all of its event loops add to.

use std::sync::OnceLock;

use http::StatusCode;
use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};

use super::page::Page;
use crate::app::{EndpointId, Rejection, Table};
use crate::connection::rejections::{
    CLIENT_GAVE_UP, NO_MEMORY, QUEUE_FULL, QUEUE_TIMED_OUT, ROUTE_FULL, TOO_MANY_CONNECTIONS,
};

/// The label of requests that found no pattern, or were refused before they could. No pattern is
/// spelled like this, since each begins with a slash.
pub(super) const UNMATCHED: &str = "unmatched";

/// The upper bounds of the buckets, in seconds.
const BUCKETS: [f64; 17] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0, 30.0,
];

/// The refusals that mean overload, and the label of each.
const SHED: [(Rejection, &str); 6] = [
    (QUEUE_FULL, "queued"),
    (NO_MEMORY, "buffered"),
    (TOO_MANY_CONNECTIONS, "connections"),
    (QUEUE_TIMED_OUT, "queue_timeout"),
    (CLIENT_GAVE_UP, "client_left"),
    (ROUTE_FULL, "route"),
];

const VALID: &str = "the names and labels are fixed, and valid";

pub(super) struct RequestSeries {
    registry: Registry,
    pub(super) requests: IntCounterVec,
    pub(super) durations: HistogramVec,
    pub(super) queue_wait: Histogram,
    pub(super) clients_left: IntCounterVec,
    shed: IntCounterVec,
    /// The label of each endpoint.
    labels: OnceLock<Vec<Box<str>>>,
}

impl RequestSeries {
    pub fn new() -> Self {
        let registry = Registry::new();
        let counter = |name, help, labels: &[&str]| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let times = |name, help| HistogramOpts::new(name, help).buckets(BUCKETS.into());
        let durations = times(
            "lameduck_request_duration_seconds",
            "From a request's head to its response, with the wait for a worker.",
        );
        let queue_wait =
            times("lameduck_queue_wait_seconds", "How long handled requests waited for a worker.");
        let series = Self {
            requests: counter(
                "lameduck_requests_total",
                "Responses by route pattern and status, without probes and admin calls.",
                &["route", "status"],
            ),
            durations: register(&registry, HistogramVec::new(durations, &["route"])),
            queue_wait: register(&registry, Histogram::with_opts(queue_wait)),
            clients_left: counter(
                "lameduck_client_left_total",
                "Responses that a handler made after their client had left.",
                &["route"],
            ),
            shed: counter(
                "lameduck_shed_requests_total",
                "Requests that got 503 because a limit was reached.",
                &["limit"],
            ),
            labels: OnceLock::new(),
            registry,
        };
        for (_, limit) in SHED {
            series.shed.with_label_values(&[limit]);
        }
        series.start_at_zero(UNMATCHED, StatusCode::NOT_FOUND);
        series
    }

    /// It must be called before the first request is routed.
    pub fn learn_routes(&self, routes: &Table) {
        self.labels.get_or_init(|| {
            for endpoint in routes.endpoints() {
                let Some(pattern) = &routes.route(endpoint.index()).pattern else { continue };
                self.start_at_zero(pattern, StatusCode::OK);
                if routes.limits(endpoint).timeout.is_some() {
                    self.requests.with_label_values(&[
                        pattern.as_str(),
                        StatusCode::GATEWAY_TIMEOUT.as_str(),
                    ]);
                }
            }
            routes.patterns().map(|pattern| pattern.unwrap_or(UNMATCHED).into()).collect()
        });
    }

    /// `rate` misses what a series counted before its first scrape, so the likeliest ones exist early,
    /// and so do those that an alert looks at.
    fn start_at_zero(&self, route: &str, usual_status: StatusCode) {
        for status in
            [usual_status, StatusCode::INTERNAL_SERVER_ERROR, StatusCode::SERVICE_UNAVAILABLE]
        {
            self.requests.with_label_values(&[route, status.as_str()]);
        }
        self.durations.with_label_values(&[route]);
        self.clients_left.with_label_values(&[route]);
    }

    pub(super) fn label(&self, endpoint: Option<EndpointId>) -> &str {
        endpoint
            .zip(self.labels.get())
            .map_or(UNMATCHED, |(endpoint, labels)| &labels[endpoint.index()])
    }

    pub(super) fn count_if_shed(&self, rejection: Rejection) {
        if let Some((_, limit)) = SHED.iter().find(|(known, _)| *known == rejection) {
            self.shed.with_label_values(&[limit]).inc();
        }
    }

    /// Each loop's counts must have been flushed first.
    pub fn show(&self, page: &mut Page) {
        page.extend(self.registry.gather());
    }
}

fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    series: prometheus::Result<C>,
) -> C {
    let series = series.expect(VALID);
    registry.register(Box::new(series.clone())).expect(VALID);
    series
}
