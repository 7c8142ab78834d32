//! Starting, Ready, Draining, Stopped. Nothing here knows HTTP.
//!
//! - **Decisions**, with no I/O and no clock: `sequence` has the steps of a drain, and `rule` says
//!   how long to keep serving, from what `traffic` and `slow_requests` remember. `retirement` times
//!   the end of idle connections and endless streams, and `pollers` finds health checks that are too
//!   slow.
//! - **Actions:** `driver` gathers the facts, asks the sequence, and does what it says. `teardown`
//!   ends one server, for the driver or when the server is dropped.
//! - **Servers** implement [`Service`], and ask their [`ShutdownView`] what they may do.
//! - **The app** holds a [`Lifecycle`], which is a handle to the `parts`.
//!
//! The lock order is `Servers`, then `Status` or a view's windows. No other two are held together.

mod driver;
mod handle;
mod health;
mod holds;
mod hooks;
mod messages;
mod parts;
mod pollers;
mod recorder;
mod report;
mod retirement;
mod rule;
mod sequence;
#[cfg(feature = "metrics")]
mod series;
mod servers;
mod service;
mod signals;
#[cfg(test)]
mod simulation;
mod slow_requests;
mod state;
mod status;
mod teardown;
#[cfg(test)]
mod tests;
mod trace;
mod traffic;
mod view;

pub(crate) use driver::Driver;
pub use handle::Lifecycle;
pub(crate) use health::Check;
pub use health::{Gate, Watchdog};
pub use holds::Hold;
pub use report::Report;
pub(crate) use service::{Service, WorkItem, WorkKind};
pub use state::State;
pub(crate) use state::{Cause, Step, Transition};
pub(crate) use view::ShutdownView;
