//! How a consumer knows which providers it can call.
//!
//! A `Source` lists them. The `Roster` says which are isolated and whose turn it is, and
//! `Providers` shares it between threads. The `refresher` thread keeps the list fresh, and has a
//! `channel` open to each provider on it.

mod channel;
mod providers;
mod refresher;
mod roster;
mod source;

pub(super) use providers::Providers;
pub(super) use refresher::{Settings, start};
pub(super) use roster::Isolation;
pub use source::Source;
