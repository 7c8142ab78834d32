//! Event loops, timers, the worker pool and its queue. Nothing here knows HTTP or the lifecycle: the
//! layer above supplies a [`Task`], such as a connection.
//!
//! # How it works
//!
//! A task belongs to one event loop for life, and never blocks. Whatever may block is a *job*, which
//! the task starts and whose output it gets back. A loop works in *rounds*: after each poll it gives
//! a *turn* to every task that has news.
//!
//! There is one pool of threads. Polling a loop is a *role* that one thread holds at a time, and the
//! other threads are workers. Handing a quick job to a worker costs more than running it, so the
//! polling thread runs it itself (*inline*). If the job turns out to be slow, the monitor gives the
//! role to another thread. All other jobs go through one queue, `job_queue/`, in which each route has
//! its own *classes*.
//!
//! | Part | What it is |
//! |---|---|
//! | [`Scheduler`] | What any thread can reach: the pool, and each loop's mailbox and inline slot |
//! | [`Runtime`] | A scheduler with its loops and acceptors. It is told the time and the events. |
//! | [`Threads`] | Drives a runtime with threads, epoll and the clock. |
//! | `Threadless` | Drives a runtime on one thread, in virtual time, for tests. |
//!
//! `dispatch.rs` is what each thread does, and the place to start reading. Only that file,
//! `monitor.rs` and `threads.rs` read the clock.
//!
//! # Who may touch what
//!
//! | What | Who, and when |
//! |---|---|
//! | A loop's `Poller` and its `Round` | The thread that holds the role. |
//! | The acceptors | The thread that holds the role of the first loop. |
//! | A loop's tasks, timers, `JobTimes` and `Local` | Any thread that holds the loop's lock. The polling thread releases it while it polls and while it runs a job. |
//! | A loop's `InlineSlot` | Written under the loop's lock, and read without. |
//! | The queue, the permits and the idle threads | Any thread that holds the pool's lock. |
//! | A loop's `Mailbox` | Any thread, at any time. |
//!
//! Locks are taken in this order: a poller, the acceptors, a loop, the pool, a mailbox. No thread
//! holds the locks of two loops.

mod alarm;
mod class;
mod concurrency;
mod dispatch;
mod event_loop;
mod inline_slot;
mod job_queue;
mod job_times;
mod mailbox;
#[cfg(test)]
mod model_checks;
mod monitor;
mod poller;
mod pool;
mod primitives;
#[expect(clippy::module_inception, reason = "the file is named after its type")]
mod runtime;
mod scheduler;
mod shares;
mod task;
mod task_table;
#[cfg_attr(not(test), allow(dead_code, reason = "`testing` needs only a part of it"))]
pub(crate) mod threadless;
mod threads;
mod wait_queue;

pub(crate) use class::{Class, ConcurrencyLimit, Place};
pub(crate) use event_loop::EventLoop;
pub(crate) use job_queue::{PoolLimits, Ticket};
pub(crate) use runtime::{AcceptOutcome, Acceptor, Runtime};
pub(crate) use scheduler::Scheduler;
pub(crate) use task::{Next, Task, Turn};
pub(crate) use threads::{ThreadSetup, Threads};
