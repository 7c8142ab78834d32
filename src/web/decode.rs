//! Decodes the gzipped body of a request.

use std::io::Read;

use http::StatusCode;

use crate::app::{Error, unsupported_coding};

pub(crate) fn decode_body(coding: &str, body: &[u8], limit: u64) -> Result<Vec<u8>, Error> {
    if !matches!(coding, "gzip" | "x-gzip") {
        return Err(unsupported_coding(coding, "gzip"));
    }
    let mut decoded = Vec::new();
    let mut decoder = flate2::bufread::MultiGzDecoder::new(body).take(limit.saturating_add(1));
    (decoder.read_to_end(&mut decoded))
        .map_err(|why| Error::bad_request(format!("the body is not valid gzip: {why}")))?;
    if decoded.len() as u64 > limit {
        let message = format!("the request body is over the limit of {limit} bytes once decoded");
        return Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    Ok(decoded)
}
