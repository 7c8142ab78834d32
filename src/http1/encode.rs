//! Writes responses. Framing is decided here alone, so no handler can break it.

use std::io::Write;

use http::header::{CONNECTION, CONTENT_LENGTH, DATE, TRANSFER_ENCODING};
use http::{StatusCode, Version};

use super::syntax::lists;
use crate::app::Response;

/// What the request and the connection ask of a response.
#[derive(Clone, Copy, Debug)]
pub(super) struct ResponseMode {
    pub version: Version,
    pub head_only: bool,
    pub keep_alive: bool,
}

/// Frames the body of a response whose head has been written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoder {
    /// No body may follow.
    Bodiless,
    Length {
        left: u64,
    },
    Chunked,
    /// HTTP/1.0 has no other way to end a body of unknown length.
    UntilClose,
}

/// Writes the head. Clears `mode.keep_alive` if the connection has to close after this response.
#[inline]
pub(super) fn head(
    response: &Response,
    mode: &mut ResponseMode,
    is_leaving: bool,
    date: &str,
    out: &mut Vec<u8>,
) -> Encoder {
    mode.keep_alive &= !start_head(response, date, out);

    // RFC 9110 §8.6 and §15.3.6; RFC 9112 §6.1.
    let length = match response.body.length() {
        Some(0) if mode.head_only => Some(stated_length(response).unwrap_or(0)),
        length => length,
    };
    let encoder = match (response.status(), length) {
        (StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED, _) => Encoder::Bodiless,
        (StatusCode::RESET_CONTENT, _) => {
            field("content-length: ", b"0", out);
            Encoder::Bodiless
        }
        (_, Some(left)) => {
            field("content-length: ", itoa::Buffer::new().format(left).as_bytes(), out);
            Encoder::Length { left }
        }
        (_, None) if mode.version == Version::HTTP_10 => Encoder::UntilClose,
        (_, None) => {
            field("transfer-encoding: ", b"chunked", out);
            Encoder::Chunked
        }
    };
    let encoder = if mode.head_only { Encoder::Bodiless } else { encoder };

    // A drain ends an endless body, and its head is the only place to say what follows then.
    let endless = response.body.is_subscription() && encoder != Encoder::Bodiless;
    mode.keep_alive &= !endless && encoder != Encoder::UntilClose;
    if is_leaving {
        field("ReadOnly: ", b"true", out);
    }
    if !mode.keep_alive {
        field("Connection: ", b"close", out);
    } else if mode.version == Version::HTTP_10 {
        field("Connection: ", b"keep-alive", out);
    }
    out.extend_from_slice(b"\r\n");
    encoder
}

/// Writes the head of a 101, after which the connection no longer speaks HTTP.
pub(super) fn switching_head(response: &Response, date: &str, out: &mut Vec<u8>) {
    start_head(response, date, out);
    field("Connection: ", b"Upgrade", out);
    out.extend_from_slice(b"\r\n");
}

/// Writes the status line, the date, and the app's headers apart from those of framing. Returns
/// whether they say `Connection: close`.
#[inline(always)]
fn start_head(response: &Response, date: &str, out: &mut Vec<u8>) -> bool {
    let status = response.status();
    let mut asks_to_close = false;
    if status == StatusCode::OK {
        out.extend_from_slice(b"HTTP/1.1 200 OK\r\n");
    } else {
        let reason = status.canonical_reason().unwrap_or_default();
        let _infallible = write!(out, "HTTP/1.1 {} {reason}\r\n", status.as_str());
    }

    let headers = response.header_map();
    if let (None, Some(content_type)) = (headers, response.content_type) {
        field("content-type: ", content_type.as_bytes(), out);
    }
    let mut dated = false;
    for (name, value) in headers.into_iter().flatten() {
        dated |= name == DATE;
        if name == CONNECTION {
            asks_to_close |= lists(value.as_bytes(), "close");
        } else if name != CONTENT_LENGTH && name != TRANSFER_ENCODING && name != "keep-alive" {
            out.extend_from_slice(name.as_str().as_bytes());
            field(": ", value.as_bytes().trim_ascii(), out);
        }
    }
    if !dated {
        field("date: ", date.as_bytes(), out);
    }
    asks_to_close
}

/// A route for HEAD alone has no body to measure, so it may say how long that of a GET is.
pub(crate) fn stated_length(response: &Response) -> Option<u64> {
    response.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// Whether the handler wants this response to be the last on its connection.
pub(crate) fn asks_to_close(response: &Response) -> bool {
    let values = response.header_map().map(|headers| headers.get_all(CONNECTION));
    values.into_iter().flatten().any(|value| lists(value.as_bytes(), "close"))
}

/// Writes a line, of which `start` is all that comes before the value.
#[inline(always)]
fn field(start: &str, value: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(start.as_bytes());
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}

impl Encoder {
    /// Writes a part of the body. What goes beyond its declared length is left out.
    pub fn data(&mut self, data: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Bodiless => {}
            Self::Length { left } => {
                let length = (*left).min(data.len() as u64);
                *left -= length;
                out.extend_from_slice(&data[..length as usize]);
            }
            // An empty chunk would end the body.
            Self::Chunked if data.is_empty() => {}
            Self::Chunked => {
                out.reserve(data.len() + 20);
                let _infallible = write!(out, "{:x}\r\n", data.len());
                out.extend_from_slice(data);
                out.extend_from_slice(b"\r\n");
            }
            Self::UntilClose => out.extend_from_slice(data),
        }
    }

    /// Whether the body has reached its declared length, or may have none.
    pub fn is_complete(self) -> bool {
        matches!(self, Self::Bodiless | Self::Length { left: 0 })
    }

    /// Ends the body. Returns false if it is shorter than was declared.
    pub fn end(self, out: &mut Vec<u8>) -> bool {
        if self == Self::Chunked {
            out.extend_from_slice(b"0\r\n\r\n");
        }
        !matches!(self, Self::Length { left: 1.. })
    }
}
