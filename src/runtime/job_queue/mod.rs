//! The one queue: the jobs that wait and those that run, by class. It takes no lock and reads no clock.
//!
//! | Question | Where it is decided |
//! |---|---|
//! | May a job wait? | [`JobQueue::submit`] |
//! | Which job of a class is next? | `wait_queue/` |
//! | May a class have another worker? | `shares.rs`, and the class's concurrency limits |
//! | Would another thread help it, or are the CPUs busy? | `concurrency.rs` |
//! | Which of the classes that may is next? | [`JobQueue::start`] |

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use slab::Slab;

use super::class::{Class, ClassSet, ConcurrencyLimit};
use super::concurrency::{Concurrency, Sample};
use super::shares::Shares;
use super::wait_queue::{Arrival, WaitQueue};
use crate::os::ThreadId;

/// After so many continuations in a row one new job starts, or endless downloads would shut out
/// every request.
const LONGEST_STREAK: usize = 16;

/// How long a job may wait if it joins a long queue. It is a little more than the two seconds of work
/// that a burst may bring, because the pool has to grow first.
const BURST_WAIT: Duration = Duration::from_secs(3);

/// Inline jobs may pass a job of their class until it has waited this long. If they never did, steady
/// traffic that had once queued would go on queueing.
const PASSED_FOR: Duration = Duration::from_millis(10);

/// The most threads of one class that a sample looks at.
const SAMPLE_SIZE: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct PoolLimits {
    pub loops: usize,
    /// The most jobs that run at once, apart from those in the reserve.
    pub workers: usize,
    /// Further workers, for the classes that hold few while the others hold all of `workers`.
    pub reserve: usize,
    /// The most new jobs that wait while there is no worker for them.
    pub queued: usize,
    /// From this length on, a class's queue takes a job only for a short wait.
    pub long_queue: usize,
    pub cpus: usize,
}

#[cfg(test)]
impl PoolLimits {
    /// One loop, no reserve, and no queue that counts as long.
    pub fn fixed(workers: usize, queued: usize, cpus: usize) -> Self {
        Self { loops: 1, workers, reserve: 0, queued, long_queue: usize::MAX, cpus }
    }
}

pub(super) struct JobQueue<T> {
    limits: PoolLimits,
    /// Indexed by [`Class::index`].
    classes: Vec<ClassQueue<T>>,
    /// The classes in which a job waits.
    active: Vec<Class>,
    /// The new jobs that wait.
    waiting: usize,
    running: Slab<Running>,
    shares: Shares,
    /// For each concurrency limit, how many of its places are taken.
    places_taken: Vec<usize>,
    jobs_started: u64,
    continuation_streak: usize,
}

struct ClassQueue<T> {
    waiting: WaitQueue<T>,
    concurrency: Concurrency,
    limits: Vec<ConcurrencyLimit>,
    /// The jobs that hold a place in each of those limits.
    with_places: BTreeSet<Arrival>,
    /// What `jobs_started` was when this class last had its turn.
    last_turn: u64,
}

struct Running {
    class: Class,
    since: Instant,
    thread: Option<ThreadId>,
    is_overdue: bool,
}

/// Finds a job again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    class: Class,
    arrival: Arrival,
    joined_long_queue: bool,
}

impl Ticket {
    /// When the job is to be withdrawn if it has not begun. Only a job in a long queue has such a time.
    pub fn expires(&self) -> Option<Instant> {
        self.joined_long_queue.then(|| self.arrival.at + BURST_WAIT)
    }
}

/// Names a running job, for [`JobQueue::finish`].
#[derive(Debug)]
pub(super) struct RunId(usize);

/// A job that has left the queue in order to run.
pub(super) struct Started<T> {
    pub job: T,
    pub id: RunId,
    pub waited: Duration,
}

/// The threads of one class whose state the monitor is to look up.
pub(super) struct SampleRequest {
    pub class: Class,
    pub threads: Vec<Option<ThreadId>>,
}

/// Joining and leaving the queue.
impl<T> JobQueue<T> {
    pub fn new(limits: PoolLimits) -> Self {
        Self {
            limits,
            classes: Vec::new(),
            active: Vec::new(),
            waiting: 0,
            running: Slab::new(),
            shares: Shares::new(limits.workers, limits.reserve),
            places_taken: Vec::new(),
            jobs_started: 0,
            continuation_streak: 0,
        }
    }

    /// How many new jobs wait. Continuations take no place in the queue.
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    fn of(&self, class: Class) -> &ClassQueue<T> {
        &self.classes[class.index()]
    }

    fn of_mut(&mut self, class: Class) -> &mut ClassQueue<T> {
        &mut self.classes[class.index()]
    }

    /// Makes the queue of a class if it has none yet.
    fn add_class(&mut self, class: Class) {
        while self.classes.len() <= class.index() {
            self.classes.push(ClassQueue {
                waiting: WaitQueue::default(),
                concurrency: Concurrency::new(self.limits.cpus),
                limits: Vec::new(),
                with_places: BTreeSet::new(),
                last_turn: 0,
            });
        }
    }

