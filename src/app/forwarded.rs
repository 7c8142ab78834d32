//! Finds a client's address in the headers that proxies add.
//!
//! Each proxy appends the address of its own peer, and the client can put anything before that. So
//! a list is read from the right, and only as far as its entries were written by trusted proxies.
//!
//! Only one header is believed. A proxy passes on the headers that it does not write itself, so any
//! other may be the client's own work.

use std::net::{IpAddr, SocketAddr};

use http::HeaderMap;

use super::peer::Peer;

/// The client of a request that came from the trusted `proxy`.
pub(super) fn client_ip(
    headers: &HeaderMap,
    proxy: Option<IpAddr>,
    peer: &dyn Peer,
) -> Option<IpAddr> {
    let believed = peer.client_ip_header();
    let client = named_client(headers, believed, peer).unwrap_or(proxy);
    let differs = |name: &&str| {
        *name != believed && named_client(headers, name, peer).is_some_and(|other| other != client)
    };
    if let Some(ignored) = ["x-forwarded-for", "forwarded"].into_iter().find(differs) {
        peer.warn(
            "a request's headers disagree about its client",
            format_args!(
                "{believed} is believed and {ignored} is ignored; if your proxies write the \
                 latter, name it in LAMEDUCK_CLIENT_IP_HEADER"
            ),
        );
    }
    client
}

/// The last entry of a header that is no trusted proxy, or else its first. Gives `None` if there is
/// no entry, and `Some(None)` if that entry is no address.
fn named_client(headers: &HeaderMap, name: &str, peer: &dyn Peer) -> Option<Option<IpAddr>> {
    let address_of = if name == "forwarded" { forwarded_for } else { address };
    let lines = headers.get_all(name).iter().rev();
    let entries = lines.flat_map(|line| split_from_right(line.as_bytes(), b','));
    let mut client = None;
    for address in entries.map(address_of) {
        client = Some(address);
        if address.is_none() || !peer.is_trusted_proxy(address) {
            break;
        }
    }
    client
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
