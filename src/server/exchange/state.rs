//! What an exchange consists of, and the steps that all of its stages use.

use std::cell::Cell;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use http::{Method, StatusCode};

#[cfg(feature = "websocket")]
use super::inbox::Inbox;
use super::stream_schedule::StreamSchedule;
use crate::app::{
    Body, EndCallbacks, EndpointId, Feed, FileBody, Reader, Rejection, Request, Response,
};
use crate::runtime::{JobKind, Ticket};
use crate::server::admission::{Charge, EarlyRequest, RoutePlace, WatcherSlot};
use crate::server::client::Client;
use crate::server::context::Context;
use crate::server::job::{ExchangeId, Job, Outcome, Turn, Work};
use crate::server::rejections::NO_MEMORY;
use crate::server::writer_pipe::PipeReceiver;

thread_local! {
    static SPARE: Cell<Option<Box<Exchange>>> = const { Cell::new(None) };
}

pub(in crate::server) struct Exchange {
    pub(super) id: ExchangeId,
    pub(super) client: Arc<Client>,
    pub(super) arrived: Instant,
    /// `None` if the head could not be read.
    pub(super) method: Option<Method>,
    pub(super) endpoint: Option<EndpointId>,
    /// Whether the lifecycle was told that this request arrived, and has yet to hear of its end.
    pub(super) is_traffic: bool,
    pub(super) stage: Stage,
    /// Here until its handler starts. A route with a timeout leaves a copy of the head, for the refusal.
    pub(super) request: Option<Box<Request>>,
    /// A job is waiting or running. An exchange has at most one.
    pub(super) has_job: bool,
    /// Set while the handler's job may still be in the queue.
    pub(super) ticket: Option<Ticket>,
    /// The outcome of the last job, until it is acted on.
    pub(super) outcome: Option<Outcome>,
    /// When the route's timeout ends.
    pub(super) timeout_at: Option<Instant>,
    /// The client closed its sending half right after its request, and so still wants the answer.
    pub(super) is_half_closed: bool,
    /// The connection must close after this response.
    pub(super) must_close: bool,
    /// What the request has been charged by its connection.
    pub(super) request_charge: usize,
    pub(super) response_charge: Charge,
    pub(super) route_places: Vec<RoutePlace>,
    pub(super) watcher_slot: Option<WatcherSlot>,
    pub(super) schedule: Option<StreamSchedule>,
    pub(super) callbacks: Option<Box<EndCallbacks>>,
    /// A body that will not be sent, and whose drop runs the user's code.
    pub(super) unsent_body: Option<Body>,
    /// What a WebSocket that has closed still owes its callback.
    #[cfg(feature = "websocket")]
    pub(super) inbox: Option<Box<Inbox>>,
    pub(super) body_bytes: u64,
    pub(super) is_complete: bool,
    /// The status of the server's own response, if it gave one.
    pub(super) refused_with: Option<StatusCode>,
    /// The connection ended while the handler ran, so the metrics have yet to count a response.
    pub(super) is_uncounted: bool,
}

pub(super) enum Stage {
    /// The server is starting, so the request can't be routed yet.
    AwaitingRoutes {
        _place: EarlyRequest,
    },
    /// The request is routed, and its protocol has yet to start the handler.
    Receiving,
    /// The request waits for a concurrency limit of its route.
    AwaitingPlace(Waiting),
    /// The handler's job is in the queue, or is running.
    Handling(Waiting),
    /// A call to `/offline` waits for the drain.
    AwaitingReport,
    /// The response is made, and its protocol has yet to take it.
    Answered(Response),
    Sending(Source),
    /// The response is over. A job may still be running.
    Ended,
}

#[derive(Clone, Copy)]
pub(super) struct Waiting {
    /// When the request was ready for its handler.
    pub since: Instant,
    pub is_upload: bool,
}

