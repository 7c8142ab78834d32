//! One connection: joins its state machine to its socket, the routes and the clock.
//!
//! [`Session::advance`] never blocks and runs no user code, so a poller may always call it.
//! [`Session::work`] is the user code, and needs a permit from the pool.

mod closing;
mod receiving;
mod sending;
mod upload;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use http::Method;

use super::budget::Charge;
use super::link::Link;
use super::meter::Stopwatch;
use super::shared::{Phase, Shared};
use crate::message::{Rejection, Request, Response};
use crate::proto::Connection;
use crate::router::EndpointId;
use crate::sync::contain;
use closing::Closing;
use sending::Streaming;
use upload::Upload;

/// The most that is read or pulled from a reader at once.
const CHUNK: usize = 64 << 10;

/// The steps of one connection before others get their turn.
const STEPS: usize = 64;

/// How long a connection has to send a head before it can be closed to make room.
const HEAD_START: Duration = Duration::from_millis(20);

pub(super) struct Session {
    pub link: Arc<Link>,
    /// The index of its event loop.
    pub home: usize,
    pub charge: Charge,
    /// If it was let in although there was no room: how many connections there was room for.
    surplus: Option<usize>,
    /// Its place among those that watch the channel.
    watching: Option<Arc<()>>,
    http: Connection,
    stage: Stage,
    /// How long the client gets to stop sending, should the last response have been the final one.
    parting: Duration,
    stopwatch: Stopwatch,
}

#[derive(Default)]
enum Stage {
    #[default]
    AwaitingHead,
    Gathering(Box<Call>),
    /// Needs a worker.
    Called(Box<Call>),
    /// A call to `/offline`.
    AwaitingReport,
    /// The response is made, and its head and any whole body are still to be written.
    Answered(Box<Response>),
    /// All of the response is in the outbox.
    Flushing,
    Streaming(Box<Streaming>),
    Closing(Closing),
}

/// A request that has found its route.
struct Call {
    request: Request,
    endpoint: EndpointId,
    streamed: bool,
}

/// What a connection needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    /// An event, or this time.
    Wait(Option<Instant>),
    Work,
    /// Another turn, after the other connections.
    Yield,
    Close,
}

/// Either the stage has changed, or the connection can't go on by itself.
type Step = ControlFlow<Next>;

/// A thread's working memory. Connections borrow it, and so hold no buffer while they wait.
pub(super) struct Scratch {
    buffer: Box<[u8]>,
    second: u64,
    date: String,
}

impl Scratch {
    pub fn new() -> Self {
        Self { buffer: vec![0; CHUNK].into(), second: u64::MAX, date: String::new() }
    }

    fn date(&mut self) -> &str {
        let second = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        if std::mem::replace(&mut self.second, second) != second {
            self.date = httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(second));
        }
        &self.date
    }
}

impl Session {
    pub fn new(link: Link, home: usize, surplus: Option<usize>) -> Box<Self> {
        let (charge, watching, http, stage, parting, stopwatch) = Default::default();
        Box::new(Self {
            link: Arc::new(link),
            home,
            charge,
            surplus,
            watching,
            http,
            stage,
            parting,
            stopwatch,
        })
    }

    /// Reads, parses and writes as far as that goes without blocking.
    pub fn advance(&mut self, server: &Shared, scratch: &mut Scratch) -> Next {
        let stopped = (0..STEPS).try_for_each(|_| self.step(server, scratch));
        let under_way = match &self.stage {
            Stage::AwaitingHead => !self.http.is_idle(),
            Stage::Closing(closing) => !closing.is_delivered(),
            _ => true,
        };
        self.link.under_way.store(under_way, Relaxed);
        stopped.break_value().unwrap_or(Next::Yield)
    }

    fn step(&mut self, server: &Shared, scratch: &mut Scratch) -> Step {
        if self.link.is_broken() {
            // Dropping a reader is user code too.
            let has_reader = matches!(&self.stage, Stage::Streaming(body) if body.needs_worker());
            return Step::Break(if has_reader { Next::Work } else { Next::Close });
        }
        match std::mem::take(&mut self.stage) {
            Stage::AwaitingHead => self.await_head(server, scratch),
            Stage::Gathering(call) => self.gather(call, server, scratch),
            Stage::Called(call) => self.pause(Stage::Called(call), Next::Work),
            Stage::AwaitingReport => match server.life.finished() {
                Some(report) => self.answer(Response::text(format!("{report}\n"))),
                None if server.is_closing(self.link.door) => self.reject(STOPPING, server),
                None => self.pause(Stage::AwaitingReport, Next::Wait(None)),
            },
            Stage::Answered(response) => {
                self.respond(*response, server, scratch);
                Step::Continue(())
            }
            Stage::Flushing => self.finish_response(server),
            Stage::Streaming(body) => self.stream(body, server),
            Stage::Closing(closing) => self.close(closing, server, scratch),
        }
    }

