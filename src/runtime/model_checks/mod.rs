//! Checks the runtime's hand-over, parking and permits under a model checker, which chooses the order
//! of the threads' steps. A lost wake-up shows as a deadlock, which the checker reports.
//!
//! The files that synchronise are compiled here a second time. Their `super::primitives` is then the
//! checker's, and their `super::poller` is a stand-in. The rest are shared with the real runtime.
#![allow(
    dead_code,
    clippy::duplicate_mod,
    reason = "this is a second copy, of which a part is used"
)]

#[path = "../alarm.rs"]
mod alarm;
#[path = "../dispatch.rs"]
mod dispatch;
#[path = "../event_loop.rs"]
mod event_loop;
#[path = "../inline_slot.rs"]
mod inline_slot;
#[path = "../mailbox.rs"]
mod mailbox;
#[path = "../pool.rs"]
mod pool;
#[path = "../runtime.rs"]
mod runtime;
#[path = "../scheduler.rs"]
mod scheduler;
#[path = "../task.rs"]
mod task;

mod checks;
mod poller;
mod primitives;

use super::{class, concurrency, job_queue, job_times, task_table};
