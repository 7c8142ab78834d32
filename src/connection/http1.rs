//! HTTP/1 on a connection: one request at a time, from the socket to the routes and back.
//!
//! Most requests take the *straight path*. `begin_request` parses and routes a whole request, its
//! handler runs inline or on a worker, and `deliver` encodes the response and goes on to the next.
//! Only a request that needs more than that gets an [`Exchange`].

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::{Duration, Instant};

use http::StatusCode;

use super::arrival::{Arrival, Verdict};
use super::closing::{LINGER_AFTER_ANSWER, LINGER_AFTER_REFUSAL};
use super::context::{Context, Link};
use super::exchange::{Exchange, Need, body_limit, may_stay_queued};
use super::job::{Call, Job, JobId, Outcome, SMALL_BODY, small_body};
use super::output::Output;
use super::pipe::Pipe;
use super::protocol::{CLOSE, CONTINUE, Protocol, Step, Upgraded, WAIT};
use super::rejections::{BODY_STALLED, NO_MEMORY, STOPPING};
use super::source::Part;
use super::spares::Spares;
use super::summary::Summary;
use super::timers::Timer;
use crate::app::{Head, Rejection, Response};
use crate::http1::{Codec, Encoder, Piece, ResponseContext};
use crate::lifecycle::WorkKind;
use crate::os::Past;
use crate::runtime::{Class, Next, Ticket};

/// How long a connection has to send a head before it can be closed to make room.
pub(crate) const TIME_FOR_HEAD: Duration = Duration::from_millis(20);

/// No event tells that a successor has caught up, and has room for more connections.
const HAND_OVER_INTERVAL: Duration = Duration::from_millis(10);

const HEAD_TIMED_OUT: Rejection =
    Rejection::new(StatusCode::REQUEST_TIMEOUT, "the request head took too long to arrive");
const CUT: Rejection = Rejection::malformed("the connection closed in the middle of a request");

#[derive(Default)]
pub(super) struct Http1 {
    codec: Codec,
    output: Output,
    serving: Serving,
    /// How long the client gets to stop sending, should the last response have been the final one.
    linger_timeout: Duration,
}

#[derive(Default)]
enum Serving {
    #[default]
    Nothing,
    /// A request on the straight path, whose handler is this job. It has a ticket if it was queued.
    Straight(JobId, Arrival, Option<Ticket>),
    Waiting(Box<Waiting>),
}

struct Waiting {
    exchange: Exchange,
    upload: Option<Pipe>,
    /// Set once the response's head is in the output.
    encoder: Option<Encoder>,
    /// Set once nothing more of the response follows, to whether it is complete.
    end: Option<bool>,
}

impl Protocol for Http1 {
    fn step(&mut self, context: &mut Context) -> Step {
        if let Serving::Nothing = self.serving {
            return self.await_head(context);
        }
        // On the straight path, something has come before the outcome: an event, a timer, a drain or
        // a take-over.
        self.take_waiting(context).map_or(CONTINUE, |waiting| self.serve(waiting, context))
    }

    fn deliver(&mut self, _: JobId, outcome: Outcome, context: &mut Context) {
        if let (Serving::Straight(_, arrival, _), Outcome::Handled { call, waited }) =
            (&mut self.serving, &outcome)
            && let Some(response) = &call.response
            && let Some(body) = small_body(response).filter(|_| !response.has_end_callbacks())
        {
            arrival.record_answer(response.status(), *waited, context.client(), context);
            arrival.end_traffic(context);
            self.serving = Serving::Nothing;
            if !self.write_head(response, context).is_complete() {
                self.output.buffer().extend_from_slice(body);
            }
            if let Outcome::Handled { call, .. } = outcome {
                context.spares().keep_call(call);
            }
        } else if let Some(mut waiting) = self.take_waiting(context) {
            waiting.exchange.deliver(outcome, context);
            self.serving = Serving::Waiting(waiting);
        }
    }

    fn end(mut self: Box<Self>, context: &mut Context) {
        if let Some(waiting) = self.take_waiting(context) {
            let unsent = std::mem::take(&mut self.output).len();
            waiting.exchange.end(false, unsent, context);
        }
    }