    /// Queues a job. Every job of a class must come with the same `limits`. `running_inline` counts the
    /// running jobs that the queue did not start.
    ///
    /// Returns the job's ticket, and the job that is refused, if any. That is the new one, which then
    /// has no ticket, or the newest of the class with the most waiting.
    pub fn submit(
        &mut self,
        job: T,
        class: Class,
        limits: &[ConcurrencyLimit],
        running_inline: impl FnOnce() -> usize,
        now: Instant,
    ) -> (Option<Ticket>, Option<T>) {
        self.add_class(class);
        if self.of(class).limits.len() < limits.len() {
            self.of_mut(class).limits = limits.to_vec();
            let known = self.places_taken.len();
            self.places_taken.resize(limits.iter().fold(known, |len, it| len.max(it.id + 1)), 0);
        }
        let waiting = &mut self.classes[class.index()].waiting;
        let joined_long_queue = !class.is_continuation && waiting.len() >= self.limits.long_queue;
        if joined_long_queue && waiting.oldest().is_some_and(|since| now > since + BURST_WAIT) {
            // This is no burst. The job would only wait in vain.
            return (None, Some(job));
        }
        if waiting.is_empty() {
            self.active.push(class);
        }
        let ticket = Ticket { class, arrival: waiting.push(job, now), joined_long_queue };
        self.waiting += usize::from(!class.is_continuation);
        if class.is_continuation || !self.is_overfull(running_inline) {
            return (Some(ticket), None);
        }
        // Jobs that are about to start take no place in the queue, so refusing one would free none.
        let longest = (self.active_new_work())
            .max_by_key(|&other| {
                let waiting = self.of(other).waiting.len();
                (waiting > self.room(other), waiting, other == class)
            })
            .unwrap_or(class);
        let refused = self.of_mut(longest).waiting.pop_newest().map(|(_, job)| job);
        self.left_queue(longest);
        ((longest != class).then_some(ticket), refused)
    }

    fn active_new_work(&self) -> impl Iterator<Item = Class> {
        self.active.iter().copied().filter(|class| !class.is_continuation)
    }

    /// A job for which there is a worker is as good as running, and does not count.
    fn is_overfull(&self, running_inline: impl FnOnce() -> usize) -> bool {
        let Some(excess @ 1..) = self.waiting.checked_sub(self.limits.queued) else { return false };
        let could_start = |class| self.room(class).min(self.of(class).waiting.len());
        let free = self.shares.free().saturating_sub(running_inline());
        excess > free.min(self.active_new_work().map(could_start).sum())
    }

    pub fn is_waiting(&self, ticket: Ticket) -> bool {
        self.of(ticket.class).waiting.contains(ticket.arrival)
    }

    /// Takes a job back, unless it has left the queue. Either way, its class learns if its client
    /// gave up.
    pub fn withdraw(&mut self, ticket: Ticket, client_gave_up: bool, now: Instant) -> Option<T> {
        if client_gave_up {
            self.of_mut(ticket.class).waiting.record_give_up(ticket.arrival, now);
        }
        self.remove(ticket)
    }

    fn remove(&mut self, Ticket { class, arrival, .. }: Ticket) -> Option<T> {
        self.of_mut(class).waiting.remove(arrival).inspect(|_| self.left_queue(class))
    }

    /// Frees a job's places in its concurrency limits. If it still waits, it is taken back instead,
    /// since nobody would free them later.
    pub fn free_places(&mut self, ticket: Ticket) -> Option<T> {
        let ClassQueue { with_places, limits, .. } = &mut self.classes[ticket.class.index()];
        if with_places.remove(&ticket.arrival) {
            limits.iter().for_each(|limit| self.places_taken[limit.id] -= 1);
        }
        self.remove(ticket)
    }

    fn left_queue(&mut self, class: Class) {
        self.waiting -= usize::from(!class.is_continuation);
        if self.of(class).waiting.is_empty() {
            self.active.retain(|&active| active != class);
        }
    }

    /// Takes every job that waits.
    pub fn take_all(&mut self) -> Vec<T> {
        self.waiting = 0;
        let mut jobs = Vec::new();
        for class in self.active.drain(..) {
            let waiting = &mut self.classes[class.index()].waiting;
            jobs.extend(std::iter::from_fn(|| waiting.pop()).map(|(_, job)| job));
        }
        jobs
    }
}

/// Starting and finishing.
impl<T> JobQueue<T> {
    pub fn running(&self) -> usize {
        self.running.len()
    }

    /// How many more jobs of a class its share of the workers and its concurrency limits allow.
    fn room(&self, class: Class) -> usize {
        let ClassQueue { concurrency, limits, .. } = self.of(class);
        let share = self.shares.room(concurrency.running(), class.is_paced_by_client);
        limits.iter().fold(share, |room, it| room.min(it.places - self.places_taken[it.id]))
    }

    /// Whether a job of a class waits for nothing but a thread and the CPU.
    fn has_ready_job(&self, class: Class) -> bool {
        !self.of(class).waiting.is_empty() && self.room(class) > 0
    }

    /// The classes in which a job could start now.
    fn startable(&self) -> impl Iterator<Item = Class> {
        let active = self.active.iter().copied();
        active.filter(|&class| self.of(class).concurrency.has_room() && self.room(class) > 0)
    }

