//! One server's part of `/metrics`: it counts the requests, and builds the page. Nothing that a client
//! sends becomes a label.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use http::HeaderValue;
use http::header::CONTENT_TYPE;

use super::local::LocalSeries;
use super::page::Page;
use super::requests::{RequestSeries, UNMATCHED};
use crate::app::{EndpointId, Rejection, Response, Router, Table};
use crate::config::Config;
use crate::lifecycle::{Answered, Lifecycle, Observer};
use crate::server::{Extension, Features, Frontend};
use crate::sync::lock;

/// Says when the TLS certificate that is being served expires.
type CertificateExpiry = Box<dyn Fn() -> SystemTime + Send + Sync>;

struct ServerMetrics {
    series: RequestSeries,
    loops: Vec<LoopCounts>,
    life: Lifecycle,
    certificate_expiry: Option<CertificateExpiry>,
}

/// Only its loop and a scrape take this lock, and no other lock is taken under it. It is aligned so
/// that two loops share no cache line.
#[repr(align(128))]
struct LoopCounts(Mutex<LocalSeries>);

/// Has a server count its requests, and answer `/metrics` on its admin listener.
pub(crate) fn attach(
    config: &Config,
    life: &Lifecycle,
    certificate_expiry: Option<CertificateExpiry>,
    features: &mut Features,
) {
    let series = RequestSeries::new();
    let loops =
        (0..config.loop_count()).map(|_| LoopCounts(LocalSeries::new(&series).into())).collect();
    let metrics = Arc::new(ServerMetrics { series, loops, life: life.clone(), certificate_expiry });
    features.observer = Some(metrics.clone());
    features.extensions.push(metrics);
}

impl ServerMetrics {
    fn counts(&self, loop_index: usize) -> &Mutex<LocalSeries> {
        // The number of CPUs may have changed between the two looks at it.
        &self.loops[loop_index % self.loops.len()].0
    }

    fn page(&self, app: &Frontend) -> Response {
        self.loops.iter().for_each(|counts| lock(&counts.0).flush());
        let mut page = Page::default();
        self.series.show(&mut page);
        show_load(app, &mut page);
        show_requests_in_flight(app, &mut page);
        if let Some(expiry) = &self.certificate_expiry {
            let help = "When the TLS certificate that is being served expires, in Unix time.";
            page.gauge("lameduck_tls_certificate_expiry_timestamp_seconds", help)
                .value(&[], expiry().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64());
        }
        self.life.show(&mut page);
        let mut text = page.into_text();
        self.life.metrics().outside.append_to(&mut text);
        let mut response = Response::text(text);
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(Page::CONTENT_TYPE));
        response
    }
}

impl Extension for ServerMetrics {
    fn add_admin_pages(self: Arc<Self>, pages: Router, app: &Frontend) -> Router {
        let app = app.clone();
        pages.get("/metrics", move |_| Ok(self.page(&app)))
    }
}

impl Observer for ServerMetrics {
    fn routes_set(&self, routes: &Table) {
        self.series.learn_routes(routes);
    }

    fn request_answered(&self, loop_index: usize, answered: Answered) {
        let Answered { endpoint, status, arrived, waited, client_left } = answered;
        let mut counts = lock(self.counts(loop_index));
        counts.queue_wait.observe(waited.as_secs_f64());
        counts.count_response(&self.series, endpoint, status, arrived);
        if client_left {
            self.series.clients_left.with_label_values(&[self.series.label(endpoint)]).inc();
        }
    }

    fn request_refused(
        &self,
        loop_index: usize,
        endpoint: Option<EndpointId>,
        rejection: Rejection,
        arrived: Instant,
    ) {
        lock(self.counts(loop_index)).count_response(
            &self.series,
            endpoint,
            rejection.status,
            arrived,
        );
        self.series.count_if_shed(rejection);
    }
}

fn show_load(app: &Frontend, page: &mut Page) {
    let (connections, limits) = (&app.site.connections, &app.site.limits);
    let load = app.runtime.scheduler().load();
    for (name, help, value) in [
        ("lameduck_connections", "Open connections, without the admin's.", connections.open()),
        ("lameduck_max_connections", "The most connections at once.", limits.connections),
        ("lameduck_busy_workers", "Threads that are in the app's code.", load.running),
        ("lameduck_max_workers", "The most busy workers, without the reserve.", limits.workers),
        ("lameduck_queue_depth", "Requests that wait for a worker.", load.waiting),
        ("lameduck_max_queue_depth", "The most requests that may wait.", limits.queued),
    ] {
        page.gauge(name, help).value(&[], value as f64);
    }
}

/// These are counted at each scrape, so that a request pays nothing for them.
fn show_requests_in_flight(app: &Frontend, page: &mut Page) {
    let mut requests = app.rough_summaries();
    requests.retain(|summary| summary.kind.is_request() && summary.method.is_some());

    let patterns = app.site.routes().into_iter().flat_map(|routes| routes.patterns().flatten());
    let mut by_route: BTreeMap<_, _> =
        patterns.chain([UNMATCHED]).map(|route| (route, 0.0)).collect();
    for request in &requests {
        *by_route.entry(app.pattern(request).unwrap_or(UNMATCHED)).or_default() += 1.0;
    }
    let help = "Requests whose response has not been sent, without endless streams.";
    let mut in_flight = page.gauge("lameduck_requests_in_flight", help);
    for (route, count) in by_route {
        in_flight.value(&[("route", route)], count);
    }

    let oldest = requests.iter().map(|request| request.since).min();
    let age =
        oldest.map(|since| Instant::now().saturating_duration_since(since)).unwrap_or_default();
    page.gauge("lameduck_oldest_request_seconds", "The age of the oldest request in flight.")
        .value(&[], age.as_secs_f64());
}
