//! Everything that runs the user's code or may block. A connection starts a job, and gets its outcome.

use std::any::Any;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use http::Method;

use super::rejections::{CLIENT_GAVE_UP, NO_MEMORY, QUEUE_FULL, STOPPING};
use super::site::Site;
use crate::app::{
    Body, EndpointId, FileBody, Peer, Rejection, Request, Reservation, Response,
    drop_catching_panic,
};

/// Up to this size, a body is copied behind its head, and pipelined responses share a write.
pub(crate) const SMALL_BODY: usize = 16 << 10;

/// After a wait this long, it is worth a system call to ask whether the client is still there.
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

pub(crate) enum Job {
    /// Runs the middleware and the handler.
    Handle {
        request: Box<Request>,
        endpoint: EndpointId,
        /// The memory that the request is charged.
        held: usize,
    },
    Continue(Box<dyn Continuation>),
}

pub(crate) enum Outcome {
    Handled {
        response: Response,
        /// A copy of the head, if the response may have to be replaced by a refusal.
        head: Option<Box<Request>>,
        /// What the request's decoded body was charged. It stands in for the response, which may be
        /// as large, until the connection has charged that.
        reservation: Option<Box<dyn Reservation>>,
        /// How long the job was in the queue.
        waited: Duration,
    },
    /// The handler did not run, for this reason.
    NotHandled(Box<Request>, Rejection),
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
    pub(super) fn run(self, site: &Site, waited: Duration) -> Outcome {
        match self {
            Self::Handle { request, endpoint, held } => {
                match reason_not_to_handle(&request, endpoint, held, site, waited) {
                    Some(rejection) => Outcome::NotHandled(request, rejection),
                    None => handle(request, endpoint, site, waited),
                }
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
        let Self::Handle { request, .. } = self else { unreachable!("only new work is refused") };
        Outcome::NotHandled(request, QUEUE_FULL)
    }
}

fn reason_not_to_handle(
    request: &Request,
    endpoint: EndpointId,
    held: usize,
    site: &Site,
    waited: Duration,
) -> Option<Rejection> {
    let is_gone =
        |peer: &dyn Peer| peer.is_unreachable() || (waited >= LONG_WAIT && peer.was_reset());
    if request.peer().is_some_and(is_gone) {
        // The client would get no answer, so its request must have no effect.
        Some(CLIENT_GAVE_UP)
    } else if !site.may_start_handler() {
        Some(STOPPING)
    } else if !request.method().is_safe() && site.budget.is_overdrawn_by(endpoint, held) {
        // The response to such a request can't be withheld once its handler has run.
        Some(NO_MEMORY)
    } else {
        None
    }
}

fn handle(
    mut request: Box<Request>,
    endpoint: EndpointId,
    site: &Site,
    waited: Duration,
) -> Outcome {
    let mut response = site.table().run(endpoint, &mut request);
    if request.method() != Method::HEAD {
        load_small_body(&mut response.body);
    }
    let head = small_body(&response).is_none().then(|| Box::new(request.copy_head()));
    let reservation = request.take_reservation();
    drop_catching_panic("an extension of a request", request);
    Outcome::Handled { response, head, reservation, waited }
}

/// The body, if it is small and dropping it runs none of the user's code.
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
