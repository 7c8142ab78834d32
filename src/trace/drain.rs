//! Passes what happens in a drain to a thread that makes the spans. A subscriber can block or panic
//! as a logger can, and must not stop the drain or a hook.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use super::spans::{Spans, Task, TaskKind};
use crate::lifecycle::{Observer, Phase, Report, Transition};
use crate::logging::{BackgroundQueue, warn};
use crate::sync::lock;

/// The most changes that wait for the subscriber. A GoAway notice makes three.
const CAPACITY: usize = 16 * 1024;

/// The drain of one lifecycle, as one trace.
#[derive(Default)]
pub(crate) struct DrainTrace {
    /// It exists from the start of the drain to its end. The lock is held only to clone it.
    pub(super) queue: Mutex<Option<Arc<BackgroundQueue>>>,
    /// Only the queue's thread takes this lock.
    pub(super) spans: Arc<Mutex<Spans>>,
    /// Only a source of unique numbers, so relaxed ordering is enough.
    tasks_begun: AtomicUsize,
    #[cfg(feature = "fleet")]
    pub(super) propagation: Mutex<super::calls::Propagation>,
}

impl Observer for DrainTrace {
    fn transition(&self, transition: Transition) {
        if let Transition::Draining(cause) = transition {
            *lock(&self.queue) = Some(Arc::new(BackgroundQueue::new("lameduck-trace", CAPACITY)));
            self.push(move |spans| spans.begin(cause.name()));
        }
    }

    fn step_began(&self, step: Phase, _: Instant) {
        self.push(move |spans| spans.begin_step(step));
    }

    fn step_ended(&self, is_cut: bool, report: &Report) {
        let (requests, last) = (report.requests, report.last_request());
        self.push(move |spans| spans.end_step(is_cut, requests, last));
    }

    fn hook_began(&self, name: &str) {
        let _ = self.begin_task(TaskKind::Hook { name: name.into() });
    }

    fn hook_ended(&self, fault: Option<&str>) {
        let (thread, fault) = (thread::current().id(), fault.map(String::from));
        self.push(move |spans| spans.end_hook(thread, fault.as_deref()));
    }

    /// Closes the root, and waits until the subscriber has seen that, or until `deadline`.
    fn flush(&self, report: &Report, deadline: Instant) {
        let abandoned = Vec::from_iter(report.abandoned()).join(", ");
        let fault = (!report.is_clean()).then(|| format!("abandoned {abandoned}"));
        let Some(queue) = lock(&self.queue).take() else { return };
        let spans = self.spans.clone();
        queue.call(deadline, move || lock(&spans).end(fault.as_deref()));
        let dropped = queue.take_dropped();
        if dropped > 0 {
            warn!("the drain's trace lacks {dropped} events; the subscriber is slow");
        }
    }
}

impl DrainTrace {
    pub(super) fn begin_task(&self, kind: TaskKind) -> Task {
        let task = Task(self.tasks_begun.fetch_add(1, Ordering::Relaxed));
        let thread = thread::current().id();
        self.push(move |spans| spans.begin_task(task, kind, thread));
        task
    }

    pub(super) fn push(&self, change: impl FnOnce(&mut Spans) + Send + 'static) {
        let Some(queue) = lock(&self.queue).clone() else { return };
        let spans = self.spans.clone();
        queue.push(move || change(&mut lock(&spans)));
    }
}
