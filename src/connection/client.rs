//! What a handler's thread can see of a connection that an event loop owns.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Instant;

use super::budget::HandlersCharge;
use super::site::Site;
use crate::app::{Peer, Reservation, RouteInfo};
use crate::os::Socket;
use crate::sync::lock;

/// One for each connection, and one for each stream of HTTP/2, so no two connections contend for its
/// reference count.
pub(crate) struct Client {
    addr: Option<SocketAddr>,
    socket: Weak<dyn Socket>,
    site: Arc<Site>,
    /// The client has closed its sending half, or all of the connection. Never cleared. It guards no
    /// other data, so `Relaxed` is enough, as it is for `is_unreachable`.
    has_closed: AtomicBool,
    /// No response can reach the client any more.
    is_unreachable: AtomicBool,
    /// When the route's timeout ends for the current request. No other lock is taken under it.
    timeout_at: Mutex<Option<Instant>>,
    /// Set by a TLS handshake, before any request. It is empty if the client has shown none.
    certificates: OnceLock<Arc<Vec<Vec<u8>>>>,
}

impl Client {
    pub fn new(addr: Option<SocketAddr>, socket: Weak<dyn Socket>, site: Arc<Site>) -> Self {
        Self {
            addr: addr.map(canonical),
            socket,
            site,
            has_closed: AtomicBool::new(false),
            is_unreachable: AtomicBool::new(false),
            timeout_at: Mutex::new(None),
            certificates: OnceLock::new(),
        }
    }

    /// The same client for one stream, which can be left or time out by itself.
    pub fn for_stream(&self) -> Self {
        Self {
            certificates: self.certificates.clone(),
            ..Self::new(self.addr, self.socket.clone(), self.site.clone())
        }
    }

    pub(super) fn site(&self) -> &Site {
        &self.site
    }

    pub fn mark_closed(&self) {
        self.has_closed.store(true, Relaxed);
    }

    pub fn mark_unreachable(&self) {
        self.mark_closed();
        self.is_unreachable.store(true, Relaxed);
    }

    pub fn set_certificates(&self, chain: Vec<Vec<u8>>) {
        self.certificates.get_or_init(|| chain.into());
    }

    pub fn set_timeout(&self, at: Option<Instant>) {
        *lock(&self.timeout_at) = at;
    }
}

impl Peer for Client {
    fn addr(&self) -> Option<SocketAddr> {
        self.addr
    }

    fn local_addr(&self) -> Option<SocketAddr> {
        self.socket.upgrade()?.local_addr().map(canonical)
    }

    fn is_tls(&self) -> bool {
        self.certificates.get().is_some()
    }

    fn certificates(&self) -> &[Vec<u8>] {
        self.certificates.get().map_or(&[], |chain| chain)
    }

    fn left(&self) -> bool {
        self.has_closed.load(Relaxed)
    }

    fn is_unreachable(&self) -> bool {
        self.is_unreachable.load(Relaxed)
    }

    fn was_reset(&self) -> bool {
        self.socket.upgrade().is_none_or(|socket| socket.was_reset())
    }

    fn deadline(&self) -> Option<Instant> {
        let timeout_at = *lock(&self.timeout_at);
        timeout_at.into_iter().chain(self.site.shutdown.deadline()).min()
    }

    fn is_trusted_proxy(&self, ip: Option<IpAddr>) -> bool {
        let proxies = &self.site.trusted_proxies;
        ip.map_or_else(|| proxies.contains_unix_peers(), |ip| proxies.contains(ip))
    }

    fn client_ip_header(&self) -> &'static str {
        self.site.trusted_proxies.header()
    }

    fn warn(&self, cause: &'static str, detail: fmt::Arguments<'_>) {
        self.site.warnings.warn(cause, detail, Instant::now());
    }

    fn body_limit(&self) -> u64 {
        self.site.limits.body as u64
    }

    fn reservation(&self) -> Option<Box<dyn Reservation>> {
        Some(Box::new(HandlersCharge::new(self.site.budget.clone())))
    }

    fn route(&self, index: usize) -> &RouteInfo {
        self.site.table().route(index)
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.addr {
            Some(addr) => addr.fmt(f),
            None => f.write_str("a Unix socket"),
        }
    }
}

/// A listener on `[::]` shows its IPv4 clients as `::ffff:a.b.c.d`.
fn canonical(mut addr: SocketAddr) -> SocketAddr {
    addr.set_ip(addr.ip().to_canonical());
    addr
}
