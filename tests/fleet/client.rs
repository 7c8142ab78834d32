//! What `Balancer::send` puts on the wire, and what it makes of the bytes that come back.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use lameduck::fleet::{Balancer, Source};
use lameduck::{Response, Router};
use support::standins::stub::{Answer, Stub};
use support::{App, PATIENCE, config};

fn balancer_of(provider: SocketAddr) -> Balancer {
    Balancer::builder(Source::fixed([provider])).channels(false).start().unwrap()
}

fn fetch(balancer: &Balancer) -> io::Result<String> {
    io::read_to_string(balancer.send(&http::Request::new(""))?.into_body())
}

/// Runs `script` against a balancer, and gives it a function that accepts the next connection.
fn scripted(script: impl FnOnce(&dyn Fn() -> TcpStream) + Send + 'static) -> Balancer {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let balancer = balancer_of(listener.local_addr().unwrap());
    thread::spawn(move || script(&|| listener.accept().unwrap().0));
    balancer
}

/// Reads a request that has no body, and writes `response`.
fn answer(mut stream: &TcpStream, response: &str) {
    BufReader::new(stream).lines().find(|line| line.as_ref().unwrap().is_empty());
    stream.write_all(response.as_bytes()).unwrap();
}

/// `cargo test --workspace` runs this with ureq's feature `cookies`, which the gateway's tests
/// turn on.
#[test]
fn a_cookie_that_one_response_sets_is_not_sent_with_the_next_request() {
    let provider = Stub::always(Answer::with_header(200, "Set-Cookie: session=ann; Path=/", ""));
    let balancer = balancer_of(provider.addr);
    let first = balancer.send(&http::Request::new("")).unwrap();
    assert_eq!(first.headers()["set-cookie"], "session=ann; Path=/");
    fetch(&balancer).unwrap();
    balancer
        .send(&http::Request::get("/").header("cookie", "session=bob").body("").unwrap())
        .unwrap();
    let calls = provider.calls();
    let cookies = Vec::from_iter(calls.iter().map(|call| call.header("cookie")));
    assert_eq!(cookies, [None, None, Some("session=bob")]);
}

#[test]
fn a_compressed_body_is_neither_asked_for_nor_decoded() {
    let provider = Stub::always(Answer::new(200, "tea").gzipped());
    let mut response = balancer_of(provider.addr).send(&http::Request::new("")).unwrap();
    assert_eq!(provider.calls()[0].header("accept-encoding"), None);
    assert_eq!(response.headers()["content-encoding"], "gzip");
    let mut body = Vec::new();
    response.body_mut().read_to_end(&mut body).unwrap();
    assert!(body.starts_with(&[0x1f, 0x8b]), "{body:?}");
}

