//! Drives a [`Runtime`] on the caller's thread, in virtual time, with no epoll. It calls the same
//! functions as `dispatch.rs` and `monitor.rs`, so the table, the timers, the mailboxes, the
//! acceptors, the queue and the pool's limits are the real ones.
//!
//! The caller plays the kernel, the threads and the monitor, and says at what time each step is made:
//!
//! | To play | Call |
//! |---|---|
//! | The kernel | [`report`](Threadless::report) for each event. A descriptor is any number that the runtime has not seen before. |
//! | A polling thread | [`round`](Threadless::round), whenever [`next_round`](Threadless::next_round) has come. A round stops at each inline job, and returns it. |
//! | The workers | [`start_job`](Threadless::start_job), until it returns `None`, after every other step. |
//! | A job | [`Runtime::run`], and at that time or later [`finish`](Threadless::finish). For an inline job this goes on with its round. |
//! | The monitor | [`take_role`](Threadless::take_role) from an inline job that has run for 1 to 8 ms, and [`sample`](Threadless::sample) each millisecond while [`needs_sampling`](Threadless::needs_sampling). |
//!
//! Any step can make a loop want a round, so ask `next_round` again after each. A pause of the process
//! is a time with no steps. [`Scheduler::catch_up`](super::Scheduler::catch_up) blocks, so in its
//! place do rounds until none is due.

#[cfg(any(test, fuzzing))]
pub(crate) mod lock_step;

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use mio::Token;

use super::event_loop::{RoleLost, Round};
use super::job_queue::Started;
use super::pool::Duty;
use super::runtime::{Receipt, Runtime};
use super::task::Task;
use crate::os::{Readiness, ThreadId};

pub(crate) struct Threadless<T: Task> {
    runtime: Arc<Runtime<T>>,
    polls: Vec<Poll>,
    /// The loop and the token of each descriptor that is watched.
    watched: BTreeMap<RawFd, (usize, Token)>,
    /// The events of descriptors that are not watched yet. Like epoll, watching reports them.
    early_events: BTreeMap<RawFd, Vec<Readiness>>,
    jobs_begun: u32,
}

/// What one loop's poll would wait for.
#[derive(Default)]
struct Poll {
    events: Vec<(Token, Readiness)>,
    due: Option<Instant>,
    interrupt: Arc<Interrupt>,
    /// The loop is not polling, because its round has stopped at an inline job.
    is_in_round: bool,
}

/// Only one thread uses it, so `Relaxed` is enough.
#[derive(Default)]
struct Interrupt(AtomicBool);

impl Wake for Interrupt {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// A job that has begun, inline or on a worker.
pub(crate) struct Begun<T: Task> {
    pub job: T::Job,
    pub waited: Duration,
    pub run: Run,
}

/// What [`Threadless::finish`] needs in order to end a job.
pub(crate) struct Run {
    /// Names the job in [`Threadless::sample`].
    pub number: u32,
    place: Place,
}

impl Run {
    pub fn is_inline(&self) -> bool {
        matches!(self.place, Place::Inline { .. })
    }
}

enum Place {
    Inline { round: Round, since: Instant },
    Worker(Receipt),
}

impl<T: Task> Threadless<T> {
    /// Every loop wants its first round at `now`.
    pub fn new(runtime: Arc<Runtime<T>>, now: Instant) -> Self {
        let pool = &runtime.scheduler().pool;
        pool.start(Box::new(|| Ok(()))).expect("a made-up thread always starts");
        for _ in runtime.loops() {
            assert!(matches!(pool.look_for_duty(None, now), Some(Duty::Poll(_))));
        }
        let polls = runtime.loops().iter().map(|_| Poll { due: Some(now), ..Poll::default() });
        let listeners = runtime.listeners().into_iter();
        Self {
            polls: polls.collect(),
            watched: listeners.map(|(descriptor, token)| (descriptor, (0, token))).collect(),
            early_events: BTreeMap::new(),
            jobs_begun: 0,
            runtime,
        }
    }

    /// Keeps an event of a listener or a task for its loop's next round.
    pub fn report(&mut self, descriptor: RawFd, readiness: Readiness) {
        match self.watched.get(&descriptor) {
            Some(&(index, token)) => self.polls[index].events.push((token, readiness)),
            None => self.early_events.entry(descriptor).or_default().push(readiness),
        }
    }

    /// When a loop wants its next round, which is `now` at the earliest. It is `None` if the loop
    /// would sleep until an event, or is in an inline job.
    pub fn next_round(&self, index: usize, now: Instant) -> Option<Instant> {
        let Poll { events, due, interrupt, is_in_round } = &self.polls[index];
        if *is_in_round {
            None
        } else if !events.is_empty() || interrupt.0.load(Relaxed) {
            Some(now)
        } else {
            due.map(|due| due.max(now))
        }
    }

