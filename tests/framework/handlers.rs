//! What a handler can see while it runs, and what becomes of its errors.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use lameduck::http::StatusCode;
use lameduck::{Error, Response, Router};

use crate::serve;
use support::{App, Client, PATIENCE, config, eventually, get};

#[test]
fn a_request_carries_nothing_over_from_another_clients() {
    let routes = Router::new()
        .post("/first/{name}", |req| {
            req.extensions_mut().insert("private");
            req.headers_mut().insert("x-added", "private".parse()?);
            Ok(Response::text(format!("{} {}", req.id(), req.uri())))
        })
        .get("/", |req| {
            let names = Vec::from_iter(req.headers().keys());
            let (is_bare, body) = (req.extensions().is_empty(), req.bytes()?.len());
            let seen = format!("{} {names:?} {is_bare} {body}", req.uri());
            Response::text(seen).with_header("x-id", req.id())
        });
    let app = App::start(config().loops(1), routes);
    let (mut first, mut second) = (Client::connect(app.addr), Client::connect(app.addr));
    for _ in 0..20 {
        first
            .send(
                "POST /first/a?b=c HTTP/1.1\r\nHost: a\r\nCookie: d\r\nContent-Length: 1\r\n\r\ne",
            )
            .unwrap();
        let earlier = first.reply().unwrap();
        second.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
        let later = second.reply().unwrap();
        assert_eq!(later.text(), r#"/ ["host"] true 0"#);
        assert!(!earlier.text().contains(later.header("x-id").unwrap()));
    }
}

#[test]
fn a_running_handler_sees_the_deadline_of_a_drain_that_begins_later() {
    let (seen, sights) = mpsc::channel();
    let routes = Router::new().get("/", move |req| {
        seen.send(req.deadline())?;
        eventually("a drain begins", || req.deadline().is_some());
        seen.send(req.deadline())?;
        Ok(Response::text("wrapped up"))
    });
    let app = App::start(config().grace(Duration::from_secs(100)), routes);
    let mut client = Client::connect(app.addr);
    client.send_get("/").unwrap();
    assert_eq!(sights.recv_timeout(PATIENCE), Ok(None));

    let before = Instant::now();
    app.life.drain();
    let after = Instant::now();
    let deadline = sights.recv_timeout(PATIENCE).unwrap().unwrap();
    assert!((before..=after).contains(&(deadline - Duration::from_secs(80))));
    assert_eq!(client.reply().unwrap().text(), "wrapped up");
    assert!(app.life.wait().is_clean());
}

#[test]
fn a_running_handler_sees_its_client_close_or_reset() {
    let (seen, sights) = mpsc::channel();
    let app = serve(Router::new().get("/", move |req| {
        seen.send(req.client_left())?;
        eventually("the client leaves", || req.client_left());
        seen.send(true)?;
        Ok(Response::text("too late"))
    }));
    for leave in [drop, Client::reset] {
        let mut client = Client::connect(app.addr);
        client.send_get("/").unwrap();
        assert_eq!(sights.recv_timeout(PATIENCE), Ok(false));
        leave(client);
        assert_eq!(sights.recv_timeout(PATIENCE), Ok(true));
    }
}

#[test]
fn a_handler_sees_both_ends_of_its_connection() {
    let app = serve(Router::new().get("/", |req| {
        Ok(Response::text(format!("{} {}", req.peer_addr().unwrap(), req.local_addr().unwrap())))
    }));
    let mut client = Client::connect(app.addr);
    let expected = format!("{} {}", client.stream().local_addr().unwrap(), app.addr);
    assert_eq!(client.get("/").unwrap().text(), expected);
}

#[test]
fn only_an_error_that_is_meant_for_the_client_reaches_it() {
    let routes = Router::new()
        .get("/meant", |_| Err(Error::new(StatusCode::CONFLICT, "<b>taken</b>")))
        .get("/converted", |_| Err(std::io::Error::other("secret").into()))
        .get("/panic", |_| panic!("secret"));
    let app = serve(routes);
    let meant = get(app.addr, "/meant");
    assert_eq!((meant.status, meant.text()), (409, "<b>taken</b>\n"));
    assert_eq!(meant.header("content-type"), Some("text/plain; charset=utf-8"));
    for path in ["/converted", "/panic"] {
        let reply = get(app.addr, path);
        assert_eq!((reply.status, reply.text()), (500, "internal server error\n"));
    }
}

#[test]
fn an_error_that_main_returns_prints_as_its_sentence() {
    assert_eq!(format!("{:?}", Error::from("the disk is full")), "the disk is full");
    assert_eq!(format!("{:?}", Error::new(StatusCode::GONE, "sold")), "410 Gone: sold");
}

#[test]
fn a_line_break_in_a_header_value_is_an_error_and_never_a_second_header() {
    let routes = Router::new()
        .get("/", |req| Response::text("").with_header("a", req.query::<String>("v")?));
    let app = serve(routes);
    let reply = get(app.addr, "/?v=1%0D%0Aset-cookie:%20x");
    assert_eq!((reply.status, reply.header("set-cookie")), (500, None));
}
