//! The proxies that are trusted to report a client's address.

use std::fmt;
use std::net::IpAddr;

/// The headers in which proxies name a client. The first is the default. The setting takes no other
/// name, because a mistyped one would give every client the proxy's address.
const HEADERS: [&str; 5] =
    ["x-forwarded-for", "forwarded", "x-real-ip", "cf-connecting-ip", "fly-client-ip"];

/// The values of `LAMEDUCK_TRUSTED_PROXIES` and `LAMEDUCK_CLIENT_IP_HEADER`. A builder method can't
/// fail, so what could not be read is noted for `Config::check`. Its text is not kept, because it
/// may be a misplaced secret.
#[derive(Clone, Debug)]
pub(crate) struct TrustedProxies {
    ranges: Vec<Range>,
    unix_peers: bool,
    /// The number of the first entry that could not be read, from 1.
    unreadable: Option<usize>,
    /// `None` if the name was not one of `HEADERS`.
    header: Option<&'static str>,
}

impl Default for TrustedProxies {
    fn default() -> Self {
        Self { ranges: Vec::new(), unix_peers: false, unreadable: None, header: Some(HEADERS[0]) }
    }
}

impl TrustedProxies {
    /// Each of `lists` holds entries with commas, semicolons or spaces between them. It may be
    /// written as an array of JSON or YAML.
    pub(super) fn set_peers(&mut self, lists: impl IntoIterator<Item: AsRef<str>>) {
        *self = Self { header: self.header, ..Self::default() };
        let mut number = 0;
        for list in lists {
            let entries = list.as_ref().split([',', ';']).flat_map(str::split_whitespace);
            let entries = entries.map(|entry| entry.trim_matches(['[', ']', '"', '\'']));
            for entry in entries.filter(|entry| !entry.is_empty()) {
                number += 1;
                if entry.trim_end_matches(':').eq_ignore_ascii_case("unix") {
                    self.unix_peers = true;
                } else if let Some(range) = Range::parse(entry) {
                    self.ranges.push(range);
                } else {
                    self.unreadable.get_or_insert(number);
                }
            }
        }
    }

    pub(super) fn set_header(&mut self, name: &str) {
        self.header = HEADERS.into_iter().find(|known| known.eq_ignore_ascii_case(name.trim()));
    }

    /// The name of the one header that is believed, in lower case.
    pub fn header(&self) -> &'static str {
        self.header.unwrap_or(HEADERS[0])
    }

    /// Whether `ip` is that of a trusted proxy. An IPv4 address is the same one in its IPv6 form,
    /// `::ffff:10.0.0.1`, which is how a listener on `[::]` reports it.
    pub fn contains(&self, ip: IpAddr) -> bool {
        self.ranges.iter().any(|range| range.contains(ip))
    }

    /// Whether a peer on a Unix socket, which has no address, is a trusted proxy.
    pub fn contains_unix_peers(&self) -> bool {
        self.unix_peers
    }

    pub(super) fn fault(&self) -> Option<String> {
        if self.header.is_none() {
            let known = HEADERS.join(", ");
            return Some(format!("LAMEDUCK_CLIENT_IP_HEADER is not one of these: {known}"));
        }
        let number = self.unreadable?;
        Some(format!(
            "LAMEDUCK_TRUSTED_PROXIES has an entry, number {number}, that is not an address or a \
             range; write 10.0.0.0/8, ::1 or unix"
        ))
    }
}

impl fmt::Display for TrustedProxies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges = self.ranges.iter().map(|range| format!("{}/{}", range.network, range.prefix));
        let entries = Vec::from_iter(ranges.chain(self.unix_peers.then(|| "unix".into())));
        if entries.is_empty() { f.write_str("off") } else { f.write_str(&entries.join(",")) }
    }
}

/// The addresses that start with the same `prefix` bits as `network`.
#[derive(Clone, Copy, Debug)]
struct Range {
    network: IpAddr,
    prefix: u32,
}

impl Range {
    fn parse(entry: &str) -> Option<Self> {
        let (ip, prefix) = entry.split_once('/').map_or((entry, None), |(ip, p)| (ip, Some(p)));
        let written: IpAddr = ip.trim_end_matches(']').parse().ok()?;
        let prefix = prefix.map_or(Some(width(written)), |prefix| prefix.parse().ok())?;
        let host_bits = width(written).checked_sub(prefix)?;
        let network = written.to_canonical();
        Some(Self { network, prefix: width(network).checked_sub(host_bits)? })
    }

    fn contains(self, ip: IpAddr) -> bool {
        let same_leading_bits = match (self.network, ip.to_canonical()) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        same_leading_bits >= self.prefix
    }
}

fn width(ip: IpAddr) -> u32 {
    if ip.is_ipv4() { 32 } else { 128 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_holds_exactly_its_addresses() {
        for (list, ip, is_trusted) in [
            ("10.0.0.0/8", "10.255.255.255", true),
            ("10.0.0.0/8", "11.0.0.0", false),
            ("10.0.0.0/8", "::ffff:10.0.0.1", true),
            ("::ffff:10.0.0.0/104", "10.9.9.9", true),
            ("::ffff:10.0.0.0/104", "11.9.9.9", false),
            ("10.0.0.1", "10.0.0.0", false),
            ("10.0.0.1, [::1] fd00::/8", "::1", true),
            ("10.0.0.1, [::1] fd00::/8", "FDFF::1", true),
            ("10.0.0.1, [::1] fd00::/8", "fe00::1", false),
            ("10.0.0.0/8; 192.168.0.0/16;", "192.168.1.1", true),
            (r#"[ "10.0.0.0/8", '[fd00::]/8' ]"#, "fd00::1", true),
            ("0.0.0.0/0", "192.0.2.1", true),
            ("0.0.0.0/0", "::1", false),
            ("unix", "127.0.0.1", false),
        ] {
            let mut proxies = TrustedProxies::default();
            proxies.set_peers([list]);
            assert_eq!(proxies.fault(), None);
            assert_eq!(proxies.contains(ip.parse().unwrap()), is_trusted, "{ip} in {list}");
            assert_eq!(proxies.contains_unix_peers(), list == "unix");
        }
    }
}
