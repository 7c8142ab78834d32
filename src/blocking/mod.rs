//! Blocking sockets for a protocol of the program's own, which join a lifecycle as a server does.
//!
//! `listener` and `stream` are what the program calls. `service` is what they share, and what a drain
//! sees. The sockets underneath never block: a call waits in `poll`, where an `alarm` can wake it.

mod alarm;
mod listener;
mod service;
mod stream;

pub use listener::BlockingListener;
pub use stream::BlockingStream;
