//! Origins, as an app names them and as clients send them, for CORS and for WebSockets.

use std::net::Ipv6Addr;

/// A scheme, a host and a port (RFC 6454), in a form in which two spellings of one origin are equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    scheme: String,
    host: String,
    /// `None` only for a scheme that has no default port, such as an app's `capacitor`.
    port: Option<u16>,
}

impl Origin {
    /// Reads an `Origin` header. Gives `None` for `null`, which any page can make itself send.
    ///
    /// A browser sends one exact form. WebSocket libraries make theirs from the socket's URL, and
    /// may keep its `wss`, its default port or its path, or leave out the scheme.
    pub fn from_header(value: &str) -> Option<Self> {
        let value = value.to_ascii_lowercase();
        let (scheme, rest) = match value.split_once("://") {
            Some(("ws", rest)) => ("http", rest),
            Some(("wss", rest)) => ("https", rest),
            Some(parts) => parts,
            None if value == "null" => return None,
            None => ("http", &*value),
        };
        Self::new(scheme, rest.split('/').next()?)
    }

    /// Reads an origin that the app allows. Text that is no page's origin gives `None`.
    fn from_setting(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let (scheme, rest) = text.split_once("://")?;
        Self::new(scheme, rest.trim_end_matches('/')).filter(|_| !matches!(scheme, "ws" | "wss"))
    }

    fn new(scheme: &str, authority: &str) -> Option<Self> {
        let (host, port) = split_authority(authority)?;
        let default_port = match scheme {
            "http" => Some(80),
            "https" => Some(443),
            _ => None,
        };
        // A page of Electron or Cordova opens a WebSocket with the origin `file://`.
        let has_host = !host.is_empty() || scheme == "file";
        let is_valid = has_host && !scheme.is_empty() && is_name(scheme);
        is_valid.then(|| Self { scheme: scheme.into(), host, port: port.or(default_port) })
    }

    /// Whether this has the host and the port of a `Host` header. That names no scheme, and a proxy
    /// may have ended TLS, so with no port it stands for the default port of either scheme.
    pub fn is_at(&self, authority: &str) -> bool {
        split_authority(authority).is_some_and(|(host, port)| {
            let is_default = port.is_none() && matches!(self.port, Some(80 | 443));
            !host.is_empty() && host == self.host && (port == self.port || is_default)
        })
    }
}

/// The host, in its one spelling, and the port if there is one.
fn split_authority(authority: &str) -> Option<(String, Option<u16>)> {
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !authority.ends_with(']') => (host, Some(port.parse().ok()?)),
        _ => (authority, None),
    };
    let host = match host.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?.to_string(),
        None => is_name(host).then(|| host.to_ascii_lowercase())?,
    };
    Some((host, port))
}

fn is_name(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~+".contains(&byte))
}

/// The origins that an app allows.
#[derive(Clone, Debug, Default)]
pub(crate) struct AllowedOrigins {
    listed: Vec<Origin>,
    has_wildcard: bool,
}

impl AllowedOrigins {
    /// Each of `texts` is an origin or `*`. The error is a sentence that lacks its first words.
    pub fn parse(texts: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, String> {
        let mut allowed = Self::default();
        for text in texts {
            match text.as_ref().trim() {
                "*" => allowed.has_wildcard = true,
                text => allowed.listed.push(Origin::from_setting(text).ok_or_else(|| {
                    let advice = match text.is_ascii() {
                        true => {
                            "write each like https://app.example.com, with no path and no wildcard"
                        }
                        false => "write its host in the xn-- form that browsers send",
                    };
                    format!("origin {text:?} is not valid; {advice}")
                })?),
            }
        }
        Ok(allowed)
    }

    pub fn allows_all(&self) -> bool {
        self.has_wildcard
    }

    /// `None` stands for an `Origin` header that names no origin.
    pub fn allows(&self, origin: Option<&Origin>) -> bool {
        self.has_wildcard || origin.is_some_and(|origin| self.listed.contains(origin))
    }
}
