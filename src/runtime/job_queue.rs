//! The jobs that wait and those that run, by class. It decides which job starts next, takes no lock
//! and reads no clock.

use std::time::{Duration, Instant};

use slab::Slab;

use super::concurrency::{Concurrency, Sample};
use super::wait_queue::{Arrival, WaitQueue};
use crate::os::ThreadId;

/// The index of the class that holds the continuations. The callers' classes follow it.
const CONTINUATIONS: usize = 0;

/// After so many continuations in a row one new job starts, or endless downloads would shut out
/// every request.
const LONGEST_STREAK: usize = 16;

/// The most threads of one class that a sample looks at.
const SAMPLE_SIZE: usize = 8;

/// How a job is scheduled.
#[derive(Clone, Copy, Debug)]
pub(crate) enum JobKind {
    /// New work, which a full queue may refuse. Jobs of one `class` are expected to behave alike,
    /// so the pool learns for each class how many are worth running at once.
    New { class: usize, may_run_inline: bool },
    /// The next part of work that has begun. It goes first, and is never refused.
    Continuation { may_run_inline: bool },
}

impl JobKind {
    pub fn may_run_inline(self) -> bool {
        let (Self::New { may_run_inline, .. } | Self::Continuation { may_run_inline }) = self;
        may_run_inline
    }
}

pub(super) struct JobQueue<T> {
    cpus: usize,
    classes: Vec<Class<T>>,
    /// The indices of the classes in which a job waits.
    active: Vec<usize>,
    /// The jobs that wait, continuations included.
    waiting: usize,
    running: Slab<Running>,
    continuation_streak: usize,
}

struct Class<T> {
    waiting: WaitQueue<T>,
    concurrency: Concurrency,
}

struct Running {
    class: usize,
    since: Instant,
    thread: Option<ThreadId>,
    is_overdue: bool,
}

/// Finds a job again while it waits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    class: usize,
    arrival: Arrival,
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
    pub class: usize,
    pub threads: Vec<Option<ThreadId>>,
}

fn class_index(kind: JobKind) -> usize {
    match kind {
        JobKind::New { class, .. } => class + 1,
        JobKind::Continuation { .. } => CONTINUATIONS,
    }
}

impl<T> JobQueue<T> {
    pub fn new(cpus: usize) -> Self {
        Self {
            cpus,
            classes: Vec::new(),
            active: Vec::new(),
            waiting: 0,
            running: Slab::new(),
            continuation_streak: 0,
        }
    }

    /// How many new jobs wait. Continuations take no place in the queue.
    pub fn waiting(&self) -> usize {
        self.waiting - self.waiting_in(CONTINUATIONS)
    }

