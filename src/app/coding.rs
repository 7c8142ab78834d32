//! The `Content-Encoding` of a request's body.

use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING};
use http::{HeaderMap, StatusCode};

use super::error::Error;

/// The codings of a body, in lower case and joined by commas. `None` if it is not encoded.
pub(crate) fn content_coding(headers: &HeaderMap) -> Option<String> {
    // Some clients put a character set in this header, and send the body as it is.
    const NOT_CODINGS: [&str; 5] = ["", "identity", "none", "utf-8", "utf8"];
    let values = headers.get_all(CONTENT_ENCODING).iter();
    let codings: Vec<_> = (values.flat_map(|value| value.as_bytes().split(|&byte| byte == b',')))
        .map(|coding| String::from_utf8_lossy(coding.trim_ascii()).to_ascii_lowercase())
        .filter(|coding| !NOT_CODINGS.contains(&coding.as_str()))
        .collect();
    (!codings.is_empty()).then(|| codings.join(", "))
}

/// The 415 of RFC 9110 §15.5.16, which lists the codings that would have worked.
pub(crate) fn unsupported_coding(coding: &str, supported: &'static str) -> Error {
    let message = format!("Content-Encoding: {coding} is not supported; send the body unencoded");
    Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message).with_header(ACCEPT_ENCODING, supported)
}

/// Takes the codings of a body, the body, the most that it may have once it is decoded, and what to
/// ask for the memory.
pub(crate) type DecodeBody = fn(&str, &[u8], u64, Reserve) -> Result<Vec<u8>, Error>;

/// Is told the size of a buffer before that grows, and fails if there is no room for it.
pub(crate) type Reserve<'a> = &'a mut dyn FnMut(usize) -> Result<(), Error>;

/// The [`DecodeBody`] of a build that can decode nothing.
#[allow(dead_code, reason = "the feature `web` has a better one")]
pub(crate) fn refuse_coding(coding: &str, _: &[u8], _: u64, _: Reserve) -> Result<Vec<u8>, Error> {
    Err(unsupported_coding(coding, "identity"))
}
