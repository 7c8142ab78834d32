//! The seam through which metrics, tracing and the host watch a lifecycle and its servers.

use std::any::Any;
use std::time::{Duration, Instant};

use http::StatusCode;

use super::phase::{Cause, Phase};
use super::report::Report;
use crate::app::{EndpointId, Rejection, Table};
use crate::config::Platform;

/// Something that is told what a lifecycle or a server does. `lib.rs` makes the observers of each
/// lifecycle, and `Lifecycle::observer` finds one by its type. A server has its own for its requests.
///
/// A request is reported under the lock of its event loop. The rest comes under the lifecycle's lock,
/// and so in order. No such call may block, panic or call the lifecycle. The methods that say that
/// they may block are called under no lock.
pub(crate) trait Observer: Any + Send + Sync {
    /// Whether it knows that no process will follow this one on its shared listeners. This is asked
    /// just before a drain begins, and may block for a moment.
    fn rules_out_successor(&self) -> bool {
        false
    }

    /// A signal is about to begin a drain, after which another process may take over the shared
    /// listeners. This may block for a moment.
    fn prepare_for_successor(&self) {}

    /// Whether a lifecycle that takes the stop signals is to take SIGHUP too. It may block for a moment.
    fn wants_hangup(&self, _platform: Platform) -> bool {
        false
    }

    /// Returns whether it has dealt with a SIGHUP, which otherwise starts the drain. It may block for
    /// a moment.
    fn handle_hangup(&self, _platform: Platform) -> bool {
        false
    }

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

    /// The server is about to get its routes.
    fn routes_set(&self, _routes: &Table) {}

    /// A handler has made its response.
    fn request_answered(&self, _loop_index: usize, _answered: Answered) {}

    /// The server has refused a request itself.
    fn request_refused(
        &self,
        _loop_index: usize,
        _endpoint: Option<EndpointId>,
        _rejection: Rejection,
        _arrived: Instant,
    ) {
    }
}

/// A request that its handler has answered.
#[derive(Clone, Copy)]
pub(crate) struct Answered {
    pub endpoint: Option<EndpointId>,
    pub status: StatusCode,
    pub arrived: Instant,
    /// How long the request waited for a worker.
    pub waited: Duration,
    pub client_left: bool,
}

/// A change of a lifecycle's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transition {
    Ready,
    Draining(Cause),
    Stopped,
}
