//! Turns the hosts in a registry's listing into addresses.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use crate::logging::warn;

/// Every address of `host`, which is a name or an IP address, with or without brackets.
pub(super) fn addresses(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let host = host.trim_matches(['[', ']']);
    // Java appends `%eth0` to an IPv6 address. That names an interface of the provider's host.
    let host = host.split_once('%').map_or(host, |(address, _)| address);
    Ok((host, port).to_socket_addrs()?.collect())
}

/// The first address of `host`. A host that doesn't resolve is logged and skipped, so that it
/// doesn't hide the rest of the listing.
pub(super) fn resolve(host: &str, port: u16) -> Option<SocketAddr> {
    addresses(host, port)
        .inspect_err(|error| warn!("skipping the listed host {host:?}: {error}"))
        .ok()?
        .first()
        .copied()
}
