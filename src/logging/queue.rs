//! A bounded queue of calls into code that may block or panic, and the thread that makes them.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, bounded};

use crate::sync::{catch_panic, lock};

type Call = Box<dyn FnOnce() + Send>;

/// Makes calls in order on a thread of its own. The thread starts with the first call, and ends
/// when the queue has been dropped and emptied.
pub(crate) struct BackgroundQueue {
    thread_name: &'static str,
    sender: Sender<Call>,
    /// The receiving end, until a thread has started with it. No other lock is taken under this.
    unstarted: Mutex<Option<Receiver<Call>>>,
    /// Only a count, so relaxed ordering is enough.
    dropped: AtomicUsize,
}

impl BackgroundQueue {
    pub fn new(thread_name: &'static str, capacity: usize) -> Self {
        let (sender, receiver) = bounded(capacity);
        let unstarted = Mutex::new(Some(receiver));
        Self { thread_name, sender, unstarted, dropped: AtomicUsize::new(0) }
    }

    /// Queues `call` and returns at once. If the queue is full, the call is dropped and counted,
    /// and this returns false.
    pub fn push(&self, call: impl FnOnce() + Send + 'static) -> bool {
        let is_queued = self.sender.try_send(Box::new(call)).is_ok();
        if !is_queued {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
        self.start_thread();
        is_queued
    }

    /// Makes `call` after those that are queued, and returns its result. Returns `None` if it
    /// panics, or has not ended by `deadline`.
    pub fn call<T: Send + 'static>(
        &self,
        deadline: Instant,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        self.start_thread();
        let (reply, result) = bounded(1);
        self.sender.send_deadline(Box::new(move || _ = reply.send(call())), deadline).ok()?;
        result.recv_deadline(deadline).ok()
    }

    /// Returns how many calls were dropped since this was last asked.
    pub fn take_dropped(&self) -> usize {
        self.dropped.swap(0, Ordering::Relaxed)
    }

    /// If the process is out of threads, the calls stay queued and the next one tries again.
    fn start_thread(&self) {
        let mut unstarted = lock(&self.unstarted);
        let Some(calls) = unstarted.clone() else { return };
        let builder = thread::Builder::new().name(self.thread_name.into());
        // There is nowhere to report a panic of the logger.
        if builder.spawn(move || calls.iter().for_each(|call| _ = catch_panic(call))).is_ok() {
            *unstarted = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn in_a_minute() -> Instant {
        Instant::now() + Duration::from_secs(60)
    }

    #[test]
    fn a_blocked_call_blocks_no_caller_and_what_does_not_fit_is_counted() {
        let queue = BackgroundQueue::new("test", 2);
        let (release, blocked) = bounded::<()>(0);
        let (made, calls) = bounded(10);
        queue.push(move || _ = blocked.iter().count());
        release.send(()).unwrap();
        for number in 0..5 {
            let made = made.clone();
            queue.push(move || made.send(number).unwrap());
        }
        assert_eq!(queue.call(Instant::now(), || ()), None);

        drop(release);
        assert_eq!(queue.call(in_a_minute(), || 7), Some(7));
        assert_eq!(Vec::from_iter(calls.try_iter()), [0, 1]);
        assert_eq!([queue.take_dropped(), queue.take_dropped()], [3, 0]);
    }

    #[test]
    fn a_call_that_panics_stops_no_other() {
        let queue = BackgroundQueue::new("test", 2);
        queue.push(|| std::panic::resume_unwind(Box::new("on purpose")));
        assert_eq!(queue.call(in_a_minute(), || 7), Some(7));
    }
}
