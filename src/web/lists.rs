//! Headers whose value is a comma-separated list.

use http::header::VARY;
use http::{HeaderMap, HeaderName, HeaderValue};

/// The members of all the lines of one header.
pub(super) fn members(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim)
}

pub(super) fn contains(headers: &HeaderMap, name: HeaderName, wanted: &str) -> bool {
    members(headers, name).any(|member| member.eq_ignore_ascii_case(wanted))
}

/// Tells caches that the response depends on this header of the request.
pub(super) fn add_vary(headers: &mut HeaderMap, name: &'static str) {
    if !contains(headers, VARY, name) {
        headers.append(VARY, HeaderValue::from_static(name));
    }
}
