//! The open spans of a drain. Every call here may call the subscriber.
//!
//! A subscriber exports a span when it closes, and it closes only after its children and after the
//! last thread has left it. So every span is owned here, and none is entered around code that could
//! hang. Otherwise one stuck hook would cost the trace its root, in the very drain that needs it.
//!
//! Fields that begin with `otel.` are those that `tracing-opentelemetry` reads.

use std::collections::BTreeMap;
use std::thread::ThreadId;
use std::time::Duration;

use tracing::Span;
use tracing::field::Empty;

use crate::lifecycle::Phase;

/// A span that [`close`] can mark as failed.
macro_rules! span {
    ($parent:expr, $name:literal $(, $($fields:tt)+)?) => {
        tracing::info_span!(
            target: "lameduck::drain", parent: $parent, $name,
            error = Empty, otel.status_code = Empty $(, $($fields)+)?
        )
    };
}

/// A span inside a step. It lasts until it is ended, or until the step is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[must_use]
pub(crate) struct Task(pub(super) usize);

pub(super) enum TaskKind {
    Hook {
        name: String,
    },
    #[cfg(feature = "fleet")]
    Deregistration {
        service: String,
    },
    #[cfg(feature = "fleet")]
    Notice {
        consumer: std::net::SocketAddr,
        provider: std::net::SocketAddr,
    },
}

#[derive(Default)]
pub(super) struct Spans {
    root: Option<Span>,
    step: Option<Span>,
    /// What is open inside the step, each after its parent. A hook has the thread that it runs on.
    tasks: BTreeMap<Task, (Span, Option<ThreadId>)>,
}

impl Spans {
    pub fn begin(&mut self, cause: &str) {
        self.root = Some(span!(None, "drain", cause));
    }

    pub fn begin_step(&mut self, step: Phase) {
        let Some(root) = &self.root else { return };
        self.step = match step {
            Phase::Announce => Some(span!(root, "announce")),
            Phase::KeepServing => {
                Some(span!(root, "keep serving", requests = Empty, last_request_ms = Empty))
            }
            Phase::StopAccepting => Some(span!(root, "stop accepting")),
            Phase::Finish => Some(span!(root, "finish")),
            Phase::CleanUp => Some(span!(root, "clean up")),
            _ => None,
        };
    }

    pub fn end_step(&mut self, is_cut: bool, requests: u32, last_request: Option<Duration>) {
        for (span, _) in std::mem::take(&mut self.tasks).into_values().rev() {
            close(span, Some("was still running when its step ended"));
        }
        if let Some(step) = self.step.take() {
            // Only the step that waits for requests has these fields.
            step.record("requests", requests);
            step.record("last_request_ms", last_request.map(|at| at.as_millis() as i64));
            close(step, is_cut.then_some("was cut short"));
        }
    }

    pub fn end(&mut self, fault: Option<&str>) {
        if let Some(root) = self.root.take() {
            close(root, fault);
        }
    }

    /// The task's parent is the hook that `thread` runs, or else the step.
    pub fn begin_task(&mut self, task: Task, kind: TaskKind, thread: ThreadId) {
        let hook = self.hook_on(thread).and_then(|hook| self.task(hook));
        let Some(parent) = hook.or(self.step.as_ref()) else { return };
        let open = match kind {
            TaskKind::Hook { name } => {
                (span!(parent, "hook", hook = name, otel.name = name), Some(thread))
            }
            #[cfg(feature = "fleet")]
            TaskKind::Deregistration { service } => {
                (span!(parent, "deregister", service, otel.kind = "client"), None)
            }
            #[cfg(feature = "fleet")]
            TaskKind::Notice { consumer, provider } => {
                let span = span!(
                    parent, "send GoAway", %consumer, %provider, traceparent = Empty,
                    otel.kind = "client"
                );
                (span, None)
            }
        };
        self.tasks.insert(task, open);
    }

    /// The hook that `thread` began last.
    fn hook_on(&self, thread: ThreadId) -> Option<Task> {
        self.tasks.iter().rfind(|(_, (_, runs_on))| *runs_on == Some(thread)).map(|(task, _)| *task)
    }

    pub fn end_hook(&mut self, thread: ThreadId, fault: Option<&str>) {
        if let Some(hook) = self.hook_on(thread) {
            self.end_task(hook, fault);
        }
    }

    pub fn task(&self, task: Task) -> Option<&Span> {
        self.tasks.get(&task).map(|(span, _)| span)
    }

    pub fn end_task(&mut self, task: Task, fault: Option<&str>) {
        if let Some((span, _)) = self.tasks.remove(&task) {
            close(span, fault);
        }
    }
}

fn close(span: Span, fault: Option<&str>) {
    if let Some(fault) = fault {
        span.record("error", fault).record("otel.status_code", "ERROR");
    }
}
