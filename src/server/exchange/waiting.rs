//! From a whole request to its response: the route's limits, the queue, and the handler.

use std::time::{Duration, Instant};

use super::state::{Exchange, Source, Stage, Waiting};
use crate::app::{Peer, Rejection, Response};
use crate::runtime::JobKind;
use crate::server::admission::{PlaceStatus, RoutePlace};
use crate::server::context::Context;
use crate::server::job::{Call, Handled, Outcome, Turn, Work};
use crate::server::rejections::{
    CLIENT_GAVE_UP, HANDLER_TIMED_OUT, NO_MEMORY, QUEUE_TIMED_OUT, ROUTE_FULL, STOPPING,
};

/// TCP shows no difference between a client that has gone and one that has closed only its sending
/// half. One that half-closes does so right after its request, and one that gives up does so later.
const HALF_CLOSE_WITHIN: Duration = Duration::from_millis(100);

pub(in crate::server) enum ResponseStatus {
    /// Write its head, and then call `start_body`.
    Ready(Response),
    /// Poll again at the connection's next turn, which must come by this time.
    Pending(Option<Instant>),
}

impl Exchange {
    pub fn poll_response(&mut self, context: &mut Context, turn: &mut Turn<'_>) -> ResponseStatus {
        let now = turn.now();
        if let Stage::AwaitingPlace(waiting) = self.stage {
            match self.take_route_places(waiting, context, turn) {
                Ok(true) => self.spawn_handler(waiting, context, turn),
                Ok(false) => return ResponseStatus::Pending(self.wait_ends(waiting, context)),
                Err(rejection) => {
                    self.withdraw_handler(rejection == CLIENT_GAVE_UP, turn);
                    self.reject(rejection, context, now);
                }
            }
        }
        if let Stage::Handling(waiting) = self.stage {
            match self.outcome.take() {
                Some(Outcome::Handled(handled)) => {
                    return ResponseStatus::Ready(self.accept_response(handled, context, now));
                }
                Some(Outcome::NotHandled(request, rejection)) => {
                    self.request = Some(request);
                    self.reject(rejection, context, now);
                }
                _ => match self.check_handler(waiting, context, turn) {
                    Ok(deadline) => return ResponseStatus::Pending(deadline),
                    Err(rejection) => self.reject(rejection, context, now),
                },
            }
        }
        if let Stage::AwaitingReport = self.stage {
            match context.builtins.drain_report() {
                Some(response) => self.stage = Stage::Answered(response),
                None if context.app.shutdown.must_close_admin() => {
                    self.reject(STOPPING, context, now)
                }
                None => {}
            }
        }
        match std::mem::replace(&mut self.stage, Stage::Sending(Source::Exhausted)) {
            Stage::Answered(response) => ResponseStatus::Ready(response),
            other => {
                self.stage = other;
                ResponseStatus::Pending(None)
            }
        }
    }

    /// Returns whether the request has a place in each concurrency limit of its route. They are taken
    /// from the innermost outwards, so a request that waits for its own route holds no shared place.
    fn take_route_places(
        &mut self,
        waiting: Waiting,
        context: &Context,
        turn: &Turn<'_>,
    ) -> Result<bool, Rejection> {
        let (Some(routes), Some(endpoint)) = (context.app.routes.get(), self.endpoint) else {
            return Ok(true);
        };
        loop {
            match self.route_places.last().map(RoutePlace::status) {
                None | Some(PlaceStatus::Admitted) => {}
                Some(PlaceStatus::Refused) => return Err(ROUTE_FULL),
                Some(PlaceStatus::Waiting) => {
                    return self
                        .reason_to_stop_waiting(waiting, context, turn.now())
                        .map_or(Ok(false), Err);
                }
            }
            let Some(next) = routes.limits(endpoint).concurrency.get(self.route_places.len())
            else {
                return Ok(true);
            };
            let limit = context.admission.route_limit(routes, next);
            self.route_places.push(limit.enter(|| turn.waker(), turn.now()));
        }
    }

    fn spawn_handler(&mut self, waiting: Waiting, context: &Context, turn: &mut Turn<'_>) {
        let (Some(request), Some(endpoint)) = (self.request.take(), self.endpoint) else { return };
        if self.timeout_at.is_some() {
            self.request = Some(Box::new(request.copy_head()));
        }
        // An upload waits for its client. The admin listener's pages are slow to build, and must not
        // delay its probes.
        let may_run_inline = !waiting.is_upload && !context.app.is_admin();
        let kind = JobKind::New { class: endpoint.index(), may_run_inline };
        let call = Call { request, endpoint, charged: self.request_charge };
        self.ticket = self.spawn(Work::Handle(call), kind, turn);
        self.stage = Stage::Handling(waiting);
    }

    /// Decides whether to go on waiting for a handler that is queued or running, and until when.
    fn check_handler(
        &mut self,
        waiting: Waiting,
        context: &Context,
        turn: &mut Turn<'_>,
    ) -> Result<Option<Instant>, Rejection> {
        let now = turn.now();
        if self.ticket.is_some()
            && let Some(rejection) = self.reason_to_stop_waiting(waiting, context, now)
            && self.withdraw_handler(rejection == CLIENT_GAVE_UP, turn)
        {
            return Err(rejection);
        }
        if self.timeout_at.is_some_and(|at| now >= at) {
            // The handler runs on. Closing the connection bounds how many such it can leave behind.
            self.must_close = true;
            return Err(HANDLER_TIMED_OUT);
        }
        Ok(if self.ticket.is_some() { self.wait_ends(waiting, context) } else { self.timeout_at })
    }

    /// When a request whose handler has not begun is refused.
    fn wait_ends(&self, waiting: Waiting, context: &Context) -> Option<Instant> {
        self.timeout_at.into_iter().chain([waiting.since + context.admission.queue_timeout]).min()
    }

    fn reason_to_stop_waiting(
        &mut self,
        waiting: Waiting,
        context: &Context,
        now: Instant,
    ) -> Option<Rejection> {
        if self.client.left() && !self.is_half_closed {
            if now >= waiting.since + HALF_CLOSE_WITHIN {
                return Some(CLIENT_GAVE_UP);
            }
            self.is_half_closed = true;
        }
        if !context.app.may_start_handler() {
            Some(STOPPING)
        } else {
            self.wait_ends(waiting, context).filter(|&end| now >= end).map(|_| QUEUE_TIMED_OUT)
        }
    }

    fn accept_response(
        &mut self,
        handled: Handled,
        context: &mut Context,
        now: Instant,
    ) -> Response {
        self.stage = Stage::Sending(Source::Exhausted);
        self.record_handled(&handled, context, now);
        self.response_charge = handled.charge;
        handled.response
    }

    pub(super) fn record_handled(
        &mut self,
        handled: &Handled,
        context: &mut Context,
        now: Instant,
    ) {
        context.meter.observe_queue_wait(handled.queue_wait);
        if handled.was_withheld {
            self.record_rejection(NO_MEMORY, context, now);
        } else {
            context.meter.count_response(self.endpoint, handled.response.status(), self.arrived);
        }
        if self.client.left() {
            context.meter.count_client_left(self.endpoint);
        }
    }
}
