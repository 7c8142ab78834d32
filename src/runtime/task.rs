//! What an event loop serves, and what that can ask of the runtime during its turn.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use mio::Token;

use super::class::{Class, ConcurrencyLimit, Place};
use super::event_loop::{Permit, Round};
use super::job_queue::Ticket;
use super::job_times::JobTimes;
use super::mailbox::Mailbox;
use super::scheduler::{Message, QueuedJob, Scheduler};
use crate::os::Readiness;

/// A state machine around one socket. Apart from `run`, its methods are called while its loop is
/// locked, so they must not block.
pub(crate) trait Task: Send + Sized + 'static {
    /// Work that may block.
    type Job: Send + 'static;
    type Output: Send + 'static;
    /// What all jobs of a runtime share.
    type Shared: Send + Sync + 'static;
    /// What the tasks of one loop share under its lock, such as a buffer to read into.
    type Local: Send + 'static;

    /// The socket to watch, unless it has already been closed.
    fn descriptor(&self) -> Option<RawFd>;

    /// The socket of a finished task, if it lives on in another process. A close would then not stop
    /// its events, so the task is kept until the socket is no longer watched.
    fn shared_descriptor(&self) -> Option<RawFd> {
        None
    }

    /// Records an event of the socket. The poller reports each change only once.
    ///
    /// Before a turn at or after its deadline, a task is also told that its socket is readable and
    /// writable, because the event of input that came in time may not have been polled yet. So a
    /// task that reads before it looks at the time never times a client out unfairly.
    fn record(&mut self, readiness: Readiness);

    /// One turn, which does whatever can be done without blocking. There may be nothing to do. Each
    /// output of a job comes with a turn of its own.
    fn advance(
        &mut self,
        output: Option<Self::Output>,
        local: &mut Self::Local,
        turn: &mut Turn<'_, Self>,
    ) -> Next;

    /// When the task needs a turn at the latest. It is asked after a turn that ends in [`Next::Wait`]
    /// with no inline job.
    fn deadline(&self) -> Option<Instant>;

    /// Does a job, which has `waited` for so long in the queue.
    fn run(job: Self::Job, shared: &Self::Shared, waited: Duration) -> Self::Output;

    /// Gives the output of a job that will not run because the queue is full.
    fn refuse(job: Self::Job) -> Self::Output;
}

/// What is to follow a task's turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    /// It waits for an event, a job's output, its waker or its deadline.
    Wait,
    /// It has more to do, after the other tasks have had a turn.
    Yield,
    /// It is finished, and is to be dropped. So are the outputs of its jobs.
    Close,
}

pub(crate) struct Turn<'a, T: Task> {
    pub(super) scheduler: &'a Arc<Scheduler<T>>,
    pub(super) job_times: &'a JobTimes,
    pub(super) round: &'a mut Round,
    pub(super) token: Token,
    pub(super) inline_job: Option<T::Job>,
}

impl<T: Task> Turn<'_, T> {
    /// The time at which this round began, or a little later.
    pub fn now(&self) -> Instant {
        self.round.now
    }

    pub fn loop_index(&self) -> usize {
        self.round.loop_index
    }

    /// Whether a job may run inline after this turn: this turn has none yet, the jobs of its class
    /// are quick and not backed up, and this thread has the role and a permit.
    #[inline]
    pub fn may_run_inline(&mut self, class: Class) -> bool {
        if self.has_inline_job() || !self.job_times.is_quick(class, self.round.is_fresh_and_lone) {
            return false;
        }
        if self.round.permit == Permit::NotAskedFor {
            let acquired = self.scheduler.pool.acquire_permit(self.now());
            self.round.permit =
                acquired.map_or(Permit::Unavailable, |backed_up| Permit::Held { backed_up });
        }
        matches!(self.round.permit, Permit::Held { backed_up } if !backed_up.may_contain(class))
    }

    /// Has this thread run `job`, with the loop unlocked, as soon as the turn ends. Its output comes
    /// with the next turn, unless the role is taken over or the task has had many turns in a row. A
    /// turn with no output may then come first.
    ///
    /// # Panics
    ///
    /// Unless [`Self::may_run_inline`] has allowed it.
    #[inline]
    pub fn run_inline(&mut self, job: T::Job, class: Class) {
        assert!(matches!(self.round.permit, Permit::Held { .. }) && !self.has_inline_job());
        self.round.inline_class = class;
        self.round.is_fresh_and_lone = false;
        self.inline_job = Some(job);
    }

    /// Whether a job runs as soon as this turn ends. Another turn follows within a few milliseconds,
    /// even if the job blocks, so output may be held back to share a write.
    pub fn has_inline_job(&self) -> bool {
        self.inline_job.is_some()
    }

    /// Queues a job. Returns `None` if a full queue has refused it, and its output then follows.
    ///
    /// Every job of a class must come with the same `limits`. If there are any, take its [`Self::place`].
    pub fn submit(
        &mut self,
        job: T::Job,
        class: Class,
        limits: &[ConcurrencyLimit],
    ) -> Option<Ticket> {
        self.round.has_queued_jobs = true;
        self.round.is_fresh_and_lone = false;
        let queued = QueuedJob { job, class, loop_index: self.loop_index(), token: self.token };
        self.scheduler.submit(queued, limits, self.now())
    }

    /// Stands for the places in its concurrency limits that a job takes when it starts. If this is
    /// dropped before that, the job is dropped too, and has no output.
    pub fn place(&self, ticket: Ticket) -> Place {
        self.scheduler.place(ticket)
    }

    /// Takes a job back. Returns `None` if it has begun or was refused, and so will have an output.
    /// Say once that its client gave up even then, because the order of the queue depends on that.
    pub fn withdraw(&mut self, ticket: Ticket, client_gave_up: bool) -> Option<T::Job> {
        self.scheduler.pool.withdraw(ticket, client_gave_up, self.now()).map(|queued| queued.job)
    }

    /// Returns a waker that gives this task a turn. It allocates, so keep it.
    pub fn waker(&self) -> Waker {
        let mailbox = self.scheduler.mailboxes[self.loop_index()].clone();
        Waker::from(Arc::new(TaskWaker { mailbox, token: self.token }))
    }
}

struct TaskWaker<T: Task> {
    mailbox: Arc<Mailbox<Message<T>>>,
    token: Token,
}

impl<T: Task> Wake for TaskWaker<T> {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.mailbox.send(Message::Wake(self.token));
    }
}