    fn memory(&self) -> usize {
        let response = match &self.serving {
            Serving::Waiting(waiting) => waiting.exchange.memory(),
            _ => 0,
        };
        self.codec.buffered() + self.output.capacity().max(response)
    }

    fn list_work(&self, link: &Link, list: &mut Vec<Summary>) {
        let since = waiting_since(link).unwrap_or(link.opened());
        list.push(match &self.serving {
            Serving::Waiting(waiting) => waiting.exchange.summary(),
            Serving::Straight(_, arrival, ticket) => {
                Summary { ticket: *ticket, ..arrival.summary(WorkKind::Running, &link.client) }
            }
            Serving::Nothing if self.codec.is_in_head() => link.summary(WorkKind::Receiving, since),
            Serving::Nothing => link.summary_between_requests(!self.output.is_empty(), since),
        });
    }

    fn evictable_since(&self, link: &Link) -> Option<Instant> {
        let is_between_requests =
            matches!(self.serving, Serving::Nothing) && self.output.is_empty();
        Idle::evictable_since(link).filter(|_| is_between_requests)
    }
}

/// All that is left of HTTP/1 on a connection that waits for a request. The rest is among the
/// [`Spares`] meanwhile, so an idle connection takes little memory.
#[derive(Clone, Copy, Default)]
pub(super) struct Idle {
    has_answered: bool,
}

impl Idle {
    #[inline]
    pub fn wake(self, spares: &mut Spares) -> Box<Http1> {
        let mut http1 = spares.http1();
        http1.codec.reuse(self.has_answered);
        http1
    }

    pub fn summary(link: &Link) -> Summary {
        link.summary_between_requests(false, waiting_since(link).unwrap_or(link.opened()))
    }

    pub fn evictable_since(link: &Link) -> Option<Instant> {
        Some(waiting_since(link)? + TIME_FOR_HEAD)
    }
}

/// Since when the connection has waited for a head, if it does.
fn waiting_since(link: &Link) -> Option<Instant> {
    link.timers.started(Timer::Head).or(link.timers.started(Timer::Idle))
}

/// Requests.
impl Http1 {
    /// What the connection needs to remember, if nothing more than that is under way.
    #[inline]
    pub fn as_idle(&self) -> Option<Idle> {
        let holds_nothing = matches!(self.serving, Serving::Nothing)
            && self.codec.is_at_rest()
            && self.output.is_empty()
            && self.output.capacity() == 0;
        holds_nothing.then_some(Idle { has_answered: self.codec.has_answered() })
    }

    /// Refuses a request that is never parsed, and then closes.
    pub fn refusing(rejection: Rejection, received: &[u8], context: &mut Context) -> Box<Self> {
        let mut http1 = Box::<Self>::default();
        http1.codec.receive(received);
        http1.wait_with(Exchange::refusing(rejection, None, context));
        http1
    }

    fn await_head(&mut self, context: &mut Context) -> Step {
        if self.codec.is_closed() || self.output.len() >= SMALL_BODY {
            context.flush(&mut self.output)?;
        }
        if self.codec.is_closed() {
            return context.linger(self.linger_timeout);
        }
        if context.leftovers() > 1 {
            // A client must not pile up jobs by pipelining, so earlier clean-ups come first.
            return self.wait_for_job(context);
        }
        if context.site.must_stop_accepting() {
            self.hand_over(context)?;
        }
        if self.codec.is_idle() {
            return self.await_request(context);
        }
        let mut call = context.spares().call();
        let parsed = self.codec.head(call.request.head_mut());
        if parsed == Ok(true) {
            return self.begin_request(call, context);
        }
        context.spares().keep_call(call);
        let rejection = match parsed {
            Ok(_) => match self.await_input(false, context)? {
                // The last line has not been parsed yet, and may show a better cause.
                Some(CUT) => self.codec.head(&mut Head::default()).err().unwrap_or(CUT),
                Some(rejection) => rejection,
                None => return CONTINUE,
            },
            Err(rejection) => match (context.site.protocols.http2, self.codec.http2_preface()) {
                (Some(http2), Some(unread)) => {
                    return context.switch_to(http2(unread, context.now()));
                }
                _ => rejection,
            },
        };
        self.wait_with(Exchange::refusing(rejection, None, context));
        CONTINUE
    }

