//! Event loops, timers, the worker pool and its queue. Nothing here knows HTTP or the lifecycle: the
//! layer above supplies a [`Connection`] and a [`Job`].
//!
//! # How it works
//!
//! A connection belongs to one event loop for life, and never blocks. Whatever may block is a job,
//! which the connection starts and whose output it gets back.
//!
//! There is one pool of threads. Polling a loop is a role that one thread holds at a time, and the
//! other threads are workers. Handing a quick job to a worker costs more than running it, so the
//! polling thread runs it itself ("inline"). If the job turns out to be slow, the monitor gives the
//! role to another thread. `dispatch.rs` is what each thread does, and the place to start reading.
//!
//! # Who may touch what
//!
//! | What | Who, and when |
//! |---|---|
//! | A loop's connections and timers | Any thread that holds the loop's lock. The polling thread releases it while it polls and while it runs a job. |
//! | A loop's `Poller` | The thread that holds the role. |
//! | A loop's `Mailbox` | Any thread, at any time. |
//! | A loop's `InlineSlot` | Written under the loop's lock. The monitor and the pool read it without. |
//! | The queue, the permits and the idle threads | Any thread that holds the pool's lock. |
//!
//! Locks are taken in this order: a poller, a loop, the pool, a mailbox. No thread holds the locks
//! of two loops. The one exception is that the thread with the role takes its own poller while it
//! holds its own loop, which is safe because no other thread takes that poller.

mod alarm;
mod concurrency;
mod connection;
mod connection_table;
mod dispatch;
mod event_loop;
mod inline_slot;
mod job;
mod job_queue;
mod mailbox;
#[cfg(test)]
mod model_checks;
mod monitor;
mod poller;
mod pool;
mod primitives;
mod scheduler;
mod threads;
mod turn;
mod wait_queue;

pub(crate) use connection::{Connection, TurnEnd};
pub(crate) use event_loop::EventLoop;
pub(crate) use job::{Job, JobKind};
pub(crate) use job_queue::Ticket;
pub(crate) use poller::{AcceptOutcome, Acceptor};
pub(crate) use pool::PoolLimits;
pub(crate) use scheduler::{Polls, Scheduler};
pub(crate) use threads::{Runtime, RuntimeSetup};
pub(crate) use turn::Turn;
pub(crate) use wait_queue::{Arrival, WaitQueue};
