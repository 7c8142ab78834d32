//! The consumers that have called lately and asked for a notice. No I/O and no clock.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use http::{HeaderMap, HeaderValue};

use super::headers::{KEY, PORT};

/// Each consumer costs a thread and a socket when it is told.
const CAPACITY: usize = 1024;
const EXPIRY: Duration = Duration::from_secs(30 * 60);
const MAX_KEY_LEN: usize = 256;

/// A request with one of these headers came through a proxy. The last is from Linkerd's sidecar.
const PROXY_HEADERS: [&str; 5] =
    ["forwarded", "x-forwarded-for", "x-real-ip", "via", "l5d-client-id"];

/// Istio's sidecar connects from these addresses, and adds none of those headers.
const ISTIO_SIDECAR: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(127, 0, 0, 6)), IpAddr::V6(Ipv6Addr::new(0, 0, 0, 0, 0, 0, 0, 6))];

/// Whether the connection's peer is a proxy and not the consumer. A notice would then go to the
/// proxy's host, which for a sidecar is the provider's own pod.
pub(super) fn is_proxied(headers: &HeaderMap, peer: IpAddr) -> bool {
    ISTIO_SIDECAR.contains(&peer.to_canonical())
        || PROXY_HEADERS.iter().any(|name| headers.contains_key(*name))
}

#[derive(Debug, PartialEq)]
pub(super) struct Consumer {
    /// Where it takes notices.
    pub addr: SocketAddr,
    pub key: Option<HeaderValue>,
    /// The address by which it knows this provider.
    pub provider: SocketAddr,
}

impl Consumer {
    /// The host is always the connection's peer, so that a client can aim a notice only at itself.
    pub fn of_request(headers: &HeaderMap, peer: IpAddr, provider: SocketAddr) -> Option<Self> {
        let port: u16 = headers.get(PORT)?.to_str().ok()?.parse().ok()?;
        let key = headers.get(KEY);
        if port == 0
            || key.is_some_and(|key| key.len() > MAX_KEY_LEN)
            // A peer on a Unix socket has no address to call.
            || peer.is_unspecified()
            || is_proxied(headers, peer)
        {
            return None;
        }
        Some(Self {
            // A dual-stack listener sees IPv4 addresses as `::ffff:a.b.c.d`.
            addr: SocketAddr::new(peer.to_canonical(), port),
            provider: SocketAddr::new(provider.ip().to_canonical(), provider.port()),
            // A copy, since a clone could keep the whole request's buffer alive.
            key: key.and_then(|key| HeaderValue::from_bytes(key.as_bytes()).ok()),
        })
    }
}

#[derive(Default)]
pub(super) struct Consumers {
    by_addr: HashMap<SocketAddr, Entry>,
}

struct Entry {
    consumer: Consumer,
    last_seen: Instant,
}

impl Entry {
    fn is_live(&self, now: Instant) -> bool {
        now.duration_since(self.last_seen) < EXPIRY
    }
}

impl Consumers {
    pub fn remember(&mut self, consumer: Consumer, now: Instant) {
        let entry = Entry { consumer, last_seen: now };
        self.by_addr.insert(entry.consumer.addr, entry);
        if self.by_addr.len() > CAPACITY {
            self.by_addr.retain(|_, entry| entry.is_live(now));
        }
        if self.by_addr.len() > CAPACITY {
            self.evict();
        }
    }

    pub fn take(&mut self, now: Instant) -> Vec<Consumer> {
        let entries = self.by_addr.drain().map(|(_, entry)| entry);
        let live = entries.filter(|entry| entry.is_live(now));
        live.map(|entry| entry.consumer).collect()
    }

    /// The host with the most entries loses its oldest, so one that names every port it has
    /// pushes out only itself.
    fn evict(&mut self) {
        let mut entries_of_host = HashMap::<IpAddr, usize>::new();
        for addr in self.by_addr.keys() {
            *entries_of_host.entry(addr.ip()).or_default() += 1;
        }
        let victim = self.by_addr.iter().min_by_key(|(addr, entry)| {
            let most_first = std::cmp::Reverse(entries_of_host[&addr.ip()]);
            (most_first, entry.last_seen)
        });
        if let Some((&addr, _)) = victim {
            self.by_addr.remove(&addr);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn consumer(host: u8, port: u16) -> Consumer {
        Consumer {
            addr: ([10, 0, 0, host], port).into(),
            key: None,
            provider: ([10, 0, 1, 1], 80).into(),
        }
    }

    fn of_request(fields: &[(&'static str, &str)]) -> Option<Consumer> {
        let headers = fields
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        let peer = "::ffff:10.0.0.1".parse().unwrap();
        Consumer::of_request(&headers, peer, "[::ffff:10.0.1.1]:80".parse().unwrap())
    }

    #[test]
    fn a_consumer_is_its_peer_address_with_the_port_that_it_names() {
        let fields = [("goaway-port", "81"), ("host", "10.9.9.9")];
        assert_eq!(of_request(&fields), Some(consumer(1, 81)));
    }

    #[test]
    fn a_peer_that_is_not_the_consumer_is_never_called() {
        let headers = HeaderMap::from_iter([(PORT, 81.into())]);
        for peer in ["127.0.0.6", "::ffff:127.0.0.6", "::6", "0.0.0.0"] {
            let provider = ([10, 0, 1, 1], 80).into();
            assert_eq!(Consumer::of_request(&headers, peer.parse().unwrap(), provider), None);
        }
    }

    #[test]
    fn only_a_port_number_is_a_port() {
        for port in ["", "0", "65536", "-1", "http", "10.9.9.9:80", "80/x", "80, 81"] {
            assert_eq!(of_request(&[("goaway-port", port)]), None, "{port}");
        }
    }

    #[test]
    fn an_overlong_key_is_not_stored() {
        let key = "k".repeat(MAX_KEY_LEN + 1);
        let fields = [("goaway-port", "81"), ("goaway-key", &key)];
        assert_eq!(of_request(&fields), None);
    }

    #[test]
    fn a_consumer_is_forgotten_unless_it_calls_again() {
        let start = Instant::now();
        let mut consumers = Consumers::default();
        consumers.remember(consumer(1, 80), start);
        consumers.remember(consumer(2, 80), start);
        consumers.remember(consumer(2, 80), start + EXPIRY / 2);
        assert_eq!(consumers.take(start + EXPIRY), [consumer(2, 80)]);
    }

    #[test]
    fn a_host_that_floods_the_table_pushes_out_only_itself() {
        let start = Instant::now();
        let mut consumers = Consumers::default();
        consumers.remember(consumer(1, 80), start);
        let later = start + Duration::from_secs(1);
        for port in 1..CAPACITY + 50 {
            consumers.remember(consumer(2, port as u16), later);
        }
        let kept = consumers.take(later);
        assert_eq!(kept.len(), CAPACITY);
        assert!(kept.contains(&consumer(1, 80)));
    }
}
