//! Carries jobs from the event loops to the pool, and messages to the loops.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender};
use mio::Token;

use super::class::{Class, ConcurrencyLimit, Place};
use super::inline_slot::InlineSlot;
use super::job_queue::{PoolLimits, Ticket};
use super::mailbox::Mailbox;
use super::pool::{Load, Pool};
use super::task::Task;

/// The part of a runtime that any thread can use without a loop's lock. It is made first, so that
/// the tasks' `Shared` and `Local` can hold it.
pub(crate) struct Scheduler<T: Task> {
    pub(super) pool: Pool<QueuedJob<T>>,
    /// One for each loop, as are the mailboxes.
    pub(super) inline_slots: Vec<InlineSlot>,
    pub(super) mailboxes: Vec<Arc<Mailbox<Message<T>>>>,
}

/// A job in the pool, and the task that its output goes to.
pub(super) struct QueuedJob<T: Task> {
    pub job: T::Job,
    pub class: Class,
    pub loop_index: usize,
    pub token: Token,
}

/// What a loop's mailbox carries.
pub(super) enum Message<T: Task> {
    Add(Box<T>),
    Wake(Token),
    WakeAll,
    /// A job's output, with its class and its time if it has run.
    Output(Token, Box<T::Output>, Option<(Class, Duration)>),
    /// The loop drops this sender once it has handled everything that had reached its sockets.
    CatchUp(Sender<()>),
}

/// Dropping it takes the pool's lock, so no job may hold one.
struct PlacesOfJob<T: Task> {
    scheduler: Arc<Scheduler<T>>,
    ticket: Ticket,
}

impl<T: Task> Drop for PlacesOfJob<T> {
    fn drop(&mut self) {
        self.scheduler.pool.free_places(self.ticket);
    }
}

impl<T: Task> Scheduler<T> {
    pub fn new(limits: PoolLimits, now: Instant) -> Arc<Self> {
        Arc::new(Self {
            pool: Pool::new(limits, now),
            inline_slots: (0..limits.loops).map(|_| InlineSlot::default()).collect(),
            mailboxes: (0..limits.loops).map(|_| Arc::default()).collect(),
        })
    }

    /// Queues a job. If the queue is full, the job that it refuses gets its output at once.
    pub(super) fn submit(
        &self,
        queued: QueuedJob<T>,
        limits: &[ConcurrencyLimit],
        now: Instant,
    ) -> Option<Ticket> {
        let class = queued.class;
        let (ticket, refused) =
            self.pool.submit(queued, class, limits, || self.running_inline(), now);
        if let Some(QueuedJob { job, loop_index, token, .. }) = refused {
            self.mailboxes[loop_index].send(Message::Output(token, Box::new(T::refuse(job)), None));
        }
        ticket
    }

    pub(super) fn place(self: &Arc<Self>, ticket: Ticket) -> Place {
        Box::new(PlacesOfJob { scheduler: self.clone(), ticket })
    }

    /// Whether a job is still in the queue.
    pub fn is_waiting(&self, ticket: Ticket) -> bool {
        self.pool.is_waiting(ticket)
    }

    fn running_inline(&self) -> usize {
        self.inline_slots.iter().filter(|slot| InlineSlot::is_running(slot.sequence())).count()
    }

    pub fn load(&self) -> Load {
        self.pool.load(self.running_inline())
    }

    /// Gives every acceptor a call, and every task a turn.
    pub fn wake_all_connections(&self) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.send(Message::WakeAll));
        self.mailboxes[0].ask_for_round();
    }

    /// Returns a waker that gives every acceptor a call.
    pub fn acceptor_waker(&self) -> Waker {
        Waker::from(self.mailboxes[0].clone())
    }

    /// Blocks until every loop has handled what had reached its sockets, and returns false if `deadline`
    /// comes first. The first loop goes first, because it hands new tasks to the others.
    pub fn catch_up(&self, deadline: Instant) -> bool {
        self.mailboxes.iter().all(|mailbox| {
            let (sender, receiver) = crossbeam_channel::bounded(0);
            mailbox.send(Message::CatchUp(sender));
            receiver.recv_deadline(deadline) == Err(RecvTimeoutError::Disconnected)
        })
    }
}
