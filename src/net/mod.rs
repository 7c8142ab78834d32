//! Sockets and system calls. Nothing here knows HTTP.
#![allow(dead_code, unused_imports)]

mod listener;
mod socket_file;
pub(crate) mod sys;

pub(crate) use listener::{Listener, ListenerHandle, ListenerRole};
