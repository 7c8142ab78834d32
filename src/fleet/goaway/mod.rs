//! GoAway: a provider that leaves calls each consumer that has used it.
//!
//! ```text
//! consumer → provider   any request, with GoAway-Port and GoAway-Key
//! provider → consumer   POST /goaway?addr=IP:PORT, with the same GoAway-Key
//! ```

mod consumers;
mod headers;
mod receive;
mod send;

pub use receive::GoAway;
pub(super) use send::Notifier;
