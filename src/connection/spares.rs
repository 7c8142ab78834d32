//! What one event loop's connections have finished with, kept for its next requests. Steady traffic thus
//! allocates nothing, and an idle connection holds nothing.

use super::http1::Http1;
use super::job::Call;
use crate::app::{Head, Request};

/// The most that are kept of each kind.
const MOST_KEPT: usize = 64;

/// A request whose head holds more is not kept. This much is well within a connection's allowance, so
/// the larger head of an earlier request never costs a later one its place in the budget.
const LARGEST_HEAD: usize = 2 << 10;

#[derive(Default)]
#[expect(clippy::vec_box, reason = "it is the allocations that are kept")]
pub(super) struct Spares {
    calls: Vec<Box<Call>>,
    http1: Vec<Box<Http1>>,
}

impl Spares {
    /// A call whose head is to be overwritten.
    #[inline]
    pub fn call(&mut self) -> Box<Call> {
        self.calls.pop().unwrap_or_else(|| Call::new(Request::new(Head::default(), None)))
    }

    /// Dropping its response must run none of the user's code.
    #[inline]
    pub fn keep_call(&mut self, mut call: Box<Call>) {
        if self.calls.len() < MOST_KEPT && call.request.head().memory() <= LARGEST_HEAD {
            call.response = None;
            call.request.clear();
            self.calls.push(call);
        }
    }

    #[inline]
    pub fn http1(&mut self) -> Box<Http1> {
        self.http1.pop().unwrap_or_default()
    }

    /// It must be [idle](Http1::as_idle).
    #[inline]
    pub fn keep_http1(&mut self, http1: Box<Http1>) {
        if self.http1.len() < MOST_KEPT {
            self.http1.push(http1);
        }
    }
}
