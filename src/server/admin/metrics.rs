//! `/metrics`, for Prometheus.

use std::collections::BTreeMap;
use std::time::Instant;

use http::HeaderValue;
use http::header::CONTENT_TYPE;

use crate::app::Response;
use crate::config::Limits;
use crate::lifecycle::Lifecycle;
use crate::metrics::Page;
use crate::server::frontend::Frontend;
use crate::server::meter::{Series, UNMATCHED};

pub(super) fn page(app: &Frontend, series: &Series, limits: &Limits, life: &Lifecycle) -> Response {
    for event_loop in app.runtime.loops() {
        event_loop.with_context(|context| context.meter.flush());
    }
    let mut page = Page::default();
    series.show(&mut page);
    show_load(app, limits, &mut page);
    show_requests_in_flight(app, &mut page);
    #[cfg(feature = "tls")]
    show_certificate(app, &mut page);
    life.show(&mut page);
    let mut response = Response::text(page.into_text());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(Page::CONTENT_TYPE));
    response
}

fn show_load(app: &Frontend, limits: &Limits, page: &mut Page) {
    let (connections, load) = (&app.admission.connections, app.runtime.scheduler().load());
    for (name, help, value) in [
        ("lameduck_connections", "Open connections, without the admin's.", connections.open()),
        ("lameduck_max_connections", "The most connections at once.", connections.limit()),
        ("lameduck_busy_workers", "Threads that are in the app's code.", load.running),
        ("lameduck_max_workers", "The most busy workers at once.", limits.workers),
        ("lameduck_queue_depth", "Requests that wait for a worker.", load.waiting),
        ("lameduck_max_queue_depth", "The most requests that may wait.", limits.queued),
    ] {
        page.gauge(name, help).value(&[], value as f64);
    }
}

#[cfg(feature = "tls")]
fn show_certificate(app: &Frontend, page: &mut Page) {
    let Some(tls) = &app.app.tls else { return };
    let expires = tls.expires().duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
    let help = "When the TLS certificate that is being served expires, in Unix time.";
    page.gauge("lameduck_tls_certificate_expiry_timestamp_seconds", help)
        .value(&[], expires.as_secs_f64());
}

/// These are counted at each scrape, so that a request pays nothing for them.
fn show_requests_in_flight(app: &Frontend, page: &mut Page) {
    let mut requests = app.rough_summaries();
    requests.retain(|summary| summary.kind.is_request() && summary.method.is_some());

    let patterns = app.app.routes.get().into_iter().flat_map(|routes| routes.patterns().flatten());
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
