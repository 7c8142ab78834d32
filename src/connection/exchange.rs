//! A request that has to wait for something, from its head to the last byte of its response. Every
//! protocol uses the same exchange, so the limits, the drain and `/requests` treat them all alike.
//!
//! ```text
//!   AwaitingRoutes ─▶ Receiving ─▶ Received ─▶ Handling ─▶ Answered ─▶ Sending
//!                                            AwaitingBuiltin ──┘
//! ```
//!
//! A refusal leads through `Refusing` to `Answered`, from any state before that. A protocol calls
//! `poll` and does what that asks for, until it has been given the response. It then calls
//! `start_body`, and `poll_body` until the body has ended. It may call `end` at any point.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Method;

use super::arrival::{Arrival, Verdict};
use super::client::Client;
use super::context::Context;
use super::job::{Call, Job, JobId, Outcome};
use super::limit::Limit;
use super::pipe::Pipe;
use super::protocol::Upgrade;
use super::refusal::Refusal;
use super::rejections::{
    CLIENT_GAVE_UP, HANDLER_TIMED_OUT, NO_MEMORY, QUEUE_FULL, QUEUE_TIMED_OUT, ROUTE_FULL,
    STARTING, STOPPING, TOO_MANY_WATCHERS,
};
use super::remains::{CleanUp, Remains};
use super::schedule::Schedule;
use super::site::{Builtin, Site};
use super::source::{Part, Source};
use super::summary::Summary;
use super::timers::Timer;
use crate::app::{Body, Ending, EndpointId, Head, Peer, Rejection, Request, Response};
use crate::lifecycle::WorkKind;
use crate::runtime::{Class, Place, Ticket};

/// TCP shows no difference between a client that has gone and one that has closed only its sending
/// half. One that half-closes does so right after its request, and one that gives up does so later.
const HALF_CLOSE_WITHIN: Duration = Duration::from_millis(100);

pub(crate) struct Exchange {
    id: JobId,
    arrival: Arrival,
    client: Arc<Client>,
    state: State,
    /// Its place in the limits that apply to it.
    place: Option<Place>,
    /// Set if the response is a subscription.
    schedule: Option<Schedule>,
    clean_up: Option<Box<CleanUp>>,
    /// The memory that the response's body may take.
    response_weight: usize,
    /// How many bytes of the body the protocol has been given.
    body_bytes: u64,
    /// The protocol writes bodies to the socket as they are, so the kernel can copy a file there.
    owns_socket: bool,
    /// A connection that carries one request at a time must close after this response.
    must_close: bool,
}

enum State {
    /// The server is starting, so the request can't be routed yet.
    AwaitingRoutes(Box<Call>, Wait),
    /// The protocol has yet to start the handler.
    Receiving(Box<Call>, EndpointId),
    /// The next poll starts the handler's job.
    Received(Box<Call>, EndpointId, Wait),
    /// The handler's job is in the queue, or is running.
    Handling {
        wait: Wait,
        /// Set while the job may still be in the queue.
        ticket: Option<Ticket>,
        /// A copy of the head, for the refusal at the route's timeout.
        head: Option<Box<Request>>,
    },
    AwaitingBuiltin(Box<dyn Fn() -> Option<Response> + Send>),
    /// The server refuses the request, and the app's formatter may be making the response.
    Refusing(Box<Refusal>),
    /// The response is made, and the protocol has yet to take it.
    Answered(Response),
    Sending(Source),
}

/// A request's wait for its handler.
#[derive(Clone, Copy)]
struct Wait {
    since: Instant,
    /// When the route's timeout ends.
    timeout_at: Option<Instant>,
    /// The memory that the request is charged.
    held: usize,
    /// The client closed its sending half right after its request, and so still wants the answer.
    is_half_closed: bool,
}

/// What an exchange needs of its protocol next.
pub(crate) enum Need {
    /// Nothing, until the next turn.
    Nothing,
    /// Receive a body of at most so many bytes, and pass it to [`Exchange::start_handler`].
    Body { limit: u64 },
    /// Call [`Exchange::start_upload`], and pass on a body of at most so many bytes as it arrives.
    Upload { limit: u64 },
    /// Write the head of this response, and then call [`Exchange::start_body`].
    Head(Response),
}

