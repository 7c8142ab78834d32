//! h2 as a state machine: bytes go in, and new streams and bytes come out.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use bytes::Bytes;
use h2::Reason;
use h2::server::{self, Handshake};
use http::Method;
use tracing::dispatcher::{self, Dispatch};
use tracing::level_filters::LevelFilter;

use super::buffers::{MemoryIo, Shared};
use super::frame_tracker::{FrameTracker, PartialHead};
use super::limits;
use super::request::{self, RequestBody};
use super::response::{Chunk, Responder};
use crate::app::{Head, Rejection};
use crate::sync::lock;

pub(crate) struct Codec {
    state: SessionState,
    shared: Arc<Shared>,
    /// It sets the flag in `shared`.
    waker: Waker,
    frames: FrameTracker,
    /// Input that h2 has not been given yet.
    backlog: Bytes,
    /// How many bytes h2 has been given and has yet to read.
    unread: usize,
    /// The size of the last input, all of which stays in memory until h2 has read its end.
    input_size: usize,
    is_blocked: bool,
    may_have_resets: bool,
    /// The streams that h2 has passed on, or that are known to have been turned away.
    streams_seen: u64,
}

#[expect(clippy::large_enum_variant, reason = "a connection is open for nearly all of its life")]
enum SessionState {
    AwaitingPreface(Box<Handshake<MemoryIo, Chunk>>),
    Open(server::Connection<MemoryIo, Chunk>),
    Closed,
}

#[expect(clippy::large_enum_variant, reason = "a box would cost every request an allocation")]
pub(crate) enum Event {
    Stream(NewStream),
    /// The client broke the protocol or a limit, and the connection is closed.
    Failed(h2::Error),
}

pub(crate) struct NewStream {
    pub head: Result<Head, Rejection>,
    pub body: RequestBody,
    pub responder: Responder,
}

impl Codec {
    /// The first bytes that it receives must be the client's preface.
    pub fn new() -> Self {
        let shared = Arc::new(Shared::default());
        let handshake = without_tracing(|| limits::builder().handshake(MemoryIo(shared.clone())));
        let waker = Waker::from(shared.clone());
        waker.wake_by_ref();
        Self {
            state: SessionState::AwaitingPreface(Box::new(handshake)),
            shared,
            waker,
            frames: FrameTracker::new(),
            backlog: Bytes::new(),
            unread: 0,
            input_size: 0,
            is_blocked: false,
            may_have_resets: false,
            streams_seen: 0,
        }
    }

    /// Whether `receive` may be called. h2 stops reading while it has no room for an answer that it
    /// owes, such as that to a PING, so a client that reads nothing is soon not read from either.
    pub fn wants_input(&self) -> bool {
        !self.has_input() && !self.is_closed()
    }

    fn has_input(&self) -> bool {
        self.unread > 0 || !self.backlog.is_empty()
    }

    pub fn receive(&mut self, bytes: Bytes) {
        debug_assert!(self.wants_input());
        self.input_size = bytes.len();
        self.backlog = bytes;
    }

    /// Whether `poll` would do anything. Using a stream can make this true.
    pub fn has_work(&self, may_write: bool) -> bool {
        !self.is_closed()
            && (self.shared.is_woken.load(Relaxed)
                || self.has_next_batch()
                || (self.is_blocked && may_write))
    }

    /// h2 asks for a poll whenever a closed stream is dropped, though it then has nothing to send. Call
    /// this only if that was all, and no stream is left: h2 asks again only after the next poll.
    pub fn skip_poll(&mut self) {
        self.shared.is_woken.store(false, Relaxed);
    }

    fn has_next_batch(&self) -> bool {
        self.unread == 0 && !self.backlog.is_empty()
    }

    /// Whether h2 has frames for which the output had no room.
    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    /// Whether a stream may have been reset since the last call. This saves asking each of them.
    pub fn take_may_have_resets(&mut self) -> bool {
        std::mem::take(&mut self.may_have_resets)
    }

    /// Whether h2 has turned a request away by itself since the last call. It tells nobody when it does.
    pub fn take_has_turned_away(&mut self) -> bool {
        let has_caught_up = self.unread == 0 && !self.is_blocked && self.frames.partial.is_none();
        let opened = self.frames.streams_opened;
        has_caught_up
            && self.is_open()
            && std::mem::replace(&mut self.streams_seen, opened) < opened
    }