/// Where the rest of a response's body comes from.
pub(super) enum Source {
    /// The protocol has been given all of it.
    Exhausted,
    /// The reader is `None` while a job has it. `left` is the rest of a declared length.
    Reader {
        reader: Option<Reader>,
        left: Option<u64>,
    },
    /// The file is `None` while a job has it.
    File {
        file: Option<FileBody>,
        left: u64,
    },
    Writer(PipeReceiver),
    Events {
        feed: Feed,
        waker: Waker,
        next_heartbeat: Instant,
        has_probed: bool,
    },
}

impl Exchange {
    pub(super) fn new(client: Arc<Client>, context: &mut Context, now: Instant) -> Box<Self> {
        let fresh = Self {
            id: context.next_exchange_id(),
            client,
            arrived: now,
            method: None,
            endpoint: None,
            is_traffic: false,
            stage: Stage::Receiving,
            request: None,
            has_job: false,
            ticket: None,
            outcome: None,
            timeout_at: None,
            is_half_closed: false,
            must_close: false,
            request_charge: 0,
            response_charge: Charge::default(),
            route_places: Vec::new(),
            watcher_slot: None,
            schedule: None,
            callbacks: None,
            unsent_body: None,
            #[cfg(feature = "websocket")]
            inbox: None,
            body_bytes: 0,
            is_complete: false,
            refused_with: None,
            is_uncounted: false,
        };
        match SPARE.take() {
            Some(mut spare) => {
                *spare = fresh;
                spare
            }
            None => Box::new(fresh),
        }
    }

    /// Gives back what a finished exchange holds, and keeps its allocation for this thread's next one.
    pub fn recycle(mut self: Box<Self>) {
        self.request = None;
        self.response_charge = Charge::default();
        self.route_places.clear();
        self.watcher_slot = None;
        SPARE.set(Some(self));
    }

    pub fn id(&self) -> ExchangeId {
        self.id
    }

    /// Takes the outcome of this exchange's job.
    pub fn deliver(&mut self, outcome: Outcome) {
        self.has_job = false;
        self.ticket = None;
        self.outcome = Some(outcome);
    }

    /// Whether a connection that carries one request at a time must close after this response.
    pub fn must_close(&self) -> bool {
        self.must_close
    }

    /// Answers with the server's own refusal. It must come before the response has been taken.
    pub fn reject(&mut self, rejection: Rejection, context: &mut Context, now: Instant) {
        self.record_rejection(rejection, context, now);
        self.stage =
            Stage::Answered(context.app.refusal(rejection, self.request.take().as_deref()));
    }

    pub(super) fn record_rejection(
        &mut self,
        rejection: Rejection,
        context: &mut Context,
        now: Instant,
    ) {
        let (status, client) = (rejection.status.as_u16(), &self.client);
        context.app.warnings.warn(rejection.cause, format_args!("{status} to {client}"), now);
        context.meter.count_rejection(self.endpoint, rejection, self.arrived);
        self.refused_with = Some(rejection.status);
        // Closing also frees the memory of whatever was pipelined behind the request.
        self.must_close |= rejection == NO_MEMORY;
    }

    pub(super) fn spawn(
        &mut self,
        work: Work,
        kind: JobKind,
        turn: &mut Turn<'_>,
    ) -> Option<Ticket> {
        self.has_job = true;
        Job { exchange: self.id, work }.spawn(kind, turn)
    }

    /// Takes the handler's job out of the queue. Returns false if it has begun, or there is none.
    pub(super) fn withdraw_handler(&mut self, client_left: bool, turn: &mut Turn<'_>) -> bool {
        // A route's timeout wastes the work on a request just as a client that leaves does.
        let gave_up = client_left || self.timeout_at.is_some_and(|at| turn.now() >= at);
        if gave_up && (self.ticket.is_some() || matches!(self.stage, Stage::AwaitingPlace(_))) {
            self.route_places.iter().for_each(|place| place.record_give_up(turn.now()));
        }
        let job = self.ticket.take().and_then(|ticket| turn.withdraw(ticket, gave_up));
        let Some(Job { work: Work::Handle(call), .. }) = job else { return false };
        self.has_job = false;
        self.request = Some(call.request);
        true
    }
}
