//! Requests that come through a proxy.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::process::Command;

use lameduck::{Config, Response, Router};
use support::{App, Process, config, get};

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
    assert_clients(
        config(),
        &[
            ("A: b", "127.0.0.1"),
            ("X-Forwarded-For: 10.9.9.9, junk\", 192.0.2.7 ,, 10.0.0.2", "192.0.2.7"),
            ("X-Forwarded-For: 198.51.100.1|X-Forwarded-For: 192.0.2.7:4711", "192.0.2.7"),
            ("X-Forwarded-For: 10.0.0.1, 10.0.0.2", "10.0.0.1"),
            ("X-Forwarded-For: 2001:db8::1, ::ffff:10.0.0.2", "2001:db8::1"),
            ("X-Forwarded-For: 192.0.2.7, unknown", "none"),
        ],
    );
}

#[test]
fn no_header_but_the_chosen_one_changes_the_client() {
    assert_clients(
        config(),
        &[
            ("Forwarded: for=198.51.100.1|X-Forwarded-For: 192.0.2.7", "192.0.2.7"),
            ("Forwarded: x|X-Forwarded-For: 192.0.2.7", "192.0.2.7"),
            ("Forwarded: for=198.51.100.1|X-Real-IP: 198.51.100.1", "127.0.0.1"),
        ],
    );
    assert_clients(
        config().client_ip_header("X-Real-IP"),
        &[("X-Real-IP: 192.0.2.7|X-Forwarded-For: 198.51.100.1", "192.0.2.7")],
    );
}

#[test]
fn forwarded_is_read_from_the_right_when_it_is_chosen() {
    assert_clients(
        config().client_ip_header("Forwarded"),
        &[
            ("Forwarded: for=198.51.100.1, proto=https;For=\"[2001:db8::1]:80\"", "2001:db8::1"),
            ("Forwarded: for=192.0.2.7;host=\"a,for=198.51.100.1;for=198.51.100.1\"", "192.0.2.7"),
            (r#"Forwarded: for=192.0.2.7;host="\";for=198.51.100.1;a=\"""#, "none"),
            (r#"Forwarded: for=192.0.2.7;host="\",for=198.51.100.1;a=\"""#, "none"),
            (r#"Forwarded: for="\"", for=192.0.2.7"#, "192.0.2.7"),
            ("Forwarded: for=192.0.2.7, by=10.0.0.1", "none"),
            ("Forwarded: for=192.0.2.7|X-Forwarded-For: 198.51.100.1", "192.0.2.7"),
            ("X-Forwarded-For: 198.51.100.1", "127.0.0.1"),
        ],
    );
}

/// Each case has headers with `|` between them, and the client that they must give.
#[track_caller]
fn assert_clients(config: Config, cases: &[(&str, &str)]) {
    let app = App::start(config.trusted_proxies(["127.0.0.1", "10.0.0.0/8"]), routes());
    for &(headers, client) in cases {
        let reply = send(app.addr, "GET /", &Vec::from_iter(headers.split('|')), "");
        assert_eq!(reply.text(), client, "{headers}");
    }
}

#[test]
fn a_port_with_no_host_takes_ipv6_and_ipv4_and_peers_keep_their_plain_addresses() {
    // `PORT` can be set only for another process.
    if !std::env::var("PORT").is_ok_and(|port| port == "0") {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
        let mut child = Process::spawn(command.env("PORT", "0").env_remove("LAMEDUCK_ADDR"));
        assert!(child.wait().success());
        child.await_log("the test ran to its end");
        return;
    }
    let config = Config::from_env().unwrap().admin_addr((Ipv4Addr::LOCALHOST, 0));
    let app = App::start(config, routes());
    let ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).map(|_| Ipv6Addr::LOCALHOST.into());
    for ip in [IpAddr::from(Ipv4Addr::LOCALHOST)].into_iter().chain(ipv6) {
        assert_eq!(get((ip, app.addr.port()).into(), "/").text(), ip.to_string());
    }
    eprintln!("the test ran to its end");
}

#[test]
fn an_event_stream_tells_nginx_not_to_buffer_it() {
    let app = serve(routes());
    assert_eq!(get(app.addr, "/events").header("x-accel-buffering"), Some("no"));
}