/// From the head to the start of the handler.
impl Exchange {
    /// Admits and routes the request of one stream among several.
    pub fn for_stream(
        head: Result<Head, Rejection>,
        client: Arc<Client>,
        context: &mut Context,
    ) -> Self {
        match head {
            Ok(head) => {
                let mut call = Call::new(Request::new(head, Some(client.clone())));
                let (arrival, verdict) = Arrival::admit(&mut call.request, context);
                let mut exchange = Self::new(arrival, client, false, context);
                exchange.state = exchange.follow(verdict, call, context);
                exchange
            }
            Err(rejection) => Self::refusing(rejection, None, context),
        }
    }

    /// Goes on with a request that has the connection to itself, and can't take the straight path.
    pub(super) fn begin(
        call: Box<Call>,
        arrival: Arrival,
        verdict: Verdict,
        context: &mut Context,
    ) -> Self {
        let mut exchange = Self::new(arrival, context.client().clone(), true, context);
        exchange.state = exchange.follow(verdict, call, context);
        exchange
    }

    /// Refuses a request that is not admitted. There is no `request` if its head could not be read.
    pub(super) fn refusing(
        rejection: Rejection,
        request: Option<&Request>,
        context: &mut Context,
    ) -> Self {
        let arrival = Arrival::unread(context.now());
        let mut exchange = Self::new(arrival, context.client().clone(), true, context);
        exchange.state = exchange.refuse(rejection, request, context);
        exchange
    }

    /// Goes on with a request that left the straight path after its handler became the job `id`.
    pub(super) fn resume(
        id: JobId,
        arrival: Arrival,
        ticket: Option<Ticket>,
        held: usize,
        context: &mut Context,
    ) -> Self {
        let state = State::Handling { wait: Wait::new(arrival.at, held), ticket, head: None };
        Self { id, state, ..Self::new(arrival, context.client().clone(), true, context) }
    }

    fn new(
        arrival: Arrival,
        client: Arc<Client>,
        owns_socket: bool,
        context: &mut Context,
    ) -> Self {
        Self {
            id: context.new_job_id(),
            arrival,
            client,
            state: State::Sending(Source::Exhausted),
            place: None,
            schedule: None,
            clean_up: None,
            response_weight: 0,
            body_bytes: 0,
            owns_socket,
            must_close: false,
        }
    }

    fn follow(&mut self, verdict: Verdict, call: Box<Call>, context: &Context) -> State {
        let site = context.site;
        let mut enter = |limit: &Arc<Limit>| {
            self.place = limit.enter();
            self.place.is_some()
        };
        let rejection = match verdict {
            Verdict::Routed(endpoint) => return State::Receiving(call, endpoint),
            Verdict::TooEarly if enter(&site.early_requests) => {
                return State::AwaitingRoutes(call, Wait::new(context.now(), 0));
            }
            Verdict::TooEarly => QUEUE_FULL,
            Verdict::Builtin(Builtin::Now(response)) => return State::Answered(response),
            Verdict::Builtin(Builtin::Later(answer)) => return State::AwaitingBuiltin(answer),
            Verdict::Builtin(Builtin::Watch(response)) if enter(&site.watchers) => {
                self.schedule = Some(Schedule::until_listener_closes());
                return State::Answered(response);
            }
            Verdict::Builtin(Builtin::Watch(_)) => TOO_MANY_WATCHERS,
            Verdict::Refused(rejection) => rejection,
        };
        self.refuse(rejection, Some(&call.request), context)
    }

    /// Starts the handler with the whole body. The request is charged `held` bytes.
    pub fn start_handler(&mut self, body: Bytes, held: usize, context: &Context) {
        self.begin_wait(held, context, |request| request.set_body(body));
    }

