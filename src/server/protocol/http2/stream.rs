//! One stream, from its head to the last byte of its response.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use h2::Reason;
use http::StatusCode;

use super::siblings::Siblings;
use crate::app::{Rejection, Response};
use crate::http1::{self, Pace};
use crate::lifecycle::WorkKind;
use crate::proto::http2::{
    NewStream, RequestBody, Responder, ResponseContext, SharedPace, Traffic,
};
use crate::server::admission::Charge;
use crate::server::client::Client;
use crate::server::context::Context;
use crate::server::exchange::{
    BodyPart, BodyStart, Exchange, ExpectedBody, ResponseStatus, StreamSchedule, Summary,
};
use crate::server::job::{SMALL_BODY, Turn};
use crate::server::protocol::parts::ConnectionParts;
use crate::server::rejections::{NO_MEMORY, STOPPING};
use crate::server::upload::UploadSender;

const STALLED: Rejection =
    Rejection::new(StatusCode::REQUEST_TIMEOUT, "the request body has stalled");
const NO_ROOM: Rejection =
    Rejection::unavailable("too many handlers are still running for streams that were reset");

pub(super) struct Stream {
    pub exchange: Box<Exchange>,
    client: StreamClient,
    /// `None` once no more of it is wanted.
    body: Option<RequestBody>,
    /// The end of the request has been seen.
    has_whole_request: bool,
    responder: Responder,
    stage: StreamStage,
    upload: Option<Upload>,
    /// The memory that the `Request` holds: its head, and its body once that is whole.
    held_by_request: usize,
    charge: Charge,
    /// The progress of whichever body waits for the client.
    pace: Option<SharedPace>,
    in_transit: Option<InTransit>,
    /// The request has been given room for a handler. Otherwise the server itself answers it.
    has_handler: bool,
    /// How much of the response's body the connection's total includes.
    counted_as_sent: u64,
    pub schedule: Option<StreamSchedule>,
}

#[derive(Clone, Copy)]
enum StreamStage {
    AwaitingRoutes,
    /// The request needs a handler, and the connection may have too many.
    AwaitingRoom {
        since: Instant,
        is_upload: bool,
    },
    GatheringBody,
    AwaitingResponse,
    SendingBody,
    /// Either side has reset the stream.
    Cut,
}

/// The bytes that were on their way to the client when a response ran out of time for its window.
struct InTransit {
    /// Where they end, among all bytes of the connection.
    end: u64,
    pace: Pace,
}

struct Upload {
    sender: UploadSender,
    handler_has_read: bool,
}

/// Tells the handler that its client has left, however the stream comes to be dropped.
struct StreamClient(Arc<Client>);

impl Drop for StreamClient {
    fn drop(&mut self) {
        self.0.mark_unreachable();
    }
}

impl Stream {
    /// Routes the request. If it needs a handler and there is a `refusal`, it gets that instead.
    pub fn begin(
        NewStream { head, body, responder }: NewStream,
        refusal: Option<Rejection>,
        parts: &mut ConnectionParts,
        context: &mut Context,
        now: Instant,
    ) -> Self {
        let client = Arc::new(parts.client.for_stream());
        // The target may be copied twice: to escape it, and to normalise it.
        let held_by_request = head.as_ref().map_or(0, |head| {
            head.fields.len() + 3 * head.uri.path_and_query().map_or(0, |it| it.as_str().len())
        });
        let exchange = match head {
            Ok(head) => {
                // A stream has a charge of its own, and the driver renews that of the connection.
                let room = parts.room_for_request(parts.charge.bytes(), context);
                Exchange::begin(head, &client, room, context, now)
            }
            Err(rejection) => Exchange::begin_rejected(rejection, &client, context, now),
        };
        let mut stream = Self {
            exchange,
            client: StreamClient(client),
            has_whole_request: body.has_ended(),
            body: Some(body),
            responder,
            stage: StreamStage::AwaitingRoutes,
            upload: None,
            held_by_request,
            charge: Charge::default(),
            pace: None,
            in_transit: None,
            has_handler: false,
            counted_as_sent: 0,
            schedule: None,
        };
        if let Some(rejection) =
            refusal.filter(|_| stream.exchange.expected_body(context).is_some())
        {
            stream.exchange.reject(rejection, context, now);
        }
        stream
    }