#[test]
fn a_reset_is_not_the_end_of_a_body_that_has_no_length() {
    let (head_was_read, go_on) = mpsc::channel();
    let balancer = scripted(move |accept| {
        let stream = accept();
        answer(&stream, "HTTP/1.1 200 OK\r\n\r\nthe first half");
        go_on.recv_timeout(PATIENCE).unwrap();
        socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
    });
    let response = balancer.send(&http::Request::new("")).unwrap();
    head_was_read.send(()).unwrap();
    let mut body = response.into_body();
    assert_eq!(io::read_to_string(&mut body).unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert!(body.read(&mut [0]).is_err(), "a second read must not find a clean end");
}

#[test]
fn a_body_is_whole_or_an_error_however_it_is_framed() {
    let chunked = "Transfer-Encoding: chunked\r\n\r\n";
    for (rest, expected) in [
        ("\r\ntea".to_owned(), Some("tea")),
        ("Content-Length: 3\r\n\r\ntea".into(), Some("tea")),
        ("Content-Length: 4\r\n\r\ntea".into(), None),
        (format!("{chunked}1\r\nt\r\n2\r\nea\r\n0\r\nA: b\r\n\r\n"), Some("tea")),
        (format!("{chunked}3\r\ntea\r\n0\r\n"), Some("tea")),
        (format!("{chunked}3\r\ntea\r\n"), None),
        (format!("{chunked}3\r\nte"), None),
        (format!("{chunked}3\r\ntea\r\n1"), None),
        (format!("{chunked}tea\r\n"), None),
    ] {
        let early_hints = "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n";
        let provider =
            Stub::always(Answer::Bytes(format!("{early_hints}HTTP/1.1 200 OK\r\n{rest}")));
        assert_eq!(fetch(&balancer_of(provider.addr)).ok().as_deref(), expected, "{rest:?}");
    }
}

#[test]
fn a_head_that_never_ends_is_an_error_before_the_timeout() {
    let head = format!("HTTP/1.1 200 OK\r\nA: {}", "a".repeat(200_000));
    let provider = Stub::always(Answer::Stall(head));
    assert_ne!(fetch(&balancer_of(provider.addr)).unwrap_err().kind(), ErrorKind::TimedOut);
}

#[test]
fn a_connection_is_used_again_until_its_provider_closes_it() {
    let ok = |body| format!("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n{body}");
    let (closed, await_close) = mpsc::channel();
    let balancer = scripted(move |accept| {
        let stream = accept();
        answer(&stream, &ok(1));
        answer(&stream, &ok(2));
        stream.shutdown(std::net::Shutdown::Both).unwrap();
        closed.send(()).unwrap();
        answer(&accept(), &ok(3));
    });
    assert_eq!([(); 2].map(|()| fetch(&balancer).unwrap()), ["1", "2"]);
    await_close.recv_timeout(PATIENCE).unwrap();
    assert_eq!(fetch(&balancer).unwrap(), "3");
}

#[test]
fn bytes_left_over_from_one_response_never_answer_another_request() {
    let ok = |body| format!("HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n{body}");
    let balancer = scripted(move |accept| {
        let [surplus, unread] = [ok("one") + &ok("bad"), ok("two")].map(|response| {
            let stream = accept();
            answer(&stream, &response);
            stream
        });
        answer(&accept(), &ok("new"));
        drop((surplus, unread));
    });
    assert_eq!(fetch(&balancer).unwrap(), "one");
    drop(balancer.send(&http::Request::new("")).unwrap());
    assert_eq!(fetch(&balancer).unwrap(), "new");
}

#[test]
fn a_large_body_arrives_whole_however_the_caller_frames_it() {
    let echo = Router::new().post("/", |req| Ok(Response::text(req.text()?.to_owned())));
    let provider = App::start(config(), echo);
    let (balancer, body) = (balancer_of(provider.addr), "0123456789".repeat(50_000));
    for (name, value) in [
        ("accept", "*/*"),
        ("content-length", "500000"),
        ("transfer-encoding", "chunked"),
        ("expect", "100-continue"),
    ] {
        let request = http::Request::post("/").header(name, value).body(&body).unwrap();
        let echoed = io::read_to_string(balancer.send(&request).unwrap().into_body()).unwrap();
        assert!(echoed == body, "{name}");
    }
}

#[test]
fn a_request_whose_headers_misstate_its_body_is_refused_and_not_sent() {
    let provider = Stub::always(Answer::new(200, ""));
    let balancer = balancer_of(provider.addr);
    for (name, value) in [
        ("content-length", "0"),
        ("content-length", "2"),
        ("content-length", "4"),
        ("content-length", "three"),
        ("transfer-encoding", "identity"),
    ] {
        let request = http::Request::post("/").header(name, value).body("tea").unwrap();
        let error = balancer.send(&request).map(drop).expect_err(value);
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{value}: {error}");
    }
    assert!(provider.calls().is_empty(), "{:?}", provider.calls());
}

#[test]
#[cfg(feature = "tracing")]
fn a_call_carries_the_trace_of_the_request_that_makes_it_and_of_no_other() {
    const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let provider = Stub::always(Answer::new(200, ""));
    let balancer = balancer_of(provider.addr);
    let routes = Router::new().get("/", move |_| Ok(Response::text(fetch(&balancer)?)));
    let gateway = App::start(config(), routes.wrap(lameduck::trace::requests));
    for headers in [&[("traceparent", PARENT), ("tracestate", "shop=7")][..], &[]] {
        assert_eq!(crate::common::request(gateway.addr, "GET /", headers).status, 200);
    }
    let calls = provider.calls();
    let trace = |index: usize| ["traceparent", "tracestate"].map(|name| calls[index].header(name));
    assert_eq!([trace(0), trace(1)], [[Some(PARENT), Some("shop=7")], [None, None]]);
}