    fn begin_request(&mut self, mut call: Box<Call>, context: &mut Context) -> Step {
        let request = &mut call.request;
        context.link.timers.stop_all();
        request.set_peer(context.client().clone());
        let (site, held) = (context.site, self.codec.buffered());
        if !context.may_hold(held) {
            self.wait_with(Exchange::refusing(NO_MEMORY, Some(request), context));
            return CONTINUE;
        }
        let (arrival, verdict) = Arrival::admit(request, context);
        if let Verdict::Routed(endpoint) = verdict
            && site.table().limits(endpoint).never_make_a_request_wait()
            && !site.is_admin()
            && let Some(body) = self.codec.take_whole_body(body_limit(endpoint, site))
        {
            request.set_body(body);
            let id = context.new_job_id().on_route(endpoint);
            let (job, class) = (Job::Handle { call, endpoint, held }, Class::new(id.route));
            let ticket = context.start_job(id, job, class);
            self.serving = Serving::Straight(id, arrival, ticket);
            return match ticket {
                Some(ticket) if !may_stay_queued(ticket, context) => CONTINUE,
                _ => self.wait_for_job(context),
            };
        }
        self.wait_with(Exchange::begin(call, arrival, verdict, context));
        CONTINUE
    }

    fn wait_with(&mut self, exchange: Exchange) {
        self.serving = Serving::Waiting(Waiting::new(exchange));
    }

    /// Takes the request that is being served, which leaves the straight path if it was on it.
    fn take_waiting(&mut self, context: &mut Context) -> Option<Box<Waiting>> {
        match std::mem::take(&mut self.serving) {
            Serving::Nothing => None,
            Serving::Straight(id, arrival, ticket) => {
                let held = self.codec.buffered();
                Some(Waiting::new(Exchange::resume(id, arrival, ticket, held, context)))
            }
            Serving::Waiting(waiting) => Some(waiting),
        }
    }

    /// Does what a request that had to wait needs next.
    fn serve(&mut self, mut waiting: Box<Waiting>, context: &mut Context) -> Step {
        let step = match (waiting.end, waiting.encoder) {
            (Some(is_complete), _) => {
                let shares_write = is_complete
                    && self.output.len() < SMALL_BODY
                    && !waiting.exchange.must_see_last_byte();
                let step = if shares_write { CONTINUE } else { context.flush(&mut self.output) };
                if step.is_continue() {
                    waiting.exchange.end(is_complete, 0, context);
                    return CONTINUE;
                }
                step
            }
            (None, Some(_)) => self.send_body(&mut waiting, context),
            (None, None) => match waiting.exchange.poll(context) {
                Need::Body { limit } => self.gather_body(&mut waiting.exchange, limit, context),
                Need::Upload { limit } => {
                    match self.codec.expect_body(limit) {
                        Ok(()) => waiting.upload = Some(waiting.exchange.start_upload(context)),
                        Err(rejection) => waiting.exchange.reject(rejection, context),
                    }
                    CONTINUE
                }
                Need::Nothing => match waiting.upload.as_ref().filter(|it| it.wants_data()) {
                    Some(upload) => self.feed_upload(upload, context),
                    None => self.wait_for_job(context),
                },
                Need::Head(response) if response.is_upgrade() => {
                    return self.upgrade(response, waiting.exchange, context);
                }
                Need::Head(response) => self.respond(response, &mut waiting, context),
            },
        };
        self.serving = Serving::Waiting(waiting);
        step
    }

    fn gather_body(&mut self, exchange: &mut Exchange, limit: u64, context: &mut Context) -> Step {
        match self.codec.expect_body(limit).and_then(|()| self.codec.gather()) {
            Ok(Some(body)) if context.may_hold(self.codec.buffered()) => {
                exchange.start_handler(body, self.codec.buffered(), context);
            }
            Ok(Some(_)) => exchange.reject(NO_MEMORY, context),
            Ok(None) => {
                if let Some(rejection) = self.await_input(false, context)? {
                    exchange.reject(rejection, context);
                }
            }
            Err(rejection) => exchange.reject(rejection, context),
        }
        CONTINUE
    }

