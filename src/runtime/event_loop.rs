//! One event loop: its tasks behind a lock, and the steps of its rounds.

use std::io;
use std::os::fd::RawFd;
use std::sync::{Arc, TryLockError};
use std::task::Waker;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use mio::Token;

use super::class::{Class, ClassSet};
use super::inline_slot::InlineSlot;
use super::job_queue::RunId;
use super::job_times::JobTimes;
use super::mailbox::Mailbox;
use super::primitives::{Mutex, MutexGuard, lock};
use super::scheduler::{Message, Scheduler};
use super::task::{Next, Task, Turn};
use super::task_table::TaskTable;
use crate::os::Readiness;

/// How many jobs in a row one task has run inline before the others get their turns.
const LONGEST_STREAK: usize = 32;

/// The polls that catching up takes. The one that has just returned began before the message was
/// sent. The next one accepts, and the one after it reads what the new tasks have been sent.
const POLLS_TO_CATCH_UP: u8 = 2;

const MAY_BE_READY: Readiness =
    Readiness { readable: true, writable: true, read_closed: false, failed: false };
const FAILED: Readiness =
    Readiness { readable: false, writable: false, read_closed: false, failed: true };

/// Aligned so that two loops share no cache line.
#[repr(align(128))]
pub(crate) struct EventLoop<T: Task> {
    index: usize,
    scheduler: Arc<Scheduler<T>>,
    /// Taken after the acceptors and before the pool. It is never held while a job runs or while the
    /// loop polls, so any thread can have it soon.
    state: Mutex<LoopState<T>>,
}

struct LoopState<T: Task> {
    tasks: TaskTable<T, T::Output>,
    local: T::Local,
    job_times: JobTimes,
    /// The task and the class of the last job to run inline.
    inline_job: (Token, Class),
    /// The inline jobs that have lost the role and still run, by their numbers in the slot.
    taken_over: Vec<(u64, RunId)>,
    /// New tasks. They are watched from just before the next poll, so one that is served and closed
    /// in its first round costs no registration.
    unwatched: Vec<Token>,
    /// Finished tasks that have a [`Task::shared_descriptor`].
    to_unwatch: Vec<Box<T>>,
    /// Those who wait in [`Scheduler::catch_up`], each with the number of polls that it still needs.
    catching_up: Vec<(Sender<()>, u8)>,
    /// Kept for its capacity.
    received: Vec<Message<T>>,
}

/// The turns between two polls. They share a time, a permit and a wake-up of the pool, so that a
/// request pays for none of these.
pub(super) struct Round {
    pub loop_index: usize,
    pub now: Instant,
    pub permit: Permit,
    /// Jobs have been queued, and no worker has been woken for them yet.
    pub has_queued_jobs: bool,
    /// The round has a single turn, which has made no job yet.
    pub is_fresh_and_lone: bool,
    /// A task that becomes due during this round waits for the next.
    turns_left: usize,
    /// The latest inline job: its task, its class, its number in the slot, and how many that task had
    /// in a row.
    inline_task: Token,
    pub inline_class: Class,
    pub inline_sequence: u64,
    inline_streak: usize,
}

/// The permit under which a round runs its inline jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Permit {
    NotAskedFor,
    Held {
        backed_up: ClassSet,
    },
    /// No permit is free, or this thread does not hold the polling role.
    Unavailable,
}

/// Another thread was given the role while a job ran inline. This is that job's output.
pub(super) struct RoleLost<Output>(pub Output);

impl Round {
    fn new(loop_index: usize, turns: usize, now: Instant) -> Self {
        Self {
            loop_index,
            now,
            permit: Permit::NotAskedFor,
            has_queued_jobs: false,
            is_fresh_and_lone: turns == 1,
            turns_left: turns,
            inline_task: Token(0),
            inline_class: Class::default(),
            inline_sequence: 0,
            inline_streak: 0,
        }
    }

    /// Whether [`EventLoop::finish_inline`] is to be told how long the inline job took.
    pub fn times_inline_job(&self) -> bool {
        InlineSlot::is_timed(self.inline_sequence)
    }
}

impl<T: Task> EventLoop<T> {
    pub(super) fn new(index: usize, local: T::Local, scheduler: Arc<Scheduler<T>>) -> Self {
        let state = LoopState {
            tasks: TaskTable::default(),
            local,
            job_times: JobTimes::default(),
            inline_job: (Token(0), Class::default()),
            taken_over: Vec::new(),
            unwatched: Vec::new(),
            to_unwatch: Vec::new(),
            catching_up: Vec::new(),
            received: Vec::new(),
        };
        Self { index, scheduler, state: Mutex::new(state) }
    }

    pub(super) fn mailbox(&self) -> &Mailbox<Message<T>> {
        &self.scheduler.mailboxes[self.index]
    }

    fn slot(&self) -> &InlineSlot {
        &self.scheduler.inline_slots[self.index]
    }

