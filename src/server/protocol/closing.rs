//! Closes a connection without destroying its last response.
//!
//! Closing a socket that has unread input, or that gets more, sends a reset, and a reset discards
//! whatever the client has not yet received. So the server closes its sending half and reads on
//! (RFC 9112 §9.6). It also waits until the client has acknowledged every byte, because the kernel
//! can't deliver them once the process has exited and its pod's network is gone.
//!
//! Under TLS, `close_notify` goes before the sending half is closed.

use std::time::{Duration, Instant};

use super::parts::ConnectionParts;
use super::step::{self, Step};
use crate::server::context::Context;
use crate::server::exchange::Summary;

/// The silence after which a client counts as having stopped, if it was in the middle of a request.
pub(super) const LINGER_AFTER_REFUSAL: Duration = Duration::from_secs(2);

/// The same for a client whose request was whole, but which may have had the next one on its way.
pub(super) const LINGER_AFTER_ANSWER: Duration = Duration::from_millis(500);

pub(in crate::server) struct Closing {
    since: Instant,
    linger_timeout: Duration,
    /// When the client counts as having stopped sending, or `None` once it has closed.
    silent_at: Option<Instant>,
    is_delivered: bool,
    /// The sending half is still open, because `close_notify` waits for room.
    must_notify: bool,
}

impl Closing {
    pub(super) fn new(linger_timeout: Duration, parts: &mut ConnectionParts, now: Instant) -> Self {
        parts.transport.set_reset_on_close(false);
        let must_notify = !parts.transport.send_close_notify();
        let is_finished = linger_timeout.is_zero() && parts.transport.undelivered() == 0;
        if !is_finished && !must_notify {
            parts.transport.close_write();
        }
        let silent_at = (!is_finished).then(|| now + linger_timeout);
        Self { since: now, linger_timeout, silent_at, is_delivered: is_finished, must_notify }
    }

    pub(super) fn step(
        &mut self,
        parts: &mut ConnectionParts,
        context: &mut Context,
        now: Instant,
    ) -> Step {
        let transport = &mut parts.transport;
        let shutdown = &context.app.shutdown;
        if self.must_notify && transport.send_close_notify() {
            self.must_notify = false;
            transport.close_write();
        }
        if self.silent_at.is_some()
            && transport.is_readable()
            && let Some(discarded) = transport.read(&mut context.read_buffer)
        {
            // A client that never stops sending is not listened to for ever.
            let longest = match shutdown.must_close_after_response() {
                true => LINGER_AFTER_REFUSAL,
                false => context.admission.timeouts.stall,
            };
            let silent_at = (now + self.linger_timeout).min(self.since + longest);
            self.silent_at = (!discarded.is_empty()).then_some(silent_at);
        }
        let has_more_input = self.silent_at.is_some() && transport.is_readable();

        // The one byte that may be left is the FIN.
        self.is_delivered =
            self.is_delivered || (!self.must_notify && transport.undelivered() <= 1);
        let look_again_at = if self.is_delivered {
            self.silent_at.filter(|&at| now < at && !shutdown.must_close_admin())
        } else {
            // No event tells of an acknowledgement, so the connection looks, ever more rarely.
            let pause = now.saturating_duration_since(self.since) / 4;
            let pause = pause.clamp(Duration::from_millis(2), Duration::from_secs(1));
            parts.await_delivery(context, now).map(|stalled_at| stalled_at.min(now + pause))
        };
        match look_again_at {
            None => step::close(),
            Some(_) if has_more_input => Step::Continue(()),
            Some(at) => step::wait(Some(at)),
        }
    }

    pub(super) fn summary(&self, parts: &ConnectionParts) -> Summary {
        parts.summary_between_requests(false, self.since)
    }

    pub(super) fn evictable_since(&self) -> Option<Instant> {
        self.is_delivered.then_some(self.since)
    }
}
