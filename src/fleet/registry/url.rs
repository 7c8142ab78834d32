//! `KIND[+https]://[USER[:PASSWORD]@]HOST[:PORT][/PATH][?OPTION=VALUE&…]`
//!
//! No error quotes the URL: a typing mistake can put a credential into any part of it.

use std::io;
use std::time::Duration;

use http::Uri;
use percent_encoding::percent_decode_str;

use crate::config::{self, parse_duration};

const SHORTEST_BEAT: Duration = Duration::from_millis(10);

pub(super) struct Url {
    pub kind: String,
    pub credentials: Option<Credentials>,
    /// The `http` or `https` address of the registry, without the credentials.
    location: Uri,
    options: Vec<(String, String)>,
}

/// Not `Debug`, so that nothing that holds it can derive that.
pub(super) struct Credentials {
    pub user: String,
    pub password: String,
}

impl Url {
    pub fn parse(text: &str) -> io::Result<Self> {
        let (scheme, rest) = text.trim().split_once("://").ok_or_else(unknown_kind)?;
        let scheme = scheme.to_ascii_lowercase();
        let (kind, transport) = scheme.split_once('+').unwrap_or((&scheme, "http"));
        if !matches!(transport, "http" | "https") {
            return Err(unknown_kind());
        }
        // Spring takes a list of URLs. If it were read as one URL, the first would
        // become part of a path or a password.
        let ends_in_scheme = |text: &str| {
            let last = text.rsplit_once(',').map(|(_, last)| last.trim());
            last.is_some_and(|last| last.chars().all(|c| c.is_ascii_alphabetic() || c == '+'))
        };
        if rest.match_indices("://").any(|(at, _)| ends_in_scheme(&rest[..at])) {
            return Err(invalid(
                "needs one host, not a list; name one Consul agent, or put a cluster of Eureka or \
                 Nacos behind one name",
            ));
        }
        // Splitting at the last `@` first lets a password hold `/`, `?` and `@` as typed.
        let (credentials, rest) = match rest.rsplit_once('@') {
            Some((credentials, rest)) => (Credentials::parse(credentials), rest),
            None => (None, rest),
        };
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let location = format!("{transport}://{location}")
            .parse()
            .ok()
            .filter(has_one_host)
            .ok_or_else(|| invalid("needs one host and at most one port; write HOST:PORT"))?;
        let options = form_urlencoded::parse(query.as_bytes())
            .map(|(name, value)| (name.trim().to_ascii_lowercase(), value.trim().to_owned()))
            .filter(|(_, value)| !value.is_empty())
            .collect();
        Ok(Self { kind: kind.to_owned(), credentials, location, options })
    }

    /// What the registry's paths are appended to. Over https the default port is 443.
    pub fn base(&self, default_port: u16, default_path: &str) -> String {
        let (scheme, default_port) = match self.location.scheme_str() {
            Some("https") => ("https", 443),
            _ => ("http", default_port),
        };
        let host = self.location.host().unwrap_or_default();
        let port = self.location.port_u16().unwrap_or(default_port);
        let path = match self.location.path().trim_end_matches('/') {
            "" => default_path,
            path => path,
        };
        format!("{scheme}://{host}:{port}{path}")
    }

    pub fn take_option(&mut self, name: &str) -> Option<String> {
        let taken = self.options.extract_if(.., |(option, _)| option == name);
        taken.last().map(|(_, value)| value)
    }

    /// Leases are made for the usual interval, so `beat` can only shorten it.
    pub fn take_beat_interval(&mut self, usual: Duration) -> io::Result<Duration> {
        let Some(text) = self.take_option("beat") else {
            return Ok(usual);
        };
        parse_duration(&text)
            .ok()
            .filter(|interval| (SHORTEST_BEAT..=usual).contains(interval))
            .ok_or_else(|| invalid(&format!("needs a beat from {SHORTEST_BEAT:?} to {usual:?}")))
    }

    pub fn refuse_unused_options(&self) -> io::Result<()> {
        if self.options.is_empty() {
            return Ok(());
        }
        Err(invalid(
            "has an unknown option; there are ca and beat, and for Nacos namespace, group and \
             cluster. Credentials go before the host: TOKEN@ or USER:PASSWORD@",
        ))
    }
}

impl Credentials {
    fn parse(text: &str) -> Option<Self> {
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let (user, password) = text.split_once(':').unwrap_or((text, ""));
        // `${USER}:${PASSWORD}@` with neither set asks for no authentication.
        (!user.is_empty() || !password.is_empty())
            .then(|| Self { user: decode(user), password: decode(password) })
    }
}

/// `Uri` accepts an empty host, a list of hosts and a port that is not a number.
fn has_one_host(uri: &Uri) -> bool {
    uri.authority().is_some_and(|authority| {
        let host = authority.host();
        !host.is_empty() && !host.contains(',') && (authority.port().is_some() || authority == host)
    })
}

pub(super) fn unknown_kind() -> io::Error {
    invalid("must start with consul://, eureka:// or nacos://; for TLS write consul+https://")
}

pub(super) fn invalid(problem: &str) -> io::Error {
    config::invalid(format!("the registry URL {problem}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_out_has_a_default() {
        for (url, base) in [
            ("eureka://host", "http://host:8761/eureka"),
            (" Eureka+HTTPS://host/ ", "https://host:443/eureka"),
            ("eureka://u:p@[::1]:1/v2/?ca=", "http://[::1]:1/v2"),
        ] {
            assert_eq!(Url::parse(url).unwrap().base(8761, "/eureka"), base);
        }
    }

    #[test]
    fn a_list_of_urls_is_refused() {
        for url in ["eureka://a/eureka/,http://b/eureka/", "eureka://u:p@a, eureka+https://u:p@b"] {
            assert!(Url::parse(url).is_err_and(|error| error.to_string().contains("not a list")));
        }
    }

    #[test]
    fn a_password_works_as_typed_or_percent_encoded() {
        for url in ["nacos://me:1/?#@:@host", "nacos://me:1%2F%3F%23%40%3A@host"] {
            let url = Url::parse(url).unwrap();
            assert_eq!(url.base(1, ""), "http://host:1");
            assert_eq!(url.credentials.unwrap().password, "1/?#@:");
        }
    }
}
