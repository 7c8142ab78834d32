//! Finds a client's address in the headers that proxies add.
//!
//! Each proxy appends the address of its own peer, and the client can put anything before that. So
//! a list is read from the right, and only as far as its entries were written by trusted proxies.

use std::net::{IpAddr, SocketAddr};

use http::HeaderMap;
use http::header::FORWARDED;

/// The client of a request whose peer, `proxy`, is trusted.
pub(super) fn client_ip(
    headers: &HeaderMap,
    proxy: Option<IpAddr>,
    is_trusted: impl Fn(IpAddr) -> bool,
) -> Option<IpAddr> {
    let first_untrusted = |name: &str, address_of: fn(&[u8]) -> Option<IpAddr>| {
        let lines = headers.get_all(name).iter().rev();
        let entries = lines.flat_map(|line| split_from_right(line.as_bytes(), b','));
        let mut client = None;
        for address in entries.map(address_of) {
            client = Some(address);
            if !address.is_some_and(&is_trusted) {
                break;
            }
        }
        client
    };
    let standard = first_untrusted(FORWARDED.as_str(), forwarded_for);
    match (first_untrusted("x-forwarded-for", address), standard) {
        (None, None) => proxy,
        (Some(client), None) | (None, Some(client)) => client,
        // Most proxies write one header and pass the other on, so one of the two may be forged.
        (Some(one), Some(other)) => one.filter(|_| one == other),
    }
}

/// The non-empty members of a list, last first. A separator inside quotes does not count.
fn split_from_right(list: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut quoted = false;
    let members = list.rsplit(move |&byte| {
        quoted ^= byte == b'"';
        byte == separator && !quoted
    });
    members.map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

/// The `for` parameter of one element of `Forwarded` (RFC 7239 §4).
fn forwarded_for(element: &[u8]) -> Option<IpAddr> {
    // From the right, an escaped quote looks like the start of a string. A client could use one to
    // make part of a value that the proxy quotes, such as `host`, pass for a parameter.
    if element.contains(&b'\\') {
        return None;
    }
    let mut pairs = split_from_right(element, b';').filter_map(|pair| pair.split_at_checked(4));
    address(pairs.find(|(name, _)| name.eq_ignore_ascii_case(b"for="))?.1)
}

/// An address, with or without quotes, brackets and a port.
fn address(node: &[u8]) -> Option<IpAddr> {
    let node = str::from_utf8(node).ok()?.trim_matches('"');
    let with_port = node.parse::<SocketAddr>().map(|addr| addr.ip());
    let ip = with_port.or_else(|_| node.trim_matches(['[', ']']).parse()).ok()?;
    Some(ip.to_canonical())
}
