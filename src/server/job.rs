//! Everything that runs the user's code or may block. An exchange starts a job, and gets its outcome.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io::{self, Read};
use std::num::NonZero;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Method;
use socket2::Socket;

use super::admission::Charge;
use super::app::App;
#[cfg(feature = "websocket")]
use super::callback_job::CallbackJob;
use super::connection::Connection;
use super::rejections::{CLIENT_GAVE_UP, NO_MEMORY, QUEUE_FULL, STOPPING};
use super::writer_pipe::{self, PipeWriter};
use crate::app::{
    Body, EndCallbacks, Ending, EndpointId, FileBody, Peer, Reader, Rejection, Request, Response,
    Writer, drop_catching_panic,
};
use crate::runtime::{self, JobKind, Ticket};

/// The most that is taken from a reader at once.
const READ_SIZE: usize = 64 << 10;

/// Up to this size, a body is copied behind its head, and pipelined responses share a write.
pub(super) const SMALL_BODY: usize = 16 << 10;

/// The most of a file that one job sends, so that other jobs get their turn.
const FILE_BYTES_PER_JOB: u64 = 4 << 20;

/// After a wait this long, it is worth a system call to ask whether the client is still there.
const LONG_WAIT: Duration = Duration::from_micros(500);

/// Tells the exchanges of one event loop apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ExchangeId(pub u64);

pub(super) struct Job {
    pub exchange: ExchangeId,
    pub work: Work,
}

pub(super) enum Work {
    Handle(Call),
    /// Take the next part of a response's body.
    Read(Reader),
    /// Write all of a response's body.
    Write(Writer, PipeWriter),
    /// Have the kernel send as much of a file as the socket takes.
    SendFile(FileBody, Arc<Socket>),
    /// Drop what is left of a response, and tell the app how it ended.
    CleanUp(Box<Remains>),
    /// Pass a WebSocket's events to its callback.
    #[cfg(feature = "websocket")]
    CallBack(CallbackJob),
}

/// A request that has found its route.
pub(super) struct Call {
    pub request: Box<Request>,
    pub endpoint: EndpointId,
    /// What the request itself has been charged.
    pub charged: usize,
}

/// The user's values that are left when an exchange ends. Dropping them runs the user's code.
pub(super) struct Remains {
    pub body: Option<Body>,
    pub callbacks: Option<Box<EndCallbacks>>,
    pub ending: Ending,
}

pub(super) struct JobOutput {
    pub exchange: ExchangeId,
    pub outcome: Outcome,
}

pub(super) enum Outcome {
    Handled(Handled),
    /// The handler did not run, for this reason.
    NotHandled(Box<Request>, Rejection),
    /// An empty part is the end of the body. The reader is returned unless it has ended or failed.
    Read(Option<Reader>, io::Result<Vec<u8>>),
    Written(io::Result<()>),
    /// The result says whether the socket is full.
    FileSent(FileBody, io::Result<bool>),
    CleanedUp,
    #[cfg(feature = "websocket")]
    CalledBack(CallbackJob),
}

pub(super) struct Handled {
    pub response: Response,
    /// What the response's body has been charged.
    pub charge: Charge,
    /// The handler's response did not fit in the budget, and `response` is a refusal in its place.
    pub was_withheld: bool,
    pub queue_wait: Duration,
}

impl Job {
    /// Returns a ticket if the job waits in the queue.
    pub fn spawn(self, kind: JobKind, turn: &mut Turn<'_>) -> Option<Ticket> {
        if kind.may_run_inline() && turn.may_run_inline() {
            turn.run_inline(self);
            return None;
        }
        turn.submit(self, kind)
    }

    pub fn run(self, app: &App, waited: Duration) -> JobOutput {
        let outcome = match self.work {
            Work::Handle(call) => handle(call, app, waited),
            Work::Read(reader) => read(reader, app),
            Work::Write(writer, mut pipe) => {
                Outcome::Written(check_time_is_left(app).and_then(|()| writer.run(&mut pipe)))
            }
            Work::SendFile(mut file, socket) => {
                let result = send_file(&mut file, &socket);
                Outcome::FileSent(file, result)
            }
            Work::CleanUp(remains) => {
                drop_catching_panic("the body of a response", remains.body);
                if let Some(callbacks) = remains.callbacks {
                    callbacks.run(remains.ending);
                }
                Outcome::CleanedUp
            }
            #[cfg(feature = "websocket")]
            Work::CallBack(job) => Outcome::CalledBack(job.run(app)),
        };
        JobOutput { exchange: self.exchange, outcome }
    }

    pub fn refuse(self) -> JobOutput {
        let Work::Handle(call) = self.work else { unreachable!("only new work is refused") };
        let outcome = Outcome::NotHandled(call.request, QUEUE_FULL);
        JobOutput { exchange: self.exchange, outcome }
    }
}

