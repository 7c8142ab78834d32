//! What each thread of the pool does: it polls an event loop, or it runs a job.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use mio::Token;

use super::connection::Connection;
use super::event_loop::{EventLoop, LoopState, OutputOf};
use super::job::Job;
use super::job_queue::Started;
use super::poller::Poller;
use super::pool::Task;
use super::primitives::atomic::AtomicBool;
use super::primitives::atomic::Ordering::SeqCst;
use super::primitives::{Mutex, MutexGuard, lock, try_lock};
use super::scheduler::{Envelope, Message, Scheduler};
use super::turn::{Batch, InlinePermit};
use crate::os::ThreadId;
use crate::sync::catch_panic;

/// How many times in a row one connection has its jobs run inline before the others get their turns.
const INLINE_ROUNDS: usize = 32;

/// One inline job in so many is timed. The monitor notices the very slow ones among the rest.
const TIMED_ONE_IN: u64 = 8;

type LoopGuard<'a, C> = MutexGuard<'a, LoopState<C>>;

/// Everything that the threads of one runtime work on.
pub(super) struct Dispatcher<C: Connection> {
    pub scheduler: Arc<Scheduler<C::Job>>,
    pub loops: Vec<EventLoop<C>>,
    /// For each loop, its poller until it closes. Only the thread with the role takes this lock.
    pub pollers: Vec<Mutex<Option<OpenPoller<C>>>>,
    pub environment: Arc<<C::Job as Job>::Environment>,
    /// Set before the loops are woken, and read by each before it polls.
    pub is_stopping: AtomicBool,
    pub on_failure: Box<dyn Fn(String) + Send + Sync>,
}

pub(super) struct OpenPoller<C: Connection> {
    pub poller: Poller<C>,
    /// Dropped with the poller, which tells the thread that stops the runtime.
    pub _is_open: Sender<()>,
}

impl<C: Connection> Dispatcher<C> {
    /// The whole life of one thread.
    pub fn run_thread(&self) {
        let thread_id = ThreadId::current();
        let mut is_first_call = true;
        while let Some(task) = self.scheduler.pool.next_task(thread_id, is_first_call) {
            is_first_call = false;
            match task {
                Task::Poll(index) => match catch_panic(|| self.hold_role(index)) {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => self.fail(index, &format!("failed: {error}")),
                    Err(panic) => self.fail(index, &panic),
                },
                Task::Run(started) => {
                    if let Err(panic) = catch_panic(|| self.run_queued_job(started)) {
                        (self.on_failure)(panic);
                    }
                }
            }
        }
    }

    fn fail(&self, index: usize, what_happened: &str) {
        self.close_loop(index);
        (self.on_failure)(what_happened.into());
    }

    fn close_loop(&self, index: usize) {
        let poller = lock(&self.pollers[index]).take();
        self.loops[index].close();
        drop(poller);
    }

    /// Polls a loop and serves its connections, until the runtime stops or the role is taken away.
    fn hold_role(&self, index: usize) -> io::Result<()> {
        let mut batch = Batch::new(Instant::now(), InlinePermit::NotAskedFor);
        let mut state = lock(&self.loops[index].state);
        self.take_over(&mut state, &mut batch);
        loop {
            for _ in 0..state.connections.due_count() {
                let Some(token) = state.connections.pop_due() else { break };
                match self.serve(index, token, state, &mut batch) {
                    Some(still_polling) => state = still_polling,
                    None => return Ok(()),
                }
            }
            self.end_batch(&batch);
            if self.is_stopping.load(SeqCst) {
                drop(state);
                self.close_loop(index);
                return Ok(());
            }
            let now;
            (state, now) = self.poll(index, state, batch.now)?;
            batch = Batch::new(now, InlinePermit::NotAskedFor);
        }
    }

    /// Picks up what the thread that had the role before was in the middle of.
    fn take_over(&self, state: &mut LoopState<C>, batch: &mut Batch) {
        // That connection may have held back earlier responses, which must not wait for a slow job.
        if let Some(token) = state.inline_token.take() {
            state.connections.schedule(token);
        }
        for envelope in state.inline_jobs.drain(..) {
            self.scheduler.submit(envelope, batch.now);
        }
        batch.has_queued_jobs = true;
    }

