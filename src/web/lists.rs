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

/// The members of a header such as `Accept`, without their parameters, and whether each is accepted.
/// A weight of zero refuses it (RFC 9110 §12.4.2).
pub(super) fn choices(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = (&str, bool)> {
    members(headers, name).filter(|member| !member.is_empty()).map(|member| {
        let mut parts = member.split(';').map(str::trim);
        let choice = parts.next().unwrap_or_default();
        let mut parameters = parts.filter_map(|part| part.split_once('='));
        let weight = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("q"));
        (choice, weight.is_none_or(|(_, it)| it.trim().parse::<f32>().is_ok_and(|it| it > 0.0)))
    })
}

/// Tells caches that the response depends on this header of the request.
pub(super) fn add_vary(headers: &mut HeaderMap, name: &'static str) {
    if !contains(headers, VARY, name) {
        headers.append(VARY, HeaderValue::from_static(name));
    }
}