fn handle(call: Call, app: &App, queue_wait: Duration) -> Outcome {
    if let Some(rejection) = reason_not_to_handle(&call, app, queue_wait) {
        return Outcome::NotHandled(call.request, rejection);
    }
    let Call { mut request, endpoint, .. } = call;
    let routes = app.routes.get().expect("a call has found its route");
    let mut response = routes.run(endpoint, &mut request);

    let mut charge = Charge::default();
    let mut was_withheld = false;
    if request.method() != Method::HEAD {
        load_small_body(&mut response.body);
        let weight = weight(&response.body);
        // A client may repeat a safe request (RFC 9110 §9.2.1), so a refusal hides no effect from it.
        if !request.method().is_safe() {
            app.budget.force_charge(&mut charge, weight);
        } else if !app.budget.try_charge_response(&mut charge, weight) {
            let refusal = app.refusal(NO_MEMORY, Some(&request));
            let mut withheld = std::mem::replace(&mut response, refusal);
            if let Some(callbacks) = withheld.take_end_callbacks() {
                callbacks.run(Ending::replaced_by(NO_MEMORY.status));
            }
            drop_catching_panic("a response", withheld);
            was_withheld = true;
        }
    }
    // The request's extensions are the user's values.
    drop_catching_panic("an extension of a request", request);
    Outcome::Handled(Handled { response, charge, was_withheld, queue_wait })
}

fn reason_not_to_handle(call: &Call, app: &App, queue_wait: Duration) -> Option<Rejection> {
    let is_gone =
        |peer: &dyn Peer| peer.is_unreachable() || (queue_wait >= LONG_WAIT && peer.was_reset());
    if call.request.peer().is_some_and(is_gone) {
        // The client would get no answer, so its request must have no effect.
        Some(CLIENT_GAVE_UP)
    } else if !app.may_start_handler() {
        Some(STOPPING)
    } else if !call.request.method().is_safe() && app.budget.is_overdrawn(call.charged) {
        // The response to such a request can't be withheld once its handler has run.
        Some(NO_MEMORY)
    } else {
        None
    }
}

/// The memory that a body holds for as long as its client is slow. A small one is copied to the
/// connection's buffer, and is charged there.
fn weight(body: &Body) -> usize {
    match body {
        Body::Whole(Cow::Owned(body)) if body.len() > SMALL_BODY => body.capacity(),
        Body::Shared(body) if body.len() > SMALL_BODY && body.is_unique() => body.len(),
        Body::Reader(..) | Body::File(_) => READ_SIZE,
        Body::Writer(_) => 2 * writer_pipe::CAPACITY,
        Body::Whole(_) | Body::Shared(_) | Body::Events(_) => 0,
        #[cfg(feature = "websocket")]
        Body::WebSocket(_) => 0,
    }
}

/// Copies a small file or a small shared body now, which saves a further job to read or drop it.
fn load_small_body(body: &mut Body) {
    if let Body::Shared(bytes) = body
        && bytes.len() <= SMALL_BODY
    {
        let copy = Body::Whole(bytes.to_vec().into());
        drop_catching_panic("the body of a response", std::mem::replace(body, copy));
    } else if let Body::File(FileBody { file, offset, length }) = body
        && *length <= SMALL_BODY as u64
    {
        let mut bytes = vec![0; *length as usize];
        // A file that fails here fails again when it is streamed, and is reported then.
        if file.read_exact_at(&mut bytes, *offset).is_ok() {
            *body = Body::Whole(bytes.into());
        }
    }
}

/// After the drain is cut, the clean-up hooks may be closing what the user's code needs.
fn check_time_is_left(app: &App) -> io::Result<()> {
    if app.may_start_handler() {
        Ok(())
    } else {
        Err(io::Error::other("the drain ran out of time"))
    }
}

fn read(mut reader: Reader, app: &App) -> Outcome {
    thread_local! {
        /// A reader may return only a few bytes, so each part is copied out of this at its true size.
        static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    }
    let part = BUFFER.with_borrow_mut(|buffer| {
        buffer.resize(READ_SIZE, 0);
        check_time_is_left(app)?;
        let length = reader.read(buffer)?;
        io::Result::Ok(buffer[..length].to_vec())
    });
    let goes_on = match &part {
        Ok(part) => !part.is_empty(),
        Err(error) => error.kind() == io::ErrorKind::Interrupted,
    };
    Outcome::Read(goes_on.then_some(reader), part)
}

/// Returns whether it stopped because the socket is full.
fn send_file(body: &mut FileBody, socket: &Socket) -> io::Result<bool> {
    let end = body.offset + body.length.min(FILE_BYTES_PER_JOB);
    while let Some(length) = NonZero::new((end - body.offset) as usize) {
        let offset = usize::try_from(body.offset).map_err(io::Error::other)?;
        match socket.sendfile(&body.file, offset, Some(length)) {
            Ok(0) => return Err(io::Error::other("it is shorter than it was")),
            Ok(sent) => {
                body.offset += sent as u64;
                body.length -= sent as u64;
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(true),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(false)
}

/// What a connection can ask of the runtime during its turn.
pub(super) type Turn<'a> = runtime::Turn<'a, Connection>;

/// Why a connection has ended its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TurnEnd {
    /// It waits for an event, a job's output or its waker, and at most until this time.
    Wait(Option<Instant>),
    Yield,
    Close,
}
