//! The middleware that gives each request a span, and passes its trace on to callees.

use std::cell::RefCell;
use std::sync::Arc;

use http::header::{HOST, USER_AGENT};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use tracing::Span;
use tracing::field::Empty;

use crate::app::REQUEST_ID;
use crate::{Next, Request, Response, Result};

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");

/// Connects spans to the ids of a distributed trace. `tracing` does not know those ids; the layer
/// that exports the spans does. `examples/jaeger` has a propagator for OpenTelemetry.
pub trait Propagator: Send + Sync + 'static {
    /// Makes `span`, which has not been entered yet, a child of the span that `headers` name.
    fn join(&self, span: &Span, headers: &HeaderMap);

    /// Writes the headers that make a callee's span a child of the current span.
    fn inject(&self, headers: &mut HeaderMap);
}

/// Middleware that gives each request a span. An incoming W3C `traceparent` is recorded in the
/// field of that name, and [`propagate`] passes it on unchanged.
///
/// # Errors
///
/// None of its own: the result is what [`Router::wrap`](crate::Router::wrap) takes.
pub fn requests(request: &mut Request, next: Next<'_>) -> Result<Response> {
    Ok(run(request, next, None))
}

/// Like [`requests`], for an app that exports its spans: `propagator` makes each a child of the
/// caller's span, and the parent of its callees' spans.
pub fn requests_with(
    propagator: impl Propagator,
) -> impl Fn(&mut Request, Next<'_>) -> Result<Response> + Send + Sync + 'static {
    let propagator: Arc<dyn Propagator> = Arc::new(propagator);
    move |request, next| Ok(run(request, next, Some(Arc::clone(&propagator))))
}

/// Adds the trace and the id of the request that this thread is handling to the headers of a call.
/// The fleet's balancer does this by itself. Outside the middleware it does nothing.
pub fn propagate(headers: &mut HeaderMap) {
    let Some(context) = CURRENT.with_borrow(Clone::clone) else { return };
    headers.entry(REQUEST_ID).or_insert(context.request_id);
    if !headers.contains_key(TRACEPARENT) {
        headers.extend(context.trace_headers);
    }
    if let Some(propagator) = context.propagator {
        propagator.inject(headers);
    }
}

/// What calls that are made for a request pass on.
#[derive(Clone)]
struct Context {
    request_id: HeaderValue,
    trace_headers: HeaderMap,
    propagator: Option<Arc<dyn Propagator>>,
}

thread_local! {
    /// A handler runs on one thread from start to end, so this is its request's context.
    static CURRENT: RefCell<Option<Context>> = const { RefCell::new(None) };
}

fn run(request: &mut Request, next: Next<'_>, propagator: Option<Arc<dyn Propagator>>) -> Response {
    let request_id = request.id_header();
    request.headers_mut().insert(REQUEST_ID, request_id.clone());
    let trace_headers = trace_headers(request.headers());
    let span = request_span(request);
    span.record("traceparent", trace_headers.get(TRACEPARENT).and_then(|it| it.to_str().ok()));
    if let Some(propagator) = &propagator {
        propagator.join(&span, request.headers());
    }

    let context = Context { request_id: request_id.clone(), trace_headers, propagator };
    // `Next::run` does not panic, so the outer context is always put back.
    let mut response = span.in_scope(|| {
        let outer = CURRENT.replace(Some(context));
        let response = next.run(request);
        CURRENT.set(outer);
        response
    });
    response.headers_mut().insert(REQUEST_ID, request_id);
    close_at_end(span, response)
}

/// The headers of W3C Trace Context. There are none unless `traceparent` is valid.
fn trace_headers(headers: &HeaderMap) -> HeaderMap {
    let mut parents = headers.get_all(TRACEPARENT).iter();
    let (Some(parent), None) = (parents.next(), parents.next()) else { return HeaderMap::new() };
    if !parent.to_str().is_ok_and(is_traceparent) {
        return HeaderMap::new();
    }
    let states = headers.get_all(TRACESTATE).iter().map(|state| (TRACESTATE, state.clone()));
    states.chain([(TRACEPARENT, parent.clone())]).collect()
}

/// A version, a trace id, a span id and flags. Only later versions may have more fields.
fn is_traceparent(text: &str) -> bool {
    let fields = Vec::from_iter(text.splitn(5, '-'));
    let [version, trace, span, flags, more @ ..] = &fields[..] else { return false };
    let is_hex = |field: &str, length| {
        field.len() == length && field.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_id = |field: &str, length| is_hex(field, length) && field.bytes().any(|it| it != b'0');
    (is_hex(version, 2) && *version != "ff" && (more.is_empty() || *version != "00"))
        && (is_id(trace, 32) && is_id(span, 16) && is_hex(flags, 2))
}

fn request_span(request: &Request) -> Span {
    // A client can invent methods and paths, and neither may reach the tracer's list of names.
    let is_known = matches!(
        *request.method(),
        Method::GET
            | Method::HEAD
            | Method::POST
            | Method::PUT
            | Method::PATCH
            | Method::DELETE
            | Method::OPTIONS
            | Method::TRACE
            | Method::CONNECT
    );
    let method = is_known.then(|| request.method().as_str());
    let host = request.header(HOST).and_then(|host| host.parse::<Authority>().ok());
    let version = format!("{:?}", request.version());
    let peer = request.peer_addr();
    tracing::info_span!(
        target: "lameduck::request",
        parent: None,
        "request",
        otel.name = format!("{} {}", method.unwrap_or("HTTP"), request.route().unwrap_or("")).trim(),
        otel.kind = "server",
        otel.status_code = Empty,
        http.request.method = method.unwrap_or("_OTHER"),
        http.request.method_original = (!is_known).then(|| request.method().as_str()),
        http.route = request.route(),
        http.response.status_code = Empty,
        url.scheme = request.scheme(),
        url.path = request.path(),
        server.address = host.as_ref().map(Authority::host),
        server.port = host.as_ref().and_then(Authority::port_u16).map(i64::from),
        client.address = request.client_ip().map(|ip| ip.to_string()),
        network.peer.address = peer.map(|addr| addr.ip().to_string()),
        network.peer.port = peer.map(|addr| i64::from(addr.port())),
        network.protocol.version = version.trim_start_matches("HTTP/").replace("2.0", "2"),
        user_agent.original = request.header(USER_AGENT),
        "error.type" = Empty,
        request.id = request.header(REQUEST_ID),
        traceparent = Empty,
    )
}

fn close_at_end(span: Span, response: Response) -> Response {
    if span.is_disabled() {
        return response;
    }
    // A subscription normally ends by its client leaving.
    let (own_status, must_complete) = (response.status(), !response.body.is_subscription());
    response.on_end(move |ending| {
        let status = ending.replacement().unwrap_or(own_status);
        span.record("http.response.status_code", i64::from(status.as_u16()));
        let fail = |error: &str| {
            span.record("otel.status_code", "ERROR").record("error.type", error);
        };
        if status.is_server_error() {
            fail(status.as_str());
        } else if must_complete && !ending.is_complete() {
            fail("incomplete_response");
        }
    })
}
