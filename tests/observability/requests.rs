//! The span of a request.

use lameduck::http::{self, HeaderMap};
use lameduck::testing::Client;
use lameduck::{Response, Router, trace};
use support::{App, eventually};

use crate::recorder::{self, Closed};

const PARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

fn routes() -> Router {
    recorder::install();
    Router::new()
        .get("/orders/{id}", |_| {
            let mut call = HeaderMap::new();
            trace::propagate(&mut call);
            let passed = ["traceparent", "tracestate", "x-request-id"]
                .map(|name| call.get(name).map_or("-", |value| value.to_str().unwrap()));
            Ok(Response::text(passed.join(" ")))
        })
        .get("/fail", |_| Err("on purpose".into()))
        .get("/cut", |_| Ok(Response::writer(|_| Err("on purpose".into()))))
        .wrap(trace::requests)
}

/// Returns the body of the response, its request id and its span.
fn call(method: &str, target: &str, headers: &[(&str, &str)]) -> (String, String, Closed) {
    let request = http::Request::builder().method(method).uri(target);
    let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
    let client = Client::new(routes()).unwrap().peer(([192, 0, 2, 7], 4711));
    let reply = client.send(request.body("").unwrap());
    let id = reply.headers()["x-request-id"].to_str().unwrap().to_owned();
    let [span] = recorder::trace_with("request.id", &id).try_into().unwrap();
    (String::from_utf8(reply.into_body()).unwrap(), id, span)
}

#[test]
fn a_request_has_a_span_with_the_attributes_of_opentelemetry() {
    let (_, _, span) =
        call("GET", "/orders/7?token=secret", &[("host", "shop:81"), ("user-agent", "a")]);
    for (field, value) in [
        ("otel.name", "GET /orders/{id}"),
        ("otel.kind", "server"),
        ("http.request.method", "GET"),
        ("http.route", "/orders/{id}"),
        ("http.response.status_code", "200"),
        ("url.path", "/orders/7"),
        ("url.scheme", "http"),
        ("server.address", "shop"),
        ("server.port", "81"),
        ("client.address", "192.0.2.7"),
        ("network.protocol.version", "1.1"),
        ("user_agent.original", "a"),
    ] {
        assert_eq!(span.field(field), Some(value), "{field}");
    }
    assert!(!format!("{span:?}").contains("secret"));
}

#[test]
fn only_the_servers_own_failure_marks_a_span_and_a_client_chooses_no_name() {
    let (_, _, failed) = call("GET", "/fail", &[]);
    assert_eq!(
        ["otel.status_code", "error.type"].map(|it| failed.field(it)),
        [Some("ERROR"), Some("500")]
    );
    let (_, _, unknown) = call("INVENTED", "/invented", &[]);
    assert_eq!(["otel.status_code", "otel.name"].map(|it| unknown.field(it)), [None, Some("HTTP")]);

    let app = App::start(support::config(), routes());
    assert!(support::Client::connect(app.addr).get("/cut").is_err());
    let mut spans = Vec::new();
    eventually("the span closes", || {
        spans = recorder::trace_with("url.path", "/cut");
        !spans.is_empty()
    });
    assert_eq!(spans[0].field("error.type"), Some("incomplete_response"));
}

#[test]
fn a_valid_trace_and_id_are_passed_on_and_others_are_not() {
    let headers = [("traceparent", PARENT), ("tracestate", "a=b"), ("x-request-id", "given-1")];
    let (passed, _, span) = call("GET", "/orders/7", &headers);
    assert_eq!(
        (passed, span.field("traceparent")),
        (format!("{PARENT} a=b given-1"), Some(PARENT))
    );

    let no_span = PARENT.replace("00f067aa0ba902b7", "0000000000000000");
    for parent in ["junk", &PARENT.to_uppercase(), &no_span, &format!("{PARENT}-more")] {
        let headers = [("traceparent", parent), ("tracestate", "a=b"), ("x-request-id", "a \"b\"")];
        let (passed, id, span) = call("GET", "/orders/7", &headers);
        assert_eq!((passed, id.len(), span.field("traceparent")), (format!("- - {id}"), 32, None));
    }
    let mut outside = HeaderMap::new();
    trace::propagate(&mut outside);
    assert!(outside.is_empty());
}

#[cfg(feature = "tls")]
#[test]
fn the_scheme_is_that_of_the_connection_whatever_the_target_claims() {
    let (_, _, claimed) = call("GET", "https://shop/orders/7", &[]);
    assert_eq!(claimed.field("url.scheme"), Some("http"));

    let authority = support::tls::Authority::generate();
    let app = App::start(support::tls_config!(authority.issue("server")), routes());
    assert_eq!(authority.connect(app.addr).get("/orders/over-tls").unwrap().status, 200);
    let mut spans = Vec::new();
    eventually("the span closes", || {
        spans = recorder::trace_with("url.path", "/orders/over-tls");
        !spans.is_empty()
    });
    assert_eq!(spans[0].field("url.scheme"), Some("https"));
}
