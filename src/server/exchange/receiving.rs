//! From a request's head to the start of its handler.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::state::{Exchange, Stage, Waiting};
use super::stream_schedule::StreamSchedule;
use crate::app::{Head, Rejection, Request};
use crate::server::builtin::BuiltinAnswer;
use crate::server::client::Client;
use crate::server::context::Context;
use crate::server::job::Turn;
use crate::server::rejections::{
    NO_MEMORY, QUEUE_FULL, STARTING, TOO_MANY_CONNECTIONS, TOO_MANY_WATCHERS,
};
use crate::server::upload::{self, UploadSender};

/// Whether there is room for the connection that a request came on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::server) enum ConnectionRoom {
    Enough,
    /// It was let in over the limit, so that a probe can be answered on it.
    OnlyForProbes,
    /// What it holds does not fit in the budget.
    NoMemory,
}

/// How a request's body is to reach its handler, and the most bytes that it may have.
#[derive(Clone, Copy, Debug)]
pub(in crate::server) enum ExpectedBody {
    /// Receive all of it, and then call [`Exchange::start_handler`].
    Gathered { limit: u64 },
    /// Call [`Exchange::start_upload`] now.
    Streamed { limit: u64 },
}

impl Exchange {
    /// Begins an exchange for a head that could not be read.
    pub fn begin_rejected(
        rejection: Rejection,
        client: &Arc<Client>,
        context: &mut Context,
        now: Instant,
    ) -> Box<Self> {
        let mut exchange = Self::new(client.clone(), context, now);
        exchange.reject(rejection, context, now);
        exchange
    }

    /// Begins an exchange. It runs no user code, so a probe is answered however busy the workers are.
    pub fn begin(
        head: Head,
        client: &Arc<Client>,
        room: ConnectionRoom,
        context: &mut Context,
        now: Instant,
    ) -> Box<Self> {
        let mut exchange = Self::new(client.clone(), context, now);
        exchange.method = Some(head.method.clone());
        exchange.request = Some(Box::new(Request::new(head, Some(client.clone()))));
        if let Err(rejection) = exchange.route(room, context, now) {
            exchange.reject(rejection, context, now);
        }
        exchange
    }

    fn route(
        &mut self,
        room: ConnectionRoom,
        context: &Context,
        now: Instant,
    ) -> Result<(), Rejection> {
        let (Some(request), app) = (&mut self.request, &context.app) else { return Ok(()) };
        if room == ConnectionRoom::NoMemory {
            return Err(NO_MEMORY);
        }
        if let Some(answer) = context.builtins.answer(request, app.role, now) {
            self.stage = match answer {
                BuiltinAnswer::Now(response) => Stage::Answered(response),
                BuiltinAnswer::AfterDrain => Stage::AwaitingReport,
                BuiltinAnswer::Watch => self.watch_readiness(room, context)?,
            };
            self.request = None;
            return Ok(());
        }

        if !app.is_admin() {
            app.shutdown.request_arrived(now);
            self.is_traffic = true;
        }
        if room == ConnectionRoom::OnlyForProbes {
            return Err(TOO_MANY_CONNECTIONS);
        }
        match app.serving_routes() {
            Some(routes) => self.endpoint = Some(routes.find(request)),
            None => {
                let _place = context.admission.add_early_request().ok_or(QUEUE_FULL)?;
                self.stage = Stage::AwaitingRoutes { _place };
            }
        }
        Ok(())
    }

    /// Routes a request that came during start-up. While it has to wait, this returns until when.
    pub fn await_routes(&mut self, context: &mut Context, now: Instant) -> Option<Instant> {
        let (Stage::AwaitingRoutes { .. }, Some(request)) = (&self.stage, &mut self.request) else {
            return None;
        };
        let deadline = self.arrived + context.admission.queue_timeout;
        if let Some(routes) = context.app.serving_routes() {
            self.endpoint = Some(routes.find(request));
            self.stage = Stage::Receiving;
        } else if now >= deadline || context.app.shutdown.must_close_after_response() {
            self.reject(STARTING, context, now);
        } else {
            return Some(deadline);
        }
        None
    }

    fn watch_readiness(
        &mut self,
        room: ConnectionRoom,
        context: &Context,
    ) -> Result<Stage, Rejection> {
        self.must_close = true;
        if room == ConnectionRoom::OnlyForProbes {
            return Err(TOO_MANY_CONNECTIONS);
        }
        self.watcher_slot =
            Some(context.admission.connections.add_watcher().ok_or(TOO_MANY_WATCHERS)?);
        self.schedule = Some(StreamSchedule::until_listener_closes());
        Ok(Stage::Answered(context.builtins.watch()))
    }

    /// What the handler expects of the body, or `None` if the request needs no handler. In that case
    /// the body need not be read: go on to `poll_response`.
    pub fn expected_body(&self, context: &Context) -> Option<ExpectedBody> {
        let endpoint = self.endpoint.filter(|_| matches!(self.stage, Stage::Receiving))?;
        let limits = context.app.routes.get()?.limits(endpoint);
        Some(match limits.upload {
            Some(limit) => ExpectedBody::Streamed { limit },
            None => ExpectedBody::Gathered { limit: limits.body.unwrap_or(context.app.max_body) },
        })
    }

    /// Starts the handler with the whole body, for which the connection has been `charged`.
    pub fn start_handler(&mut self, body: Bytes, charged: usize, context: &Context, now: Instant) {
        if let Some(request) = self.request.as_mut().filter(|_| !body.is_empty()) {
            request.set_body(body);
        }
        self.request_charge = charged;
        self.begin_waiting(Waiting { since: now, is_upload: false }, context);
    }

    /// Starts the handler of an upload route, and returns where to send the body as it arrives.
    pub fn start_upload(&mut self, context: &Context, turn: &Turn<'_>) -> UploadSender {
        let (sender, reader) = upload::pipe(turn.waker());
        if let Some(request) = &mut self.request {
            request.set_upload(Box::new(reader));
        }
        self.begin_waiting(Waiting { since: turn.now(), is_upload: true }, context);
        sender
    }

    /// The next call of `poll_response` takes it from here.
    fn begin_waiting(&mut self, waiting: Waiting, context: &Context) {
        self.stage = Stage::AwaitingPlace(waiting);
        if let (Some(routes), Some(endpoint)) = (context.app.routes.get(), self.endpoint)
            && let Some(timeout) = routes.limits(endpoint).timeout
        {
            self.timeout_at = waiting.since.checked_add(timeout);
            self.client.set_timeout(self.timeout_at);
        }
    }
}
