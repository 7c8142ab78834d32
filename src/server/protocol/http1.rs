//! HTTP/1 on a connection: one exchange at a time, from the socket to the routes and back.

use std::borrow::Cow;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::closing::{LINGER_AFTER_ANSWER, LINGER_AFTER_REFUSAL};
use super::output::Output;
use super::parts::ConnectionParts;
use super::step::{self, Step, Stop, Transition};
use crate::app::{Peer, Rejection, Response};
use crate::http1::{self, Encoder, Piece, ResponseContext, Wait};
use crate::lifecycle::WorkKind;
use crate::server::context::Context;
use crate::server::exchange::{
    BodyPart, BodyStart, Exchange, ExpectedBody, ResponseStatus, Summary,
};
use crate::server::job::{SMALL_BODY, Turn};
use crate::server::rejections::{NO_MEMORY, STOPPING};
use crate::server::upload::UploadSender;

/// How long a connection has to send a head before it can be closed to make room.
pub(super) const TIME_FOR_HEAD: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(in crate::server) struct Http1 {
    http: http1::Connection,
    output: Output,
    /// It is `None` exactly while the stage is `AwaitingHead`.
    exchange: Option<Box<Exchange>>,
    stage: Http1Stage,
    upload: Option<UploadSender>,
    /// How long the client gets to stop sending, should the last response have been the final one.
    linger_timeout: Duration,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Http1Stage {
    #[default]
    AwaitingHead,
    AwaitingRoutes,
    GatheringBody,
    AwaitingResponse,
    SendingBody(Encoder),
    /// The response is all in the output, or was cut.
    Flushing {
        is_complete: bool,
    },
}

/// What came of asking for more input.
enum InputOutcome {
    Received,
    /// The client has nothing more to ask.
    Finished,
    Failed(Rejection),
}

impl Http1 {
    /// Sends the refusal in `exchange` for a request that is never parsed, and then closes.
    #[cfg(feature = "tls")]
    pub(super) fn refusing(exchange: Box<Exchange>, received: &[u8]) -> Self {
        let mut http = http1::Connection::default();
        http.receive(received);
        Self {
            http,
            exchange: Some(exchange),
            stage: Http1Stage::AwaitingResponse,
            ..Self::default()
        }
    }

    pub(super) fn step(
        &mut self,
        parts: &mut ConnectionParts,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) -> Step {
        let Some(mut exchange) = self.exchange.take() else {
            return self.await_head(parts, context, turn);
        };
        let step = match self.stage {
            Http1Stage::AwaitingHead => unreachable!("there is an exchange"),
            Http1Stage::AwaitingRoutes => match exchange.await_routes(context, turn.now()) {
                Some(deadline) => self.wait_for_job(Some(deadline), parts, context, turn),
                None => {
                    self.stage = Http1Stage::AwaitingResponse;
                    if let Err(rejection) =
                        self.begin_request_body(&mut exchange, parts, context, turn)
                    {
                        exchange.reject(rejection, context, turn.now());
                    }
                    Step::Continue(())
                }
            },
            Http1Stage::GatheringBody => {
                self.gather_body(&mut exchange, parts, context, turn.now())
            }
            Http1Stage::AwaitingResponse => match exchange.poll_response(context, turn) {
                #[cfg(feature = "websocket")]
                ResponseStatus::Ready(response) if response.is_upgrade() => {
                    return self.upgrade(response, exchange, context, turn);
                }
                ResponseStatus::Ready(response) => {
                    self.respond(response, &mut exchange, parts, context, turn);
                    Step::Continue(())
                }
                ResponseStatus::Pending(deadline) => {
                    self.await_response(deadline, parts, context, turn)
                }
            },
            Http1Stage::SendingBody(encoder) => {
                self.send_body(encoder, &mut exchange, parts, context, turn)
            }
            Http1Stage::Flushing { is_complete } => {
                self.finish_response(is_complete, &mut exchange, parts, context, turn.now())
            }
        };
        if self.stage == Http1Stage::AwaitingHead {
            parts.end_exchange(exchange, context, turn);
        } else {
            self.exchange = Some(exchange);
        }
        step
    }

    fn await_head(
        &mut self,
        parts: &mut ConnectionParts,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) -> Step {
        let now = turn.now();
        if self.http.is_closed() {
            return Step::Break(Stop::Switch(Transition::Closing {
                linger_timeout: self.linger_timeout,
            }));
        }
        if !parts.ended.is_empty() {
            // A client must not pile up jobs by pipelining, so the last request's clean-up comes first.
            return self.wait_for_job(None, parts, context, turn);
        }
        let head = match self.http.head() {
            Ok(Some(head)) => Ok(head),
            Ok(None) => match self.await_input(parts, context, now)? {
                InputOutcome::Received => return Step::Continue(()),
                InputOutcome::Finished => {
                    return Step::Break(Stop::Switch(Transition::Closing {
                        linger_timeout: Duration::ZERO,
                    }));
                }
                InputOutcome::Failed(rejection) => Err(rejection),
            },
            Err(rejection) => {
                #[cfg(feature = "http2")]
                if let Some(unread) = self.http.http2_preface() {
                    return Step::Break(Stop::Switch(Transition::Http2 { unread }));
                }
                Err(rejection)
            }
        };
        let exchange = match head {
            Ok(head) => {
                let room = parts.room_for_request(self.http.buffered(), context);
                Exchange::begin(head, &parts.client, room, context, now)
            }
            Err(rejection) => Exchange::begin_rejected(rejection, &parts.client, context, now),
        };
        self.stage = Http1Stage::AwaitingRoutes;
        self.exchange = Some(exchange);
        Step::Continue(())
    }

    fn begin_request_body(
        &mut self,
        exchange: &mut Exchange,
        parts: &ConnectionParts,
        context: &Context,
        turn: &Turn<'_>,
    ) -> Result<(), Rejection> {
        match exchange.expected_body(context) {
            None => {}
            Some(ExpectedBody::Streamed { limit }) => {
                self.http.expect_body(limit)?;
                self.upload = Some(exchange.start_upload(context, turn));
            }
            Some(ExpectedBody::Gathered { .. }) if self.http.has_whole_request() => {
                exchange.start_handler(Bytes::new(), parts.charge.bytes(), context, turn.now());
            }
            Some(ExpectedBody::Gathered { limit }) => {
                self.http.expect_body(limit)?;
                self.stage = Http1Stage::GatheringBody;
            }
        }
        Ok(())
    }

    fn gather_body(
        &mut self,
        exchange: &mut Exchange,
        parts: &mut ConnectionParts,
        context: &mut Context,
        now: Instant,
    ) -> Step {
        match self.http.gather() {
            Ok(Some(body)) if parts.try_charge(self.http.buffered(), context) => {
                exchange.start_handler(body, parts.charge.bytes(), context, now);
            }
            Ok(Some(_)) => exchange.reject(NO_MEMORY, context, now),
            Ok(None) => match self.await_input(parts, context, now)? {
                InputOutcome::Failed(rejection) => exchange.reject(rejection, context, now),
                InputOutcome::Received | InputOutcome::Finished => return Step::Continue(()),
            },
            Err(rejection) => exchange.reject(rejection, context, now),
        }
        self.stage = Http1Stage::AwaitingResponse;
        Step::Continue(())
    }

    /// Reads more, or ends the turn until there is more to read.
    fn await_input(
        &mut self,
        parts: &mut ConnectionParts,
        context: &mut Context,
        now: Instant,
    ) -> ControlFlow<Stop, InputOutcome> {
        if let Some(interim) = self.http.take_100_continue() {
            self.output.buffer().extend_from_slice(interim);
        }
        // A client that reads nothing is not read from either.
        self.flush(0, parts, context, now)?;
        // An upload holds one read at most, and its handler has begun.
        if self.upload.is_none() && !parts.try_charge(self.http.buffered(), context) {
            return Continue(InputOutcome::Failed(NO_MEMORY));
        }
        if parts.transport.is_readable() && self.read_request(parts, context) {
            return Continue(InputOutcome::Received);
        }
        if self.upload.is_none() && !self.http.is_idle() && !context.app.may_start_handler() {
            return Continue(InputOutcome::Failed(STOPPING));
        }
        self.http.set_bytes_on_the_way(parts.transport.undecrypted());
        let idle_deadline = |since| context.app.idle_deadline(since);
        match self.http.wait(&context.admission.timeouts, idle_deadline, now) {
            // The last read gave a buffer full of blank lines.
            Wait::Until(_) if parts.transport.is_readable() => Continue(InputOutcome::Received),
            Wait::Until(deadline) => Break(Stop::wait(Some(deadline))),
            // A request may have come since the last poll.
            Wait::Close
                if !parts.transport.is_read_closed() && self.read_request(parts, context) =>
            {
                Continue(InputOutcome::Received)
            }
            Wait::Close => Continue(InputOutcome::Finished),
            Wait::Reject(rejection) => Continue(InputOutcome::Failed(rejection)),
        }
    }

    /// Reads once. Returns whether that brought bytes of a request.
    fn read_request(&mut self, parts: &mut ConnectionParts, context: &mut Context) -> bool {
        let Some(bytes) = parts.transport.read(&mut context.read_buffer) else { return false };
        self.http.receive(bytes);
        !bytes.is_empty() && !self.http.is_idle()
    }

    fn await_response(
        &mut self,
        deadline: Option<Instant>,
        parts: &mut ConnectionParts,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) -> Step {
        if self.upload.as_ref().is_some_and(UploadSender::wants_data) {
            return self
                .feed_upload(parts, context, turn.now())
                .map_break(|stop| stop.no_later_than(deadline));
        }
        if self.upload.is_some() {
            self.http.pause_body_clock();
        }
        self.wait_for_job(deadline, parts, context, turn)
    }

    /// Passes one piece of an upload to its handler.
    fn feed_upload(
        &mut self,
        parts: &mut ConnectionParts,
        context: &mut Context,
        now: Instant,
    ) -> Step {
        let piece = match self.http.piece() {
            Ok(Piece::NeedInput) => match self.await_input(parts, context, now)? {
                InputOutcome::Failed(rejection) => Err(rejection),
                InputOutcome::Received | InputOutcome::Finished => Ok(Piece::NeedInput),
            },
            piece => piece,
        };
        let Some(upload) = &self.upload else { return Step::Continue(()) };
        match piece {
            Ok(Piece::Data(data)) => upload.send(&data),
            Ok(Piece::NeedInput) => {}
            Ok(Piece::End) => upload.end(Ok(())),
            Err(rejection) => {
                upload.end(Err(rejection));
                self.http.close_after_response();
            }
        }
        Step::Continue(())
    }

    /// Ends the turn until a job has its output. Earlier responses are written first, unless the job is
    /// about to run inline: then they can share a write with the next one.
    fn wait_for_job(
        &mut self,
        deadline: Option<Instant>,
        parts: &mut ConnectionParts,
        context: &Context,
        turn: &Turn<'_>,
    ) -> Step {
        if !turn.has_inline_job() {
            self.flush(0, parts, context, turn.now())
                .map_break(|stop| stop.no_later_than(deadline))?;
        }
        step::wait(deadline)
    }

    /// Puts the head in the output, and the body too if that is in memory.
    fn respond(
        &mut self,
        response: Response,
        exchange: &mut Exchange,
        parts: &mut ConnectionParts,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) {
        let now = turn.now();
        // A handler that has read all the data of an upload need not have asked for its end.
        let upload_failed = self.upload.take().is_some() && self.http.piece().is_err();
        if upload_failed || exchange.must_close() || parts.is_surplus() {
            self.http.close_after_response();
        }
        let is_retiring = parts.is_retiring(context, now);
        if is_retiring && self.http.last_batch_is_open() {
            // Whatever was pipelined behind this request is answered too.
            self.read_request(parts, context);
        }
        self.linger_timeout = self.linger_timeout_after_response();

        let is_leaving = context.app.shutdown.is_leaving();
        let head = ResponseContext { date: context.date.get(now), is_leaving, is_retiring };
        let encoder = self.http.respond(&response, head, self.output.buffer());
        let can_send_files = || parts.transport.can_send_files();
        match exchange.start_body(response, !encoder.is_complete(), can_send_files, context, turn) {
            BodyStart::Whole(body) if body.len() <= SMALL_BODY => {
                self.output.buffer().extend_from_slice(&body)
            }
            BodyStart::Shared(body) if body.len() <= SMALL_BODY => {
                self.output.buffer().extend_from_slice(&body)
            }
            BodyStart::Whole(Cow::Borrowed(body)) => self.output.set_tail(body.into()),
            BodyStart::Whole(Cow::Owned(body)) => self.output.set_tail(body.into()),
            BodyStart::Shared(body) => self.output.set_tail(body),
            BodyStart::Streamed => {
                match exchange.stream_schedule() {
                    Some(schedule) => parts.begin_endless_stream(schedule, now),
                    None => parts.transport.set_reset_on_close(encoder == Encoder::UntilClose),
                }
                context.app.budget.force_charge(&mut parts.charge, self.http.buffered());
                self.stage = Http1Stage::SendingBody(encoder);
                return;
            }
        }

        let shares_write = self.output.len() < SMALL_BODY
            && !self.http.is_closed()
            && !exchange.must_see_last_byte();
        if shares_write {
            // It is written before anything waits: for input, for a worker or for a slow handler.
            self.stage = Http1Stage::AwaitingHead;
        } else {
            self.stage = Http1Stage::Flushing { is_complete: true };
        }
    }

    /// Puts the 101 behind any earlier responses, and hands the connection over with them.
    #[cfg(feature = "websocket")]
    fn upgrade(
        &mut self,
        response: Response,
        exchange: Box<Exchange>,
        context: &mut Context,
        turn: &Turn<'_>,
    ) -> Step {
        let date = context.date.get(turn.now());
        let unread = self.http.switch_protocols(&response, date, self.output.buffer());
        let upgraded = exchange.upgrade(response, &unread, context, turn);
        let handover = (upgraded, std::mem::take(&mut self.output));
        Step::Break(Stop::Switch(Transition::WebSocket(Box::new(handover))))
    }

    fn linger_timeout_after_response(&self) -> Duration {
        if self.http.has_last_request() {
            Duration::ZERO
        } else if self.http.has_whole_request() {
            LINGER_AFTER_ANSWER
        } else {
            LINGER_AFTER_REFUSAL
        }
    }

    fn send_body(
        &mut self,
        mut encoder: Encoder,
        exchange: &mut Exchange,
        parts: &mut ConnectionParts,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) -> Step {
        let now = turn.now();
        self.flush(exchange.response_charge(), parts, context, now)?;
        match exchange.poll_body(&mut parts.transport, context, turn) {
            BodyPart::Data(data) => {
                encoder.data(&data, self.output.buffer());
                self.stage = Http1Stage::SendingBody(encoder);
            }
            BodyPart::Pending(deadline) => return step::wait(deadline),
            BodyPart::SocketFull => return Self::wait_for_client(parts, context, now),
            BodyPart::End => {
                encoder.end(self.output.buffer());
                self.stage = Http1Stage::Flushing { is_complete: true };
            }
            BodyPart::Failed => {
                // A plain close is how such a body ends when it is whole.
                if encoder == Encoder::UntilClose {
                    parts.transport.abort();
                }
                parts.transport.mark_truncated();
                self.http.abort();
                self.stage = Http1Stage::Flushing { is_complete: false };
            }
        }
        Step::Continue(())
    }

    fn finish_response(
        &mut self,
        is_complete: bool,
        exchange: &mut Exchange,
        parts: &mut ConnectionParts,
        context: &Context,
        now: Instant,
    ) -> Step {
        self.flush(0, parts, context, now)?;
        context.app.budget.force_charge(&mut parts.charge, self.http.buffered());
        if is_complete {
            exchange.mark_complete();
        }
        self.stage = Http1Stage::AwaitingHead;
        Step::Continue(())
    }

    /// Empties the output, or ends the turn until the client has read. `already_charged` bytes of the
    /// output are covered by the charge of a response.
    fn flush(
        &mut self,
        already_charged: usize,
        parts: &mut ConnectionParts,
        context: &Context,
        now: Instant,
    ) -> Step {
        if self.output.is_empty() {
            return Step::Continue(());
        }
        if self.output.flush(&mut parts.transport) {
            parts.reset_delivery_pace();
            return Step::Continue(());
        }
        let held = self.output.capacity().saturating_sub(already_charged) + self.http.buffered();
        context.app.budget.force_charge(&mut parts.charge, held);
        Self::wait_for_client(parts, context, now)
    }

    fn wait_for_client(parts: &mut ConnectionParts, context: &Context, now: Instant) -> Step {
        match parts.await_delivery(context, now) {
            Some(deadline) if !parts.transport.is_broken() => step::wait(Some(deadline)),
            _ => step::close(),
        }
    }

    pub(super) fn abandon(
        &mut self,
        parts: &mut ConnectionParts,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) {
        if let Some(mut exchange) = self.exchange.take() {
            exchange.discount_unsent(std::mem::take(&mut self.output).len());
            parts.end_exchange(exchange, context, turn);
        }
    }

    pub(super) fn exchange(&mut self) -> Option<&mut Exchange> {
        self.exchange.as_deref_mut()
    }

    pub(super) fn summary(&self, parts: &ConnectionParts) -> Summary {
        let since = self.http.waiting_since().unwrap_or_else(Instant::now);
        match &self.exchange {
            Some(exchange) => exchange.summary(),
            None if self.http.is_idle() || self.http.is_closed() => {
                parts.summary_between_requests(!self.output.is_empty(), since)
            }
            None => Summary::without_request(WorkKind::Receiving, since, parts.client.addr()),
        }
    }

    pub(super) fn evictable_since(&self) -> Option<Instant> {
        let is_between_requests = self.exchange.is_none() && self.output.is_empty();
        Some(self.http.waiting_since().filter(|_| is_between_requests)? + TIME_FOR_HEAD)
    }
}
