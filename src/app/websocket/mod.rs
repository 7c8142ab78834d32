//! The app's end of a WebSocket: the callback and the sender.

mod callback;
pub(crate) mod code;
mod sender;

pub use callback::Event;
pub(crate) use callback::{Accepted, Callback};
pub(crate) use sender::LOW_BACKLOG;
pub use sender::Sender;
