//! Where a request's body ends: RFC 9112 §6.

use bytes::BytesMut;
use http::{StatusCode, Version};

use super::chunked::Chunked;
use super::piece::{Piece, TOO_LARGE, take};
use super::syntax::list;
use crate::app::Rejection;

/// What a head says of its body's length.
#[derive(Default)]
pub(super) struct Lengths {
    declared: Option<u64>,
    chunked: bool,
}

impl Lengths {
    pub fn content_length(&mut self, value: &[u8]) -> Result<(), Rejection> {
        // `parse` alone would take `+5`.
        let digits = str::from_utf8(value).ok().filter(|_| value.iter().all(u8::is_ascii_digit));
        let Some(length) = digits.and_then(|digits| digits.parse().ok()) else {
            return Err(Rejection::malformed("Content-Length is not plain digits, or overflows"));
        };
        match self.declared.replace(length) {
            None => Ok(()),
            Some(_) => Err(Rejection::malformed("there is more than one Content-Length field")),
        }
    }

    pub fn transfer_encoding(&mut self, value: &[u8]) -> Result<(), Rejection> {
        if self.chunked || list(value).next().is_none() {
            return Err(Rejection::malformed("Transfer-Encoding is repeated or empty"));
        }
        self.chunked = value.eq_ignore_ascii_case(b"chunked");
        let is_chunked = |coding: &[u8]| coding.eq_ignore_ascii_case(b"chunked");
        if self.chunked {
            Ok(())
        } else if list(value).last().is_some_and(is_chunked) && !list(value).all(is_chunked) {
            // §6.1: the framing is sound, and a coding is not understood.
            let cause = "the only Transfer-Encoding that is supported is chunked";
            Err(Rejection::new(StatusCode::NOT_IMPLEMENTED, cause))
        } else {
            Err(Rejection::malformed("Transfer-Encoding must be `chunked`, once and alone"))
        }
    }

    pub fn decoder(self, version: Version) -> Result<Decoder, Rejection> {
        match (self.declared, self.chunked) {
            (declared, false) => Ok(Decoder::Length { left: declared.unwrap_or(0) }),
            (Some(_), true) => {
                Err(Rejection::malformed("there is both Content-Length and Transfer-Encoding"))
            }
            (None, true) if version == Version::HTTP_10 => {
                Err(Rejection::malformed("HTTP/1.0 has no Transfer-Encoding"))
            }
            (None, true) => Ok(Decoder::Chunked(Chunked::default())),
        }
    }
}

/// Takes one body out of the bytes of a connection.
#[derive(Debug)]
pub(super) enum Decoder {
    Length { left: u64 },
    Chunked(Chunked),
}

impl Decoder {
    /// Sets the most that the body may hold. A length that is already known is checked at once.
    pub fn limit(&mut self, limit: u64) -> Result<(), Rejection> {
        match self {
            Self::Length { left } if *left > limit => return Err(TOO_LARGE),
            Self::Length { .. } => {}
            Self::Chunked(chunked) => chunked.limit(limit),
        }
        Ok(())
    }

    /// The most bytes that may still come.
    pub fn most_left(&self) -> u64 {
        match self {
            Self::Length { left } => *left,
            Self::Chunked(chunked) => chunked.most_left(),
        }
    }

    pub fn is_done(&self) -> bool {
        matches!(self, Self::Length { left: 0 })
    }

    pub fn next(&mut self, input: &mut BytesMut) -> Result<Piece, Rejection> {
        match self {
            Self::Length { left: 0 } => Ok(Piece::End),
            Self::Length { left } => Ok(take(left, input)),
            Self::Chunked(chunked) => {
                let piece = chunked.next(input)?;
                if piece == Piece::End {
                    *self = Self::Length { left: 0 };
                }
                Ok(piece)
            }
        }
    }
}
