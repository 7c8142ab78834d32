//! The server's side of a WebSocket (RFC 6455), on tungstenite. The app's messages are framed when
//! they are queued, so only control frames are written here.

mod connection;
mod decoder;
mod failure;

pub(crate) use connection::{Connection, InputEnd, Wait};
pub(crate) use decoder::Message;
pub(crate) use failure::Failure;
