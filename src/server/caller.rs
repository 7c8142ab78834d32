//! Who is calling the admin listener: this host, or another one with or without the token.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use http::header::AUTHORIZATION;

use crate::app::Request;
use crate::config::Secret;

/// Not all of 127/8 counts: a sidecar proxy brings outside traffic from addresses such as 127.0.0.6.
const THIS_HOST: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// Whether the caller is on this host, or has the token.
pub(super) fn is_trusted(request: &Request, token: Option<&Secret>) -> bool {
    // A peer with no address came through a Unix socket, and so is on this host.
    let is_local = request.peer_addr().is_none_or(|peer| THIS_HOST.contains(&peer.ip()));
    (is_local && !is_proxied(request)) || token.is_some_and(|token| has_token(request, token))
}

/// A proxy on this host would otherwise make every caller pass for a local one.
pub(super) fn is_proxied(request: &Request) -> bool {
    ["forwarded", "x-forwarded-for"].into_iter().any(|name| request.headers().contains_key(name))
}

/// Any web page can make a browser on this host send a request.
pub(super) fn is_browser(request: &Request) -> bool {
    let mut names = request.headers().keys().map(|name| name.as_str());
    names.any(|name| name == "origin" || name.starts_with("sec-fetch-"))
}

fn has_token(request: &Request, token: &Secret) -> bool {
    let credentials = request.header(AUTHORIZATION).and_then(|value| value.split_once(' '));
    credentials.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer") && equal_in_constant_time(given.trim(), &token.0)
    })
}

/// Takes the same time wherever the two differ, so that timing does not reveal the token.
fn equal_in_constant_time(a: &str, b: &str) -> bool {
    let differences =
        a.bytes().zip(b.bytes()).fold(0, |all, (a, b)| std::hint::black_box(all | (a ^ b)));
    differences == 0 && a.len() == b.len()
}
