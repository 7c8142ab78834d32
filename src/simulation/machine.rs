//! Plays the threads of one server: those that poll, the workers and the monitor.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use crate::connection::Connection;
use crate::os::Readiness;
use crate::runtime::Task;
use crate::runtime::threadless::lock_step::LockStep;
use crate::runtime::threadless::{Begun, Run, Threadless};
use crate::server::Frontend;

/// The server counts as spinning after this many steps with no passing of time.
pub(super) const MOST_STEPS: usize = 200_000;

/// The monitor's tick, and a longer one for when its samples change nothing, which saves time here.
const TICK: Duration = Duration::from_millis(1);
const CALM_TICK: Duration = Duration::from_millis(10);

type Output = <Connection as Task>::Output;

/// The virtual time that a job takes.
#[derive(Clone, Copy)]
pub(crate) enum Cost {
    Blocking(Duration),
    Computing(Duration),
}

thread_local! {
    static COST: Cell<Option<Cost>> = const { Cell::new(None) };
}

/// A handler or a reader calls this in place of sleeping or computing. Its result is then held back
/// for that long.
pub(crate) fn spend(cost: Cost) {
    COST.set(Some(cost));
}

pub(super) struct Machine {
    pub now: Instant,
    frontend: Frontend,
    cpus: usize,
    /// `None` once the server has stopped.
    threads: Option<Threadless<Connection>>,
    /// The jobs that take time, by their end and their number.
    running: BTreeMap<(Instant, u32), (Run, Output)>,
    /// The numbers of those that compute.
    computing: Vec<u32>,
    /// When the monitor notices each of those that is inline, and its key in `running`.
    take_overs: Vec<(Instant, (Instant, u32))>,
    /// The jobs that wait for their clients.
    piped: Vec<(Run, LockStep<Output>)>,
    next_sample: Option<Instant>,
}

impl Machine {
    pub fn new(frontend: Frontend, cpus: usize, now: Instant) -> Self {
        Self {
            now,
            threads: Some(Threadless::new(frontend.runtime.clone(), now)),
            frontend,
            cpus,
            running: BTreeMap::new(),
            computing: Vec::new(),
            take_overs: Vec::new(),
            piped: Vec::new(),
            next_sample: None,
        }
    }

    pub fn report(&mut self, descriptor: RawFd, readiness: Readiness) {
        if let Some(threads) = &mut self.threads {
            threads.report(descriptor, readiness);
        }
    }

    /// Does all that is due now. Returns whether there was anything.
    pub fn settle(&mut self) -> bool {
        let steps = (0..MOST_STEPS).take_while(|_| self.threads.is_some() && self.step()).count();
        assert!(steps < MOST_STEPS, "the server spins");
        steps > 0
    }

    /// Like [`Self::settle`], for a caller that would have waited for each loop to be free.
    pub fn catch_up(&mut self) {
        self.settle();
        while self.threads.is_some() && !self.take_overs.is_empty() {
            self.take_overs.iter_mut().for_each(|(at, _)| *at = self.now);
            self.settle();
        }
    }

    /// When something is due next, even if no event comes.
    pub fn next_step(&self) -> Option<Instant> {
        let threads = self.threads.as_ref()?;
        let rounds = self.loops().filter_map(|index| threads.next_round(index, self.now));
        let first_end = self.running.keys().next().map(|(end, _)| *end);
        let take_overs = self.take_overs.iter().map(|(at, _)| *at);
        rounds.chain(first_end).chain(take_overs).chain(self.next_sample).min()
    }

    /// Closes every listener and connection, and so ends the jobs that wait for one.
    pub fn stop(&mut self) {
        if let Some(threads) = self.threads.take() {
            threads.stop();
            self.piped.drain(..).for_each(|(_, mut job)| while job.resume() {});
        }
    }

    fn loops(&self) -> std::ops::Range<usize> {
        0..self.frontend.runtime.loops().len()
    }

    fn threads(&mut self) -> &mut Threadless<Connection> {
        self.threads.as_mut().expect("a server that has stopped takes no step")
    }

    fn step(&mut self) -> bool {
        self.start_job()
            || self.poll()
            || self.end_job()
            || self.resume_piped_job()
            || self.take_over()
            || self.sample()
    }

    fn start_job(&mut self) -> bool {
        let now = self.now;
        let begun = self.threads().start_job(now);
        let has_started = begun.is_some();
        self.run(begun);
        has_started
    }

    fn poll(&mut self) -> bool {
        let (now, mut loops, threads) = (self.now, self.loops(), self.threads());
        let Some(index) = loops.find(|&index| threads.next_round(index, now) == Some(now)) else {
            return false;
        };
        let begun = threads.round(index, now);
        self.run(begun);
        true
    }

    fn end_job(&mut self) -> bool {
        let Some(first) = self.running.first_entry().filter(|it| it.key().0 <= self.now) else {
            return false;
        };
        let (key, (run, output)) = first.remove_entry();
        self.computing.retain(|&number| number != run.number);
        self.take_overs.retain(|(_, other)| *other != key);
        self.finish(run, output);
        true
    }

    fn resume_piped_job(&mut self) -> bool {
        let moved = self.piped.iter_mut().position(|(_, job)| job.has_ended() || job.resume());
        if let Some(index) = moved.filter(|&index| self.piped[index].1.has_ended()) {
            let (run, job) = self.piped.remove(index);
            self.finish(run, job.output());
        }
        moved.is_some()
    }

    fn take_over(&mut self) -> bool {
        let Some(index) = self.take_overs.iter().position(|(at, _)| *at <= self.now) else {
            return false;
        };
        let (run, _) = &self.running[&self.take_overs.remove(index).1];
        let begun = self.threads.as_mut().and_then(|threads| threads.take_role(run, self.now));
        self.run(begun);
        true
    }

    fn sample(&mut self) -> bool {
        let now = self.now;
        let Some(threads) = self.threads.as_ref().filter(|threads| threads.needs_sampling()) else {
            self.next_sample = None;
            return false;
        };
        if now < *self.next_sample.get_or_insert(now + TICK) {
            return false;
        }
        threads.sample(|number| self.computing.contains(&number), now);
        self.next_sample = Some(now + if self.start_job() { TICK } else { CALM_TICK });
        true
    }

    fn finish(&mut self, run: Run, output: Output) {
        let now = self.now;
        let next = self.threads().finish(run, output, now);
        self.run(next);
    }

    /// Runs a job, and the inline jobs that follow it in its round, until one takes time.
    fn run(&mut self, mut next: Option<Begun<Connection>>) {
        let now = self.now;
        while let Some(Begun { job, waited, run }) = next.take() {
            if job.1.has_pipe(&self.frontend.site) {
                assert!(!run.is_inline(), "a job that waits for its client holds up a loop");
                let runtime = self.frontend.runtime.clone();
                return self.piped.push((run, LockStep::start(move || runtime.run(job, waited))));
            }
            let output = self.frontend.runtime.run(job, waited);
            let time = match COST.take() {
                None => {
                    next = self.threads().finish(run, output, now);
                    continue;
                }
                Some(Cost::Blocking(time)) => time,
                Some(Cost::Computing(time)) => {
                    self.computing.push(run.number);
                    time * self.computing.len().max(self.cpus) as u32 / self.cpus as u32
                }
            };
            let key = (now + time, run.number);
            if run.is_inline() {
                self.take_overs.push((now + TICK * (1 + run.number % 8), key));
            }
            self.running.insert(key, (run, output));
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.stop();
    }
}
