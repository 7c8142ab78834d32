//! Answers a request for one file: validators (RFC 9110 §13) and ranges (§14).

use std::fs::{File, Metadata};
use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use headers::{
    ETag, HeaderMapExt, IfMatch, IfModifiedSince, IfNoneMatch, IfUnmodifiedSince, LastModified,
};
use http::header::{
    ACCEPT_RANGES, CONTENT_RANGE, CONTENT_TYPE, ETAG, IF_RANGE, LAST_MODIFIED, RANGE,
};
use http::{HeaderMap, Method, StatusCode};

use crate::{Error, Request, Response, Result};

pub(super) fn respond(
    request: &Request,
    file: File,
    metadata: &Metadata,
    content_type: &str,
) -> Result<Response> {
    let (headers, length) = (request.headers(), metadata.len());
    let modified = metadata.modified()?.max(UNIX_EPOCH);
    // The inode is left out, so that replicas with the same files give the same tag.
    let nanos = modified.duration_since(UNIX_EPOCH)?.as_nanos();
    let etag: ETag = format!("\"{nanos:x}-{length:x}\"").parse()?;
    // §8.8.2.1: a time in the future must not be sent.
    let modified = modified.min(SystemTime::now());

    if !precondition_holds(headers, &etag, modified) {
        return Err(Error::new(StatusCode::PRECONDITION_FAILED, "the file has changed"));
    }
    let mut validators = HeaderMap::new();
    validators.typed_insert(etag.clone());
    validators.typed_insert(LastModified::from(modified));

    let mut response = if is_cached(headers, &etag, modified) {
        Response::new(StatusCode::NOT_MODIFIED)
    } else {
        // §13.1.5: `If-Range` must match exactly, or the client would join parts of two files.
        let is_same_file = (headers.get(IF_RANGE))
            .is_none_or(|known| known == validators[ETAG] || known == validators[LAST_MODIFIED]);
        let range =
            request.header(RANGE).filter(|_| is_same_file && request.method() == Method::GET);
        body(file, range.and_then(|range| parse_range(range, length)), length)?
            .with_header(CONTENT_TYPE, content_type)?
            .with_header(ACCEPT_RANGES, "bytes")?
    };
    response.headers_mut().extend(validators);
    Ok(response)
}

/// §13.2.2, steps 1 and 2.
fn precondition_holds(headers: &HeaderMap, etag: &ETag, modified: SystemTime) -> bool {
    match (headers.typed_get::<IfMatch>(), headers.typed_get::<IfUnmodifiedSince>()) {
        (Some(tags), _) => tags.precondition_passes(etag),
        (None, since) => since.is_none_or(|since| since.precondition_passes(modified)),
    }
}

/// §13.2.2, steps 3 and 4.
fn is_cached(headers: &HeaderMap, etag: &ETag, modified: SystemTime) -> bool {
    match (headers.typed_get::<IfNoneMatch>(), headers.typed_get::<IfModifiedSince>()) {
        (Some(tags), _) => !tags.precondition_passes(etag),
        (None, since) => since.is_some_and(|since| !since.is_modified(modified)),
    }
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
