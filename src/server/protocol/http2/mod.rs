//! HTTP/2 on a connection: an exchange for each stream, all moved on in turn.

mod driver;
mod endless;
mod go_away;
mod lingering;
mod siblings;
mod stream;

pub(super) use driver::Http2;
