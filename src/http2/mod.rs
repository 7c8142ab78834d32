//! HTTP/2 as an origin server speaks it (RFC 9113). This is all of the feature `http2`.
//!
//! The h2 crate is the protocol. It is written for an async runtime, but `codec.rs` drives it as a
//! plain state machine: it reads from one buffer and writes to another, and nothing ever waits on it.
//! `driver.rs` joins that to a connection, and each stream has an exchange.

mod buffers;
mod codec;
mod driver;
mod frame_tracker;
mod go_away;
mod limits;
mod lingering;
mod request;
mod response;
mod shared_pace;
mod stream;

use crate::server::Features;

/// Lets a server's clients choose HTTP/2, by ALPN or by sending its preface.
pub(crate) fn attach(features: &mut Features) {
    features.protocols.http2 = Some(|unread, now| Box::new(driver::Http2::new(unread, now)));
}
