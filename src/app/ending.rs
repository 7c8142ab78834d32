//! Tells an app when and how a response ended.

use std::mem;

use http::StatusCode;

use crate::logging;
use crate::sync::catch_panic;

/// How a response ended. See [`Response::on_end`](crate::Response::on_end).
#[derive(Clone, Copy, Debug)]
pub struct Ending {
    complete: bool,
    body_bytes: u64,
    replacement: Option<StatusCode>,
}

impl Ending {
    pub(crate) fn new(complete: bool, body_bytes: u64) -> Self {
        Self { complete, body_bytes, replacement: None }
    }

    pub(crate) fn replaced_by(status: StatusCode) -> Self {
        Self { complete: false, body_bytes: 0, replacement: Some(status) }
    }

    /// The status of the server's own response, if the client was sent that in place of this one:
    /// 504 after the route's timeout, or 503 if the body did not fit in memory.
    #[must_use]
    pub fn replacement(&self) -> Option<StatusCode> {
        self.replacement
    }

    /// Whether all of the response was handed to the operating system. It was not if the client
    /// left, the body failed, a drain ran out of time, or another response took its place.
    #[must_use]
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// How many bytes of the body were sent, without framing.
    #[must_use]
    pub fn body_bytes(&self) -> u64 {
        self.body_bytes
    }
}

/// The callbacks of one response. They are the user's code, so run and drop this on a worker.
///
/// Each is called exactly once: dropping this reports a response of which nothing was sent.
#[derive(Default)]
pub(crate) struct EndCallbacks(Vec<Box<dyn FnOnce(Ending) + Send>>);

impl EndCallbacks {
    pub(super) fn push(&mut self, callback: impl FnOnce(Ending) + Send + 'static) {
        self.0.push(Box::new(callback));
    }

    pub(super) fn append(&mut self, other: &mut Self) {
        self.0.append(&mut other.0);
    }

    /// Calls each in the order in which they were added. A panic is logged.
    pub fn run(mut self, ending: Ending) {
        self.call(ending);
    }

    fn call(&mut self, ending: Ending) {
        for callback in mem::take(&mut self.0) {
            if let Err(panic) = catch_panic(|| callback(ending)) {
                logging::error!("a callback for the end of a response {}", panic.escape_debug());
            }
        }
    }
}

impl Drop for EndCallbacks {
    fn drop(&mut self) {
        self.call(Ending::new(false, 0));
    }
}
