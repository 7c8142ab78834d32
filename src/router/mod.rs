//! Routes and middleware. A [`Router`] collects them, and a [`Table`] checks and runs them.

mod access_log;
mod builder;
mod flatten;
mod middleware;
mod pattern;
mod table;

pub use access_log::access_log;
pub use builder::Router;
pub(crate) use flatten::ConcurrencyLimit;
pub use middleware::Next;
pub(crate) use table::{EndpointId, Table};