    /// Passes one piece of an upload to its handler.
    fn feed_upload(&mut self, upload: &Pipe, context: &mut Context) -> Step {
        let rejection = match self.codec.piece() {
            Ok(Piece::Data(data)) => {
                upload.send(&data);
                None
            }
            Ok(Piece::End) => {
                upload.end(Ok(()));
                None
            }
            Ok(Piece::NeedInput) => self.await_input(true, context)?,
            Err(rejection) => Some(rejection),
        };
        if let Some(rejection) = rejection {
            upload.end(Err(rejection));
            self.codec.close_after_response();
        }
        CONTINUE
    }

    /// Waits for the first byte of a request, and closes if none comes.
    fn await_request(&mut self, context: &mut Context) -> Step {
        // A client that reads nothing is not read from either.
        context.flush(&mut self.output)?;
        if context.transport().is_readable() && self.read_request(context) {
            return CONTINUE;
        }
        let (site, now) = (context.site, context.now());
        let timeouts = &site.limits.timeouts;
        let timeout = if self.codec.has_answered() { timeouts.idle } else { timeouts.header };
        let since = context.link.timers.started(Timer::Idle).unwrap_or(now);
        let is_over = self.codec.has_input_ended()
            || context.has_expired(Timer::Idle, timeout)
            || site.idle_deadline(since).is_some_and(|at| context.is_past(Timer::Drain, at));
        match is_over {
            // The last read gave a buffer full of blank lines.
            false if context.transport().is_readable() => CONTINUE,
            false => WAIT,
            // A request may have come since the last poll.
            true if !context.transport().is_read_closed() && self.read_request(context) => CONTINUE,
            true => context.linger(Duration::ZERO),
        }
    }

    /// Reads more of a request, or ends the turn until there is more. Returns why no more will be
    /// read, if none will. An upload holds one read at most, and its handler has begun.
    fn await_input(
        &mut self,
        is_upload: bool,
        context: &mut Context,
    ) -> ControlFlow<Next, Option<Rejection>> {
        if let Some(interim) = self.codec.take_100_continue() {
            self.output.buffer().extend_from_slice(interim);
        }
        context.flush(&mut self.output)?;
        if !is_upload && !context.may_hold(self.codec.buffered()) {
            return Continue(Some(NO_MEMORY));
        }
        if context.transport().is_readable() && self.read_request(context) {
            return Continue(None);
        }
        let site = context.site;
        // A part of a TLS record counts as progress, although it can't be read yet.
        let moved = self.codec.received() + context.transport().undecoded() as u64;
        let rejection = if !is_upload && !site.may_start_handler() {
            Some(STOPPING)
        } else if self.codec.has_input_ended() {
            Some(CUT)
        } else if self.codec.is_in_head() {
            context.has_expired(Timer::Head, site.limits.timeouts.header).then_some(HEAD_TIMED_OUT)
        } else {
            context
                .has_stalled(Timer::Body, moved, site.limits.timeouts.stall)
                .then_some(BODY_STALLED)
        };
        if rejection.is_some() { Continue(rejection) } else { Break(Next::Wait) }
    }

    /// Reads once. Returns whether that brought bytes of a request.
    fn read_request(&mut self, context: &mut Context) -> bool {
        let Some(bytes) = context.read() else { return false };
        self.codec.receive(bytes);
        !bytes.is_empty() && !self.codec.is_idle()
    }

    /// Ends the turn until a job has its outcome. Earlier responses are written first, unless the job
    /// is about to run inline: then they can share a write with the next one.
    fn wait_for_job(&mut self, context: &mut Context) -> Step {
        if !context.has_inline_job() {
            context.flush(&mut self.output)?;
        }
        WAIT
    }
}

/// Deploys on one host.
impl Http1 {
    /// Goes on with a connection that another process has handed over.
    pub fn resume(past: &Past) -> Box<Self> {
        let codec = Codec::resume(past.has_been_answered, &past.unparsed);
        Box::new(Self { codec, ..Self::default() })
    }

