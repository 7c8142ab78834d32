//! Answers a request for one file: validators (RFC 9110 §13) and ranges (§14).
//!
//! The `ETag` is the only validator. A date can't tell two builds apart, and a cache in front would
//! answer 304 by it, so none is sent. §13.1.3 and §13.1.4 then have a request's dates ignored.

use std::fs::File;
use std::ops::Range;

use headers::{ETag, HeaderMapExt, IfMatch, IfNoneMatch};
use http::header::{ACCEPT_RANGES, CONTENT_RANGE, CONTENT_TYPE, ETAG, IF_RANGE, RANGE};
use http::{HeaderMap, Method, StatusCode};

use crate::{Error, Request, Response, Result};

pub(super) fn respond(
    request: &Request,
    file: File,
    length: u64,
    etag: ETag,
    content_type: &str,
) -> Result<Response> {
    let headers = request.headers();
    if headers.typed_get::<IfMatch>().is_some_and(|tags| !tags.precondition_passes(&etag)) {
        return Err(Error::new(StatusCode::PRECONDITION_FAILED, "the file has changed"));
    }
    let is_cached = matches!(*request.method(), Method::GET | Method::HEAD)
        && headers.typed_get::<IfNoneMatch>().is_some_and(|tags| !tags.precondition_passes(&etag));
    let mut validators = HeaderMap::new();
    validators.typed_insert(etag);

    let mut response = if is_cached {
        Response::new(StatusCode::NOT_MODIFIED)
    } else {
        // §13.1.5: `If-Range` must match exactly, or the client would join parts of two files.
        let is_same_file = headers.get(IF_RANGE).is_none_or(|known| known == validators[ETAG]);
        let range =
            request.header(RANGE).filter(|_| is_same_file && request.method() == Method::GET);
        body(file, range.and_then(|range| parse_range(range, length)), length)?
            .with_header(CONTENT_TYPE, content_type)?
            .with_header(ACCEPT_RANGES, "bytes")?
    };
    response.headers_mut().extend(validators);
    Ok(response)
}

fn body(file: File, range: Option<Range<u64>>, length: u64) -> Result<Response> {
    match range {
        None => Ok(Response::file_part(file, 0, length)),
        Some(range) if range.is_empty() => {
            let error = Error::new(StatusCode::RANGE_NOT_SATISFIABLE, "the range is past the end");
            Err(error.with_header(CONTENT_RANGE, format!("bytes */{length}")))
        }
        Some(Range { start, end }) => Response::file_part(file, start, end - start)
            .with_status(StatusCode::PARTIAL_CONTENT)
            .with_header(CONTENT_RANGE, format!("bytes {start}-{}/{length}", end - 1)),
    }
}

/// The bytes that one range selects, which are none if it can't be satisfied. Gives `None` for a
/// malformed header, several ranges or an empty file, since §14.2 lets a server ignore `Range`.
///
/// The `headers` crate is not used here, because it refuses a suffix that is longer than the file.
fn parse_range(header: &str, length: u64) -> Option<Range<u64>> {
    let number = |digits: &str| {
        let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        is_number.then(|| digits.parse().unwrap_or(u64::MAX))
    };
    let (unit, range) = header.split_once('=')?;
    if !unit.eq_ignore_ascii_case("bytes") || length == 0 {
        return None;
    }
    match range.trim().split_once('-')? {
        ("", suffix) => Some(length.saturating_sub(number(suffix)?)..length),
        (first, "") => Some(number(first)?..length),
        (first, last) => {
            let (first, last) = (number(first)?, number(last)?);
            (first <= last).then(|| first..last.saturating_add(1).min(length))
        }
    }
}
