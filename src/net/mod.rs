//! Sockets and system calls. Nothing here knows HTTP.

pub(crate) mod inherited;
mod listener;
mod notify;
mod procfs;
mod socket_file;
pub(crate) mod sys;
#[cfg(feature = "tls")]
pub(crate) mod tls;
mod transport;

pub(crate) use listener::{Listener, ListenerHandle, ListenerRole};
pub(crate) use notify::NotifySocket;
pub(crate) use procfs::{ThreadId, check_address_space_for_thread};
pub(crate) use transport::{DeliveryCheck, Readiness, Transport};
