//! Streams that were answered before their requests had ended.
//!
//! The server may stop the rest of such a request with a reset that says "no error" (RFC 9113 §8.1).
//! But httpx and Java 17 look at the response only once they have sent everything, and curl can
//! discard one that it reads together with that reset. Their users would not learn why the request
//! was refused. So, as over HTTP/1, the rest is read and discarded for as long as it keeps coming,
//! up to a limit in time.

use std::collections::VecDeque;
use std::time::Instant;

use super::limits::MAX_STREAMS;
use super::request::UnwantedBody;
use super::response::Responder;
use crate::connection::{Context, LINGER_AFTER_REFUSAL, Timer};

/// The oldest comes first.
#[derive(Default)]
pub(super) struct LingeringStreams(VecDeque<Lingering>);

/// Dropping it resets the stream, unless the request has ended.
struct Lingering {
    _responder: Responder,
    body: UnwantedBody,
    since: Instant,
    last_data: Instant,
}

impl LingeringStreams {
    pub fn add(&mut self, responder: Responder, body: UnwantedBody, now: Instant) {
        if self.0.len() == MAX_STREAMS {
            self.0.pop_front();
        }
        self.0.push_back(Lingering { _responder: responder, body, since: now, last_data: now });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Discards what has come, and lets go of the streams that have ended or whose time is up.
    pub fn advance(&mut self, context: &mut Context) {
        self.0.retain_mut(|stream| {
            if stream.body.discard() {
                stream.last_data = context.now();
            }
            let longest = match context.site.shutdown.must_close_after_response() {
                true => LINGER_AFTER_REFUSAL,
                false => context.site.limits.timeouts.stall,
            };
            let end = (stream.last_data + LINGER_AFTER_REFUSAL).min(stream.since + longest);
            !stream.body.has_ended() && !context.is_past(Timer::Linger, end)
        });
    }
}
