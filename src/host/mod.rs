//! Running on one host, with no load balancer: a supervisor's sockets, systemd, and reloads.
//!
//! Each file imports only those listed after it.
//!
//! - `process` is the entry point: a [`Host`] serves all the servers of one lifecycle.
//! - `reload` runs a reload in the old process, which watches the new one as a `successor`.
//! - `listeners` decides where each listener comes from, and remembers it for a reload.
//! - `predecessor` is the new process's side of a reload, and `handover` what the two exchange.
//! - `program` says how to start this program again, and `systemd` sends the notifications.
//! - `background` runs the threads of `process`.

mod background;
mod handover;
mod listeners;
mod predecessor;
mod process;
mod program;
mod reload;
mod successor;
mod systemd;

pub(crate) use listeners::AppSocket;
pub(crate) use process::Host;
