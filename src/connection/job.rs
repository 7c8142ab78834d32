//! Everything that runs the user's code or may block. A connection starts a job, and gets its outcome.

use std::any::Any;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use http::Method;

use super::rejections::{CLIENT_GAVE_UP, NO_MEMORY, QUEUE_FULL, STOPPING};
use super::site::Site;
use crate::app::{
    Body, EndpointId, FileBody, Peer, Rejection, Request, Response, drop_catching_panic,
};

/// Up to this size, a body is copied behind its head, and pipelined responses share a write.
pub(crate) const SMALL_BODY: usize = 16 << 10;

/// After a wait this long, a request with an effect is worth a system call, to ask whether its client
/// is still there.
const LONG_WAIT: Duration = Duration::from_micros(500);

/// Tells which part of a connection a job belongs to. Later ids compare as greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct JobId {
    number: u64,
    /// The index of the route whose turns in the queue the job takes.
    pub(super) route: usize,
}

impl JobId {
    pub(super) fn next(self) -> Self {
        Self { number: self.number + 1, route: 0 }
    }

    pub(super) fn on_route(self, endpoint: EndpointId) -> Self {
        Self { route: endpoint.index(), ..self }
    }
}

/// A request on its way to its handler, and the response on its way back. Only this box is moved.
pub(crate) struct Call {
    /// Once there is a response, it has been [stripped](Request::strip).
    pub request: Request,
    pub(super) response: Option<Response>,
}

impl Call {
    pub(super) fn new(request: Request) -> Box<Self> {
        Box::new(Self { request, response: None })
    }

    pub(super) fn take_response(&mut self) -> Response {
        self.response.take().expect("a call that was handled has its response")
    }
}

pub(crate) enum Job {
    /// Runs the middleware and the handler.
    Handle {
        call: Box<Call>,
        endpoint: EndpointId,
        /// The memory that the request is charged.
        held: usize,
    },
    Continue(Box<dyn Continuation>),
}

pub(crate) enum Outcome {
    Handled {
        call: Box<Call>,
        /// How long the job was in the queue.
        waited: Duration,
    },
    /// The handler did not run, for this reason.
    NotHandled(Box<Call>, Rejection),
    Continued(Box<dyn Continuation>),
}

/// The next part of work that has begun, such as a read from a body. It keeps its own result, and
/// comes back whole as the outcome.
pub(crate) trait Continuation: Any + Send {
    /// It must not panic.
    fn run(&mut self, site: &Site);

    /// Whether it may run inline, if the jobs of its class turn out to be quick.
    fn may_run_inline(&self) -> bool;

    /// Whether a client can keep it on its worker for as long as it likes.
    fn is_paced_by_client(&self) -> bool {
        false
    }
}

impl Outcome {
    /// The continuation that has come back, if it is a `T`.
    pub fn into_continuation<T: Continuation>(self) -> Option<Box<T>> {
        match self {
            Self::Continued(work) => (work as Box<dyn Any>).downcast().ok(),
            _ => None,
        }
    }
}

impl Job {
    #[inline]
    pub(super) fn run(self, site: &Site, waited: Duration) -> Outcome {
        match self {
            Self::Handle { mut call, endpoint, held } => {
                let refusal = reason_not_to_handle(&call.request, endpoint, held, site, waited);
                if let Some(rejection) = refusal {
                    return Outcome::NotHandled(call, rejection);
                }
                handle(&mut call, endpoint, site);
                Outcome::Handled { call, waited }
            }
            Self::Continue(mut work) => {
                work.run(site);
                Outcome::Continued(work)
            }
        }
    }

    /// Whether it has one end of a [`Pipe`](super::Pipe), and so may block until its client moves.
    #[cfg(any(test, fuzzing))]
    pub fn has_pipe(&self, site: &Site) -> bool {
        match self {
            Self::Handle { endpoint, .. } => site.table().limits(*endpoint).upload.is_some(),
            Self::Continue(work) => (&**work as &dyn Any).is::<super::source::WriteAll>(),
        }
    }

    /// The outcome of a job for which the queue has no room.
    pub(super) fn refuse(self) -> Outcome {
        let Self::Handle { call, .. } = self else { unreachable!("only new work is refused") };
        Outcome::NotHandled(call, QUEUE_FULL)
    }
}

#[inline]
fn reason_not_to_handle(
    request: &Request,
    endpoint: EndpointId,
    held: usize,
    site: &Site,
    waited: Duration,
) -> Option<Rejection> {
    let has_effect = !request.method().is_safe();
    let is_gone = |peer: &dyn Peer| {
        peer.is_unreachable() || (has_effect && waited >= LONG_WAIT && peer.was_reset())
    };
    if request.peer().is_some_and(is_gone) {
        // The client would get no answer, so its request must have no effect.
        Some(CLIENT_GAVE_UP)
    } else if !site.may_start_handler() {
        Some(STOPPING)
    } else if has_effect && site.budget.is_overdrawn_by(endpoint, held) {
        // The response to such a request can't be withheld once its handler has run.
        Some(NO_MEMORY)
    } else {
        None
    }
}

#[inline]
fn handle(Call { request, response }: &mut Call, endpoint: EndpointId, site: &Site) {
    let response = response.insert(site.table().run(endpoint, request));
    if small_body(response).is_none() {
        if request.method() != Method::HEAD {
            load_small_body(&mut response.body);
        }
        // A response that takes memory may have to be replaced by a refusal.
        request.keep_id();
    }
    request.strip();
}

/// The body, if it is small and dropping it runs none of the user's code.
#[inline]
pub(super) fn small_body(response: &Response) -> Option<&[u8]> {
    match &response.body {
        Body::Whole(body) if body.len() <= SMALL_BODY => Some(body),
        _ => None,
    }
}

/// Copies a small file or a small shared body now, which saves a further job to read or drop it.
fn load_small_body(body: &mut Body) {
    match body {
        Body::Shared(bytes) if bytes.len() <= SMALL_BODY => {
            let copy = Body::Whole(bytes.to_vec().into());
            drop_catching_panic("the body of a response", std::mem::replace(body, copy));
        }
        Body::File(FileBody { file, offset, length }) if *length <= SMALL_BODY as u64 => {
            let mut bytes = vec![0; *length as usize];
            // A file that fails here fails again when it is streamed, and is reported then.
            if file.read_exact_at(&mut bytes, *offset).is_ok() {
                *body = Body::Whole(bytes.into());
            }
        }
        _ => {}
    }
}
