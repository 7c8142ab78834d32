//! Decodes the gzipped body of a request.

use std::io::Read;

use http::StatusCode;

use crate::app::{Error, Reserve, unsupported_coding};

/// The size of the first buffer. Each further one is twice as large.
const FIRST_BUFFER: usize = 4 << 10;

pub(crate) fn decode_body(
    coding: &str,
    body: &[u8],
    limit: u64,
    reserve: Reserve,
) -> Result<Vec<u8>, Error> {
    if !matches!(coding, "gzip" | "x-gzip") {
        return Err(unsupported_coding(coding, "gzip"));
    }
    let mut decoded = Vec::new();
    let mut decoder = flate2::bufread::MultiGzDecoder::new(body).take(limit.saturating_add(1));
    while decoded.len() == decoded.capacity() && decoder.limit() > 0 {
        let more = decoder.limit().min(decoded.len().max(FIRST_BUFFER) as u64);
        reserve(decoded.len() + more as usize)?;
        decoded.reserve_exact(more as usize);
        (decoder.by_ref().take(more).read_to_end(&mut decoded))
            .map_err(|why| Error::bad_request(format!("the body is not valid gzip: {why}")))?;
    }
    if decoded.len() as u64 > limit {
        let message = format!("the request body is over the limit of {limit} bytes once decoded");
        return Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    Ok(decoded)
}
