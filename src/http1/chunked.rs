//! The chunked coding of a request body: RFC 9112 §7.1. Extensions and trailers are checked, and
//! then dropped.

use bytes::{Buf, BytesMut};
use http::StatusCode;

use super::piece::{Piece, TOO_LARGE, take};
use super::syntax::MAX_HEAD;
use crate::app::Rejection;

/// The longest line that gives a chunk's size and extensions.
const MAX_SIZE_LINE: usize = 4 << 10;

/// The bytes of a size line that count for nothing. The rest is padding.
const PLAIN_SIZE_LINE: usize = 16;

const PADDED: Rejection = Rejection::new(
    StatusCode::PAYLOAD_TOO_LARGE,
    "the chunk extensions are over 64 KiB longer than the chunks",
);

const BAD_SIZE: Rejection = Rejection::malformed("a chunk size or its extension is malformed");

#[derive(Debug, Default)]
pub(super) struct Chunked {
    expected: Expected,
    /// What the chunks to come may hold together.
    room: u64,
    /// By how much the size lines outweigh the data. Without a bound (RFC 9112 §7.1.1), a body
    /// within its limit could take gigabytes.
    padding: u64,
    /// How much of an unfinished line has been searched for its end.
    searched: usize,
}

#[derive(Clone, Copy, Debug, Default)]
enum Expected {
    #[default]
    Size,
    Data {
        left: u64,
    },
    DataEnd,
    Trailer {
        room: usize,
    },
}

impl Chunked {
    pub fn limit(&mut self, limit: u64) {
        self.room = limit;
    }

    pub fn most_left(&self) -> u64 {
        self.room + if let Expected::Data { left } = self.expected { left } else { 0 }
    }

    pub fn next(&mut self, input: &mut BytesMut) -> Result<Piece, Rejection> {
        loop {
            self.expected = match self.expected {
                Expected::Size => {
                    let Some(line) = self.line(input, MAX_SIZE_LINE, BAD_SIZE)? else { break };
                    let size = size(&line).ok_or(BAD_SIZE)?;
                    self.room = self.room.checked_sub(size).ok_or(TOO_LARGE)?;
                    self.padding += line.len().saturating_sub(PLAIN_SIZE_LINE) as u64;
                    self.padding = self.padding.saturating_sub(size);
                    match size {
                        _ if self.padding > MAX_HEAD as u64 => return Err(PADDED),
                        0 => Expected::Trailer { room: MAX_HEAD },
                        left => Expected::Data { left },
                    }
                }
                Expected::Data { left: 0 } => Expected::DataEnd,
                Expected::Data { ref mut left } => return Ok(take(left, input)),
                Expected::DataEnd => {
                    let overrun = Rejection::malformed("a chunk is longer than its size says");
                    let Some(_) = self.line(input, 2, overrun)? else { break };
                    Expected::Size
                }
                Expected::Trailer { room } => {
                    let status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
                    let too_long = Rejection::new(status, "the trailers are over 64 KiB");
                    let Some(line) = self.line(input, room, too_long)? else { break };
                    if line.is_empty() {
                        return Ok(Piece::End);
                    } else if !is_field(&line) {
                        return Err(Rejection::malformed("a trailer field is malformed"));
                    }
                    Expected::Trailer { room: room - line.len() - 2 }
                }
            };
        }
        Ok(Piece::NeedInput)
    }

    /// Takes a line of at most `longest` bytes with its CRLF, and returns it without.
    fn line(
        &mut self,
        input: &mut BytesMut,
        longest: usize,
        too_long: Rejection,
    ) -> Result<Option<BytesMut>, Rejection> {
        let seen = &input[..input.len().min(longest)];
        let Some(found) = seen[self.searched..].iter().position(|&byte| byte == b'\n') else {
            self.searched = seen.len();
            return if seen.len() < longest { Ok(None) } else { Err(too_long) };
        };
        let end = std::mem::take(&mut self.searched) + found;
        if !seen[..end].ends_with(b"\r") {
            return Err(Rejection::malformed("a line of the chunked body ends in a bare LF"));
        }
        let line = input.split_to(end - 1);
        input.advance(2);
        Ok(Some(line))
    }
}

/// `1*HEXDIG [ BWS ";" extensions ]`
fn size(line: &[u8]) -> Option<u64> {
    let (digits, rest) = line.split_at(line.iter().take_while(|b| b.is_ascii_hexdigit()).count());
    // A quote left open would run over the line's end for a parser that follows quotes.
    let sound = rest.is_empty()
        || (rest.trim_ascii_start().starts_with(b";") && is_text(rest) && quotes_close(rest));
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok().filter(|_| sound)
}

fn quotes_close(text: &[u8]) -> bool {
    let (mut bytes, mut open) = (text.iter(), false);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => open = !open,
            b'\\' if open => _ = bytes.next(),
            _ => {}
        }
    }
    !open
}

fn is_field(line: &[u8]) -> bool {
    let colon = line.iter().position(|&byte| byte == b':').unwrap_or(0);
    let is_tchar = |byte: &u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
    colon > 0 && line[..colon].iter().all(is_tchar) && is_text(line)
}

fn is_text(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == b'\t' || !byte.is_ascii_control())
}
