//! The cookies that a test client keeps.

use std::collections::BTreeMap;
use std::time::SystemTime;

use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};

/// Values by path and name. It follows RFC 6265 for `Path` and for removal. No time passes in it,
/// and every cookie belongs to the one app under test.
#[derive(Default)]
pub(super) struct Jar(BTreeMap<(String, String), String>);

impl Jar {
    /// Takes in the cookies of the response to a request for `request_path`.
    pub fn store(&mut self, request_path: &str, headers: &HeaderMap) {
        let directory = request_path.rsplit_once('/').map_or("", |(directory, _)| directory);
        for line in headers.get_all(SET_COOKIE).iter().filter_map(|line| line.to_str().ok()) {
            let mut pairs = line.split(';').filter_map(|pair| pair.trim().split_once('='));
            let Some((name, value)) = pairs.next() else { continue };
            let attribute = |wanted: &str| {
                let found = pairs.clone().rfind(|(name, _)| name.eq_ignore_ascii_case(wanted));
                found.map(|(_, value)| value)
            };
            let expired = match attribute("max-age").and_then(|age| age.parse::<i64>().ok()) {
                Some(seconds) => seconds <= 0,
                None => (attribute("expires").and_then(|it| httpdate::parse_http_date(it).ok()))
                    .is_some_and(|time| time <= SystemTime::now()),
            };
            let path = attribute("path").unwrap_or(directory).trim_end_matches('/');
            let key = (path.to_owned(), name.to_owned());
            if expired {
                self.0.remove(&key);
            } else {
                self.0.insert(key, value.to_owned());
            }
        }
    }

    /// Adds a `Cookie` header for `path`, unless the test has given its own.
    pub fn add_to(&self, path: &str, headers: &mut HeaderMap) {
        let applies = |prefix: &str| {
            path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        // In reverse order, longer paths come first.
        let cookies = self.0.iter().rev().filter(|((prefix, _), _)| applies(prefix));
        let pairs = Vec::from_iter(cookies.map(|((_, name), value)| format!("{name}={value}")));
        if !pairs.is_empty() {
            let line = HeaderValue::try_from(pairs.join("; ")).expect("it came from headers");
            headers.entry(COOKIE).or_insert(line);
        }
    }
}
