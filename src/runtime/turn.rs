//! What a connection can ask of the runtime while it has its turn.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Instant;

use mio::Token;

use super::job::{Job, JobKind};
use super::job_queue::Ticket;
use super::mailbox::Mailbox;
use super::scheduler::{Envelope, Message, Scheduler};

pub(crate) struct Turn<'a, J: Job> {
    pub(super) scheduler: &'a Scheduler<J>,
    pub(super) loop_index: usize,
    pub(super) token: Token,
    pub(super) batch: &'a mut Batch,
    pub(super) inline_jobs: &'a mut VecDeque<Envelope<J>>,
}

/// What the turns between two polls share, so that a request pays for none of it.
pub(super) struct Batch {
    pub now: Instant,
    pub permit: InlinePermit,
    /// Jobs have been queued, and no worker has been woken for them yet.
    pub has_queued_jobs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum InlinePermit {
    NotAskedFor,
    Held,
    /// No permit is free, or this thread does not hold the polling role.
    Unavailable,
}

impl Batch {
    pub fn new(now: Instant, permit: InlinePermit) -> Self {
        Self { now, permit, has_queued_jobs: false }
    }
}

impl<J: Job> Turn<'_, J> {
    /// The time at which this batch of turns began, or a little later.
    pub fn now(&self) -> Instant {
        self.batch.now
    }

    /// Starts a job, whose output will be delivered to this connection. Returns a ticket if the job
    /// waits in the queue.
    pub fn spawn(&mut self, job: J, kind: JobKind) -> Option<Ticket> {
        let envelope = Envelope { job, kind, loop_index: self.loop_index, token: self.token };
        if kind.may_run_inline() && self.can_run_inline() {
            self.inline_jobs.push_back(envelope);
            return None;
        }
        self.batch.has_queued_jobs = true;
        self.scheduler.submit(envelope, self.batch.now)
    }

    fn can_run_inline(&mut self) -> bool {
        if !self.scheduler.inline_slots[self.loop_index].jobs_are_quick() {
            return false;
        }
        if self.batch.permit == InlinePermit::NotAskedFor {
            let acquired = self.scheduler.pool.acquire_permit(self.batch.now);
            self.batch.permit =
                if acquired { InlinePermit::Held } else { InlinePermit::Unavailable };
        }
        self.batch.permit == InlinePermit::Held
    }

    /// Whether a job of this connection runs as soon as this turn ends. Another turn follows within
    /// a few milliseconds, even if the job blocks, so output may be held back to share a write.
    pub fn has_inline_job(&self) -> bool {
        self.inline_jobs.back().is_some_and(|envelope| envelope.token == self.token)
    }

    /// Takes a job back. Returns `None` if it has begun or was refused, and so will have an output.
    /// Say if its client gave up even then, because the order of the queue depends on that.
    pub fn withdraw(&mut self, ticket: Ticket, client_gave_up: bool) -> Option<J> {
        let envelope = self.scheduler.pool.withdraw(ticket, client_gave_up, self.batch.now)?;
        Some(envelope.job)
    }

    /// Returns a waker that gives this connection a turn. It allocates, so keep it.
    pub fn waker(&self) -> Waker {
        let mailbox = self.scheduler.mailboxes[self.loop_index].clone();
        Waker::from(Arc::new(ConnectionWaker { mailbox, token: self.token }))
    }
}

struct ConnectionWaker<Output> {
    mailbox: Arc<Mailbox<Message<Output>>>,
    token: Token,
}

impl<Output> Wake for ConnectionWaker<Output> {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.mailbox.send(Message::WakeConnection(self.token));
    }
}