    fn waiting_in(&self, index: usize) -> usize {
        self.classes.get(index).map_or(0, |class| class.waiting.len())
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn push(&mut self, job: T, kind: JobKind, now: Instant) -> Ticket {
        let index = class_index(kind);
        while self.classes.len() <= index {
            let concurrency = Concurrency::new(self.cpus);
            self.classes.push(Class { waiting: WaitQueue::default(), concurrency });
        }
        let waiting = &mut self.classes[index].waiting;
        if waiting.is_empty() {
            self.active.push(index);
        }
        self.waiting += 1;
        Ticket { class: index, arrival: waiting.push(job, now) }
    }

    /// Makes room in a full queue for a job of `kind`, at the cost of the newest job of the class with
    /// the most waiting. Returns `None` if that is the newcomer itself.
    pub fn evict_for(&mut self, kind: JobKind) -> Option<T> {
        let new_work = self.active.iter().copied().filter(|&index| index != CONTINUATIONS);
        let longest = new_work.max_by_key(|&index| self.waiting_in(index))?;
        if self.waiting_in(longest) <= self.waiting_in(class_index(kind)) + 1 {
            return None;
        }
        let (_, job) = self.classes[longest].waiting.pop_newest()?;
        self.left_queue(longest);
        Some(job)
    }

    pub fn is_waiting(&self, ticket: Ticket) -> bool {
        self.classes.get(ticket.class).is_some_and(|class| class.waiting.contains(ticket.arrival))
    }

    /// Takes a job back, unless it has left the queue. Either way, its class learns if its client
    /// gave up.
    pub fn withdraw(&mut self, ticket: Ticket, client_gave_up: bool, now: Instant) -> Option<T> {
        let waiting = &mut self.classes.get_mut(ticket.class)?.waiting;
        let job = waiting.remove(ticket.arrival);
        if client_gave_up && ticket.class != CONTINUATIONS {
            waiting.record_give_up(ticket.arrival, now);
        }
        job.inspect(|_| self.left_queue(ticket.class))
    }

    fn left_queue(&mut self, index: usize) {
        self.waiting -= 1;
        if self.classes[index].waiting.is_empty() {
            self.active.retain(|&active| active != index);
        }
    }

    /// The classes in which a job could start now.
    fn startable(&self) -> impl Iterator<Item = usize> {
        self.active.iter().copied().filter(|&index| self.classes[index].concurrency.has_room())
    }

    pub fn can_start(&self) -> bool {
        self.startable().next().is_some()
    }

    /// Takes the job that `thread` is to run. Work that has begun goes first. After that comes the
    /// class with the fewest jobs running, so that a busy class does not delay a quiet one.
    pub fn start(&mut self, thread: Option<ThreadId>, now: Instant) -> Option<Started<T>> {
        let continuations_go_first = self.continuation_streak < LONGEST_STREAK;
        let index = self.startable().min_by_key(|&index| {
            let Class { waiting, concurrency } = &self.classes[index];
            let goes_second = (index == CONTINUATIONS) != continuations_go_first;
            (goes_second, concurrency.running(), waiting.oldest())
        })?;
        let class = &mut self.classes[index];
        let (arrival, job) = class.waiting.pop()?;
        let waited = now.saturating_duration_since(arrival.at);
        self.continuation_streak =
            if index == CONTINUATIONS { self.continuation_streak + 1 } else { 0 };
        class.concurrency.job_started();
        self.left_queue(index);
        let running = Running { class: index, since: now, thread, is_overdue: false };
        Some(Started { job, id: RunId(self.running.insert(running)), waited })
    }

    /// Ends a job, and returns how long it ran.
    pub fn finish(&mut self, id: RunId, now: Instant) -> Duration {
        let Running { class, since, is_overdue, .. } = self.running.remove(id.0);
        let took = now.saturating_duration_since(since);
        self.classes[class].concurrency.job_finished(took, is_overdue);
        took
    }

    fn needs_watching(&self, index: usize) -> bool {
        let Class { waiting, concurrency } = &self.classes[index];
        concurrency.needs_watching(!waiting.is_empty())
    }

    /// Whether a class's limit holds jobs back, so that only the monitor can let them start.
    pub fn holds_jobs_back(&self) -> bool {
        self.active.iter().any(|&index| !self.classes[index].concurrency.has_room())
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
        for (_, job) in self.running.iter_mut().filter(|(_, job)| !job.is_overdue) {
            let Class { waiting, concurrency } = &mut self.classes[job.class];
            if !waiting.is_empty() && !concurrency.has_room() {
                let age = now.saturating_duration_since(job.since);
                job.is_overdue = concurrency.mark_if_overdue(age);
            }
            let is_due =
                concurrency.needs_watching(!waiting.is_empty()) && concurrency.is_sample_due(now);
            if job.is_overdue || !is_due {
                continue;
            }
            match requests.iter_mut().find(|request| request.class == job.class) {
                Some(request) => request.threads.push(job.thread),
                None => {
                    requests.push(SampleRequest { class: job.class, threads: vec![job.thread] })
                }
            }
        }
        for SampleRequest { threads, .. } in &mut requests {
            let stride = threads.len().div_ceil(SAMPLE_SIZE);
            *threads = threads.iter().copied().step_by(stride).collect();
        }
        requests
    }

    pub fn apply_sample(&mut self, class: usize, sample: Sample, now: Instant) {
        let Class { waiting, concurrency } = &mut self.classes[class];
        concurrency.adjust(sample, !waiting.is_empty(), now);
    }

    /// Takes every job that waits.
    pub fn take_all(&mut self) -> Vec<T> {
        self.waiting = 0;
        let mut jobs = Vec::new();
        for index in self.active.drain(..) {
            let waiting = &mut self.classes[index].waiting;
            jobs.extend(std::iter::from_fn(|| waiting.pop()).map(|(_, job)| job));
        }
        jobs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTINUATION: JobKind = JobKind::Continuation { may_run_inline: false };

    fn new(class: usize) -> JobKind {
        JobKind::New { class, may_run_inline: false }
    }

    /// Starts jobs, and finishes none, until no more can start.
    fn start_all(queue: &mut JobQueue<char>, now: Instant) -> String {
        std::iter::from_fn(|| queue.start(None, now)).map(|started| started.job).collect()
    }

    #[test]
    fn work_that_has_begun_goes_first_but_does_not_shut_out_new_work() {
        let (mut queue, now) = (JobQueue::new(100), Instant::now());
        queue.push('n', new(0), now);
        (0..LONGEST_STREAK + 2).for_each(|_| _ = queue.push('c', CONTINUATION, now));
        assert_eq!(start_all(&mut queue, now), "c".repeat(LONGEST_STREAK) + "ncc");
    }

    #[test]
    fn a_class_at_its_limit_holds_back_no_other_class() {
        let (mut queue, now) = (JobQueue::new(1), Instant::now());
        for (job, class) in [('a', 0), ('b', 0), ('x', 1)] {
            queue.push(job, new(class), now);
        }
        assert_eq!(start_all(&mut queue, now), "ax");
        assert!(queue.holds_jobs_back());
    }

    #[test]
    fn a_full_queue_evicts_from_the_class_with_the_most_waiting_and_never_a_continuation() {
        let (mut queue, now) = (JobQueue::new(1), Instant::now());
        (0..5).for_each(|_| _ = queue.push('c', CONTINUATION, now));
        for (job, class) in [('x', 1), ('a', 0), ('b', 0), ('d', 0)] {
            queue.push(job, new(class), now);
        }
        assert_eq!(queue.evict_for(new(0)), None);
        assert_eq!(queue.evict_for(new(1)), Some('d'));
        assert_eq!(queue.evict_for(new(1)), None);
        assert_eq!(queue.waiting(), 3);
    }
}
