//! Starts the threads of a runtime, and ends them.

use std::io;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::Receiver;

use super::connection::Connection;
use super::dispatch::{Dispatcher, OpenPoller};
use super::event_loop::EventLoop;
use super::job::Job;
use super::monitor;
use super::poller::{Acceptor, Poller};
use super::primitives::atomic::AtomicBool;
use super::primitives::atomic::Ordering::SeqCst;
use super::primitives::{Mutex, lock};
use super::scheduler::{Polls, Scheduler};
use crate::os;

/// How long stopping waits for threads that are in no job. It allows for a very busy machine.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// How long stopping waits if a thread is in a job, which may never end.
const STOP_TIMEOUT_WITH_JOBS: Duration = Duration::from_millis(50);

/// What a runtime is made from.
pub(crate) struct RuntimeSetup<C: Connection> {
    pub thread_name: &'static str,
    pub scheduler: Arc<Scheduler<C::Job>>,
    pub polls: Polls,
    /// One for each loop.
    pub contexts: Vec<C::Context>,
    pub acceptors: Vec<Box<dyn Acceptor<C>>>,
    pub environment: Arc<<C::Job as Job>::Environment>,
    /// A runtime with one worker and no inline jobs leaves a monitor nothing to do.
    pub needs_monitor: bool,
    /// Called with what happened to a loop that can't go on, such as "panicked: …".
    pub on_failure: Box<dyn Fn(String) + Send + Sync>,
    /// Called when the pool needs another thread and can't have one.
    pub on_out_of_threads: Box<dyn Fn(&io::Error) + Send + Sync>,
}

/// Event loops and a pool, running. [`Runtime::stop`] ends them.
pub(crate) struct Runtime<C: Connection> {
    dispatcher: Arc<Dispatcher<C>>,
    /// Disconnects when every loop has closed.
    loops_closed: Receiver<()>,
    /// Taken after the pool's lock. Nothing is taken while it is held.
    pool_threads: Arc<Mutex<Vec<JoinHandle<()>>>>,
    monitor_thread: Mutex<Option<JoinHandle<()>>>,
    monitor_must_end: Arc<AtomicBool>,
}

impl<C: Connection> Runtime<C> {
    pub fn start(setup: RuntimeSetup<C>) -> io::Result<Self> {
        let RuntimeSetup { scheduler, mut acceptors, thread_name, .. } = setup;
        let (is_open, loops_closed) = crossbeam_channel::bounded(0);
        let mut pollers = Vec::new();
        for poll in setup.polls.0 {
            let poller = Poller::new(poll, std::mem::take(&mut acceptors))?;
            pollers.push(Mutex::new(Some(OpenPoller { poller, _is_open: is_open.clone() })));
        }
        drop(is_open);
        let loops = (setup.contexts.into_iter().enumerate())
            .map(|(index, context)| EventLoop::new(index, context, &scheduler))
            .collect();
        let runtime = Self {
            dispatcher: Arc::new(Dispatcher {
                scheduler,
                loops,
                pollers,
                environment: setup.environment,
                is_stopping: AtomicBool::new(false),
                on_failure: setup.on_failure,
            }),
            loops_closed,
            pool_threads: Arc::default(),
            monitor_thread: Mutex::new(None),
            monitor_must_end: Arc::default(),
        };

        let (dispatcher, handles) =
            (Arc::downgrade(&runtime.dispatcher), runtime.pool_threads.clone());
        let start_thread = Box::new(move || {
            start_pool_thread(thread_name, &dispatcher, &handles)
                .inspect_err(|error| (setup.on_out_of_threads)(error))
        });
        let mut started = runtime.dispatcher.scheduler.pool.start(start_thread);
        if started.is_ok() && setup.needs_monitor {
            started = runtime.start_monitor();
        }
        started.inspect_err(|_| runtime.stop())?;
        Ok(runtime)
    }

    fn start_monitor(&self) -> io::Result<()> {
        let (dispatcher, must_end) = (self.dispatcher.clone(), self.monitor_must_end.clone());
        let builder = thread::Builder::new().name("lameduck-monitor".into());
        let thread = builder.spawn(move || monitor::run(&dispatcher, &must_end))?;
        *lock(&self.monitor_thread) = Some(thread);
        Ok(())
    }

    pub fn loops(&self) -> &[EventLoop<C>] {
        &self.dispatcher.loops
    }

    pub fn scheduler(&self) -> &Scheduler<C::Job> {
        &self.dispatcher.scheduler
    }

    pub fn has_stopped(&self) -> bool {
        self.dispatcher.is_stopping.load(SeqCst)
    }

    /// Closes every listener and connection, and ends the threads. A thread that is stuck in a job is
    /// left behind.
    pub fn stop(&self) {
        let scheduler = self.scheduler();
        let is_first_call = !self.dispatcher.is_stopping.swap(true, SeqCst);
        scheduler.mailboxes.iter().for_each(|mailbox| mailbox.wake_loop());
        if !lock(&self.pool_threads).is_empty() {
            let _closed_or_late = self.loops_closed.recv_timeout(STOP_TIMEOUT);
        }
        if !is_first_call {
            return;
        }

        // The monitor has been needed until now, for a loop whose thread was in a slow job.
        self.monitor_must_end.store(true, SeqCst);
        scheduler.pool.monitor_alarm.ring();
        let mut threads = Vec::from_iter(lock(&self.monitor_thread).take());
        let timeout =
            if scheduler.load().running > 0 { STOP_TIMEOUT_WITH_JOBS } else { STOP_TIMEOUT };
        scheduler.pool.tell_threads_to_end();
        if scheduler.pool.await_threads(timeout) {
            threads.append(&mut lock(&self.pool_threads));
        }
        threads.into_iter().for_each(|thread| _ = thread.join());
    }
}

fn start_pool_thread<C: Connection>(
    name: &str,
    dispatcher: &Weak<Dispatcher<C>>,
    handles: &Mutex<Vec<JoinHandle<()>>>,
) -> io::Result<()> {
    let dispatcher = dispatcher.upgrade().ok_or(io::ErrorKind::BrokenPipe)?;
    let mut handles = lock(handles);
    handles.retain(|handle| !handle.is_finished());
    // The permanent threads are required, so only further ones are checked.
    if handles.len() >= 2 * dispatcher.loops.len() {
        os::check_address_space_for_thread()?;
    }
    handles.push(thread::Builder::new().name(name.into()).spawn(move || dispatcher.run_thread())?);
    Ok(())
}
