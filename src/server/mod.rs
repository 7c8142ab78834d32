//! Puts a server together: its listeners and their admission, the probes, and the admin pages.
//!
//! [`Server`] is the public handle. A `RunningServer` answers the lifecycle for it, and has one
//! [`Frontend`] for the app's listeners and one for the admin listener.

mod acceptor;
mod builtins;
mod caller;
mod extension;
mod frontend;
mod handle;
mod offline;
mod probes;
mod requests;
mod service;
mod watch;

pub(crate) use extension::{Extension, Features};
pub(crate) use frontend::Frontend;
pub use handle::Server;
pub(crate) use service::RunningServer;
