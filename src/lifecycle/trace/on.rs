//! Passes what happens in a drain to a thread that makes the spans. A subscriber can block or panic
//! as a logger can, and must not stop the drain or a hook.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::spans::{Spans, Task, TaskKind};
use crate::lifecycle::report::Report;
use crate::lifecycle::state::Step;
use crate::logging::BackgroundQueue;
use crate::sync::lock;

/// The most changes that wait for the subscriber. A GoAway notice makes three.
const CAPACITY: usize = 16 * 1024;

#[derive(Default)]
pub(crate) struct Trace {
    /// It exists from the start of the drain to its end. The lock is held only to clone it.
    queue: Mutex<Option<Arc<BackgroundQueue>>>,
    /// Only the queue's thread takes this lock.
    spans: Arc<Mutex<Spans>>,
    /// Only a source of unique numbers, so relaxed ordering is enough.
    tasks_begun: AtomicUsize,
    #[cfg(feature = "fleet")]
    propagation: Mutex<calls::Propagation>,
}

impl Trace {
    pub fn begin(&self, cause: &'static str) {
        *lock(&self.queue) = Some(Arc::new(BackgroundQueue::new("lameduck-trace", CAPACITY)));
        self.push(move |spans| spans.begin(cause));
    }

    pub fn begin_step(&self, step: Step) {
        self.push(move |spans| spans.begin_step(step));
    }

    /// `requests` have come during the drain, the `last` of them this long after its start.
    pub fn end_step(&self, is_cut: bool, requests: u32, last: Option<Duration>) {
        self.push(move |spans| spans.end_step(is_cut, requests, last));
    }

    /// Closes the root, and waits until the subscriber has seen that, or until `deadline`.
    pub fn end(&self, report: &Report, deadline: Instant) {
        let fault =
            (!report.is_clean()).then(|| format!("abandoned {}", report.abandoned.join(", ")));
        let Some(queue) = lock(&self.queue).take() else { return };
        let spans = self.spans.clone();
        queue.call(deadline, move || lock(&spans).end(fault.as_deref()));
        let dropped = queue.take_dropped();
        if dropped > 0 {
            crate::logging::warn!(
                "the drain's trace lacks {dropped} events; the subscriber is slow"
            );
        }
    }

    /// For a hook that this thread is about to run.
    pub fn begin_hook(&self, name: &str) -> Task {
        self.begin_task(TaskKind::Hook { name: name.into() })
    }

    pub fn end_task(&self, task: Task, fault: Option<&str>) {
        let fault = fault.map(String::from);
        self.push(move |spans| spans.end_task(task, fault.as_deref()));
    }

    fn begin_task(&self, kind: TaskKind) -> Task {
        let task = Task(self.tasks_begun.fetch_add(1, Ordering::Relaxed));
        let thread = thread::current().id();
        self.push(move |spans| spans.begin_task(task, kind, thread));
        task
    }

    fn push(&self, change: impl FnOnce(&mut Spans) + Send + 'static) {
        let Some(queue) = lock(&self.queue).clone() else { return };
        let spans = self.spans.clone();
        queue.push(move || change(&mut lock(&spans)));
    }
}

/// The spans of the calls that a fleet's provider makes when it announces, and how their trace
/// reaches the other end.
#[cfg(feature = "fleet")]
mod calls {
    use std::net::SocketAddr;
    use std::sync::Arc;
    use std::time::{Duration, Instant};

    use super::{Task, TaskKind, Trace};
    use crate::logging::warn;
    use crate::sync::{catch_panic, lock};

    /// The longest that a notice waits for its span. It is then sent without a `traceparent`.
    const SPAN_TIMEOUT: Duration = Duration::from_secs(1);

    type Tracer = Arc<dyn Fn() -> Option<String> + Send + Sync>;

    #[derive(Default)]
    pub(super) struct Propagation {
        tracer: Option<Tracer>,
        /// The id of the trace, where no tracer gives one.
        trace_id: Option<String>,
    }

    impl Trace {
        pub fn set_tracer(&self, tracer: Tracer) {
            // The former one is the user's code, and is dropped outside the lock.
            let _former = lock(&self.propagation).tracer.replace(tracer);
        }

        pub fn begin_deregistration(&self, service: &str) -> Task {
            self.begin_task(TaskKind::Deregistration { service: service.into() })
        }

        pub fn begin_notice(&self, consumer: SocketAddr, provider: SocketAddr) -> Task {
            self.begin_task(TaskKind::Notice { consumer, provider })
        }

        /// The header that makes the receiver's span a child of `task`.
        pub fn traceparent(&self, task: Task) -> Option<String> {
            let queue = lock(&self.queue).clone()?;
            let (spans, random) = (self.spans.clone(), self.random_traceparent());
            let tracer = lock(&self.propagation).tracer.clone();
            queue.call(Instant::now() + SPAN_TIMEOUT, move || {
                let span = lock(&spans).task(task)?.clone();
                // A fault in the tracer must not cost a consumer its notice.
                let given = tracer.and_then(|tracer| {
                    let outcome = catch_panic(|| span.in_scope(&*tracer));
                    outcome
                        .inspect_err(|panic| warn!("the tracer {}", panic.escape_debug()))
                        .ok()?
                });
                let given = given.filter(|text| text.bytes().all(|byte| byte.is_ascii_graphic()));
                let traceparent = given.or(random)?;
                span.record("traceparent", &traceparent);
                Some(traceparent)
            })?
        }

        /// Marked as sampled, since the receiver's tracer would otherwise drop its span.
        fn random_traceparent(&self) -> Option<String> {
            let id = || getrandom::u64().ok().map(|bits| format!("{bits:016x}"));
            let (fresh, span_id) = (id()? + &id()?, id()?);
            let mut propagation = lock(&self.propagation);
            Some(format!("00-{}-{span_id}-01", propagation.trace_id.get_or_insert(fresh)))
        }
    }
}