    /// Starts the handler of an upload route, and returns where to send the body as it arrives.
    pub fn start_upload(&mut self, context: &Context) -> Pipe {
        let (pipe, handlers_end) = Pipe::new(context.waker());
        self.begin_wait(0, context, |request| request.set_upload(Box::new(handlers_end)));
        pipe
    }

    fn begin_wait(&mut self, held: usize, context: &Context, give_body: impl FnOnce(&mut Request)) {
        let State::Receiving(mut call, endpoint) = self.take_state() else {
            unreachable!("a handler starts only when the exchange has asked for its body");
        };
        give_body(&mut call.request);
        self.id = self.id.on_route(endpoint);
        let mut wait = Wait::new(context.now(), held);
        if let Some(timeout) = context.site.table().limits(endpoint).timeout {
            wait.timeout_at = wait.since.checked_add(timeout);
            self.client.set_timeout(wait.timeout_at);
        }
        self.state = State::Received(call, endpoint, wait);
    }

    /// Answers with the server's own refusal, in place of `start_handler` or `start_upload`.
    pub fn reject(&mut self, rejection: Rejection, context: &Context) {
        self.state = match self.take_state() {
            State::Receiving(call, _) => self.refuse(rejection, Some(&call.request), context),
            other => other,
        };
    }

    fn refuse(
        &mut self,
        rejection: Rejection,
        request: Option<&Request>,
        context: &Context,
    ) -> State {
        self.arrival.record_refusal(rejection, context);
        // Closing frees the memory of whatever was pipelined behind the request. After a timeout, it
        // bounds how many running handlers one connection can leave behind.
        self.must_close |= matches!(rejection, NO_MEMORY | HANDLER_TIMED_OUT | TOO_MANY_WATCHERS);
        State::Refusing(Refusal::new(rejection, request, context))
    }

    fn take_state(&mut self) -> State {
        std::mem::replace(&mut self.state, State::Sending(Source::Exhausted))
    }
}

/// From there to the response.
impl Exchange {
    /// Moves the request on as far as it can go now.
    pub fn poll(&mut self, context: &mut Context) -> Need {
        let state = match self.take_state() {
            State::AwaitingRoutes(call, wait) => self.await_routes(call, wait, context),
            State::Received(call, endpoint, wait) => self.start_job(call, endpoint, wait, context),
            State::Handling { wait, ticket, head } => {
                self.await_handler(wait, ticket, head, context)
            }
            State::AwaitingBuiltin(answer) => match answer() {
                Some(response) => State::Answered(response),
                None if context.site.shutdown.must_close_admin() => {
                    self.refuse(STOPPING, None, context)
                }
                None => State::AwaitingBuiltin(answer),
            },
            other => other,
        };
        let state = match state {
            State::Refusing(it) => it.poll(context).map_or_else(State::Refusing, State::Answered),
            other => other,
        };
        let need = match state {
            State::Answered(response) => return Need::Head(response),
            State::Receiving(_, endpoint) => match context.site.table().limits(endpoint).upload {
                Some(limit) => Need::Upload { limit },
                None => Need::Body { limit: body_limit(endpoint, context.site) },
            },
            _ => Need::Nothing,
        };
        self.state = state;
        need
    }

    fn await_routes(
        &mut self,
        mut call: Box<Call>,
        mut wait: Wait,
        context: &mut Context,
    ) -> State {
        let rejection = match wait.reason_to_stop(None, self.client.left(), context) {
            Some(CLIENT_GAVE_UP) => CLIENT_GAVE_UP,
            reason => match self.arrival.route(&mut call.request, context) {
                Some(endpoint) => {
                    self.place = None;
                    return State::Receiving(call, endpoint);
                }
                // A server whose drain begins during start-up never gets its routes.
                None if reason.is_some() || context.site.shutdown.must_close_after_response() => {
                    STARTING
                }
                None => return State::AwaitingRoutes(call, wait),
            },
        };
        self.refuse(rejection, Some(&call.request), context)
    }

