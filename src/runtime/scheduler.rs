//! Carries jobs from the event loops to the pool, and their outputs back.

use std::io;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Instant;

use crossbeam_channel::{RecvTimeoutError, Sender};
use mio::{Poll, Token};

use super::inline_slot::InlineSlot;
use super::job::{Job, JobKind};
use super::job_queue::Ticket;
use super::mailbox::Mailbox;
use super::pool::{Pool, PoolLimits};

/// The token of the event that interrupts a poll. No connection has it.
const WAKER_TOKEN: Token = Token(usize::MAX);

/// The part of a runtime that does not depend on what a connection is. It exists before the runtime
/// starts, so that the layer above can keep it in order to read the load.
pub(crate) struct Scheduler<J: Job> {
    pub(super) pool: Pool<Box<Envelope<J>>>,
    /// One for each loop, as are the mailboxes.
    pub(super) inline_slots: Vec<InlineSlot>,
    pub(super) mailboxes: Vec<Arc<Mailbox<Message<J::Output>>>>,
}

/// A job, and the connection that its output goes to.
pub(super) struct Envelope<J> {
    pub job: J,
    pub kind: JobKind,
    pub loop_index: usize,
    pub token: Token,
}

/// What a loop's mailbox carries.
pub(super) enum Message<Output> {
    WakeConnection(Token),
    WakeAllConnections,
    Output(Token, Output),
    /// The loop drops this sender once it has handled everything that had reached its sockets.
    CatchUp(Sender<()>),
}

/// How busy the workers are.
pub(crate) struct Load {
    pub running: usize,
    #[cfg_attr(not(feature = "metrics"), expect(dead_code))]
    pub waiting: usize,
    /// When a job last began or ended.
    pub last_progress: Instant,
}

/// The kernel's side of each loop, which [`Scheduler::new`] makes and the runtime takes.
pub(crate) struct Polls(pub(super) Vec<Poll>);

struct PollWaker(mio::Waker);

impl Wake for PollWaker {
    fn wake(self: Arc<Self>) {
        // It can fail only if the loop's poll is broken, which the loop finds out for itself.
        let _ = self.0.wake();
    }
}

impl<J: Job> Scheduler<J> {
    pub fn new(limits: PoolLimits) -> io::Result<(Arc<Self>, Polls)> {
        let polls = (0..limits.loops).map(|_| Poll::new()).collect::<io::Result<Vec<_>>>()?;
        let mut mailboxes = Vec::new();
        for poll in &polls {
            let waker = PollWaker(mio::Waker::new(poll.registry(), WAKER_TOKEN)?);
            mailboxes.push(Arc::new(Mailbox::new(Waker::from(Arc::new(waker)))));
        }
        let inline_slots = polls.iter().map(|_| InlineSlot::default()).collect();
        Ok((Arc::new(Self { pool: Pool::new(limits), inline_slots, mailboxes }), Polls(polls)))
    }

    /// Queues a job. If the queue is full, the job that it refuses gets its output at once.
    pub(super) fn submit(&self, envelope: Envelope<J>, now: Instant) -> Option<Ticket> {
        let kind = envelope.kind;
        let submitted = self.pool.submit(Box::new(envelope), kind, self.running_inline(), now);
        if let Some(refused) = submitted.refused {
            let Envelope { job, loop_index, token, .. } = *refused;
            self.mailboxes[loop_index].send(Message::Output(token, job.refuse()));
        }
        submitted.ticket
    }

    /// Whether a job is still in the queue.
    pub fn is_waiting(&self, ticket: Ticket) -> bool {
        self.pool.is_waiting(ticket)
    }

    fn running_inline(&self) -> usize {
        self.inline_slots.iter().map(InlineSlot::running_jobs).sum()
    }

    pub fn load(&self) -> Load {
        let pool = self.pool.load();
        let running = pool.running + self.running_inline();
        Load { running, waiting: pool.waiting, last_progress: pool.last_progress }
    }

    /// Gives every loop, every acceptor and every connection a turn.
    pub fn wake_all_connections(&self) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.send(Message::WakeAllConnections));
    }

    /// Returns a waker that gives the first loop, which has the acceptors, a turn.
    pub fn acceptor_waker(&self) -> Waker {
        Waker::from(Arc::new(LoopWaker(self.mailboxes[0].clone())))
    }

    /// Blocks until every loop has handled what had reached its sockets, and returns false if `deadline`
    /// comes first. The first loop goes first, because it hands new connections to the others.
    pub fn catch_up(&self, deadline: Instant) -> bool {
        self.mailboxes.iter().all(|mailbox| {
            let (sender, receiver) = crossbeam_channel::bounded(0);
            mailbox.send(Message::CatchUp(sender));
            receiver.recv_deadline(deadline) == Err(RecvTimeoutError::Disconnected)
        })
    }
}

struct LoopWaker<M>(Arc<Mailbox<M>>);

impl<M> Wake for LoopWaker<M> {
    fn wake(self: Arc<Self>) {
        self.0.wake_loop();
    }
}
