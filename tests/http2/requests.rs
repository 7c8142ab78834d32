//! How a connection comes to speak HTTP/2, and what becomes of each kind of request.

use std::net::TcpStream;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use lameduck::Response;
use lameduck::http::StatusCode;
use support::{App, PATIENCE, Testbed, alone, await_all_read, config};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::client::*;
use crate::setup::{Latch, routes};

#[test]
fn a_handler_sees_the_request_as_it_would_over_http_1() {
    let routes = routes().get("/show", |req| {
        let [host, cookie] = ["host", "cookie"].map(|name| req.header(name).unwrap());
        let repeats = req.headers().get_all("x-tag").iter().count();
        Ok(Response::text(format!("{:?} {} {host} [{cookie}] {repeats}", req.version(), req.uri())))
    });
    let app = App::start(config(), routes);
    let mut client = Client::connect(app.addr);
    let fields = [("cookie", "a=1"), ("x-tag", "one"), ("cookie", "b=2"), ("x-tag", "two")];
    let id = client.start("GET", "/show?q=é", &fields);
    assert_eq!(client.reply(id).whole(), (200, "HTTP/2.0 /show?q=%C3%A9 test [a=1; b=2] 2"));

    // A proxy that translates from HTTP/1.1 may send Host in place of :authority.
    let fields = [(":method", "GET"), (":scheme", "http"), (":path", "/show")];
    let id =
        client.open_with(&[&fields[..], &[("host", "shop"), ("cookie", "c")]].concat(), END_STREAM);
    assert_eq!(client.reply(id).whole(), (200, "HTTP/2.0 /show shop [c] 0"));
}

#[test]
fn the_preface_may_come_in_parts() {
    let app = App::start(config().header_timeout(PATIENCE), routes());
    let mut client = Client::silent(TcpStream::connect(app.addr).unwrap());
    for part in opening(MAX).chunks(11) {
        client.send(part);
        await_all_read(app.addr);
    }
    assert_eq!(client.get("/").whole(), (200, "hello"));
}

#[test]
fn an_offer_of_h2c_is_ignored_and_a_preface_counts_only_at_the_start() {
    let app = App::start(config(), routes());
    let mut client = support::Client::connect(app.addr);
    let offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk";
    client.send(format!("GET / HTTP/1.1\r\nHost: a\r\n{offer}\r\n\r\n")).unwrap();
    assert_eq!(client.reply().unwrap().text(), "hello");
    assert_eq!(client.send(PREFACE).unwrap().reply().unwrap().status, 505);
}

#[test]
fn the_streams_of_one_connection_run_side_by_side() {
    let latch = Latch::default();
    let app = App::start(config().workers(32), routes().get("/wait", latch.handler()));
    let mut client = Client::connect(app.addr);
    let waiting = [(); 20].map(|()| client.start_get("/wait"));
    latch.await_arrivals(20);
    assert_eq!(client.get("/").whole(), (200, "hello"));
    assert!(waiting.iter().all(|&id| client.so_far(id).status == 0));
    latch.open();
    for id in waiting {
        assert_eq!(client.reply(id).whole(), (200, "released"));
    }
}

#[test]
fn a_response_that_may_have_no_body_ends_with_its_head() {
    let routes = routes()
        .get("/status", |req| {
            let status = StatusCode::from_u16(req.query("code")?)?;
            Ok(Response::text("unwanted").with_status(status))
        })
        .get("/panic", |_| panic!("as asked"));
    let app = App::start(config(), routes);
    let mut client = Client::with_window(app.addr, 0);
    for (method, path, status) in [
        ("HEAD", "/", 200),
        ("HEAD", "/download", 200),
        ("HEAD", "/missing", 404),
        ("HEAD", "/panic", 500),
        ("HEAD", "/status?code=101", 500),
        ("GET", "/status?code=204", 204),
        ("GET", "/status?code=205", 205),
        ("GET", "/status?code=304", 304),
    ] {
        let id = client.start(method, path, &[]);
        assert_eq!(client.reply(id).whole(), (status, ""), "{path}");
    }
}

#[test]
fn a_bad_request_is_told_the_cause_and_the_connection_serves_on() {
    let app = App::start(config(), routes());
    let mut client = Client::connect(app.addr);
    let (long, many) = ("x".repeat(70_000), [("x-tag", "a"); 100]);
    let with = |fields: Fields<'_>, client: &mut Client| client.start("GET", "/", fields);
    let no_host = [(":method", "GET"), (":scheme", "http"), (":path", "/")];
    let user = [&no_host[..], &[(":authority", "me@test")]].concat();
    let connect = [(":method", "CONNECT"), (":authority", "test:443")];
    for (id, status, cause) in [
        (with(&[("x-long", &long)], &mut client), 431, "over 64 KiB"),
        (with(&many, &mut client), 431, "over 100 fields"),
        (with(&[("host", "a"), ("host", "b")], &mut client), 400, "more than one Host"),
        (with(&[("expect", "more")], &mut client), 417, "100-continue"),
        (client.open_with(&user, END_STREAM), 400, "not a valid host"),
        (client.open_with(&connect, 0), 501, "CONNECT"),
        (client.start_get("*"), 400, "not a valid path"),
        (client.start_post("/echo", &[("content-length", "9999999999")]), 413, ""),
    ] {
        client.reply(id).assert_refusal(status, cause);
    }
    assert_eq!(client.get("/").whole(), (200, "hello"));
}

