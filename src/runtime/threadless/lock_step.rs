//! Runs a job that blocks on a thread of its own, but only while its caller waits. So one thread runs
//! at a time, and a run is the same each time.

use std::cell::OnceCell;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

/// Says whether a job is still blocked. Any thread can ask.
type IsBlocked = Box<dyn Fn() -> bool + Send>;

thread_local! {
    /// On a job's thread: where it says that it blocks, and where it is told to go on.
    static CALLER: OnceCell<(Sender<IsBlocked>, Receiver<()>)> = const { OnceCell::new() };
}

pub(crate) struct LockStep<T> {
    thread: JoinHandle<T>,
    blocks: Receiver<IsBlocked>,
    resume: Sender<()>,
    /// `None` once the job has ended.
    is_blocked: Option<IsBlocked>,
}

impl<T: Send + 'static> LockStep<T> {
    /// Runs `job` until it blocks or ends.
    pub fn start(job: impl FnOnce() -> T + Send + 'static) -> Self {
        let ((has_blocked, blocks), (resume, resumptions)) = (channel(), channel());
        // The sender is dropped when the thread ends, which is how its caller learns of that.
        let thread = thread::spawn(move || {
            CALLER.with(|caller| _ = caller.set((has_blocked, resumptions)));
            job()
        });
        Self { is_blocked: blocks.recv().ok(), thread, blocks, resume }
    }

    /// Lets the job run on, if it can, until it blocks again or ends. Returns whether it ran.
    pub fn resume(&mut self) -> bool {
        let can_run = self.is_blocked.as_ref().is_some_and(|is_blocked| !is_blocked());
        if can_run {
            self.resume.send(()).expect("a blocked job waits for this");
            self.is_blocked = self.blocks.recv().ok();
        }
        can_run
    }

    pub fn has_ended(&self) -> bool {
        self.is_blocked.is_none()
    }

    /// The output of a job that has ended.
    pub fn output(self) -> T {
        self.thread.join().expect("a job catches its panics")
    }
}

/// Call this before a wait. In lock-step it returns once there is nothing to wait for, and on any
/// other thread it does nothing.
pub(crate) fn yield_while(is_blocked: impl Fn() -> bool + Send + 'static) {
    CALLER.with(|caller| {
        if let Some((has_blocked, resumptions)) = caller.get()
            && is_blocked()
            && has_blocked.send(Box::new(is_blocked)).is_ok()
        {
            let _ = resumptions.recv();
        }
    });
}
