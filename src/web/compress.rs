//! Compresses responses with gzip.

use std::io::Write;

use flate2::write::DeflateEncoder;
use flate2::{Compression, Crc};
use http::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_RANGE, CONTENT_TYPE,
    ETAG, IF_NONE_MATCH,
};
use http::{HeaderMap, HeaderValue, StatusCode};

use super::lists;
use crate::{Next, Request, Response, Result};

/// A shorter body gains too little.
const MIN_LENGTH: u64 = 256;

/// Higher levels take much longer for a few percent.
const LEVEL: Compression = Compression::new(4);

/// Middleware that gzips text, JSON, XML, scripts and WebAssembly for clients that accept it.
///
/// ```
/// let app = lameduck::Router::new().wrap(lameduck::web::compress);
/// ```
///
/// A streamed body stays a stream, and each piece reaches the client when it would have anyway. It
/// leaves alone ranges, event streams, bodies under 256 bytes, bodies that are encoded already, and
/// responses with `Cache-Control: no-transform`. Set that on a page that holds a secret beside text
/// that an attacker chooses, since the compressed length reveals what they have in common.
///
/// # Errors
///
/// None of its own: the result is what [`Router::wrap`](crate::Router::wrap) takes.
pub fn compress(request: &mut Request, next: Next<'_>) -> Result<Response> {
    let mut response = next.run(request);
    if response.status() == StatusCode::NOT_MODIFIED {
        // RFC 9110 §15.4.5: a 304 has the `Vary` and the `ETag` that the 200 would have had. It has
        // no body to judge by, but the client's tag tells whether its copy was compressed.
        let headers = response.headers_mut();
        lists::add_vary(headers, "accept-encoding");
        if let Some(weak) = weakened_etag(headers)
            && lists::members(request.headers(), IF_NONE_MATCH).any(|known| known == weak)
        {
            headers.insert(ETAG, weak);
        }
    }
    if !is_compressible(&response) {
        return Ok(response);
    }
    let headers = response.headers_mut();
    lists::add_vary(headers, "accept-encoding");
    if !accepts_gzip(request.headers()) {
        return Ok(response);
    }
    headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    // Ranges and strong validators are about the bytes before compression.
    headers.remove(ACCEPT_RANGES);
    if let Some(weak) = weakened_etag(headers) {
        headers.insert(ETAG, weak);
    }
    let mut gzip = Gzip::default();
    response.map_body(move |piece, output| gzip.encode(piece, output))
}

/// The weak form of a response's `ETag`, if that is strong.
fn weakened_etag(headers: &HeaderMap) -> Option<HeaderValue> {
    let strong = headers.get(ETAG).filter(|etag| !etag.as_bytes().starts_with(b"W/"))?;
    HeaderValue::from_bytes(&[b"W/", strong.as_bytes()].concat()).ok()
}

fn is_compressible(response: &Response) -> bool {
    let headers = response.headers();
    let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type = content_type.and_then(|value| value.split(';').next()).unwrap_or_default();
    let media_type = media_type.trim().to_ascii_lowercase();
    let suffix = media_type.rsplit(['/', '+', '-']).next().unwrap_or_default();
    let is_text = media_type.starts_with("text/")
        || matches!(suffix, "json" | "ndjson" | "xml" | "javascript" | "yaml" | "wasm");

    is_text
        && media_type != "text/event-stream"
        && !response.is_event_stream()
        && response.body_length().is_none_or(|length| length >= MIN_LENGTH)
        && !matches!(response.status().as_u16(), 204 | 205 | 206 | 304)
        && !headers.contains_key(CONTENT_RANGE)
        && !headers.contains_key(CONTENT_ENCODING)
        && !lists::contains(headers, CACHE_CONTROL, "no-transform")
}

/// RFC 9110 §12.5.3: a coding's own entry overrides `*`, and a weight of zero forbids it.
fn accepts_gzip(headers: &HeaderMap) -> bool {
    let allows = |wanted: &str| {
        lists::choices(headers, ACCEPT_ENCODING).find_map(|(coding, is_accepted)| {
            coding.eq_ignore_ascii_case(wanted).then_some(is_accepted)
        })
    };
    ["gzip", "x-gzip", "*"].into_iter().find_map(allows).unwrap_or(false)
}

/// A gzip stream (RFC 1952) whose pieces are compressed independently. A compressor takes hundreds
/// of kilobytes, and this way none is kept while a slow client is waited for.
#[derive(Default)]
struct Gzip {
    has_header: bool,
    checksum: Crc,
}

impl Gzip {
    /// The magic number, the method deflate, no flags, no time and an unknown system.
    const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];

    /// An empty block that is marked as the last.
    const FINAL_BLOCK: [u8; 2] = [3, 0];

    fn encode(&mut self, piece: Option<&[u8]>, output: &mut Vec<u8>) -> Result<()> {
        if !std::mem::replace(&mut self.has_header, true) {
            output.extend(Self::HEADER);
        }
        let Some(piece) = piece else {
            output.extend(Self::FINAL_BLOCK);
            output.extend(self.checksum.sum().to_le_bytes());
            output.extend(self.checksum.amount().to_le_bytes());
            return Ok(());
        };
        self.checksum.update(piece);
        let mut encoder = DeflateEncoder::new(Vec::new(), LEVEL);
        encoder.write_all(piece)?;
        // A flush ends on a byte boundary without ending the stream, so more blocks can follow.
        encoder.flush()?;
        output.append(encoder.get_mut());
        Ok(())
    }
}
