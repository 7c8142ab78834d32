//! The protocols, with no I/O and no clock: bytes and `now` go in, and requests, bytes and deadlines
//! come out.

#[cfg(feature = "http2")]
pub(crate) mod http2;
#[cfg(feature = "websocket")]
pub(crate) mod websocket;
