//! One stream, from its head to the last byte of its response.

use std::sync::Arc;
use std::time::Instant;

use h2::Reason;
use http::HeaderValue;

use super::codec::NewStream;
use super::request::{RequestBody, UnwantedBody};
use super::response::{Responder, ResponseContext};
use super::shared_pace::{SharedPace, Traffic};
use crate::app::{Body, Head, Rejection, Response};
use crate::connection::rejections::{BODY_STALLED, NO_MEMORY, STOPPING};
use crate::connection::{
    ALLOWANCE, Client, Context, Exchange, JobId, Need, Outcome, Pace, Part, Pipe, SMALL_BODY,
    Schedule, Summary, Timer,
};
use crate::http1;
use crate::lifecycle::WorkKind;

const NO_ROOM: Rejection =
    Rejection::unavailable("too many handlers are still running for streams that were reset");

pub(super) struct Stream {
    exchange: Exchange,
    client: StreamClient,
    state: StreamState,
    /// `None` once no more of it is wanted.
    body: Option<RequestBody>,
    /// What the client may still send after that.
    unwanted: UnwantedBody,
    responder: Responder,
    upload: Option<Upload>,
    /// The memory that the `Request` holds: its head, and its body once that is whole.
    held_by_request: usize,
    /// The most that the budget has let the request hold.
    reserved: usize,
    /// The progress of whichever body waits for the client.
    pace: Option<SharedPace>,
    in_transit: Option<InTransit>,
    /// The request has been given room for a handler. Otherwise the server itself answers it.
    has_handler: bool,
    /// How much of the response's body the connection's total includes.
    counted_as_sent: u64,
}

#[derive(Clone, Copy)]
enum StreamState {
    /// If the request needs a handler, it gets this refusal instead.
    New(Option<Rejection>),
    /// The request needs a handler, and the connection has had too many since this time.
    AwaitingRoom(Instant),
    AwaitingResponse,
    SendingBody,
    /// Either side has reset the stream.
    Cut,
}

/// What the streams of a connection share as they are moved on.
#[derive(Default)]
pub(super) struct Siblings {
    /// How many more streams may start a handler.
    pub room: usize,
    /// The socket is full. That is no stream's fault, and the connection has its own clock for it.
    pub is_socket_full: bool,
    /// h2 has read frames since the streams were last moved on.
    pub may_have_resets: bool,
    pub received: Traffic,
    pub sent: Traffic,
    /// By how many the streams that the client reset outnumber those that were answered.
    pub excess_resets: usize,
    /// A handler has answered with `Connection: close`.
    pub was_asked_to_close: bool,
    date: Option<HeaderValue>,
}

/// The bytes that were on their way to the client when a response ran out of time for its window.
struct InTransit {
    /// Where they end, among all bytes of the connection.
    end: u64,
    pace: Pace,
}

