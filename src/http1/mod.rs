//! HTTP/1.1 as an origin server speaks it (RFC 9110 and 9112), with no I/O and no clock.
//!
//! Whatever a proxy in front could frame differently is rejected, and the connection then closes.

mod chunked;
mod codec;
mod encode;
mod framing;
mod head;
mod input;
mod piece;
mod syntax;

pub(crate) use codec::{Codec, ResponseContext};
pub(crate) use encode::Encoder;
pub(crate) use piece::{Piece, TOO_LARGE};
// What a message means is the same in every version of HTTP (RFC 9110).
pub(crate) use {
    encode::{asks_to_close, stated_length},
    head::{expects_continue, is_host, read_target},
    syntax::MAX_HEAD,
};
