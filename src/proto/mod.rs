//! The protocols, with no I/O and no clock: bytes and `now` go in, and requests, bytes and deadlines
//! come out.

pub(crate) mod http1;
#[cfg(feature = "http2")]
pub(crate) mod http2;
mod pace;
#[cfg(feature = "websocket")]
pub(crate) mod websocket;

pub(crate) use http1::TOO_LARGE;
pub(crate) use pace::Pace;
