//! Joins `tracing` to OpenTelemetry, and carries a trace from one process to the next.

use std::collections::HashMap;
use std::error::Error;

use lameduck::http::HeaderMap;
use lameduck::trace::Propagator;
use lameduck::{Next, Request, Response};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::{Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::layer::SubscriberExt;

use crate::zipkin::Zipkin;

const TRACEPARENT: &str = "traceparent";

/// Installs the global subscriber. Shut the provider down before the process exits.
pub fn install() -> Result<SdkTracerProvider, Box<dyn Error>> {
    // In batches, on a thread of their own, so that a slow collector can't hold up the drain.
    let provider = SdkTracerProvider::builder().with_batch_exporter(Zipkin::from_env()?).build();
    let layer = tracing_opentelemetry::layer()
        .with_tracer(provider.tracer(env!("CARGO_PKG_NAME")))
        .with_location(false)
        .with_threads(false)
        .with_tracked_inactivity(false);
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer))?;
    Ok(provider)
}

/// W3C Trace Context, for `lameduck::trace::requests_with`.
pub struct TraceContext;

impl Propagator for TraceContext {
    fn join(&self, span: &Span, headers: &HeaderMap) {
        let parent = TraceContextPropagator::new().extract(&HeaderExtractor(headers));
        if let Err(error) = span.set_parent(parent) {
            log::debug!("a request's span has no parent: {error}");
        }
    }

    fn inject(&self, headers: &mut HeaderMap) {
        let context = Span::current().context();
        TraceContextPropagator::new().inject_context(&context, &mut HeaderInjector(headers));
    }
}

/// The header for a call that is made in the current span.
pub fn traceparent() -> Option<String> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut headers);
    headers.remove(TRACEPARENT)
}

/// Middleware that gives a request a span only if its caller has a trace, as a draining provider has.
pub fn join_trace(req: &mut Request, next: Next<'_>) -> lameduck::Result<Response> {
    if req.header(TRACEPARENT).is_none() {
        return Ok(next.run(req));
    }
    let span = info_span!("request", otel.name = req.route(), otel.kind = "server");
    TraceContext.join(&span, req.headers());
    Ok(span.in_scope(|| next.run(req)))
}