    /// Gives this loop a new task. It is dropped if the loop has closed.
    pub fn add(&self, task: T) {
        self.mailbox().send(Message::Add(Box::new(task)));
    }

    /// Lets a class run inline from its first job on.
    #[cfg(test)]
    pub(super) fn assume_quick(&self, class: Class) {
        lock(&self.state).job_times.record(class, Duration::ZERO);
    }

    /// Shows each task to `visit`. The loop stands still meanwhile.
    pub fn for_each_connection(&self, mut visit: impl FnMut(Token, &T)) {
        lock(&self.state).tasks.iter().for_each(|(token, task)| visit(token, task));
    }

    /// Closes a task if it is still open and passes `test`. Returns whether it did.
    pub fn close_if(&self, token: Token, test: impl FnOnce(&T) -> bool) -> bool {
        let tasks = &mut lock(&self.state).tasks;
        tasks.get(token).is_some_and(|task| test(task)) && tasks.remove(token).is_some()
    }

    /// Makes every task due that has an event, mail or an expired timer.
    pub(super) fn gather_news(&self, events: &[(Token, Readiness)], now: Instant) -> Round {
        let LoopState { tasks, job_times, unwatched, catching_up, received, .. } =
            &mut *lock(&self.state);
        for &(token, readiness) in events {
            if let Some(task) = tasks.schedule(token) {
                task.record(readiness);
            }
        }
        self.mailbox().receive(received);
        for message in received.drain(..) {
            match message {
                Message::Add(task) => unwatched.push(tasks.insert(task)),
                Message::Wake(token) => _ = tasks.schedule(token),
                Message::WakeAll => tasks.schedule_all(),
                Message::Output(token, output, time) => {
                    if let Some((class, took)) = time {
                        job_times.record(class, took);
                    }
                    tasks.schedule_output(token, output);
                }
                Message::CatchUp(sender) => catching_up.push((sender, POLLS_TO_CATCH_UP)),
            }
        }
        tasks.schedule_expired(now);
        Round::new(self.index, tasks.due_count(), now)
    }

    /// Begins the first round of a thread that has been given the role. It has the turns that the
    /// thread before it left.
    pub(super) fn take_role(&self, now: Instant) -> Round {
        let turns = lock(&self.state).tasks.due_count();
        // That thread may have queued jobs, too.
        Round { has_queued_jobs: true, ..Round::new(self.index, turns, now) }
    }

    /// Gives turns until one has an inline job, which the caller must run and then pass to
    /// [`Self::finish_inline`]. Returns `None` when the round is over.
    pub(super) fn give_turns(&self, round: &mut Round) -> Option<T::Job> {
        self.give_remaining_turns(lock(&self.state), round)
    }

    fn give_remaining_turns(
        &self,
        mut state: MutexGuard<'_, LoopState<T>>,
        round: &mut Round,
    ) -> Option<T::Job> {
        while round.turns_left > 0
            && let Some((token, output)) = state.tasks.pop_due()
        {
            round.turns_left -= 1;
            if let Some(job) = self.give_turn(&mut state, token, output, round) {
                (round.inline_task, round.inline_streak) = (token, 0);
                self.begin_inline(state, round);
                return Some(job);
            }
        }
        drop(state);
        if let Permit::Held { .. } = round.permit {
            self.scheduler.pool.release_permit();
        } else if round.has_queued_jobs {
            self.scheduler.pool.wake_worker();
        }
        None
    }

    /// Gives one task a turn, carries out what it asks for at the end, and returns its inline job.
    fn give_turn(
        &self,
        LoopState { tasks, local, job_times, to_unwatch, .. }: &mut LoopState<T>,
        token: Token,
        output: Option<T::Output>,
        round: &mut Round,
    ) -> Option<T::Job> {
        let has_expired = tasks.clear_timer_if_expired(token, round.now);
        let task = tasks.get(token)?;
        if has_expired {
            task.record(MAY_BE_READY);
        }
        let mut turn =
            Turn { scheduler: &self.scheduler, job_times, round, token, inline_job: None };
        match task.advance(output, local, &mut turn) {
            Next::Wait if turn.has_inline_job() => {}
            Next::Wait => {
                if let Some(deadline) = task.deadline() {
                    tasks.set_timer(token, deadline, turn.now());
                }
            }
            Next::Yield => _ = tasks.schedule(token),
            Next::Close => {
                to_unwatch
                    .extend(tasks.remove(token).filter(|it| it.shared_descriptor().is_some()));
            }
        }
        turn.inline_job
    }

    /// Unlocks the loop for an inline job. From here on the monitor can give the role away.
    #[inline]
    fn begin_inline(&self, mut state: MutexGuard<'_, LoopState<T>>, round: &mut Round) {
        state.inline_job = (round.inline_task, round.inline_class);
        round.inline_sequence = self.slot().begin_job();
        round.inline_streak += 1;
        drop(state);
        self.scheduler.pool.monitor_alarm.ring();
    }

