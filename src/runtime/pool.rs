//! The threads. One holds the polling role of each event loop, and the rest run jobs.
//!
//! A job runs only under a permit, and there are as many permits as there are threads beyond the
//! roles. So however many jobs block, each role finds a thread, and probes are answered.
//!
//! Wake-ups are chained: at most one is in flight, and a thread that takes a duty and leaves others
//! behind wakes one more. A batch of quick jobs thus costs one wake-up, and a batch of slow ones
//! still gets a thread for each.

use std::io;
use std::time::{Duration, Instant};

use super::alarm::Alarm;
use super::class::{Class, ClassSet, ConcurrencyLimit};
use super::concurrency::Sample;
use super::job_queue::{JobQueue, PoolLimits, RunId, Started, Ticket};
use super::primitives::thread::{self, Thread};
use super::primitives::{Mutex, MutexGuard, lock};
use crate::os::ThreadId;

/// How long a thread that was started on demand outlives the demand.
const IDLE_THREAD_LIFETIME: Duration = Duration::from_secs(10);

/// Starts a thread that calls [`Pool::await_duty`] until that returns `None`.
pub(super) type StartThread = Box<dyn Fn() -> io::Result<()> + Send + Sync>;

pub(super) struct Pool<T> {
    limits: PoolLimits,
    /// Taken after a loop's lock and before a mailbox's.
    state: Mutex<PoolState<T>>,
    /// Rung when there is something for the monitor to watch.
    pub monitor_alarm: Alarm,
}

struct PoolState<T> {
    queue: JobQueue<T>,
    /// `None` before the pool starts, and after it has stopped.
    start_thread: Option<StartThread>,
    /// The indices of the loops that need a polling thread.
    vacant_roles: Vec<usize>,
    free_permits: usize,
    threads: usize,
    /// The last one ran most recently, and has the warmest cache.
    idle: Vec<Thread>,
    /// A thread has been woken or started, and has not yet looked for a duty.
    wake_in_flight: bool,
    /// When a job last began or ended.
    last_progress: Instant,
}

pub(super) enum Duty<T> {
    /// Hold the polling role of the loop with this index.
    Poll(usize),
    /// Run this job. It comes with a permit, which [`Pool::finish`] returns.
    Run(Started<T>),
}

/// How busy the workers are.
pub(crate) struct Load {
    pub running: usize,
    /// The new jobs that wait.
    pub waiting: usize,
    /// When a job last began or ended.
    pub last_progress: Instant,
}

impl<T> PoolState<T> {
    fn is_stopped(&self) -> bool {
        self.start_thread.is_none()
    }
}

impl<T> Pool<T> {
    pub fn new(limits: PoolLimits, now: Instant) -> Self {
        let state = PoolState {
            queue: JobQueue::new(limits),
            start_thread: None,
            vacant_roles: (0..limits.loops).collect(),
            free_permits: 0,
            threads: 0,
            idle: Vec::new(),
            wake_in_flight: false,
            last_progress: now,
        };
        Self { limits, state: Mutex::new(state), monitor_alarm: Alarm::default() }
    }

    /// Starts the threads that are always there.
    pub fn start(&self, start_thread: StartThread) -> io::Result<()> {
        let mut state = lock(&self.state);
        state.start_thread = Some(start_thread);
        (0..self.fewest_threads()).try_for_each(|_| self.add_thread(&mut state))
    }

    /// Enough for every loop to run a job inline.
    fn fewest_threads(&self) -> usize {
        self.limits.loops + self.limits.loops.min(self.limits.workers)
    }

    fn add_thread(&self, state: &mut PoolState<T>) -> io::Result<()> {
        state.start_thread.as_ref().ok_or(io::ErrorKind::NotConnected)?()?;
        state.threads += 1;
        if state.threads > self.limits.loops {
            state.free_permits += 1;
        }
        Ok(())
    }

    /// Queues a job, as [`JobQueue::submit`] does. It wakes nobody: call [`Self::wake_worker`] after
    /// a round.
    pub fn submit(
        &self,
        job: T,
        class: Class,
        limits: &[ConcurrencyLimit],
        running_inline: impl FnOnce() -> usize,
        now: Instant,
    ) -> (Option<Ticket>, Option<T>) {
        lock(&self.state).queue.submit(job, class, limits, running_inline, now)
    }