    /// Acts on the input, and appends frames to `output` if there is one.
    pub fn poll(
        &mut self,
        mut output: Option<&mut Vec<u8>>,
        now: Instant,
        mut on_event: impl FnMut(Event),
    ) {
        // While h2 is blocked, it may hold frames that it has read and not acted on.
        self.may_have_resets |= self.has_input() || self.is_blocked;
        self.shared.is_woken.store(false, Relaxed);
        let mut buffers = lock(&self.shared.buffers);
        if self.has_next_batch() {
            buffers.input = match self.frames.take_batch(&self.backlog, now) {
                length if length == self.backlog.len() => std::mem::take(&mut self.backlog),
                length => self.backlog.split_to(length),
            };
        }
        buffers.output = output.as_deref_mut().map(std::mem::take);
        buffers.is_blocked = false;
        drop(buffers);

        while let Some(event) = without_tracing(|| self.next_event()) {
            on_event(event);
        }

        let mut buffers = lock(&self.shared.buffers);
        self.unread = buffers.input.len();
        self.is_blocked = buffers.is_blocked;
        if let (Some(output), Some(filled)) = (output, buffers.output.take()) {
            *output = filled;
        }
    }

    fn next_event(&mut self) -> Option<Event> {
        let task = &mut Context::from_waker(&self.waker);
        let error = loop {
            match &mut self.state {
                SessionState::AwaitingPreface(handshake) => match Pin::new(handshake).poll(task) {
                    Poll::Pending => return None,
                    Poll::Ready(Ok(session)) => self.state = SessionState::Open(session),
                    Poll::Ready(Err(error)) => break Some(error),
                },
                SessionState::Open(session) => match session.poll_accept(task) {
                    Poll::Pending => return None,
                    Poll::Ready(Some(Ok((request, respond)))) => {
                        self.streams_seen += 1;
                        let responder = Responder::new(respond, request.method() == Method::HEAD);
                        let (head, body) = request::split(request);
                        return Some(Event::Stream(NewStream { head, body, responder }));
                    }
                    Poll::Ready(end) => break end.and_then(Result::err),
                },
                SessionState::Closed => return None,
            }
        };
        self.state = SessionState::Closed;
        self.may_have_resets = true;
        error.filter(|error| !error.is_remote()).map(Event::Failed)
    }

    /// Sends a first GOAWAY, which refuses nothing, and a PING. When the client has answered that, no
    /// request can be on its way. A second GOAWAY then names the last stream, and the connection closes
    /// once its streams have ended (RFC 9113 §6.8).
    pub fn go_away(&mut self) {
        if let SessionState::Open(session) = &mut self.state {
            session.graceful_shutdown();
            self.waker.wake_by_ref();
        }
    }

    /// Sends a GOAWAY that names the last stream, and closes. Streams that are still open are cut.
    pub fn close(&mut self, reason: Reason) {
        match &mut self.state {
            SessionState::Open(session) => session.abrupt_shutdown(reason),
            _ => self.state = SessionState::Closed,
        }
        self.may_have_resets = true;
        self.waker.wake_by_ref();
    }

    /// Whether the preface has come, and the connection has not closed.
    pub fn is_open(&self) -> bool {
        matches!(self.state, SessionState::Open(_))
    }

    /// Whether the last frame has been put in the output.
    pub fn is_closed(&self) -> bool {
        matches!(self.state, SessionState::Closed)
    }

    pub fn partial_head(&self) -> Option<PartialHead> {
        self.frames.partial
    }

    /// The memory that the client's bytes take outside the streams.
    pub fn buffered(&self) -> usize {
        let input = if self.has_input() { self.input_size } else { 0 };
        input + self.frames.partial.map_or(0, PartialHead::memory)
    }
}

/// h2 reports a client's errors to the app's subscriber, which may block, and an event loop must not.
fn without_tracing<T>(work: impl FnOnce() -> T) -> T {
    match LevelFilter::current() {
        // Replacing the subscriber writes to a count that all threads share.
        LevelFilter::OFF => work(),
        _ => dispatcher::with_default(&Dispatch::none(), work),
    }
}
