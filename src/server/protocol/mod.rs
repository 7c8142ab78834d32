//! Drives each protocol on a transport. A driver joins a state machine of `proto` to the socket and to
//! its exchanges, and never blocks.

mod closing;
mod http1;
mod output;
mod parts;
mod step;
mod variants;

pub(super) use parts::ConnectionParts;
pub(super) use step::Stop;
pub(super) use variants::Protocol;
