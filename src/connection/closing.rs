//! Closes a connection without destroying its last response.
//!
//! Closing a socket that has unread input, or that gets more, sends a reset, and a reset discards
//! whatever the client has not yet received. So the server closes its sending half and reads on
//! (RFC 9112 §9.6). It also waits until the client has acknowledged every byte, because the kernel
//! can't deliver them once the process has exited and its pod's network is gone.
//!
//! A layer such as TLS sends its own close before the sending half is closed.

use std::time::{Duration, Instant};

use super::context::{Context, Link};
use super::protocol::{CLOSE, CONTINUE, Protocol, Step, WAIT};
use super::summary::Summary;
use super::timers::Timer;

/// The silence after which a client counts as having stopped, if it was in the middle of a request.
pub(crate) const LINGER_AFTER_REFUSAL: Duration = Duration::from_secs(2);

/// The same for a client whose request was whole, but which may have had the next one on its way.
pub(crate) const LINGER_AFTER_ANSWER: Duration = Duration::from_millis(500);

pub(super) struct Closing {
    since: Instant,
    linger_timeout: Duration,
    /// When the client counts as having stopped sending, or `None` once it has closed.
    silent_at: Option<Instant>,
    is_delivered: bool,
    /// The sending half is still open, because the layer's close waits for room.
    is_layer_open: bool,
}

impl Closing {
    /// Returns `None` if there is nothing to wait for.
    pub fn begin(linger_timeout: Duration, context: &mut Context) -> Option<Self> {
        let (now, transport) = (context.now(), context.transport());
        transport.set_reset_on_close(false);
        let is_layer_open = !transport.close_layer();
        if linger_timeout.is_zero() && transport.undelivered() == 0 {
            return None;
        }
        if !is_layer_open {
            transport.close_write();
        }
        let silent_at = Some(now + linger_timeout);
        Some(Self { since: now, linger_timeout, silent_at, is_delivered: false, is_layer_open })
    }
}

impl Protocol for Closing {
    fn step(&mut self, context: &mut Context) -> Step {
        let (site, now) = (context.site, context.now());
        if self.is_layer_open && context.transport().close_layer() {
            self.is_layer_open = false;
            context.transport().close_write();
        }
        if self.silent_at.is_some()
            && context.transport().is_readable()
            && let Some(discarded) = context.read()
        {
            // A client that never stops sending is not listened to for ever.
            let longest = match site.shutdown.must_close_after_response() {
                true => LINGER_AFTER_REFUSAL,
                false => site.limits.timeouts.stall,
            };
            let silent_at = (now + self.linger_timeout).min(self.since + longest);
            self.silent_at = (!discarded.is_empty()).then_some(silent_at);
        }

        // The one byte that may be left is the FIN.
        self.is_delivered |= !self.is_layer_open && context.transport().undelivered() <= 1;
        let is_done = if self.is_delivered {
            site.shutdown.must_close_admin()
                || self.silent_at.is_none_or(|at| context.is_past(Timer::Linger, at))
        } else {
            // No event tells of an acknowledgement, so the connection looks, ever more rarely.
            let pause = now.saturating_duration_since(self.since) / 4;
            let pause = pause.clamp(Duration::from_millis(2), Duration::from_secs(1));
            context.is_past(Timer::Linger, now + pause);
            context.await_delivery() == CLOSE
        };
        match is_done {
            true => CLOSE,
            false if self.silent_at.is_some() && context.transport().is_readable() => CONTINUE,
            false => WAIT,
        }
    }

    fn memory(&self) -> usize {
        0
    }

    fn list_work(&self, link: &Link, list: &mut Vec<Summary>) {
        list.push(link.summary_between_requests(false, self.since));
    }

    fn evictable_since(&self, _: &Link) -> Option<Instant> {
        self.is_delivered.then_some(self.since)
    }
}
