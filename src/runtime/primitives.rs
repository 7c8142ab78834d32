//! The locks, atomics and threads of the runtime. `model_checks` puts its own in their place.

pub(super) use std::sync::{Condvar, Mutex, MutexGuard, atomic};
pub(super) use std::thread;

pub(super) use crate::sync::lock;