    /// Accepts, receives the mail, fires the timers, and gives turns until one has an inline job.
    pub fn round(&mut self, index: usize, now: Instant) -> Option<Begun<T>> {
        let poll = &mut self.polls[index];
        assert!(!poll.is_in_round, "the loop is in an inline job");
        poll.interrupt.0.store(false, Relaxed);
        let events = std::mem::take(&mut poll.events);
        let unwatch = |descriptor| _ = self.watched.remove(&descriptor);
        let mut round = self.runtime.begin_round(index, &events, unwatch, now);
        let job = self.runtime.loops()[index].give_turns(&mut round);
        self.pause_or_end(round, job)
    }

    fn pause_or_end(&mut self, round: Round, inline_job: Option<T::Job>) -> Option<Begun<T>> {
        let (index, now) = (round.loop_index, round.now);
        let poll = &mut self.polls[index];
        poll.is_in_round = inline_job.is_some();
        if let Some(job) = inline_job {
            self.jobs_begun += 1;
            let run = Run { number: self.jobs_begun, place: Place::Inline { round, since: now } };
            return Some(Begun { job, waited: Duration::ZERO, run });
        }
        let waker = Waker::from(poll.interrupt.clone());
        let watch = |descriptor, token| {
            self.watched.insert(descriptor, (index, token));
            let early = self.early_events.remove(&descriptor).unwrap_or_default();
            poll.events.extend(early.into_iter().map(|readiness| (token, readiness)));
            Ok(())
        };
        poll.due = self.runtime.prepare_to_poll(index, watch, |_| (), &waker, now);
        None
    }

    /// Takes the next queued job that the pool's limits allow to start.
    pub fn start_job(&mut self, now: Instant) -> Option<Begun<T>> {
        let number = self.jobs_begun + 1;
        let duty = self.runtime.scheduler().pool.look_for_duty(Some(ThreadId(number)), now)?;
        let Duty::Run(Started { job, id, waited }) = duty else {
            unreachable!("`take_role` leaves no role vacant")
        };
        self.jobs_begun = number;
        let (job, receipt) = Runtime::begin_job(job, id);
        Some(Begun { job, waited, run: Run { number, place: Place::Worker(receipt) } })
    }

    /// Ends a job. An inline one that still has the role goes on with its round, which may stop at
    /// another inline job.
    pub fn finish(&mut self, run: Run, output: T::Output, now: Instant) -> Option<Begun<T>> {
        let (mut round, since) = match run.place {
            Place::Inline { round, since } => (round, since),
            Place::Worker(receipt) => {
                self.runtime.finish_job(receipt, output, now);
                return None;
            }
        };
        let event_loop = &self.runtime.loops()[round.loop_index];
        let took = round.times_inline_job().then(|| now - since);
        round.now = now;
        match event_loop.finish_inline(&mut round, output, took) {
            Ok(job) => self.pause_or_end(round, job),
            Err(RoleLost(output)) => {
                event_loop.finish_without_role(round, output, now);
                None
            }
        }
    }

    /// Has another thread take over the loop on which `run` is inline, and go on with the round. It
    /// does nothing if `run` does not have the role.
    pub fn take_role(&mut self, run: &Run, now: Instant) -> Option<Begun<T>> {
        let Place::Inline { round, .. } = &run.place else { return None };
        let event_loop = &self.runtime.loops()[round.loop_index];
        if !event_loop.give_role_away(round.inline_sequence, now) {
            return None;
        }
        let duty = self.runtime.scheduler().pool.look_for_duty(None, now);
        assert!(matches!(duty, Some(Duty::Poll(index)) if index == round.loop_index));
        let mut round = event_loop.take_role(now);
        let job = event_loop.give_turns(&mut round);
        self.pause_or_end(round, job)
    }

    /// Whether the limit of a class of jobs may be too low or too high.
    pub fn needs_sampling(&self) -> bool {
        self.runtime.scheduler().pool.needs_watching()
    }

    /// Adapts the limits. `is_computing` is asked about some of the running jobs, by their numbers.
    pub fn sample(&self, is_computing: impl Fn(u32) -> bool, now: Instant) {
        self.runtime.scheduler().pool.adapt_limits(|ThreadId(number)| is_computing(number), now);
    }

    /// Closes every listener and task, and drops the jobs that wait.
    pub fn stop(self) {
        (0..self.polls.len()).for_each(|index| self.runtime.close_loop(index));
        self.runtime.scheduler().pool.stop();
    }
}

#[cfg(test)]
mod tests;
