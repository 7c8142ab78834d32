//! Starts the threads that drive a runtime, and ends them.

use std::io;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::dispatch::Dispatcher;
use super::monitor;
use super::poller::Poller;
use super::runtime::Runtime;
use super::task::Task;
use crate::os::ThreadId;
use crate::sync::lock;

/// How long stopping waits for threads that are in no job. It allows for a very busy machine.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// How long stopping waits if a thread is in a job, which may never end.
const STOP_TIMEOUT_WITH_JOBS: Duration = Duration::from_millis(50);

pub(crate) struct ThreadSetup {
    pub name: &'static str,
    /// A runtime with one worker and no inline jobs leaves a monitor nothing to do.
    pub needs_monitor: bool,
    /// Called with what happened to a loop that can't go on, such as "panicked: …".
    pub on_failure: Box<dyn Fn(String) + Send + Sync>,
    /// Called when the pool needs another thread and can't have one.
    pub on_out_of_threads: Box<dyn Fn(&io::Error) + Send + Sync>,
}

/// The threads of one runtime. [`Threads::stop`] ends them.
pub(crate) struct Threads<T: Task> {
    dispatcher: Arc<Dispatcher<T>>,
    /// Disconnects when every loop has closed.
    loops_closed: Receiver<()>,
    /// Disconnects when the pool has stopped and every thread of it has ended.
    pool_ended: Receiver<()>,
    /// Taken after the pool's lock. Nothing is taken while it is held.
    pool_threads: Arc<Mutex<Vec<JoinHandle<()>>>>,
    monitor_thread: Mutex<Option<JoinHandle<()>>>,
}

impl<T: Task> Threads<T> {
    pub fn start(runtime: &Arc<Runtime<T>>, setup: ThreadSetup) -> io::Result<Self> {
        let ThreadSetup { name, needs_monitor, on_failure, on_out_of_threads } = setup;
        let (is_open, loops_closed) = crossbeam_channel::bounded(0);
        let mut listeners = runtime.listeners();
        let pollers = (runtime.loops().iter())
            .map(|_| Poller::new(std::mem::take(&mut listeners), is_open.clone()))
            .collect::<io::Result<_>>()?;
        drop(is_open);
        let (is_running, pool_ended) = crossbeam_channel::bounded(0);
        let threads = Self {
            dispatcher: Dispatcher::new(runtime.clone(), pollers, on_failure),
            loops_closed,
            pool_ended,
            pool_threads: Arc::default(),
            monitor_thread: Mutex::new(None),
        };

        let (dispatcher, handles) =
            (Arc::downgrade(&threads.dispatcher), threads.pool_threads.clone());
        let start_thread = move || {
            let dispatcher = dispatcher.upgrade().ok_or(io::ErrorKind::BrokenPipe)?;
            let is_running = is_running.clone();
            let spawned = thread::Builder::new().name(name.into()).spawn(move || {
                dispatcher.run_thread(ThreadId::current());
                drop(is_running);
            });
            let handle = spawned.inspect_err(&on_out_of_threads)?;
            let mut handles = lock(&handles);
            handles.retain(|handle| !handle.is_finished());
            handles.push(handle);
            Ok(())
        };
        let mut started = runtime.scheduler().pool.start(Box::new(start_thread));
        if started.is_ok() && needs_monitor {
            started = threads.start_monitor();
        }
        started.inspect_err(|_| threads.stop())?;
        Ok(threads)
    }

    fn start_monitor(&self) -> io::Result<()> {
        let runtime = self.dispatcher.runtime.clone();
        let builder = thread::Builder::new().name("lameduck-monitor".into());
        *lock(&self.monitor_thread) = Some(builder.spawn(move || monitor::run(&runtime))?);
        Ok(())
    }

    pub fn has_stopped(&self) -> bool {
        self.dispatcher.is_stopping()
    }

    /// Closes every listener and task, and ends the threads. A thread that is stuck in a job is left
    /// behind.
    pub fn stop(&self) {
        let is_first_call = self.dispatcher.begin_stop();
        if !lock(&self.pool_threads).is_empty() {
            let _closed_or_late = self.loops_closed.recv_timeout(STOP_TIMEOUT);
        }
        if !is_first_call {
            return;
        }

        // The monitor and the pool have been needed until now, for a loop whose thread was in a slow job.
        let scheduler = self.dispatcher.runtime.scheduler();
        let timeout =
            if scheduler.load().running > 0 { STOP_TIMEOUT_WITH_JOBS } else { STOP_TIMEOUT };
        scheduler.pool.stop();
        let mut threads = Vec::from_iter(lock(&self.monitor_thread).take());
        if self.pool_ended.recv_timeout(timeout) == Err(RecvTimeoutError::Disconnected) {
            threads.append(&mut lock(&self.pool_threads));
        }
        threads.into_iter().for_each(|thread| _ = thread.join());
    }
}
