//! Requests that come through a proxy.

use lameduck::{Response, Router};
use support::{App, config, get};

use crate::{send, serve};

fn routes() -> Router {
    Router::new()
        .get("/", |req| {
            Ok(Response::text(req.client_ip().map_or("none".into(), |ip| ip.to_string())))
        })
        .get("/events", |_| Ok(Response::events().1))
}

#[test]
fn forwarded_addresses_count_only_from_a_trusted_proxy() {
    for config in [config(), config().trusted_proxies(["10.0.0.0/8"])] {
        let app = App::start(config, routes());
        let forged = ["X-Forwarded-For: 192.0.2.7", "Forwarded: for=192.0.2.7"];
        assert_eq!(send(app.addr, "GET /", &forged, "").text(), "127.0.0.1");
    }
}

#[test]
fn the_client_is_the_last_address_that_is_no_trusted_proxy() {
    let app = App::start(config().trusted_proxies(["127.0.0.1", "10.0.0.0/8"]), routes());
    for (headers, client) in [
        ("A: b", "127.0.0.1"),
        ("X-Forwarded-For: 10.9.9.9, junk\", 192.0.2.7 ,, 10.0.0.2", "192.0.2.7"),
        ("X-Forwarded-For: 198.51.100.1|X-Forwarded-For: 192.0.2.7:4711", "192.0.2.7"),
        ("X-Forwarded-For: 10.0.0.1, 10.0.0.2", "10.0.0.1"),
        ("X-Forwarded-For: 2001:db8::1, ::ffff:10.0.0.2", "2001:db8::1"),
        ("X-Forwarded-For: 192.0.2.7, unknown", "none"),
        ("Forwarded: for=198.51.100.1, proto=https;For=\"[2001:db8::1]:80\"", "2001:db8::1"),
        ("Forwarded: for=192.0.2.7;host=\"a,for=198.51.100.1;for=198.51.100.1\"", "192.0.2.7"),
        (r#"Forwarded: for=192.0.2.7;host="\";for=198.51.100.1;a=\"""#, "none"),
        (r#"Forwarded: for=192.0.2.7;host="\",for=198.51.100.1;a=\"""#, "none"),
        (r#"Forwarded: for="\"", for=192.0.2.7"#, "192.0.2.7"),
        ("Forwarded: for=192.0.2.7, by=10.0.0.1", "none"),
        ("Forwarded: for=192.0.2.7|X-Forwarded-For: 192.0.2.7", "192.0.2.7"),
        ("Forwarded: for=198.51.100.1|X-Forwarded-For: 192.0.2.7", "none"),
    ] {
        let reply = send(app.addr, "GET /", &Vec::from_iter(headers.split('|')), "");
        assert_eq!(reply.text(), client, "{headers}");
    }
}

#[test]
fn an_event_stream_tells_nginx_not_to_buffer_it() {
    let app = serve(routes());
    assert_eq!(get(app.addr, "/events").header("x-accel-buffering"), Some("no"));
}