    fn expect_body(
        &mut self,
        mut body: RequestBody,
        expected: ExpectedBody,
        now: Instant,
    ) -> Result<(), Rejection> {
        let (ExpectedBody::Gathered { limit } | ExpectedBody::Streamed { limit }) = expected;
        body.set_limit(limit)?;
        self.body = Some(body);
        let is_upload = matches!(expected, ExpectedBody::Streamed { .. });
        self.stage = StreamStage::AwaitingRoom { since: now, is_upload };
        Ok(())
    }

    /// Does what can be done now. Returns when it must be called again at the latest.
    pub fn advance(
        &mut self,
        siblings: &mut Siblings,
        parts: &mut ConnectionParts,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) -> Option<Instant> {
        if siblings.may_have_resets && !self.responder.is_all_sent() && self.responder.is_reset() {
            siblings.excess_resets += 1;
            self.cut(Reason::CANCEL);
            return None;
        }
        if let StreamStage::AwaitingRoutes = self.stage {
            if let Some(deadline) = self.exchange.await_routes(context, turn.now()) {
                return Some(deadline);
            }
            self.stage = StreamStage::AwaitingResponse;
            if let Some((body, expected)) =
                self.body.take().zip(self.exchange.expected_body(context))
                && let Err(rejection) = self.expect_body(body, expected, turn.now())
            {
                self.exchange.reject(rejection, context, turn.now());
            }
        }
        let body_deadline = self.receive(siblings, context, turn).unwrap_or_else(|rejection| {
            self.stop_receiving(rejection, context, turn.now());
            None
        });
        if let StreamStage::AwaitingResponse = self.stage {
            match self.exchange.poll_response(context, turn) {
                ResponseStatus::Pending(deadline) => return earlier(deadline, body_deadline),
                ResponseStatus::Ready(response) => self.respond(response, siblings, context, turn),
            }
        }
        match self.stage {
            StreamStage::SendingBody => self.send_body(siblings, parts, context, turn),
            _ => body_deadline,
        }
    }

    /// Moves the request towards its handler. Returns when the wait for its body, or for room, ends.
    fn receive(
        &mut self,
        siblings: &mut Siblings,
        context: &Context,
        turn: &Turn<'_>,
    ) -> Result<Option<Instant>, Rejection> {
        let Some(body) = &mut self.body else { return Ok(None) };
        let (now, budget) = (turn.now(), &context.app.budget);
        let received_before = body.received();
        body.receive()?;
        siblings.received.moved += body.received() - received_before;

        let held = self.held_by_request + body.buffered();
        if self.upload.as_ref().is_some_and(|upload| upload.handler_has_read) {
            // It is too late to refuse, and an upload holds one window at most.
            budget.force_charge(&mut self.charge, held);
        } else if !budget.try_charge(&mut self.charge, held) {
            return Err(NO_MEMORY);
        }
        if self.upload.is_none() && !context.app.may_start_handler() {
            return Err(STOPPING);
        }

        if let StreamStage::AwaitingRoom { since, is_upload } = self.stage {
            if siblings.room == 0 {
                let deadline = since + context.admission.queue_timeout;
                return if now < deadline { Ok(Some(deadline)) } else { Err(NO_ROOM) };
            }
            siblings.room -= 1;
            self.has_handler = true;
            self.stage = StreamStage::GatheringBody;
            if is_upload {
                let sender = self.exchange.start_upload(context, turn);
                self.upload = Some(Upload { sender, handler_has_read: false });
                self.stage = StreamStage::AwaitingResponse;
            }
        }

        match &mut self.upload {
            Some(upload) if !upload.sender.wants_data() => {
                self.pace = None;
                return Ok(None);
            }
            Some(upload) => {
                upload.handler_has_read = true;
                if body.buffered() > 0 {
                    upload.sender.send(&body.take());
                }
                if body.has_ended() {
                    upload.sender.end(Ok(()));
                }
            }
            None if body.has_ended() => {
                self.held_by_request = held;
                self.exchange.start_handler(body.take().into(), self.charge.bytes(), context, now);
                self.stage = StreamStage::AwaitingResponse;
            }
            None => {}
        }
        if body.has_ended() {
            self.has_whole_request = true;
            self.body = None;
            return Ok(None);
        }
        if body.take_100_continue() {
            self.responder.send_100_continue();
        }
        body.acknowledge();
        let received = body.received();
        self.await_client(received, siblings.received, siblings, context, now)
    }

