//! What a request can ask of the server that received it.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use super::state::States;

use super::rejection::Rejection;

/// A request's view of its connection and its server.
///
/// This is the only reference count that a request holds. Give each connection or request its own,
/// so that threads do not contend for it.
pub(crate) trait Peer: Send + Sync {
    /// The other end of the connection. A Unix socket has none.
    fn addr(&self) -> Option<SocketAddr>;

    /// This end of the connection. A Unix socket has none.
    fn local_addr(&self) -> Option<SocketAddr>;

    /// Whether the connection has TLS.
    fn is_tls(&self) -> bool {
        false
    }

    /// The chain that the client has shown in the TLS handshake, in DER.
    fn certificates(&self) -> &[Vec<u8>] {
        &[]
    }

    /// Whether the client has closed or reset the connection.
    fn left(&self) -> bool;

    /// Whether no response can reach the client any more, as far as the event loop has heard.
    fn is_unreachable(&self) -> bool {
        false
    }

    /// Asks the kernel, so it also sees a reset of which the event loop has not yet heard.
    fn was_reset(&self) -> bool {
        false
    }

    /// The earlier of the drain's deadline and the end of the route's timeout.
    fn deadline(&self) -> Option<Instant>;

    /// Whether `TRUSTED_PROXIES` covers this address. `None` stands for the peer of a Unix socket.
    fn is_trusted_proxy(&self, ip: Option<IpAddr>) -> bool;

    /// The server's `CLIENT_IP_HEADER`, in lower case.
    fn client_ip_header(&self) -> &'static str {
        "x-forwarded-for"
    }

    /// Logs a warning that clients can cause, and so limits how often each cause is logged.
    fn warn(&self, _cause: &'static str, _detail: fmt::Arguments<'_>) {}

    /// The server's `MAX_BODY`. It bounds a decoded body unless the route has a limit of its own.
    fn body_limit(&self) -> u64;

    /// Charges what the request comes to hold in its handler to `MAX_BUFFERED`, if there is a budget.
    fn reservation(&self) -> Option<Box<dyn Reservation>> {
        None
    }

    /// The route that the routing table chose for the request: `Table::route(index)`.
    fn route(&self, index: usize) -> &RouteInfo;
}

/// A part of the server's budget for memory, which is given back when this is dropped.
pub(crate) trait Reservation: Send + Sync {
    /// Makes it `bytes` in all, unless those don't fit.
    fn resize(&mut self, bytes: usize) -> Result<(), Rejection>;
}

/// What a request may know about its route.
pub(crate) struct RouteInfo {
    /// The pattern with the prefixes of the routers around it. The outermost router's fallback has none.
    pub pattern: Option<String>,
    pub parameters: Vec<Parameter>,
    /// The values of `Router::state`, from the outermost router to the innermost.
    pub states: Vec<States>,
    /// The limit that replaces the server's `MAX_BODY`.
    pub body_limit: Option<u64>,
}

/// A path parameter. It always spans whole segments, so its position in the pattern locates it in
/// any path that matched, and a request stores nothing for it.
pub(crate) struct Parameter {
    pub name: String,
    /// The number of slashes before it.
    pub segment: usize,
    /// Whether it is a `{*name}`, which runs to the end of the path.
    pub takes_rest: bool,
}

impl Parameter {
    /// Its value in a path that matched, still percent-encoded.
    pub fn value<'a>(&self, path: &'a str) -> Option<&'a str> {
        let rest = path.splitn(self.segment + 1, '/').nth(self.segment)?;
        let value = if self.takes_rest { rest } else { rest.split('/').next()? };
        (!value.is_empty()).then_some(value)
    }
}