    fn proceed(&mut self, stage: Stage) -> Step {
        self.stage = stage;
        Step::Continue(())
    }

    fn pause(&mut self, stage: Stage, next: Next) -> Step {
        self.stage = stage;
        Step::Break(next)
    }

    fn answer(&mut self, response: Response) -> Step {
        self.proceed(Stage::Answered(Box::new(response)))
    }

    fn reject(&mut self, rejection: Rejection, server: &Shared) -> Step {
        let Rejection { status, cause } = rejection;
        let peer = self.link.addr();
        server.log.warn(cause, format_args!("{} to {peer}", status.as_u16()), Instant::now());
        server.meter.rejected(&mut self.stopwatch, self.home, self.link.door, rejection);
        self.answer(rejection.response())
    }

    /// The close frees what was pipelined behind the request, too.
    fn reject_for_memory(&mut self, server: &Shared) -> Step {
        self.http.close_after_response();
        self.reject(NO_MEMORY, server)
    }

    /// Runs the handler, or pulls from the reader of a response.
    pub fn work(&mut self, server: &Shared, scratch: &mut Scratch) {
        match std::mem::take(&mut self.stage) {
            // The client that was reset while it waited gets no answer, so it gets no effect.
            _ if self.link.is_broken() => {}
            Stage::Called(_) if server.phase() >= Phase::Finished => {
                _ = self.reject(STOPPING, server)
            }
            // The response to such a request can't be withheld once its handler has run.
            Stage::Called(call)
                if !call.request.method().is_safe() && server.budget.is_overdrawn(&self.charge) =>
            {
                _ = self.reject_for_memory(server)
            }
            Stage::Called(call) => self.call(*call, server, scratch),
            Stage::Streaming(body) => self.pull(body, server, scratch),
            other => self.stage = other,
        }
    }

    fn call(&mut self, call: Call, server: &Shared, scratch: &mut Scratch) {
        let Call { mut request, endpoint, streamed } = call;
        let routes = server.routes.get().expect("a call has found its route");
        let lent = upload::Lent::default();
        if streamed {
            let http = std::mem::take(&mut self.http);
            *crate::sync::lock(&lent.0) =
                Some(Upload::new(http, self.link.clone(), server.limits.timeouts));
            request.set_upload(Box::new(lent.clone()));
        }
        let response = routes.run(endpoint, &mut request);
        if let Some(upload) = crate::sync::lock(&lent.0).take() {
            self.http = upload.into_connection();
        }
        // A client may repeat a safe request (RFC 9110 §9.2.1), so no effect is hidden from it.
        let withheld = request.method().is_safe()
            && request.method() != Method::HEAD
            && !server.budget.cover_response(&mut self.charge, sending::weight(&response.body));
        // Its extensions are the user's values.
        if let Err(panic) = contain(|| drop(request)) {
            log::error!("dropping an extension of a request {}", panic.escape_debug());
        }
        if withheld {
            let _ = self.reject_for_memory(server);
        } else {
            server.meter.answered(&mut self.stopwatch, self.home, response.status());
            self.respond(response, server, scratch);
        }
    }

    /// Answers a request for which the queue has no room.
    pub fn shed(&mut self, server: &Shared) {
        let _ = self.reject(QUEUE_FULL, server);
    }

    /// Whether the work is a handler that has not begun, and not the rest of a response.
    pub fn may_be_shed(&self) -> bool {
        matches!(self.stage, Stage::Called(_))
    }

    /// Whether the work is a handler that need not wait for the client.
    pub fn may_be_quick(&self) -> bool {
        matches!(&self.stage, Stage::Called(call) if !call.streamed)
    }

    /// From when it may be closed to make room, if that would cut no body and no response.
    pub fn dispensable_since(&self) -> Option<Instant> {
        match &self.stage {
            Stage::AwaitingHead => self.http.waiting_since().map(|since| since + HEAD_START),
            Stage::Closing(closing) => closing.is_delivered().then_some(closing.since),
            _ => None,
        }
    }
}

const STOPPING: Rejection = Rejection::unavailable("the server is stopping");
pub(super) const QUEUE_FULL: Rejection =
    Rejection::unavailable("too many requests are waiting for a worker");
pub(super) const CROWDED: Rejection = Rejection::unavailable("too many connections are open");
pub(super) const NO_MEMORY: Rejection =
    Rejection::unavailable("too many bodies are being held in memory");
