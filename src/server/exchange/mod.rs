//! One request, from its head to the last byte of its response. Every protocol uses the same exchange,
//! so the limits, the drain, the metrics and `/requests` treat them all alike.
//!
//! A protocol makes these calls, in this order. None of them blocks.
//!
//! | Call | In | |
//! |---|---|---|
//! | `begin` | `receiving.rs` | Answers a built-in route, or finds the app's route. |
//! | `expected_body`, then `start_handler` or `start_upload` | `receiving.rs` | Only if the exchange still needs a handler. |
//! | `poll_response` | `waiting.rs` | Until it gives the response. |
//! | `start_body`, then `poll_body` | `sending.rs` | Until the body has ended. |
//! | `upgrade`, and `restore` when the socket has closed | `upgrade.rs` | In place of a body, for a WebSocket. |
//! | `end`, then `poll_ended` | `ending.rs` | At any point. The user's code may still be running. |
//!
//! The connection passes each job's outcome to `deliver`, and is given a turn whenever it is worth
//! polling again.

mod ending;
#[cfg(feature = "websocket")]
mod inbox;
mod receiving;
mod sending;
mod state;
mod stream_schedule;
mod summary;
#[cfg(feature = "websocket")]
mod upgrade;
mod waiting;

#[cfg(feature = "websocket")]
pub(super) use inbox::Inbox;
pub(super) use receiving::{ConnectionRoom, ExpectedBody};
pub(super) use sending::{BodyPart, BodyStart};
pub(super) use state::Exchange;
pub(super) use stream_schedule::StreamSchedule;
pub(super) use summary::Summary;
#[cfg(feature = "websocket")]
pub(super) use upgrade::{SocketExchange, Upgraded};
pub(super) use waiting::ResponseStatus;