    /// Gives a connection its turn, and runs the quick jobs that it starts. Returns `None` if one of
    /// them was so slow that another thread now has the role.
    fn serve<'a>(
        &'a self,
        index: usize,
        token: Token,
        mut state: LoopGuard<'a, C>,
        batch: &mut Batch,
    ) -> Option<LoopGuard<'a, C>> {
        for _ in 0..INLINE_ROUNDS {
            state.give_turn(token, &self.scheduler, batch);
            if state.inline_jobs.is_empty() {
                return Some(state);
            }
            while let Some(envelope) = state.inline_jobs.pop_front() {
                state = self.run_inline(index, envelope, state, batch)?;
            }
        }
        state.connections.schedule(token);
        Some(state)
    }

    fn run_inline<'a>(
        &'a self,
        index: usize,
        Envelope { job, token, .. }: Envelope<C::Job>,
        mut state: LoopGuard<'a, C>,
        batch: &mut Batch,
    ) -> Option<LoopGuard<'a, C>> {
        let Scheduler { pool, inline_slots, .. } = &*self.scheduler;
        let slot = &inline_slots[index];
        // The sequence advances by two for each job.
        let start = (slot.sequence() % (2 * TIMED_ONE_IN) == 0).then(Instant::now);
        state.inline_token = Some(token);
        let mut run = slot.run(&self.loops[index].state, state, &pool.monitor_alarm, || {
            job.run(&self.environment, Duration::ZERO)
        });
        if !run.kept_role {
            // The monitor has scored this job already.
            pool.release_permit();
            self.finish_as_worker(index, token, run.output, run.guard, Instant::now());
            return None;
        }
        if let Some(start) = start {
            batch.now = Instant::now();
            slot.record_time(batch.now - start);
        }
        run.guard.deliver(token, run.output);
        Some(run.guard)
    }

    fn end_batch(&self, batch: &Batch) {
        if batch.permit == InlinePermit::Held {
            self.scheduler.pool.release_permit();
        } else if batch.has_queued_jobs {
            self.scheduler.pool.wake_worker();
        }
    }

    /// Sleeps, with the loop unlocked, until something is to be done. Then it accepts, and makes the
    /// connections that have news due. Returns the time of the new batch.
    fn poll<'a>(
        &'a self,
        index: usize,
        mut state: LoopGuard<'a, C>,
        last_batch: Instant,
    ) -> io::Result<(LoopGuard<'a, C>, Instant)> {
        let event_loop = &self.loops[index];
        let mut open_poller = lock(&self.pollers[index]);
        let poller = &mut open_poller.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.poller;
        poller.register_new(&mut state);
        state.catching_up.retain_mut(|(_, polls_left)| {
            polls_left.checked_sub(1).inspect(|&fewer| *polls_left = fewer).is_some()
        });
        let is_idle = state.connections.due_count() == 0 && state.catching_up.is_empty();
        let timeout = if is_idle && event_loop.mailbox.prepare_to_sleep() {
            // Counting from the last batch saves a look at the clock. It makes a timer late by at most
            // the length of that batch.
            let first = state.connections.first_timer().into_iter().chain(poller.acceptors_due());
            first.min().map(|at| at.saturating_duration_since(last_batch))
        } else {
            Some(Duration::ZERO)
        };
        drop(state);

        poller.poll(timeout)?;
        let now = Instant::now();
        let mut state = event_loop.wake_up(|| poller.run_acceptors(&self.loops, now));
        poller.record_events(&mut state);
        state.connections.schedule_expired(now);
        Ok((state, now))
    }

    fn run_queued_job(&self, started: Started<Box<Envelope<C::Job>>>) {
        let Envelope { job, kind, loop_index, token } = *started.job;
        let output = job.run(&self.environment, started.waited);
        let now = Instant::now();
        let took = self.scheduler.pool.finish(started.id, now);
        if kind.may_run_inline() {
            self.scheduler.inline_slots[loop_index].record_time(took);
        }
        // If the loop is free, writing the response from here saves waking its thread.
        let event_loop = &self.loops[loop_index];
        match try_lock(&event_loop.state) {
            Some(state) => self.finish_as_worker(loop_index, token, output, state, now),
            None => event_loop.mailbox.send(Message::Output(token, output)),
        }
    }

    /// Delivers an output and gives its connection a turn, on a thread that does not have the role. Jobs
    /// that the turn queues need no wake-up, because this thread looks for a task next.
    fn finish_as_worker(
        &self,
        index: usize,
        token: Token,
        output: OutputOf<C>,
        mut state: LoopGuard<'_, C>,
        now: Instant,
    ) {
        let first_timer = state.connections.first_timer();
        state.deliver(token, output);
        state.give_turn(token, &self.scheduler, &mut Batch::new(now, InlinePermit::Unavailable));
        let has_earlier_timer = (state.connections.first_timer())
            .is_some_and(|timer| first_timer.is_none_or(|before| timer < before));
        let must_wake_loop = has_earlier_timer || state.connections.due_count() > 0;
        drop(state);
        if must_wake_loop {
            self.loops[index].mailbox.wake_loop();
        }
    }
}