    /// Returns when a body that waits for the client will count as stalled.
    fn await_client(
        &mut self,
        moved: u64,
        traffic: Traffic,
        siblings: &Siblings,
        context: &Context,
        now: Instant,
    ) -> Result<Option<Instant>, Rejection> {
        if siblings.is_socket_full {
            self.pace = None;
            return Ok(None);
        }
        let pace = self.pace.get_or_insert(SharedPace::new(moved, traffic, now));
        let timeout = context.admission.timeouts.stall;
        pace.deadline(moved, traffic, timeout, now).map(Some).ok_or(STALLED)
    }

    /// An upload's handler has begun, so it is the one that answers.
    fn stop_receiving(&mut self, rejection: Rejection, context: &mut Context, now: Instant) {
        self.body = None;
        self.stage = StreamStage::AwaitingResponse;
        match &self.upload {
            Some(upload) => upload.sender.end(Err(rejection)),
            None => self.exchange.reject(rejection, context, now),
        }
    }

    fn respond(
        &mut self,
        response: Response,
        siblings: &mut Siblings,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) {
        (self.body, self.upload, self.pace) = (None, None, None);
        (self.held_by_request, self.charge) = (0, Charge::default());
        siblings.was_asked_to_close |= http1::asks_to_close(&response);
        siblings.excess_resets = siblings.excess_resets.saturating_sub(1);

        let is_leaving = context.app.shutdown.is_leaving();
        let date = siblings.date(context.date.get(turn.now()));
        self.responder.send_head(&response, ResponseContext { date, is_leaving });
        let has_body = !self.responder.has_ended();
        let part = match self.exchange.start_body(response, has_body, || false, context, turn) {
            BodyStart::Whole(Cow::Borrowed(body)) => body.into(),
            BodyStart::Whole(Cow::Owned(body)) => body.into(),
            // h2 drops what it is given at a time of its own, and on the event loop.
            BodyStart::Shared(body) => Bytes::copy_from_slice(&body),
            BodyStart::Streamed => Bytes::new(),
        };
        self.responder.send_part(part);
        self.schedule = self.exchange.stream_schedule();
        self.stage = StreamStage::SendingBody;
    }

    fn send_body(
        &mut self,
        siblings: &mut Siblings,
        parts: &mut ConnectionParts,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) -> Option<Instant> {
        let now = turn.now();
        self.count_sent(siblings);
        self.responder.refill();
        while self.responder.unsent() == 0 && !self.responder.has_failed() {
            self.pace = None;
            if self.responder.has_ended() {
                return self.check_schedule(context, now);
            }
            match self.exchange.poll_body(&mut parts.transport, context, turn) {
                BodyPart::Data(data) => self.responder.send_part(data.into()),
                BodyPart::Pending(at) => return earlier(at, self.check_schedule(context, now)),
                BodyPart::End => self.responder.send_end(),
                BodyPart::Failed | BodyPart::SocketFull => {
                    self.cut(Reason::INTERNAL_ERROR);
                    return None;
                }
            }
        }
        if self.responder.has_failed() {
            self.cut(Reason::INTERNAL_ERROR);
            return None;
        }
        match self.await_window(siblings, parts, context, now) {
            Ok(deadline) => earlier(deadline, self.check_schedule(context, now)),
            Err(_) => {
                let cause = "a client has stopped reading its response";
                context.app.warnings.warn(cause, &parts.client, now);
                self.cut(Reason::CANCEL);
                None
            }
        }
    }