    /// Gives an inline job's output to its task, and goes on as [`Self::give_turns`] does. If the role
    /// has been lost, the caller must call [`Self::finish_without_role`] instead.
    #[inline]
    pub(super) fn finish_inline(
        &self,
        round: &mut Round,
        output: T::Output,
        took: Option<Duration>,
    ) -> Result<Option<T::Job>, RoleLost<T::Output>> {
        let mut state = lock(&self.state);
        if !self.slot().end_job(round.inline_sequence) {
            return Err(RoleLost(output));
        }
        if let Some(took) = took {
            state.job_times.record(round.inline_class, took);
        }
        if round.inline_streak == LONGEST_STREAK {
            state.tasks.schedule_output(round.inline_task, Box::new(output));
        } else if let Some(job) = self.give_turn(&mut state, round.inline_task, Some(output), round)
        {
            self.begin_inline(state, round);
            return Ok(Some(job));
        }
        Ok(self.give_remaining_turns(state, round))
    }

    /// Ends the round of a thread that has become a worker.
    pub(super) fn finish_without_role(&self, round: Round, output: T::Output, now: Instant) {
        let mut state = lock(&self.state);
        let index = state.taken_over.iter().position(|(it, _)| *it == round.inline_sequence);
        let (_, id) = state.taken_over.swap_remove(index.expect("a take-over leaves its record"));
        state.job_times.end_take_over(round.inline_class);
        drop(state);
        self.scheduler.pool.finish(id, now);
        self.deliver(round.inline_task, output, None, now);
    }

    /// Gives the role to another thread, if the loop is still in the inline job that gave `sequence`.
    /// Returns whether it did.
    pub(super) fn give_role_away(&self, sequence: u64, now: Instant) -> bool {
        let mut state = lock(&self.state);
        if !self.slot().take_role(sequence) {
            return false;
        }
        // The task may have held back earlier output, which must not wait for a slow job.
        let (token, class) = state.inline_job;
        state.tasks.schedule(token);
        state.job_times.begin_take_over(class);
        let id = self.scheduler.pool.hand_over(self.index, class, now);
        state.taken_over.push((sequence, id));
        true
    }

    /// Gives a worker's output to its task. If the loop is free, the turn is given on this thread,
    /// which saves waking another. Jobs that it queues need no wake-up, because this thread looks for
    /// a duty next. `time` is the job's class and how long it ran.
    pub(super) fn deliver(
        &self,
        token: Token,
        output: T::Output,
        time: Option<(Class, Duration)>,
        now: Instant,
    ) {
        let mut state = match self.state.try_lock() {
            Ok(state) => state,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => {
                return self.mailbox().send(Message::Output(token, Box::new(output), time));
            }
        };
        if let Some((class, took)) = time {
            state.job_times.record(class, took);
        }
        let first_timer = state.tasks.first_timer();
        let mut round = Round { permit: Permit::Unavailable, ..Round::new(self.index, 0, now) };
        self.give_turn(&mut state, token, Some(output), &mut round);
        let has_earlier_timer = (state.tasks.first_timer())
            .is_some_and(|timer| first_timer.is_none_or(|before| timer < before));
        let needs_round =
            has_earlier_timer || state.tasks.due_count() > 0 || !state.to_unwatch.is_empty();
        drop(state);
        if needs_round {
            self.mailbox().ask_for_round();
        }
    }

    /// Has `watch` watch the new tasks, and returns until when the loop may sleep. A task that can't
    /// be watched is told that its socket has failed.
    pub(super) fn prepare_to_poll(
        &self,
        mut watch: impl FnMut(RawFd, Token) -> io::Result<()>,
        unwatch: impl FnMut(RawFd),
        waker: &Waker,
        now: Instant,
    ) -> Option<Instant> {
        let LoopState { tasks, unwatched, to_unwatch, catching_up, .. } = &mut *lock(&self.state);
        to_unwatch.iter().filter_map(|task| task.shared_descriptor()).for_each(unwatch);
        to_unwatch.clear();
        for token in unwatched.drain(..) {
            if let Some(descriptor) = tasks.get(token).and_then(|task| task.descriptor())
                && watch(descriptor, token).is_err()
                && let Some(task) = tasks.schedule(token)
            {
                task.record(FAILED);
            }
        }
        catching_up.retain_mut(|(_, polls_left)| {
            polls_left.checked_sub(1).inspect(|&fewer| *polls_left = fewer).is_some()
        });
        let is_idle = tasks.due_count() == 0 && catching_up.is_empty();
        if is_idle && self.mailbox().prepare_to_sleep(waker) {
            tasks.first_timer()
        } else {
            Some(now)
        }
    }

    /// Closes every task, and takes no more.
    pub(super) fn close(&self) {
        let messages = self.mailbox().close();
        let mut state = lock(&self.state);
        state.catching_up.clear();
        let tasks = (std::mem::take(&mut state.tasks), std::mem::take(&mut state.to_unwatch));
        drop(state);
        drop((tasks, messages));
    }
}
