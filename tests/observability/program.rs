//! Real Prometheus and Jaeger, on loopback and free ports, and their JSON APIs.

use std::net::SocketAddr;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use support::{Client, eventually};

/// The `data` of a reply that must be 200.
#[track_caller]
pub fn api(addr: SocketAddr, path: &str, query: &[(&str, &str)]) -> Value {
    let escape = |value| utf8_percent_encode(value, NON_ALPHANUMERIC);
    let query =
        Vec::from_iter(query.iter().map(|(name, value)| format!("{name}={}", escape(value))));
    let reply = support::get(addr, &format!("{path}?{}", query.join("&")));
    assert_eq!(reply.status, 200, "{query:?}: {}", reply.text());
    serde_json::from_slice::<Value>(&reply.body).unwrap()["data"].take()
}

#[track_caller]
pub fn await_ready(addr: SocketAddr, path: &str) {
    eventually("the program is ready", || {
        let reply = Client::try_connect(addr).and_then(|mut client| client.get(path));
        reply.is_ok_and(|reply| reply.status == 200)
    });
}