    /// Gives a connection that is between requests to the next process, if there is one. A close could
    /// cross the client's next request, and this can't. Until it succeeds, the connection is served here.
    fn hand_over(&mut self, context: &mut Context) -> Step {
        // A leftover may still write to the socket, and its end brings another turn.
        if context.leftovers() > 0 || !context.transport().has_successor() {
            return CONTINUE;
        }
        context.flush(&mut self.output)?;
        let now = context.now();
        let since = |then: Instant| now.saturating_duration_since(then);
        let past = Past {
            age: since(context.link.opened()),
            idle: context.link.timers.started(Timer::Idle).map_or(Duration::ZERO, since),
            has_been_answered: self.codec.has_answered(),
            unparsed: self.codec.unparsed().to_vec(),
        };
        if context.transport().hand_over(&past) {
            return CLOSE;
        }
        context.is_past(Timer::HandOver, now + HAND_OVER_INTERVAL);
        CONTINUE
    }
}

/// Whether the connection can stay open through this drain, for a successor that is serving.
fn will_move(context: &mut Context) -> bool {
    !context.site.shutdown.is_leaving() && context.transport().has_successor()
}

/// Responses.
impl Http1 {
    fn write_head(&mut self, response: &Response, context: &mut Context) -> Encoder {
        if context.is_surplus() {
            self.codec.close_after_response();
        }
        let is_retiring = context.is_too_old() || (context.is_retiring() && !will_move(context));
        if is_retiring && self.codec.last_batch_is_open() {
            // Whatever was pipelined behind this request is answered too.
            self.read_request(context);
        }
        self.linger_timeout = if self.codec.has_last_request() {
            Duration::ZERO
        } else if self.codec.has_whole_request() {
            LINGER_AFTER_ANSWER
        } else {
            LINGER_AFTER_REFUSAL
        };
        let is_leaving = context.site.shutdown.is_leaving();
        let head = ResponseContext { date: context.date(), is_leaving, is_retiring };
        self.codec.respond(response, head, self.output.buffer())
    }

    /// Puts the head in the output, and the body too if that is in memory.
    fn respond(
        &mut self,
        response: Response,
        waiting: &mut Waiting,
        context: &mut Context,
    ) -> Step {
        // A handler that has read all the data of an upload need not have asked for its end.
        let upload_failed = waiting.upload.take().is_some() && self.codec.piece().is_err();
        if upload_failed || waiting.exchange.must_close() {
            self.codec.close_after_response();
        }
        let encoder = *waiting.encoder.insert(self.write_head(&response, context));
        match waiting.exchange.start_body(response, !encoder.is_complete(), context) {
            Some(body) => {
                self.output.push(body);
                waiting.end = Some(true);
            }
            None => match waiting.exchange.schedule() {
                Some(schedule) => context.set_subscription(Some(schedule)),
                None => context.transport().set_reset_on_close(encoder == Encoder::UntilClose),
            },
        }
        CONTINUE
    }

    fn send_body(&mut self, waiting: &mut Waiting, context: &mut Context) -> Step {
        context.flush(&mut self.output)?;
        let Some(encoder) = &mut waiting.encoder else { unreachable!("the head has been written") };
        match waiting.exchange.poll_body(context) {
            Part::Data(data) => encoder.data(&data, self.output.buffer()),
            Part::Pending => return WAIT,
            Part::SocketFull => return context.await_delivery(),
            Part::End => {
                encoder.end(self.output.buffer());
                waiting.end = Some(true);
            }
            Part::Failed => {
                // A plain close is how such a body ends when it is whole.
                if *encoder == Encoder::UntilClose {
                    context.transport().abort();
                }
                context.transport().mark_truncated();
                self.codec.abort();
                waiting.end = Some(false);
            }
        }
        CONTINUE
    }

    /// Puts the 101 behind any earlier responses, and hands the connection over with them.
    fn upgrade(&mut self, response: Response, exchange: Exchange, context: &mut Context) -> Step {
        let unread = self.codec.switch_protocols(&response, context.date(), self.output.buffer());
        let (open, remains, body_limit) = exchange.upgrade(response, context);
        let output = std::mem::take(&mut self.output);
        let protocol = open(Upgraded { remains, output, unread, body_limit }, context);
        context.switch_to(protocol)
    }
}

impl Waiting {
    fn new(exchange: Exchange) -> Box<Self> {
        Box::new(Self { exchange, upload: None, encoder: None, end: None })
    }
}