    fn count_sent(&mut self, siblings: &mut Siblings) {
        let taken = self.responder.taken();
        siblings.sent.moved += taken - std::mem::replace(&mut self.counted_as_sent, taken);
    }

    /// Returns when a response that waits for a window will count as stalled. On a slow link, a whole
    /// window can take longer than that to arrive, so the client has time while it acknowledges bytes.
    fn await_window(
        &mut self,
        siblings: &Siblings,
        parts: &ConnectionParts,
        context: &Context,
        now: Instant,
    ) -> Result<Option<Instant>, Rejection> {
        let result =
            self.await_client(self.responder.taken(), siblings.sent, siblings, context, now);
        if result.is_ok() {
            self.in_transit = None;
            return result;
        }
        let (delivered, timeout) = (parts.transport.delivered(), context.admission.timeouts.stall);
        if self.in_transit.is_none() && parts.transport.undelivered() > 0 {
            let end = delivered + parts.transport.undelivered();
            self.in_transit = Some(InTransit { end, pace: Pace::new(delivered, now) });
        }
        let InTransit { end, pace } = self.in_transit.as_mut().ok_or(STALLED)?;
        pace.deadline(delivered.min(*end), timeout, now).map(Some).ok_or(STALLED)
    }

    /// Cuts an endless stream whose client has not taken its end in time, or returns when to do that.
    fn check_schedule(&mut self, context: &Context, now: Instant) -> Option<Instant> {
        let gives_up_at = self.schedule.as_mut()?.gives_up_at(&context.app, now)?;
        if now >= gives_up_at {
            self.cut(Reason::CANCEL);
        }
        Some(gives_up_at)
    }

    fn cut(&mut self, reason: Reason) {
        self.responder.reset(reason);
        self.stage = StreamStage::Cut;
    }

    /// Whether the stream counts against the limit on handlers.
    pub fn is_admitted(&self) -> bool {
        !matches!(self.stage, StreamStage::AwaitingRoutes | StreamStage::AwaitingRoom { .. })
    }

    /// Whether nothing is left to do but to [`end`](Self::end) it.
    pub fn is_over(&self, is_flushed: bool) -> bool {
        matches!(self.stage, StreamStage::Cut) || (is_flushed && self.responder.is_all_sent())
    }

    /// Whether this is a short answer of the server's own, for which the client gives no window.
    pub fn is_unwanted_answer(&self) -> bool {
        matches!(self.stage, StreamStage::SendingBody)
            && !self.has_handler
            && self.schedule.is_none()
            && self.responder.unsent() > 0
    }

    /// Returns the responder if the client may still be sending a request that has had its answer.
    pub fn end(
        mut self,
        is_flushed: bool,
        siblings: &mut Siblings,
        parts: &mut ConnectionParts,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) -> Option<Responder> {
        self.count_sent(siblings);
        let Self { mut exchange, client, responder, stage, has_whole_request, .. } = self;
        drop(client);
        let is_complete = is_flushed && matches!(stage, StreamStage::SendingBody);
        if is_complete {
            exchange.mark_complete();
        }
        exchange.discount_unsent(responder.unsent());
        parts.end_exchange(exchange, context, turn);
        (is_complete && !has_whole_request).then_some(responder)
    }

    /// The memory that neither the request's charge nor the response's covers.
    pub fn uncharged(&self) -> usize {
        let request = self.held_by_request + self.body.as_ref().map_or(0, RequestBody::buffered);
        let response = self.responder.unsent().min(SMALL_BODY);
        request.saturating_sub(self.charge.bytes())
            + response.saturating_sub(self.exchange.response_charge())
    }

    pub fn summary(&self) -> Summary {
        let summary = self.exchange.summary();
        if self.is_admitted() { summary } else { Summary { kind: WorkKind::Queued, ..summary } }
    }
}

pub(super) fn earlier(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.into_iter().chain(other).min()
}