    /// Passes a job's places in its concurrency limits on. If it still waits, it is dropped.
    pub fn free_places(&self, ticket: Ticket) {
        let mut state = lock(&self.state);
        let job = state.queue.free_places(ticket);
        self.wake_one(state);
        drop(job);
    }

    /// Takes a job back, unless it has left the queue.
    pub fn withdraw(&self, ticket: Ticket, client_gave_up: bool, now: Instant) -> Option<T> {
        lock(&self.state).queue.withdraw(ticket, client_gave_up, now)
    }

    pub fn is_waiting(&self, ticket: Ticket) -> bool {
        lock(&self.state).queue.is_waiting(ticket)
    }

    /// Gives the polling role of a loop to the next free thread, ahead of every job. The inline job
    /// that had it goes on under its round's permit, and ends with [`Self::finish`] like any other.
    pub fn hand_over(&self, loop_index: usize, class: Class, now: Instant) -> RunId {
        let mut state = lock(&self.state);
        let id = state.queue.adopt(class, now);
        state.vacant_roles.push(loop_index);
        self.wake_one(state);
        id
    }

    /// Makes sure that a thread comes for the jobs that wait.
    pub fn wake_worker(&self) {
        self.wake_one(lock(&self.state));
    }

    fn wake_one(&self, mut state: MutexGuard<'_, PoolState<T>>) {
        if state.queue.holds_jobs_back() {
            self.monitor_alarm.ring();
        }
        let has_vacant_role = !state.vacant_roles.is_empty();
        if state.wake_in_flight
            || state.is_stopped()
            || !(has_vacant_role || state.queue.can_start())
        {
            return;
        }
        if has_vacant_role || state.free_permits > 0 {
            // If no thread is idle, one has just finished a job and is on its way.
            if let Some(thread) = state.idle.pop() {
                state.wake_in_flight = true;
                drop(state);
                thread.unpark();
            }
        } else {
            self.grow(&mut state);
        }
    }

    /// Starts a thread for jobs that lack only a permit. If the process can have no more threads, the
    /// jobs wait for those that it has.
    fn grow(&self, state: &mut PoolState<T>) {
        let PoolLimits { loops, workers, reserve, .. } = self.limits;
        let has_room = state.threads.saturating_sub(loops) < workers.saturating_add(reserve);
        if has_room && state.queue.can_start() && !state.wake_in_flight {
            state.wake_in_flight = self.add_thread(state).is_ok();
        }
    }

    /// Takes a permit under which a polling thread runs the inline jobs of a round. The last permit
    /// belongs to the jobs that wait, so they are passed only while there are workers to spare.
    ///
    /// Returns the classes that may not use the permit, or `None` if there is none.
    pub fn acquire_permit(&self, now: Instant) -> Option<ClassSet> {
        let mut state = lock(&self.state);
        let reserved = usize::from(state.queue.can_start());
        let acquired = state.free_permits > reserved;
        if acquired {
            state.free_permits -= 1;
            state.last_progress = now;
        }
        acquired.then(|| state.queue.backed_up(now))
    }

    /// Returns the permit of [`Self::acquire_permit`].
    pub fn release_permit(&self) {
        let mut state = lock(&self.state);
        state.free_permits += 1;
        self.wake_one(state);
    }

    /// Ends a job, returns its permit, and says how long it ran. It wakes nobody, because the caller
    /// goes on to [`Self::await_duty`].
    pub fn finish(&self, id: RunId, now: Instant) -> Duration {
        let mut state = lock(&self.state);
        state.free_permits += 1;
        state.last_progress = now;
        state.queue.finish(id, now)
    }