    pub fn can_start(&self) -> bool {
        self.startable().next().is_some()
    }

    /// The classes whose new jobs must join the queue, because earlier ones have been waiting there.
    pub fn backed_up(&self, now: Instant) -> ClassSet {
        let is_late =
            |class| self.of(class).waiting.oldest().is_some_and(|at| now > at + PASSED_FOR);
        let late = self.active.iter().copied().filter(|&class| is_late(class));
        late.fold(ClassSet::default(), ClassSet::with)
    }

    /// Takes the job that `thread` is to run. Work that has begun goes first. After that comes the
    /// class with the fewest jobs running, and classes that have equally many take turns.
    pub fn start(&mut self, thread: Option<ThreadId>, now: Instant) -> Option<Started<T>> {
        let continuations_go_first = self.continuation_streak < LONGEST_STREAK;
        let class = self.startable().min_by_key(|&class| {
            let ClassQueue { concurrency, last_turn, .. } = self.of(class);
            (class.is_continuation != continuations_go_first, concurrency.running(), *last_turn)
        })?;
        let queue = &mut self.classes[class.index()];
        let (arrival, job) = queue.waiting.pop()?;
        if !queue.limits.is_empty() {
            queue.with_places.insert(arrival);
            queue.limits.iter().for_each(|limit| self.places_taken[limit.id] += 1);
        }
        self.jobs_started += 1;
        queue.last_turn = self.jobs_started;
        queue.concurrency.job_started();
        self.continuation_streak =
            if class.is_continuation { self.continuation_streak + 1 } else { 0 };
        self.left_queue(class);
        let id = self.add_running(Running { class, since: now, thread, is_overdue: false });
        Some(Started { job, id, waited: now.saturating_duration_since(arrival.at) })
    }

    /// Counts a job that began inline and has turned out to be slow against the share of its class.
    pub fn adopt(&mut self, class: Class, now: Instant) -> RunId {
        self.add_class(class);
        self.of_mut(class).concurrency.add_overdue_job();
        self.add_running(Running { class, since: now, thread: None, is_overdue: true })
    }

    fn add_running(&mut self, job: Running) -> RunId {
        self.shares.take(job.class.is_paced_by_client);
        RunId(self.running.insert(job))
    }

    /// Ends a job, and returns how long it ran.
    pub fn finish(&mut self, id: RunId, now: Instant) -> Duration {
        let Running { class, since, is_overdue, .. } = self.running.remove(id.0);
        let took = now.saturating_duration_since(since);
        self.shares.give_back(class.is_paced_by_client);
        self.of_mut(class).concurrency.job_finished(took, is_overdue);
        took
    }
}

/// What the monitor needs in order to tell blocking from computing.
impl<T> JobQueue<T> {
    fn needs_watching(&self, class: Class) -> bool {
        self.of(class).concurrency.needs_watching(self.has_ready_job(class))
    }

    fn is_held_back(&self, class: Class) -> bool {
        !self.of(class).concurrency.has_room() && self.has_ready_job(class)
    }

    /// Whether jobs are held back for the sake of the CPU, so that only the monitor can let them start.
    pub fn holds_jobs_back(&self) -> bool {
        self.active.iter().any(|&class| self.is_held_back(class))
    }

    /// Whether starting the job `id` has given the monitor a reason to watch its class.
    pub fn job_needs_watching(&self, id: &RunId) -> bool {
        self.needs_watching(self.running[id.0].class)
    }

    pub fn any_class_needs_watching(&self) -> bool {
        self.running.iter().any(|(_, job)| self.needs_watching(job.class))
    }

    /// Marks the jobs that have become overdue, and lists the threads that are to be sampled.
    pub fn begin_samples(&mut self, now: Instant) -> Vec<SampleRequest> {
        let mut requests: Vec<SampleRequest> = Vec::new();
        let mut running = std::mem::take(&mut self.running);
        for (_, job) in running.iter_mut().filter(|(_, job)| !job.is_overdue) {
            let class = job.class;
            if self.is_held_back(class) {
                let age = now.saturating_duration_since(job.since);
                job.is_overdue = self.of_mut(class).concurrency.mark_if_overdue(age);
            }
            let is_due =
                self.needs_watching(class) && self.of(class).concurrency.is_sample_due(now);
            if job.is_overdue || !is_due {
                continue;
            }
            match requests.iter_mut().find(|request| request.class == class) {
                Some(request) => request.threads.push(job.thread),
                None => requests.push(SampleRequest { class, threads: vec![job.thread] }),
            }
        }
        self.running = running;
        for SampleRequest { threads, .. } in &mut requests {
            let stride = threads.len().div_ceil(SAMPLE_SIZE);
            *threads = threads.iter().copied().step_by(stride).collect();
        }
        requests
    }

    pub fn apply_sample(&mut self, class: Class, sample: Sample, now: Instant) {
        let jobs_wait = self.has_ready_job(class);
        self.of_mut(class).concurrency.adjust(sample, jobs_wait, now);
    }
}

#[cfg(test)]
mod tests;
