//! The spans of the calls that a fleet's provider makes when it announces, and how their trace
//! reaches the other end.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::drain::DrainTrace;
use super::spans::{Task, TaskKind};
use crate::lifecycle::Lifecycle;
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

impl Lifecycle {
    /// Lets the app's tracer give the W3C `traceparent` of each GoAway call, so that the consumer's
    /// span can join the drain's trace. Needs the features `fleet` and `tracing`.
    ///
    /// `tracer` runs with the call's span as the current one. Without it, or if it returns `None`,
    /// the ids are random. Either way the spans at both ends have a field `traceparent`.
    pub fn traceparent_from(&self, tracer: impl Fn() -> Option<String> + Send + Sync + 'static) {
        // The former one is the user's code, and is dropped outside the lock.
        let _former = lock(&self.trace().propagation).tracer.replace(Arc::new(tracer));
    }

    pub(crate) fn trace(&self) -> &DrainTrace {
        self.observer()
    }
}

impl DrainTrace {
    pub fn end_task(&self, task: Task, fault: Option<&str>) {
        let fault = fault.map(String::from);
        self.push(move |spans| spans.end_task(task, fault.as_deref()));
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
                outcome.inspect_err(|panic| warn!("the tracer {}", panic.escape_debug())).ok()?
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
