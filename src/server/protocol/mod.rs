//! Drives each protocol on a transport. A driver joins a state machine of `proto` to the socket and to
//! its exchanges, and never blocks.

mod closing;
mod http1;
#[cfg(feature = "http2")]
mod http2;
mod output;
mod parts;
mod peer_check;
mod step;
#[cfg(feature = "tls")]
mod tls_handshake;
mod variants;
#[cfg(feature = "websocket")]
mod websocket;

pub(super) use parts::ConnectionParts;
pub(super) use step::Stop;
#[cfg(feature = "tls")]
pub(super) use tls_handshake::ALPN_PROTOCOLS;
pub(super) use variants::Protocol;
