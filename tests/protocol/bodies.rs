//! Bodies that are too large, cut short, unread, or announced with `Expect`.

use std::net::Shutdown;

use crate::{CHUNKED, Mirror, SMUGGLED};

fn head(path: &str, length: usize) -> String {
    format!("POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n")
}

fn expecting(path: &str, length: usize) -> String {
    head(path, length).replace("\r\n\r\n", "\r\nExpect: 100-Continue\r\n\r\n")
}

#[test]
fn a_body_may_be_as_large_as_the_limit_and_no_larger() {
    let server = Mirror::with(support::config().max_body(10));
    server.serves(head("/echo", 10) + "0123456789", "0123456789");
    server.refuses(head("/echo", 11) + "0123456789a", 413);
    server.serves(format!("{CHUNKED}5\r\n01234\r\n5\r\n56789\r\n0\r\n\r\n"), "0123456789");
    server.refuses(format!("{CHUNKED}5\r\n01234\r\n6\r\n56789a\r\n0\r\n\r\n"), 413);

    server.serves(head("/upload", 11) + "0123456789a", "0123456789a");
    server.refuses(head("/upload", 1001), 413);
}

#[test]
fn a_declared_gigabyte_gets_413_before_it_is_sent() {
    Mirror::start().refuses(head("/echo", 1_000_000_000) + "123456789", 413);
}

/// §9.6
#[test]
fn a_client_that_writes_megabytes_past_the_limit_gets_the_whole_413_and_no_reset() {
    let (server, body) = (Mirror::start(), "x".repeat(16 << 20));
    for request in [head("/echo", body.len()) + &body, CHUNKED.to_owned() + "1000000\r\n" + &body] {
        assert_eq!(server.refuses(request, 413).text(), "the request body is over the limit\n");
    }
}

/// §9.3
#[test]
fn a_body_that_is_ignored_is_never_taken_for_a_request() {
    for path in ["/unrouted", "/field/x", "/ignore", "/livez"] {
        for body_is_late in [false, true] {
            let server = Mirror::start();
            let mut client = server.send(head(path, SMUGGLED.len()));
            // These two answer without waiting for the body.
            let early = body_is_late && matches!(path, "/ignore" | "/livez");
            let first = early.then(|| client.reply().unwrap());
            client.send(SMUGGLED).unwrap().stream().shutdown(Shutdown::Write).unwrap();
            let first = first.unwrap_or_else(|| client.reply().unwrap());
            assert!(first.closes() || !early);
            client.assert_closed();
            assert_eq!(server.calls(), usize::from(path != "/livez"), "{path}");
        }
    }
}

/// §6.3 and §8, and RFC 9110 §5.3
#[test]
fn a_request_that_is_cut_short_never_passes_for_a_whole_one() {
    let server = Mirror::start();
    for (request, calls) in [
        ("GET / HTTP/1.1\r\nHost: a\r\n".into(), 0),
        (head("/echo", 5) + "hell", 0),
        (format!("{CHUNKED}2\r\nhi\r\n"), 0),
        (format!("{CHUNKED}2\r\nhi\r\n0\r\n"), 0),
        (head("/upload", 5) + "hell", 1),
        (CHUNKED.replace("echo", "upload") + "2\r\nhi\r\n", 2),
    ] {
        let mut client = server.send(&request);
        client.stream().shutdown(Shutdown::Write).unwrap();
        assert_eq!((client.reply().unwrap().status, server.calls()), (400, calls), "{request:?}");
        client.assert_closed();
    }
}

#[test]
fn an_upload_that_breaks_its_framing_or_its_limit_ends_the_connection() {
    let server = Mirror::start();
    for (body, status) in [("2\r\nhi\n0\r\n\r\n", 400), ("2\r\nhi\r\n3e7\r\n", 413)] {
        let mut client = server.send(CHUNKED.replace("echo", "upload") + body + SMUGGLED);
        assert_eq!(client.reply().unwrap().status, status);
        client.assert_closed();
    }
    assert_eq!(server.calls(), 2);
}

/// RFC 9110 §10.1.1
#[test]
fn a_client_that_expects_100_gets_it_before_its_body() {
    let server = Mirror::start();
    for path in ["/echo", "/upload"] {
        let mut client = server.send(expecting(path, 5));
        let interim = client.reply().unwrap();
        assert_eq!((interim.status, interim.headers.len()), (100, 0));
        assert_eq!(client.send("hello").unwrap().reply().unwrap().text(), "hello");
        assert_eq!(client.get("/next").unwrap().text(), "GET /next");
    }
    server.serves(expecting("/echo", 0), "");
}

/// RFC 9110 §10.1.1
#[test]
fn a_body_that_is_not_wanted_gets_its_answer_and_no_100() {
    let server = Mirror::start();
    for (path, length, status) in [("/echo", 3 << 20, 413), ("/ignore", 5, 200)] {
        let mut client = server.send(expecting(path, length));
        assert_eq!(client.reply().unwrap().status, status);
        client.assert_closed();
    }
    server.refuses(expecting("/echo", 5).replace("100-Continue", "a-miracle"), 417);
}

/// RFC 9110 §10.1.1 and §15.2
#[test]
fn http_1_0_never_gets_a_100() {
    let server = Mirror::with(support::config().stall_timeout(support::ms(50)));
    let mut client = server.send(expecting("/echo", 5).replace("1.1", "1.0"));
    assert_eq!(client.reply().unwrap().status, 408);
}