    fn start_job(
        &mut self,
        call: Box<Call>,
        endpoint: EndpointId,
        wait: Wait,
        context: &mut Context,
    ) -> State {
        let site = context.site;
        let head = wait.timeout_at.map(|_| Box::new(call.request.copy_head()));
        let job = Job::Handle { call, endpoint, held: wait.held };
        let is_upload = site.table().limits(endpoint).upload.is_some();
        let class = Class { is_paced_by_client: is_upload, ..Class::new(endpoint.index()) };
        let limits = site.concurrency_limits(endpoint);
        let ticket;
        // The admin listener's pages are slow to build, and must not delay its probes.
        if !is_upload && limits.is_empty() && !site.is_admin() {
            ticket = context.start_job(self.id, job, class);
        } else {
            (ticket, self.place) = context.submit(self.id, job, class, &limits);
        }
        self.await_handler(wait, ticket, head, context)
    }

    /// Decides whether to go on waiting for a handler that is queued or running.
    fn await_handler(
        &mut self,
        mut wait: Wait,
        mut ticket: Option<Ticket>,
        head: Option<Box<Request>>,
        context: &mut Context,
    ) -> State {
        if let Some(queued) = ticket
            && let Some(rejection) =
                wait.reason_to_stop(queued.expires(), self.client.left(), context)
        {
            ticket = None;
            let is_give_up = wait.is_give_up(rejection, context.now());
            if let Some(call) = leave_queue(queued, is_give_up, context) {
                return self.refuse(rejection, Some(&call.request), context);
            }
        }
        if wait.timeout_at.is_some_and(|at| context.is_past(Timer::Handler, at)) {
            self.remains(Ending::replaced_by(HANDLER_TIMED_OUT.status), Some(wait.held))
                .finish(context);
            return self.refuse(HANDLER_TIMED_OUT, head.as_deref(), context);
        }
        State::Handling { wait, ticket, head }
    }

    /// Takes the outcome of this exchange's job.
    pub fn deliver(&mut self, outcome: Outcome, context: &mut Context) {
        self.state = match (self.take_state(), outcome) {
            (State::Handling { wait, .. }, outcome) => {
                if wait.timeout_at.is_some() {
                    self.client.set_timeout(None);
                }
                self.accept_response(outcome, context)
            }
            (State::Sending(mut source), outcome) => {
                self.body_bytes += source.deliver(outcome, context);
                State::Sending(source)
            }
            _ => unreachable!("no other state has a job"),
        };
    }

    fn accept_response(&mut self, outcome: Outcome, context: &mut Context) -> State {
        let (mut call, waited) = match outcome {
            Outcome::Handled { call, waited } => (call, waited),
            Outcome::NotHandled(call, rejection) => {
                let has_limit = |it| !context.site.table().limits(it).concurrency.is_empty();
                let rejection = match rejection {
                    QUEUE_FULL if self.arrival.endpoint.is_some_and(has_limit) => ROUTE_FULL,
                    other => other,
                };
                return self.refuse(rejection, Some(&call.request), context);
            }
            Outcome::Continued(_) => unreachable!("the job was the handler"),
        };
        let response = call.take_response();
        call.request.end_reservation();
        if self.arrival.method != Some(Method::HEAD) {
            let bytes = Source::weight(&response.body, self.owns_socket, context);
            self.response_weight = context.site.budget.weigh_response(bytes);
        }
        if self.response_weight > 0 && !context.may_grow(self.response_weight) {
            // A client may repeat a safe request, so a refusal hides no effect from it.
            if self.arrival.is_safe() {
                self.response_weight = 0;
                CleanUp::keep_response(&mut self.clean_up, response);
                self.remains(Ending::replaced_by(NO_MEMORY.status), None).finish(context);
                return self.refuse(NO_MEMORY, Some(&call.request), context);
            }
            if let Some(endpoint) = self.arrival.endpoint {
                context.site.budget.record_overdraft(endpoint);
            }
        }
        self.arrival.record_answer(response.status(), waited, &self.client, context);
        State::Answered(response)
    }
}

