//! Streams that were answered before their requests had ended.
//!
//! The server may stop the rest of such a request with a reset that says "no error" (RFC 9113 §8.1).
//! But curl can discard a response that it reads together with that reset, and a user would then not
//! learn why the request was refused. So the reset waits a moment, in which most clients stop by
//! themselves. What they send meanwhile is discarded, and gets no further window.

use std::collections::VecDeque;
use std::time::Instant;

use super::limits::MAX_STREAMS;
use super::response::Responder;
use crate::connection::{Context, LINGER_AFTER_ANSWER, Timer};

/// Each stream is reset by dropping it, at the time beside it. The earliest comes first.
#[derive(Default)]
pub(super) struct LingeringStreams(VecDeque<(Instant, Responder)>);

impl LingeringStreams {
    pub fn add(&mut self, responder: Responder, now: Instant) {
        if self.0.len() == MAX_STREAMS {
            self.0.pop_front();
        }
        self.0.push_back((now + LINGER_AFTER_ANSWER, responder));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Resets the streams whose time has come.
    pub fn reset_expired(&mut self, context: &mut Context) {
        while self.0.front().is_some_and(|(at, _)| context.is_past(Timer::Linger, *at)) {
            self.0.pop_front();
        }
    }
}
