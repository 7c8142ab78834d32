//! The pieces in which a request's body is decoded, whichever way it is framed.

use bytes::{Bytes, BytesMut};
use http::StatusCode;

use crate::app::Rejection;

pub(crate) const TOO_LARGE: Rejection =
    Rejection::new(StatusCode::PAYLOAD_TOO_LARGE, "the request body is over the limit");

/// The next thing in a body.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Piece {
    Data(Bytes),
    NeedInput,
    End,
}

/// Takes as many of the `left` bytes as have arrived.
pub(super) fn take(left: &mut u64, input: &mut BytesMut) -> Piece {
    let length = (*left).min(input.len() as u64);
    *left -= length;
    match length {
        0 => Piece::NeedInput,
        _ => Piece::Data(input.split_to(length as usize).freeze()),
    }
}
