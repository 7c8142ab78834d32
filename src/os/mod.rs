//! The operating system: sockets, system calls, systemd and reloads. Nothing here knows HTTP.
//!
//! - `transport` is a connection's byte stream, `listener` a listening socket, and `sys` has the
//!   system calls that no dependency wraps.
//! - `descriptors` raises the limit on open files.
//! - `process` has the [`Host`], which serves all the servers of one lifecycle.
//! - `listeners` decides where each listener comes from, and remembers it for a reload.
//! - `reload` runs a reload in the old process, which watches the new one as a `successor`.
//! - `predecessor` is the new process's side of a reload, and `handover` what the two exchange.
//! - `passage` carries connections to the next process, in a reload or through systemd's `store`.
//! - `program` says how to start this program again, and `systemd` sends the notifications.
//! - `jobs` asks systemd whether a SIGTERM is for a stop or for a restart.

mod background;
mod cgroup;
pub(crate) mod descriptors;
mod handover;
pub(crate) mod inherited;
mod jobs;
mod listener;
mod listeners;
#[cfg_attr(not(test), allow(dead_code, reason = "`testing` needs only a part of it"))]
pub(crate) mod memory;
mod notify;
mod passage;
mod predecessor;
mod process;
mod procfs;
mod program;
mod reload;
mod socket;
mod socket_file;
mod store;
mod successor;
pub(crate) mod sys;
mod systemd;
mod transport;

pub(crate) use cgroup::memory_limit;
pub(crate) use listener::{Accepted, Listen, Listener, ListenerHandle, ListenerRole};
pub(crate) use listeners::AppSocket;
pub(crate) use notify::NotifySocket;
pub(crate) use passage::Past;
pub(crate) use process::{Host, HostObserver};
pub(crate) use procfs::{ThreadId, variables_at_start};
pub(crate) use socket::Socket;
pub(crate) use transport::{DeliveryCheck, Layer, Readiness, Transport, Wire};
