//! Sockets and system calls. Nothing here knows HTTP.
#![allow(dead_code, unused_imports)]

pub(crate) mod inherited;
mod listener;
mod notify;
mod socket_file;
pub(crate) mod sys;

pub(crate) use listener::{Listener, ListenerHandle, ListenerRole};
pub(crate) use notify::NotifySocket;