struct Upload {
    pipe: Pipe,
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
        context: &mut Context,
    ) -> Self {
        let client = Arc::new(context.client().for_stream());
        let held_by_request = head.as_ref().map_or(0, Head::memory);
        Self {
            exchange: Exchange::for_stream(head, client.clone(), context),
            client: StreamClient(client),
            state: StreamState::New(refusal),
            unwanted: UnwantedBody::default(),
            body: Some(body),
            responder,
            upload: None,
            held_by_request,
            // A small request needs no reservation, as on a connection of its own.
            reserved: ALLOWANCE,
            pace: None,
            in_transit: None,
            has_handler: false,
            counted_as_sent: 0,
        }
    }

    /// Does what can be done now.
    pub fn advance(&mut self, siblings: &mut Siblings, context: &mut Context) {
        if siblings.may_have_resets && !self.responder.is_all_sent() && self.responder.is_reset() {
            siblings.excess_resets += 1;
            return self.cut(Reason::CANCEL);
        }
        self.unwanted.discard();
        while !matches!(self.state, StreamState::SendingBody | StreamState::Cut) {
            let has_moved_on = match self.exchange.poll(context) {
                Need::Body { limit } => self.receive_body(limit, false, siblings, context),
                Need::Upload { limit } => self.receive_body(limit, true, siblings, context),
                Need::Nothing => return self.feed_upload(siblings, context),
                Need::Head(response) => {
                    self.respond(response, siblings, context);
                    Ok(true)
                }
            };
            match has_moved_on {
                Ok(true) => {}
                Ok(false) => return,
                Err(rejection) => self.exchange.reject(rejection, context),
            }
        }
        if let StreamState::SendingBody = self.state {
            self.send_body(siblings, context);
        }
    }

    /// Takes the outcome of its exchange's job, and returns the memory of the response.
    pub fn deliver(&mut self, outcome: Outcome, context: &mut Context) -> usize {
        let before = self.exchange.memory();
        self.exchange.deliver(outcome, context);
        self.exchange.memory() - before
    }

    /// Moves the request towards its handler. Returns whether that has been started.
    fn receive_body(
        &mut self,
        limit: u64,
        is_upload: bool,
        siblings: &mut Siblings,
        context: &mut Context,
    ) -> Result<bool, Rejection> {
        if let (StreamState::New(refusal), Some(body)) = (self.state, &mut self.body) {
            refusal.map_or(Ok(()), Err)?;
            body.set_limit(limit)?;
            self.state = StreamState::AwaitingRoom(context.now());
        }
        self.take_input(siblings, context)?;
        if !context.site.may_start_handler() {
            return Err(STOPPING);
        }
        if let StreamState::AwaitingRoom(since) = self.state {
            if siblings.room == 0 {
                let deadline = since + context.site.limits.queue_timeout;
                return if context.is_past(Timer::Queue, deadline) {
                    Err(NO_ROOM)
                } else {
                    Ok(false)
                };
            }
            siblings.room -= 1;
            self.has_handler = true;
            self.state = StreamState::AwaitingResponse;
        }
        if is_upload {
            let pipe = self.exchange.start_upload(context);
            self.upload = Some(Upload { pipe, handler_has_read: false });
        } else if let Some(mut body) = self.body.take_if(|body| body.has_ended()) {
            self.held_by_request += body.buffered();
            self.exchange.start_handler(body.take().into(), self.held_by_request, context);
        } else {
            return self.ask_for_more(siblings, context).map(|()| false);
        }
        Ok(true)
    }

    /// Takes what has come of the body from h2, if the budget has room for it.
    fn take_input(
        &mut self,
        siblings: &mut Siblings,
        context: &mut Context,
    ) -> Result<(), Rejection> {
        let Some(body) = &mut self.body else { return Ok(()) };
        let received_before = body.received();
        body.receive()?;
        siblings.received.moved += body.received() - received_before;

        // Once a handler has read, it is too late to refuse, and an upload holds one window at most.
        let may_refuse = self.upload.as_ref().is_none_or(|upload| !upload.handler_has_read);
        let held = self.held_by_request + body.buffered();
        if may_refuse && held > self.reserved && !context.may_grow(held - self.reserved) {
            return Err(NO_MEMORY);
        }
        self.reserved = self.reserved.max(held);
        Ok(())
    }

    /// Passes what has come of an upload to its handler, which is the one to answer if that fails.
    fn feed_upload(&mut self, siblings: &mut Siblings, context: &mut Context) {
        if self.upload.is_none() {
            return;
        }
        let received = self.take_input(siblings, context);
        let (Some(upload), Some(body)) = (&mut self.upload, &mut self.body) else { return };
        if received.is_ok() && !upload.pipe.wants_data() {
            self.pace = None;
            return;
        }
        upload.handler_has_read = true;
        if received.is_ok() && body.buffered() > 0 {
            upload.pipe.send(&body.take());
        }
        let has_ended = body.has_ended();
        let result = match received {
            Ok(()) if !has_ended => self.ask_for_more(siblings, context),
            end => end,
        };
        if let Some(upload) = self.upload.as_ref().filter(|_| result.is_err() || has_ended) {
            upload.pipe.end(result);
            self.abandon_body();
        }
    }

    fn abandon_body(&mut self) {
        if let Some(body) = self.body.take() {
            self.unwanted = body.abandon();
        }
        self.unwanted.discard();
    }

    /// Lets the client send more of the body, unless it has stalled.
    fn ask_for_more(
        &mut self,
        siblings: &Siblings,
        context: &mut Context,
    ) -> Result<(), Rejection> {
        let Some(body) = &mut self.body else { return Ok(()) };
        if body.take_100_continue() {
            self.responder.send_100_continue();
        }
        body.acknowledge();
        let received = body.received();
        match self.has_stalled(received, siblings.received, siblings, context) {
            true => Err(BODY_STALLED),
            false => Ok(()),
        }
    }

    /// Whether a body that waits for the client, in either direction, has stalled.
    fn has_stalled(
        &mut self,
        moved: u64,
        traffic: Traffic,
        siblings: &Siblings,
        context: &mut Context,
    ) -> bool {
        if siblings.is_socket_full {
            self.pace = None;
            return false;
        }
        let (timeout, now) = (context.site.limits.timeouts.stall, context.now());
        let pace = self.pace.get_or_insert(SharedPace::new(moved, traffic, now));
        pace.deadline(moved, traffic, timeout, now)
            .is_none_or(|at| context.is_past(Timer::Body, at))
    }

    fn respond(&mut self, response: Response, siblings: &mut Siblings, context: &mut Context) {
        self.abandon_body();
        (self.upload, self.pace, self.held_by_request) = (None, None, 0);
        siblings.was_asked_to_close |= http1::asks_to_close(&response);
        siblings.excess_resets = siblings.excess_resets.saturating_sub(1);

        let is_leaving = context.site.shutdown.is_leaving();
        let date = siblings.date(context.date());
        self.responder.send_head(&response, ResponseContext { date, is_leaving });
        if let Body::Shared(_) = response.body {
            self.responder.give_h2_only_copies();
        }
        let body = self.exchange.start_body(response, !self.responder.has_ended(), context);
        self.responder.send_part(body.unwrap_or_default());
        self.state = StreamState::SendingBody;
    }

    fn send_body(&mut self, siblings: &mut Siblings, context: &mut Context) {
        self.count_sent(siblings);
        self.responder.refill();
        while self.responder.unsent() == 0
            && !self.responder.has_failed()
            && !self.responder.has_ended()
        {
            self.pace = None;
            match self.exchange.poll_body(context) {
                Part::Data(data) => self.responder.send_part(data.into()),
                Part::Pending => break,
                Part::End => self.responder.send_end(),
                Part::Failed | Part::SocketFull => return self.cut(Reason::INTERNAL_ERROR),
            }
        }
        if self.responder.has_failed() {
            self.cut(Reason::INTERNAL_ERROR);
        } else if self.responder.unsent() > 0 && self.has_no_window(siblings, context) {
            context.warn("a client has stopped reading its response", "");
            self.cut(Reason::CANCEL);
        } else if self.exchange.is_overdue(context) {
            self.cut(Reason::CANCEL);
        }
    }

    fn count_sent(&mut self, siblings: &mut Siblings) {
        let taken = self.responder.taken();
        siblings.sent.moved += taken - std::mem::replace(&mut self.counted_as_sent, taken);
    }

    /// Whether a response that waits for a window has stalled. On a slow link, a whole window can take
    /// longer than that to arrive, so the client has time while it acknowledges bytes.
    fn has_no_window(&mut self, siblings: &Siblings, context: &mut Context) -> bool {
        if !self.has_stalled(self.responder.taken(), siblings.sent, siblings, context) {
            self.in_transit = None;
            return false;
        }
        let (timeout, now) = (context.site.limits.timeouts.stall, context.now());
        let (delivered, undelivered) =
            (context.transport().delivered(), context.transport().undelivered());
        if self.in_transit.is_none() && undelivered > 0 {
            self.in_transit =
                Some(InTransit { end: delivered + undelivered, pace: Pace::new(delivered, now) });
        }
        let Some(InTransit { end, pace }) = &mut self.in_transit else { return true };
        pace.deadline(delivered.min(*end), timeout, now)
            .is_none_or(|at| context.is_past(Timer::Body, at))
    }

    fn cut(&mut self, reason: Reason) {
        self.responder.reset(reason);
        self.state = StreamState::Cut;
    }

    /// Returns what is left of it if the client may still be sending a request that has had its answer.
    pub fn end(
        mut self,
        is_flushed: bool,
        siblings: &mut Siblings,
        context: &mut Context,
    ) -> Option<(Responder, UnwantedBody)> {
        self.count_sent(siblings);
        let Self { exchange, client, mut responder, state, unwanted, .. } = self;
        drop(client);
        let is_complete = is_flushed && matches!(state, StreamState::SendingBody);
        exchange.end(is_complete, responder.discard_unsent(), context);
        (is_complete && !unwanted.has_ended()).then_some((responder, unwanted))
    }
}

