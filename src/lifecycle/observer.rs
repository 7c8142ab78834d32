//! The seam through which metrics, tracing and the host watch a lifecycle.

use std::any::Any;
use std::time::Instant;

use super::phase::{Cause, Phase};
use super::report::Report;

/// Something that is told what a lifecycle does. `lib.rs` makes the observers of each lifecycle,
/// and `Lifecycle::observer` finds one by its type.
///
/// Every method here but [`flush`](Self::flush) runs under the lifecycle's lock, so the calls come
/// in order. They must not block, panic or call the lifecycle.
pub(crate) trait Observer: Any + Send + Sync {
    /// The state is about to change.
    fn transition(&self, _transition: Transition) {}

    /// One of the six steps of the lifecycle's drain has begun.
    fn step_began(&self, _step: Phase, _now: Instant) {}

    /// The step that began last has ended. `is_cut` says that it ran out of time or was given up.
    fn step_ended(&self, _is_cut: bool, _report_so_far: &Report) {}

    /// This thread is about to run a hook.
    fn hook_began(&self, _name: &str) {}

    /// The hook that this thread began last has returned. One that hangs never comes here.
    fn hook_ended(&self, _fault: Option<&str>) {}

    /// The drain is over, and the process may be about to exit. This may block until `deadline`.
    fn flush(&self, _report: &Report, _deadline: Instant) {}
}

/// A change of a lifecycle's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transition {
    Ready,
    Draining(Cause),
    Stopped,
}
