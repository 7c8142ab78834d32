//! The trace of a build without the feature `tracing`. It has no size and does nothing.

use std::time::{Duration, Instant};

use crate::lifecycle::report::Report;
use crate::lifecycle::state::Step;

#[derive(Default)]
pub(crate) struct Trace {}

#[derive(Clone, Copy)]
pub(crate) struct Task;

impl Trace {
    pub fn begin(&self, _cause: &'static str) {}

    pub fn begin_step(&self, _: Step) {}

    pub fn end_step(&self, _cut: bool, _requests: u32, _last: Option<Duration>) {}

    pub fn end(&self, _: &Report, _deadline: Instant) {}

    pub fn begin_hook(&self, _name: &str) -> Task {
        Task
    }

    pub fn end_task(&self, _: Task, _fault: Option<&str>) {}
}

#[cfg(feature = "fleet")]
impl Trace {
    pub fn begin_deregistration(&self, _service: &str) -> Task {
        Task
    }

    pub fn begin_notice(&self, _: std::net::SocketAddr, _: std::net::SocketAddr) -> Task {
        Task
    }

    pub fn traceparent(&self, _: Task) -> Option<String> {
        None
    }
}
