//! Persistence, pipelining and closing.

use std::net::Shutdown;
use std::sync::{Mutex, mpsc};

use lameduck::{Response, Router};

use crate::{CHUNKED, Mirror, SMUGGLED};
use support::{App, Client, ms};

/// §9.3 and §9.6, and RFC 9110 §5.6.1.2
#[test]
fn nothing_is_served_after_a_request_that_closes() {
    let server = Mirror::start();
    for (count, end) in (1..).zip([
        "1.1\r\nConnection: close",
        "1.1\r\nconnection: ,TE,, CLOSE",
        "1.1\r\nConnection: keep-alive\r\nConnection: close",
        "1.0",
    ]) {
        let mut client = server.send(format!("GET / HTTP/{end}\r\nHost: a\r\n\r\n{SMUGGLED}"));
        assert!(client.reply().unwrap().closes(), "{end}");
        client.assert_closed();
        assert_eq!(server.calls(), count);
    }
}

/// §9.3
#[test]
fn http_1_0_persists_when_it_asks_to() {
    let server = Mirror::start();
    let mut client = server.send("GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n");
    assert_eq!(client.reply().unwrap().header("connection"), Some("keep-alive"));
    assert_eq!(client.get("/next").unwrap().text(), "GET /next");
}

/// §9.3.2
#[test]
fn pipelined_requests_are_answered_in_order_up_to_a_bad_one() {
    let server = Mirror::start();
    let requests = (0..300).map(|n| match n % 3 {
        0 => format!("{CHUNKED}3\r\n{n:03}\r\n0\r\n\r\n"),
        1 => format!("POST /upload HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\n{n:03}"),
        _ => format!("GET /field/host HTTP/1.1\r\nHost: {n:03}\r\n\r\n"),
    });
    let mut client = server.send(String::from_iter(requests) + "nonsense\r\n\r\n" + SMUGGLED);
    (0..300).for_each(|n| assert_eq!(client.reply().unwrap().text(), format!("{n:03}")));
    assert_eq!(client.reply().unwrap().status, 400);
    client.assert_closed();
}

#[test]
fn a_finished_response_does_not_wait_for_the_handler_behind_it() {
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let routes = Router::new().get("/", |_| Ok(Response::text("quick"))).get("/slow", move |_| {
        released.lock().unwrap().recv()?;
        Ok(Response::text("slow"))
    });
    let app = App::start(support::config(), routes);
    let mut client = Client::connect(app.addr);
    client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\nGET /slow HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
    assert_eq!(client.reply().unwrap().text(), "quick");
    release.send(()).unwrap();
    assert_eq!(client.reply().unwrap().text(), "slow");
}

#[test]
fn a_request_may_come_a_byte_at_a_time() {
    let server = Mirror::start();
    let (mut client, mut other) = (server.send(""), server.send(""));
    for byte in format!("\r\n{CHUNKED}2;a\r\nhi\r\n0\r\nX: y\r\n\r\n").bytes() {
        client.send([byte]).unwrap();
        // A round trip gives the server the time to read each byte by itself.
        other.get("/").unwrap();
    }
    assert_eq!(client.reply().unwrap().text(), "hi");
}

/// §9.6
#[test]
fn a_client_that_half_closes_gets_every_response() {
    let (server, body) = (Mirror::start(), "x".repeat(20_000));
    let request = format!("{CHUNKED}{:x}\r\n{body}\r\n0\r\n\r\n", body.len());
    for _ in 0..50 {
        let mut client = server.send(request.repeat(2));
        client.stream().shutdown(Shutdown::Write).unwrap();
        (0..2).for_each(|_| assert_eq!(client.reply().unwrap().text(), body));
        client.assert_closed();
    }
}

/// §9.5. An unasked 408 could pass for the answer to a request that is on its way.
#[test]
fn a_connection_that_is_idle_for_too_long_closes_without_a_word() {
    Mirror::with(support::config().header_timeout(ms(50))).send("\r\n").assert_closed();

    let server = Mirror::with(support::config().idle_timeout(ms(50)));
    let mut client = server.send("");
    client.get("/").unwrap();
    client.assert_closed();
}
