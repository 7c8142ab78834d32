//! What each thread of the pool does: it polls an event loop, or it runs a job.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::event_loop::{RoleLost, Round};
use super::job_queue::Started;
use super::poller::Poller;
use super::pool::Duty;
use super::primitives::atomic::AtomicBool;
use super::primitives::atomic::Ordering::SeqCst;
use super::primitives::{Mutex, lock};
use super::runtime::Runtime;
use super::task::Task;
use crate::os::ThreadId;
use crate::sync::catch_panic;

/// Everything that the threads of one runtime work on.
pub(super) struct Dispatcher<T: Task> {
    pub runtime: Arc<Runtime<T>>,
    /// For each loop, its poller until it closes. It is the first lock in the order.
    pollers: Vec<Mutex<Option<Poller>>>,
    /// Set before each loop is asked for a round, and read after each round.
    is_stopping: AtomicBool,
    on_failure: Box<dyn Fn(String) + Send + Sync>,
}

impl<T: Task> Dispatcher<T> {
    pub fn new(
        runtime: Arc<Runtime<T>>,
        pollers: Vec<Poller>,
        on_failure: Box<dyn Fn(String) + Send + Sync>,
    ) -> Arc<Self> {
        let pollers = pollers.into_iter().map(|poller| Mutex::new(Some(poller))).collect();
        Arc::new(Self { runtime, pollers, is_stopping: AtomicBool::new(false), on_failure })
    }

    /// The whole life of one thread.
    pub fn run_thread(&self, thread_id: Option<ThreadId>) {
        let (runtime, mut is_first_call) = (&self.runtime, true);
        let pool = &runtime.scheduler().pool;
        while let Some(duty) = pool.await_duty(thread_id, is_first_call, Instant::now) {
            is_first_call = false;
            let outcome = match duty {
                Duty::Poll(index) => catch_panic(|| self.hold_role(index))
                    .and_then(|result| result.map_err(|error| format!("failed: {error}")))
                    .inspect_err(|_| self.close_loop(index)),
                Duty::Run(Started { job, id, waited }) => catch_panic(|| {
                    let (job, receipt) = Runtime::begin_job(job, id);
                    let output = runtime.run(job, waited);
                    runtime.finish_job(receipt, output, Instant::now());
                }),
            };
            outcome.unwrap_or_else(&self.on_failure);
        }
    }

    /// Polls a loop and serves its tasks, until the runtime stops or the role is taken away.
    fn hold_role(&self, index: usize) -> io::Result<()> {
        let event_loop = &self.runtime.loops()[index];
        let mut round = event_loop.take_role(Instant::now());
        loop {
            let mut inline_job = event_loop.give_turns(&mut round);
            while let Some(job) = inline_job {
                let start = round.times_inline_job().then(Instant::now);
                let output = self.runtime.run(job, Duration::ZERO);
                let took = start.map(|start| {
                    round.now = Instant::now();
                    round.now - start
                });
                match event_loop.finish_inline(&mut round, output, took) {
                    Ok(next) => inline_job = next,
                    Err(RoleLost(output)) => {
                        event_loop.finish_without_role(round, output, Instant::now());
                        return Ok(());
                    }
                }
            }
            if self.is_stopping() {
                self.close_loop(index);
                return Ok(());
            }
            round = self.poll(index, round.now)?;
        }
    }

    /// Sleeps until something is to be done, and begins the next round.
    fn poll(&self, index: usize, last_round: Instant) -> io::Result<Round> {
        let mut poller = lock(&self.pollers[index]);
        let poller = poller.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        let watch = |descriptor, token| poller.watch(descriptor, token);
        let unwatch = |descriptor| poller.unwatch(descriptor);
        let due = self.runtime.prepare_to_poll(index, watch, unwatch, poller.waker(), last_round);
        poller.poll(due.map(|due| due.saturating_duration_since(Instant::now())))?;
        let unwatch = |descriptor| poller.unwatch(descriptor);
        Ok(self.runtime.begin_round(index, poller.events(), unwatch, Instant::now()))
    }

    fn close_loop(&self, index: usize) {
        // It is dropped last, because that tells whoever stops the runtime that the loop has closed.
        let poller = lock(&self.pollers[index]).take();
        self.runtime.close_loop(index);
        drop(poller);
    }

    /// Tells every loop to close. Returns false if that has been done before.
    pub fn begin_stop(&self) -> bool {
        let is_first_call = !self.is_stopping.swap(true, SeqCst);
        self.runtime.loops().iter().for_each(|event_loop| event_loop.mailbox().ask_for_round());
        is_first_call
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }
}
