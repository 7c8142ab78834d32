//! HTTP/2 as an origin server speaks it (RFC 9113).
//!
//! The h2 crate is the protocol. It is written for an async runtime, but is driven here as a plain
//! state machine: it reads from one buffer and writes to another, and nothing ever waits on it.

mod buffers;
mod connection;
mod frame_tracker;
mod limits;
mod request;
mod response;
mod shared_pace;

pub(crate) use connection::{Connection, Event, NewStream};
pub(crate) use frame_tracker::PartialHead;
pub(crate) use limits::MAX_STREAMS;
pub(crate) use request::RequestBody;
pub(crate) use response::{Responder, ResponseContext};
pub(crate) use shared_pace::{SharedPace, Traffic};