    /// Blocks until there is a duty for this thread, or returns `None` if the thread is to end.
    pub fn await_duty(
        &self,
        thread_id: Option<ThreadId>,
        is_first_call: bool,
        clock: impl Fn() -> Instant,
    ) -> Option<Duty<T>> {
        let mut was_woken = is_first_call;
        let mut idle_since = None;
        let mut state = lock(&self.state);
        loop {
            let now = clock();
            if let Some(duty) = self.take_duty(&mut state, thread_id, was_woken, now) {
                self.wake_one(state);
                return Some(duty);
            }

            let is_surplus = state.threads > self.fewest_threads();
            let has_expired = idle_since.is_some_and(|since| now >= since + IDLE_THREAD_LIFETIME);
            idle_since.get_or_insert(now);
            if state.is_stopped() || (is_surplus && has_expired && state.free_permits > 0) {
                state.free_permits = state.free_permits.saturating_sub(1);
                state.threads -= 1;
                return None;
            }

            let me = thread::current();
            state.idle.push(me.clone());
            drop(state);
            if is_surplus {
                thread::park_timeout(IDLE_THREAD_LIFETIME);
            } else {
                thread::park();
            }
            state = lock(&self.state);
            // Whoever wakes a thread takes it off the list first.
            let position = state.idle.iter().rposition(|idle| idle.id() == me.id());
            was_woken = position.is_none();
            if let Some(position) = position {
                state.idle.remove(position);
            }
        }
    }

    /// Like [`Self::await_duty`], for a caller that plays all of the threads and so never waits.
    pub fn look_for_duty(&self, thread_id: Option<ThreadId>, now: Instant) -> Option<Duty<T>> {
        let mut state = lock(&self.state);
        loop {
            if let Some(duty) = self.take_duty(&mut state, thread_id, true, now) {
                self.wake_one(state);
                return Some(duty);
            }
            // If a thread has just been started, the caller plays that one too.
            if !state.wake_in_flight {
                return None;
            }
        }
    }

    /// Takes a vacant role, or else a job. If there is neither, it calls whoever can make a job start.
    fn take_duty(
        &self,
        state: &mut PoolState<T>,
        thread_id: Option<ThreadId>,
        was_woken: bool,
        now: Instant,
    ) -> Option<Duty<T>> {
        if was_woken {
            state.wake_in_flight = false;
        }
        if let Some(loop_index) = state.vacant_roles.pop() {
            return Some(Duty::Poll(loop_index));
        }
        if state.is_stopped() || state.free_permits == 0 || !state.queue.can_start() {
            // Another thread may have taken the permit that this one was woken for.
            self.grow(state);
            if state.queue.holds_jobs_back() {
                self.monitor_alarm.ring();
            }
            return None;
        }
        let started = state.queue.start(thread_id, now)?;
        state.free_permits -= 1;
        state.last_progress = now;
        if state.queue.job_needs_watching(&started.id) {
            self.monitor_alarm.ring();
        }
        Some(Duty::Run(started))
    }

    pub fn needs_watching(&self) -> bool {
        lock(&self.state).queue.any_class_needs_watching()
    }

    /// Adapts each class's limit to what its threads are doing. `is_runnable` makes system calls, so
    /// it is called with the pool unlocked. Returns whether a limit was holding jobs back.
    pub fn adapt_limits(&self, is_runnable: impl Fn(ThreadId) -> bool, now: Instant) -> bool {
        let mut state = lock(&self.state);
        let held_jobs_back = state.queue.holds_jobs_back();
        let requests = state.queue.begin_samples(now);
        drop(state);
        for request in requests {
            // A thread whose state can't be read counts as blocked, which allows the most workers.
            let runnable = request.threads.iter().flatten().filter(|&&id| is_runnable(id)).count();
            let sample = Sample { threads: request.threads.len(), runnable };
            lock(&self.state).queue.apply_sample(request.class, sample, now);
        }
        self.wake_worker();
        held_jobs_back
    }

    /// `running_inline` jobs are running that the pool did not start.
    pub fn load(&self, running_inline: usize) -> Load {
        let PoolState { queue, last_progress, .. } = &*lock(&self.state);
        let running = queue.running() + running_inline;
        Load { running, waiting: queue.waiting(), last_progress: *last_progress }
    }

    /// Tells the threads and the monitor to end, and drops the jobs that wait.
    pub fn stop(&self) {
        let mut state = lock(&self.state);
        let left_over = (state.start_thread.take(), state.queue.take_all());
        state.idle.iter().for_each(Thread::unpark);
        drop(state);
        self.monitor_alarm.ring();
        drop(left_over);
    }

    pub fn is_stopped(&self) -> bool {
        lock(&self.state).is_stopped()
    }
}