/// The body, and the end.
impl Exchange {
    /// Takes the response back after its head has been written. `has_body` is false if none may follow
    /// that head. Returns the body if it is in memory, and otherwise `poll_body` gives its parts.
    ///
    /// The protocol must drop what it is given before it calls [`Self::end`], because the last
    /// reference to a shared body runs the user's code.
    pub fn start_body(
        &mut self,
        response: Response,
        has_body: bool,
        context: &mut Context,
    ) -> Option<Bytes> {
        let bytes = match CleanUp::keep_callbacks(&mut self.clean_up, response) {
            body if !has_body || matches!(body, Body::Upgrade(_)) => {
                CleanUp::keep_body(&mut self.clean_up, body);
                Bytes::new()
            }
            Body::Whole(Cow::Borrowed(bytes)) => bytes.into(),
            Body::Whole(Cow::Owned(bytes)) => bytes.into(),
            Body::Shared(bytes) => {
                CleanUp::keep(&mut self.clean_up, Box::new(bytes.clone()));
                bytes
            }
            body => {
                if body.is_subscription() {
                    self.schedule.get_or_insert_with(|| Schedule::spread_out(context.site));
                    self.arrival.end_traffic(context);
                }
                self.state = State::Sending(Source::new(body, self.owns_socket, self.id, context));
                return None;
            }
        };
        self.body_bytes = bytes.len() as u64;
        Some(bytes)
    }

    /// Returns the next part of the body. Ask only when the last has been sent, so that a slow client
    /// slows the source down.
    pub fn poll_body(&mut self, context: &mut Context) -> Part {
        let State::Sending(source) = &mut self.state else {
            unreachable!("the body has been started")
        };
        let part = source.poll(self.id, &mut self.schedule, &self.client, context);
        self.response_weight = source.weight_with(&part).unwrap_or(self.response_weight);
        if let Part::Data(data) = &part {
            self.body_bytes += data.len() as u64;
        }
        part
    }

    /// Takes a response that `is_upgrade` back after its head has been written. Returns what opens the
    /// next protocol, what is left of the request, and the body limit of its route.
    pub(super) fn upgrade(
        mut self,
        response: Response,
        context: &Context,
    ) -> (Upgrade, Remains, u64) {
        let Body::Upgrade(upgrade) = CleanUp::keep_callbacks(&mut self.clean_up, response) else {
            unreachable!("the response is an upgrade");
        };
        let upgrade = *upgrade.downcast().expect("only `upgrade_body` makes such a body");
        self.arrival.end_traffic(context);
        let limit = self.arrival.endpoint.map_or(0, |endpoint| body_limit(endpoint, context.site));
        (upgrade, self.remains(Ending::new(true, 0), None), limit)
    }

    /// Ends the response, or gives up on it. Of what the protocol was given, `unsent` bytes will never
    /// be written.
    pub fn end(mut self, is_complete: bool, unsent: usize, context: &mut Context) {
        self.arrival.end_traffic(context);
        let job = match self.take_state() {
            State::Handling { wait, ticket: None, .. } => Some(wait.held),
            State::Handling { wait, ticket: Some(ticket), .. } => {
                leave_queue(ticket, true, context).is_none().then_some(wait.held)
            }
            State::Answered(response) => {
                CleanUp::keep_response(&mut self.clean_up, response);
                None
            }
            State::Sending(source) => {
                source.end(&mut self.clean_up).then_some(self.response_weight)
            }
            State::AwaitingRoutes(..)
            | State::Receiving(..)
            | State::Received(..)
            | State::AwaitingBuiltin(_)
            | State::Refusing(_) => None,
        };
        if job.is_some() || self.clean_up.is_some() {
            let ending = Ending::new(is_complete, self.body_bytes.saturating_sub(unsent as u64));
            self.remains(ending, job).finish(context);
        }
    }

    /// Splits off the user's values and the place, and the job if there is one.
    fn remains(&mut self, ending: Ending, job: Option<usize>) -> Remains {
        Remains {
            id: self.id,
            arrival: self.arrival.clone(),
            client: self.client.clone(),
            place: self.place.take(),
            clean_up: self.clean_up.take(),
            job,
            ending,
        }
    }
}

