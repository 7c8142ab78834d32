//! `/offline`: a PreStop hook starts the drain, and waits for it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Instant;

use http::header::AUTHORIZATION;
use http::{Method, StatusCode};

use super::answer::BuiltinAnswer;
use crate::config::Secret;
use crate::lifecycle::{Cause, Lifecycle};
use crate::message::{Rejection, Request};
use crate::server::warnings::Warnings;

/// Not all of 127/8 counts: a sidecar proxy brings outside traffic from addresses such as 127.0.0.6.
const THIS_HOST: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

pub(super) struct Offline {
    pub life: Lifecycle,
    pub token: Option<Secret>,
    pub warnings: Arc<Warnings>,
}

impl Offline {
    pub fn answer(&self, request: &Request, now: Instant) -> BuiltinAnswer {
        if !matches!(*request.method(), Method::GET | Method::POST) {
            return BuiltinAnswer::method_not_allowed("GET, POST");
        }
        // A peer with no address came through a Unix socket, and so is on this host.
        let peer = request.peer_addr().map(|peer| peer.ip());
        let is_local = peer.is_none_or(|peer| THIS_HOST.contains(&peer));
        let cause = if is_relayed(request) {
            "/offline takes no call from a browser or through a proxy"
        } else if !is_local && !self.has_token(request) {
            "/offline takes a call from another host only with LAMEDUCK_TOKEN as a bearer token"
        } else {
            self.life.drain_because(Cause::Offline);
            return BuiltinAnswer::AfterDrain;
        };
        // The kubelet ignores the status of its hook, so only the log can tell.
        let peer = peer.map_or_else(|| "a Unix socket".into(), |peer| peer.to_string());
        self.warnings.warn(cause, format_args!("403 to {peer}"), now);
        BuiltinAnswer::Now(Rejection::new(StatusCode::FORBIDDEN, cause).response())
    }

    fn has_token(&self, request: &Request) -> bool {
        let credentials = request.header(AUTHORIZATION).and_then(|value| value.split_once(' '));
        self.token.as_ref().zip(credentials).is_some_and(|(token, (scheme, given))| {
            scheme.eq_ignore_ascii_case("bearer") && equal_in_constant_time(given.trim(), &token.0)
        })
    }
}

/// A web page or a proxy on this host would otherwise pass for a local caller.
fn is_relayed(request: &Request) -> bool {
    request.headers().keys().map(|name| name.as_str()).any(|name| {
        matches!(name, "origin" | "forwarded" | "x-forwarded-for") || name.starts_with("sec-fetch-")
    })
}

/// Takes the same time wherever the two differ, so that timing does not reveal the token.
fn equal_in_constant_time(a: &str, b: &str) -> bool {
    let differences =
        a.bytes().zip(b.bytes()).fold(0, |all, (a, b)| std::hint::black_box(all | (a ^ b)));
    differences == 0 && a.len() == b.len()
}
