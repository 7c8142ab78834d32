//! Starting, Ready, Draining, Stopped. Nothing here knows HTTP.
//!
//! - **Where it stands** is one ordered [`Phase`]. Everything that changes is behind the one lock
//!   in `shared`.
//! - **Decisions** are made by the `plan`, with no I/O and no clock. It asks the `rule` how long to
//!   keep serving, and `retirement` when idle connections and endless streams end.
//! - **Evidence** for the rule is kept by `traffic`, and by `checkers` with the `rhythm` of each
//!   health checker and the `senders` of requests.
//! - **Actions** are taken in `drain`, which gathers the facts, asks the plan, and does what it
//!   says. The top of that file tells how to step a drain in virtual time.
//! - **Servers** implement [`Service`], and ask their [`ShutdownView`] what they may do.
//! - **Features** watch as an [`Observer`].
//! - **The app** holds a [`Lifecycle`], and through it `holds`, `hooks`, `health`, and each
//!   `queue`, whose items `backlog` counts.

mod backlog;
mod checkers;
mod drain;
mod handle;
mod health;
mod holds;
mod hooks;
mod messages;
mod observer;
mod phase;
mod plan;
mod queue;
mod report;
mod retirement;
mod rhythm;
mod rule;
mod senders;
mod service;
mod shared;
mod signals;
mod slow_requests;
#[cfg(test)]
mod tests;
mod traffic;
mod view;

pub(crate) use drain::Drain;
pub use handle::Lifecycle;
pub(crate) use health::Check;
pub use health::{Gate, Watchdog};
pub use holds::Hold;
pub(crate) use observer::{Answered, Observer, Transition};
pub use phase::State;
pub(crate) use phase::{Cause, Phase};
pub use queue::{QueueReceiver, QueueSender};
pub use report::Report;
pub(crate) use service::{Service, WorkItem, WorkKind};
pub(crate) use traffic::ArrivalFilter;
pub(crate) use view::ShutdownView;
