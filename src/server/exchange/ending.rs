//! The end of an exchange. It can outlive its response: a handler whose client has left or whose timeout
//! has passed runs on, and what the user's values do when they are dropped needs a worker.

use std::time::Instant;

use super::state::{Exchange, Source, Stage};
use crate::app::{Body, Ending, Response};
use crate::runtime::JobKind;
use crate::server::context::Context;
use crate::server::job::{Outcome, Remains, Turn, Work};

impl Exchange {
    /// Whether something depends on when the last byte is written. If not, the exchange may end as soon
    /// as its response is in the connection's buffer.
    pub fn must_see_last_byte(&self) -> bool {
        self.callbacks.is_some() || self.unsent_body.is_some() || !self.route_places.is_empty()
    }

    /// Says that all of the response has been written.
    pub fn mark_complete(&mut self) {
        self.is_complete = true;
    }

    /// Says that this many of the body's bytes, which the protocol was given, will never be written.
    pub fn discount_unsent(&mut self, bytes: usize) {
        self.body_bytes = self.body_bytes.saturating_sub(bytes as u64);
    }

    /// Ends the response, or gives up on it. Keep the exchange until [`Self::poll_ended`] returns true.
    pub fn end(&mut self, context: &mut Context, turn: &mut Turn<'_>) {
        self.report_end_of_traffic(context, turn.now());
        self.withdraw_handler(true, turn);
        if self.timeout_at.is_some() && !self.has_job {
            self.client.set_timeout(None);
        }
        match std::mem::replace(&mut self.stage, Stage::Ended) {
            Stage::Answered(response) => self.discard(response),
            Stage::Sending(Source::Reader { reader: Some(reader), .. }) => {
                self.set_aside(Body::Reader(reader, None));
            }
            // No response has been counted for this request, so the handler's will be.
            Stage::Handling(_) => self.is_uncounted = true,
            _ => {}
        }
    }

    pub(super) fn report_end_of_traffic(&mut self, context: &Context, now: Instant) {
        if std::mem::take(&mut self.is_traffic) {
            context.app.shutdown.request_ended(now, now.saturating_duration_since(self.arrived));
        }
    }

    /// Returns true once nothing of this exchange is left to run.
    pub fn poll_ended(&mut self, context: &mut Context, turn: &mut Turn<'_>) -> bool {
        #[cfg(feature = "websocket")]
        if !self.poll_inbox(context, turn) {
            return false;
        }
        match self.outcome.take() {
            Some(Outcome::Handled(handled)) => {
                if self.is_uncounted {
                    self.record_handled(&handled, context, turn.now());
                }
                // The client got another response, or none.
                (self.is_complete, self.body_bytes) = (false, 0);
                self.discard(handled.response);
            }
            Some(Outcome::Read(Some(reader), _)) => self.set_aside(Body::Reader(reader, None)),
            _ => {}
        }
        if self.has_job {
            return false;
        }
        if self.unsent_body.is_none() && self.callbacks.is_none() {
            return true;
        }
        self.route_places.clear();
        let ending = Ending::new(self.is_complete, self.body_bytes);
        let remains = Remains {
            body: self.unsent_body.take(),
            callbacks: self.callbacks.take(),
            ending: self.refused_with.map_or(ending, Ending::replaced_by),
        };
        let kind = JobKind::Continuation { may_run_inline: true };
        self.spawn(Work::CleanUp(Box::new(remains)), kind, turn);
        false
    }

    fn discard(&mut self, mut response: Response) {
        self.callbacks = response.take_end_callbacks();
        self.set_aside(std::mem::replace(&mut response.body, Body::EMPTY));
    }
}