/// Questions.
impl Stream {
    pub fn id(&self) -> JobId {
        self.exchange.id()
    }

    /// It is set for a subscription.
    pub fn schedule(&self) -> Option<Schedule> {
        self.exchange.schedule()
    }

    /// Whether the stream counts against the limit on handlers.
    pub fn is_admitted(&self) -> bool {
        !matches!(self.state, StreamState::New(_) | StreamState::AwaitingRoom(_))
    }

    /// Whether nothing is left to do but to [`end`](Self::end) it.
    pub fn is_over(&self, is_flushed: bool) -> bool {
        matches!(self.state, StreamState::Cut) || (is_flushed && self.responder.is_all_sent())
    }

    /// Whether this is a short answer of the server's own, for which the client gives no window.
    pub fn is_unwanted_answer(&self) -> bool {
        matches!(self.state, StreamState::SendingBody)
            && !self.has_handler
            && self.schedule().is_none()
            && self.responder.unsent() > 0
    }

    pub fn memory(&self) -> usize {
        let request = self.held_by_request + self.body.as_ref().map_or(0, RequestBody::buffered);
        request + self.responder.unsent().min(SMALL_BODY).max(self.exchange.memory())
    }

    pub fn summary(&self) -> Summary {
        match (self.state, self.exchange.summary()) {
            (StreamState::AwaitingRoom(_), summary) => {
                Summary { kind: WorkKind::Queued, ..summary }
            }
            (_, summary) => summary,
        }
    }
}

impl Siblings {
    fn date(&mut self, text: &str) -> &HeaderValue {
        self.date.take_if(|date| *date != *text);
        self.date.get_or_insert_with(|| text.parse().expect("a date is a valid value"))
    }
}
