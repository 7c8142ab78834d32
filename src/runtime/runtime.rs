//! The loops, the acceptors and the pool together, with no threads, no epoll and no clock. Whatever
//! drives a runtime calls the functions here and in `event_loop.rs`, and tells them the time.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use mio::Token;

use super::class::Class;
use super::event_loop::{EventLoop, Round};
use super::job_queue::RunId;
use super::primitives::{Mutex, lock};
use super::scheduler::{QueuedJob, Scheduler};
use super::task::Task;
use crate::os::Readiness;

/// Takes connections from one listener, and adds them to the loops as tasks.
///
/// Only the first loop has acceptors. A listener for each loop (`SO_REUSEPORT`) would lose requests,
/// because closing one resets the connections that are queued on it.
pub(crate) trait Acceptor<T: Task>: Send {
    fn descriptor(&self) -> RawFd;

    /// Called after every poll, with no loop locked. `is_readable` says whether that poll reported a
    /// new connection.
    fn accept(&mut self, is_readable: bool, loops: &[EventLoop<T>], now: Instant) -> AcceptOutcome;
}

pub(crate) enum AcceptOutcome {
    /// The acceptor must be called again by this time, whether or not there is an event.
    Wait(Option<Instant>),
    /// The acceptor is finished, and is to be dropped.
    Close,
}

pub(crate) struct Runtime<T: Task> {
    scheduler: Arc<Scheduler<T>>,
    loops: Vec<EventLoop<T>>,
    /// Taken after the first loop's poller, and before any loop.
    acceptors: Mutex<Acceptors<T>>,
    shared: Arc<T::Shared>,
}

struct Acceptors<T: Task> {
    open: Vec<Box<dyn Acceptor<T>>>,
    due: Option<Instant>,
}

/// Where a queued job that has begun is to be finished.
pub(super) struct Receipt {
    id: RunId,
    loop_index: usize,
    token: Token,
    class: Class,
}

/// It has the highest bit set, which no task's token has. The highest token of all is the poller's.
fn listener_token(descriptor: RawFd) -> Token {
    Token(usize::MAX - 1 - descriptor.unsigned_abs() as usize)
}

impl<T: Task> Runtime<T> {
    /// `local` is called once for each loop, with its index.
    pub fn new(
        scheduler: Arc<Scheduler<T>>,
        shared: Arc<T::Shared>,
        mut local: impl FnMut(usize) -> T::Local,
        acceptors: Vec<Box<dyn Acceptor<T>>>,
    ) -> Arc<Self> {
        let loops = (0..scheduler.mailboxes.len())
            .map(|index| EventLoop::new(index, local(index), scheduler.clone()))
            .collect();
        let acceptors = Mutex::new(Acceptors { open: acceptors, due: None });
        Arc::new(Self { scheduler, loops, acceptors, shared })
    }

    pub fn loops(&self) -> &[EventLoop<T>] {
        &self.loops
    }

    pub fn scheduler(&self) -> &Scheduler<T> {
        &self.scheduler
    }

    /// Does a job on the calling thread, which must hold no lock.
    pub fn run(&self, job: T::Job, waited: Duration) -> T::Output {
        T::run(job, &self.shared, waited)
    }

    /// What the first loop's poller has to watch from the start.
    pub(super) fn listeners(&self) -> Vec<(RawFd, Token)> {
        let acceptors = lock(&self.acceptors);
        let descriptors = acceptors.open.iter().map(|acceptor| acceptor.descriptor());
        descriptors.map(|descriptor| (descriptor, listener_token(descriptor))).collect()
    }

    /// Begins a loop's round with the events of its poll. `unwatch` is given each listener that is
    /// about to be closed.
    pub(super) fn begin_round(
        &self,
        index: usize,
        events: &[(Token, Readiness)],
        unwatch: impl FnMut(RawFd),
        now: Instant,
    ) -> Round {
        self.loops[index].mailbox().begin_round();
        if index == 0 {
            self.accept(events, unwatch, now);
        }
        self.loops[index].gather_news(events, now)
    }

    fn accept(&self, events: &[(Token, Readiness)], mut unwatch: impl FnMut(RawFd), now: Instant) {
        let Acceptors { open, due } = &mut *lock(&self.acceptors);
        *due = None;
        open.retain_mut(|acceptor| {
            let descriptor = acceptor.descriptor();
            let is_readable = events.iter().any(|(token, _)| *token == listener_token(descriptor));
            match acceptor.accept(is_readable, &self.loops, now) {
                AcceptOutcome::Wait(until) => {
                    *due = until.into_iter().chain(*due).min();
                    true
                }
                AcceptOutcome::Close => {
                    unwatch(descriptor);
                    false
                }
            }
        });
    }

    /// Follows a loop's round. Has `watch` watch its new tasks, and returns when the next round is due
    /// even without an event. `waker` is called if one is wanted before that.
    pub(super) fn prepare_to_poll(
        &self,
        index: usize,
        watch: impl FnMut(RawFd, Token) -> io::Result<()>,
        unwatch: impl FnMut(RawFd),
        waker: &Waker,
        now: Instant,
    ) -> Option<Instant> {
        let acceptors_due = if index == 0 { lock(&self.acceptors).due } else { None };
        self.loops[index]
            .prepare_to_poll(watch, unwatch, waker, now)
            .into_iter()
            .chain(acceptors_due)
            .min()
    }

    /// Splits what the pool has given a worker into the job and the means to finish it.
    pub(super) fn begin_job(queued: QueuedJob<T>, id: RunId) -> (T::Job, Receipt) {
        let QueuedJob { job, class, loop_index, token } = queued;
        (job, Receipt { id, loop_index, token, class })
    }

    /// Ends a queued job, and gives its output to its task.
    pub(super) fn finish_job(&self, receipt: Receipt, output: T::Output, now: Instant) {
        let Receipt { id, loop_index, token, class } = receipt;
        let took = self.scheduler.pool.finish(id, now);
        self.loops[loop_index].deliver(token, output, Some((class, took)), now);
    }

    /// Closes a loop's tasks and, for the first loop, the listeners.
    pub(super) fn close_loop(&self, index: usize) {
        self.loops[index].close();
        if index == 0 {
            lock(&self.acceptors).open.clear();
        }
    }
}
