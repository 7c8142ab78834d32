//! Stands in for the drain's trace in a build without the feature `tracing`. It does nothing.

use std::net::SocketAddr;

use crate::lifecycle::Lifecycle;

pub(super) struct NoTrace;

#[derive(Clone, Copy)]
pub(super) struct Task;

impl Lifecycle {
    pub(super) fn trace(&self) -> NoTrace {
        NoTrace
    }
}

impl NoTrace {
    pub fn begin_deregistration(&self, _service: &str) -> Task {
        Task
    }

    pub fn begin_notice(&self, _consumer: SocketAddr, _provider: SocketAddr) -> Task {
        Task
    }

    pub fn traceparent(&self, _: Task) -> Option<String> {
        None
    }

    pub fn end_task(&self, _: Task, _fault: Option<&str>) {}
}