#[test]
fn a_header_list_far_over_the_limit_gets_a_431_too() {
    let app = App::start(config(), routes());
    let mut client = Client::connect(app.addr);
    let id = client.start("GET", "/", &[("x-tag", "a"); 4000]);
    assert_eq!(client.reply(id).status, 431);
    assert_eq!(client.get("/").whole(), (200, "hello"));
}

#[test]
fn a_request_that_http_1_would_read_differently_reaches_no_handler() {
    let latch = Latch::default();
    let app = App::start(config(), routes().any("/wait", latch.handler()));
    let mut client = Client::connect(app.addr);
    for field in [
        ("transfer-encoding", "chunked"),
        ("connection", "close"),
        ("content-length", "2"),
        ("content-length", "4"),
        ("content-length", "+3"),
    ] {
        let id = client.start_post("/wait", &[field]);
        client.send(&frame(DATA, END_STREAM, id, b"abc"));
        assert_eq!(client.reply(id).reset, Some(PROTOCOL_ERROR), "{field:?}");
    }
    for field in [("x-tag", "a\r\nx-admin: 1"), ("x-tag", "a\0"), ("X-Tag", "a"), ("x\"tag", "a")] {
        let mut client = Client::connect(app.addr);
        let id = client.start("GET", "/wait", &[field]);
        client.until(|it| {
            it.is_closed || it.so_far(id).reset.is_some() || it.so_far(id).status == 400
        });
    }
    assert_eq!(latch.arrivals(), 0);
}

#[test]
fn a_client_that_breaks_the_protocol_gets_a_goaway_and_is_named_in_the_log() {
    let server = Testbed::start(&[]);
    let mut client = Client::connect(server.addr);
    assert_eq!(client.get("/").status, 200);
    client.send(&frame(DATA, 0, 0, b"no stream"));
    assert_eq!(client.await_close(), [(1, PROTOCOL_ERROR)]);
    let detail = server.await_log("a client broke the rules of HTTP/2");
    assert!(detail.contains(&client.socket().local_addr().unwrap().to_string()), "{detail}");

    let mut client = Client::silent(TcpStream::connect(server.addr).unwrap());
    client.send(b"PRI * HTTP/2.0\r\n\r\nXX\r\n\r\n");
    client.await_close();
}

#[test]
fn a_clients_errors_do_not_run_the_apps_tracing_subscriber_on_an_event_loop() {
    static EVENTS: AtomicUsize = AtomicUsize::new(0);
    struct CountEvents;
    impl<S: tracing::Subscriber> Layer<S> for CountEvents {
        fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
            EVENTS.fetch_add(event.metadata().target().starts_with("h2").into(), SeqCst);
        }
    }
    alone(|| {
        let subscriber = tracing_subscriber::registry().with(CountEvents).with(LevelFilter::DEBUG);
        tracing::subscriber::set_global_default(subscriber).unwrap();
        let app = App::start(config(), routes());
        let mut client = Client::connect(app.addr);
        client.send(&frame(DATA, 0, 0, b"no stream"));
        client.await_close();
        tracing::debug!(target: "h2", "the subscriber is listening");
        assert_eq!(EVENTS.load(SeqCst), 1);
    });
}

#[test]
fn the_probes_and_the_admin_pages_are_served() {
    let app = App::start(config(), routes());
    assert_eq!(Client::connect(app.addr).get("/readyz").status, 200);
    let mut admin = Client::connect(app.admin);
    // HAProxy's health check names no host.
    let id = admin
        .open_with(&[(":method", "GET"), (":scheme", "http"), (":path", "/readyz")], END_STREAM);
    assert_eq!(admin.reply(id).status, 200);
    assert_eq!([admin.get("/livez").status, admin.get("/requests").status], [200, 200]);
}

#[test]
fn a_request_that_comes_during_the_warm_up_waits_with_its_body() {
    let config = support::config();
    let life = lameduck::Lifecycle::new(&config);
    let server = lameduck::Server::bind(&config, &life).unwrap();
    let mut client = Client::connect(server.local_addr());
    let early = client.start_post("/echo", &[]);
    client.send_data(early, b"early");
    client.end(early);
    assert_eq!(client.get("/livez").status, 200);
    server.serve(crate::setup::routes()).unwrap();
    assert_eq!(client.reply(early).whole(), (200, "early"));
}