/// Questions.
impl Exchange {
    pub fn id(&self) -> JobId {
        self.id
    }

    /// Whether a connection that carries one request at a time must close after this response.
    pub(super) fn must_close(&self) -> bool {
        self.must_close
    }

    /// Whether something depends on when the last byte is written. If not, the exchange may end as soon
    /// as its response is in the connection's buffer.
    pub(super) fn must_see_last_byte(&self) -> bool {
        self.clean_up.is_some() || self.place.is_some()
    }

    /// The schedule of a subscription. The connection needs it for as long as it lingers.
    pub fn schedule(&self) -> Option<Schedule> {
        self.schedule
    }

    /// Whether the response is a subscription whose client has had its time to take the end.
    pub fn is_overdue(&mut self, context: &mut Context) -> bool {
        self.schedule.as_mut().is_some_and(|schedule| schedule.is_overdue(context))
    }

    /// The memory of the response's body. That covers a part of it in the protocol's buffer too.
    pub fn memory(&self) -> usize {
        self.response_weight
    }

    pub fn summary(&self) -> Summary {
        let (kind, ticket) = match &self.state {
            State::Receiving(..) => (WorkKind::Receiving, None),
            State::AwaitingRoutes(..) | State::Received(..) => (WorkKind::Queued, None),
            State::Handling { ticket, .. } => (WorkKind::Running, *ticket),
            State::AwaitingBuiltin(_) => (WorkKind::Idle, None),
            State::Refusing(_) | State::Answered(_) | State::Sending(_) => {
                (self.schedule.map_or(WorkKind::Sending, Schedule::work_kind), None)
            }
        };
        Summary { ticket, ..self.arrival.summary(kind, &self.client) }
    }
}

/// Takes a handler's job out of the queue, and returns its request unless it has begun. The order in
/// which the queue serves depends on whether clients give up.
fn leave_queue(ticket: Ticket, is_give_up: bool, context: &mut Context) -> Option<Box<Call>> {
    match context.withdraw(ticket, is_give_up)? {
        Job::Handle { call, .. } => Some(call),
        Job::Continue(_) => None,
    }
}

/// Whether a request that has just been queued can wait with no exchange. If so, its connection gets
/// a turn when its time in the queue is over.
#[inline]
pub(super) fn may_stay_queued(ticket: Ticket, context: &mut Context) -> bool {
    let mut wait = Wait::new(context.now(), 0);
    !context.client().left() && wait.reason_to_stop(ticket.expires(), false, context).is_none()
}

/// The most that a request to `endpoint` may have in memory.
#[inline]
pub(super) fn body_limit(endpoint: EndpointId, site: &Site) -> u64 {
    site.table().limits(endpoint).body.unwrap_or(site.limits.body as u64)
}

impl Wait {
    fn new(since: Instant, held: usize) -> Self {
        Self { since, timeout_at: None, held, is_half_closed: false }
    }

    /// Why a request whose handler has not begun is to be refused now, if it is. The queue may have
    /// said when its ticket `expires`.
    fn reason_to_stop(
        &mut self,
        expires: Option<Instant>,
        has_client_left: bool,
        context: &mut Context,
    ) -> Option<Rejection> {
        if has_client_left && !self.is_half_closed {
            if context.now() >= self.since + HALF_CLOSE_WITHIN {
                return Some(CLIENT_GAVE_UP);
            }
            self.is_half_closed = true;
        }
        let queue_ends = self.since + context.site.limits.queue_timeout;
        if !context.site.may_start_handler() {
            Some(STOPPING)
        } else {
            let ends = self.timeout_at.into_iter().chain(expires).fold(queue_ends, Instant::min);
            context.is_past(Timer::Queue, ends).then_some(QUEUE_TIMED_OUT)
        }
    }

    /// A route's timeout wastes the work on a request just as a client that leaves does.
    fn is_give_up(&self, rejection: Rejection, now: Instant) -> bool {
        rejection == CLIENT_GAVE_UP || self.timeout_at.is_some_and(|at| now >= at)
    }
}
