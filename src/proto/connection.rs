//! One connection's state machine.
//!
//! ```text
//!   Idle ── first byte ──▶ Head ── head() ──▶ Body ── respond() ──▶ Idle
//!                            │                  │
//!                            └──── respond() ───┴──▶ Closed
//! ```
//!
//! One request is open at a time; those pipelined behind it wait as bytes. A new connection is not
//! yet in flight, and a first byte makes it so. Keep-alive is a one-way flag, and it survives a
//! response only if the request was read to its end: so what follows a rejected or an unread body
//! is never taken for a request.

use std::time::Instant;

use bytes::{Buf, Bytes, BytesMut};
use http::{Method, StatusCode, Version};

use super::encode::{self, Encoder, Terms};
use super::framing::{Decoder, Piece};
use super::head::{self, MAX_HEAD};
use super::pace::Pace;
use crate::config::Timeouts;
use crate::message::{Head, Rejection, Response};

#[derive(Debug, Default)]
pub(crate) struct Connection {
    /// Received and not yet parsed. An idle connection keeps no buffer.
    input: BytesMut,
    /// The size of the buffer that `input` is a part of. One byte that is left keeps all of it.
    allocated: usize,
    received: u64,
    input_ended: bool,
    state: State,
    has_answered: bool,
    /// How much had been received when a drain first answered here. The request that reaches
    /// this mark is the last.
    last_batch: Option<u64>,
}

/// The clock of a state starts at its first wait, so time that the server took is never held
/// against the client.
#[derive(Debug)]
enum State {
    Idle { since: Option<Instant> },
    Head { since: Option<Instant>, parsed: usize },
    Body(Exchange),
    Closed,
}

impl Default for State {
    fn default() -> Self {
        Self::Idle { since: None }
    }
}

/// The open request.
#[derive(Debug)]
struct Exchange {
    terms: Terms,
    decoder: Decoder,
    expects_continue: bool,
    gathered: Vec<u8>,
    /// The memory that has left with the request: its head, and its body once that is whole.
    lent: usize,
    pace: Option<Pace>,
}

/// What to do when more input is needed and none has come.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    Until(Instant),
    /// No request is under way: close without a word.
    Close,
    Reject(Rejection),
}

/// What the server adds to a response.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Circumstances<'a> {
    pub date: &'a str,
    pub draining: bool,
}

impl Connection {
    /// Takes bytes from the client. None at all means that its input has ended.
    pub fn receive(&mut self, bytes: &[u8]) {
        self.input_ended |= bytes.is_empty();
        self.received += bytes.len() as u64;
        let kept = self.input.len();
        if self.input.capacity() - kept < bytes.len() {
            self.allocated = kept + bytes.len().max(kept);
            let old = std::mem::replace(&mut self.input, BytesMut::with_capacity(self.allocated));
            self.input.extend_from_slice(&old);
        }
        self.input.extend_from_slice(bytes);
        self.leave_idle();
    }

    fn free_input(&mut self) {
        (self.input, self.allocated) = (BytesMut::new(), 0);
    }

    fn leave_idle(&mut self) {
        if self.is_idle() {
            self.skip_blank_lines();
            match *self.input {
                [] => self.free_input(),
                // This may be half of a blank line.
                [b'\r'] => (self.input, self.allocated) = ("\r".into(), 1),
                _ => self.state = State::Head { since: None, parsed: 0 },
            }
        }
    }

    /// RFC 9112 §2.2: some clients send a CRLF after a body. A bare CR is no blank line.
    fn skip_blank_lines(&mut self) {
        let mut rest = &self.input[..];
        while let [b'\n', after @ ..] | [b'\r', b'\n', after @ ..] = rest {
            rest = after;
        }
        self.input.advance(self.input.len() - rest.len());
    }

    /// The next head, if it has come whole. Follow it with `expect_body` or `respond`.
    pub fn head(&mut self) -> Result<Option<Head>, Rejection> {
        let State::Head { parsed, .. } = &mut self.state else { return Ok(None) };
        // Parsing once for each line keeps a head that comes a byte at a time from costing n².
        let from = std::mem::replace(parsed, self.input.len());
        let may_grow = self.input.len() < MAX_HEAD && !self.input_ended;
        if from > 0 && may_grow && !self.input[from..].contains(&b'\n') {
            return Ok(None);
        }
        let head_only = self.input.starts_with(b"HEAD ");
        let parsed = head::parse(&mut self.input).inspect_err(|_| self.refuse(head_only))?;
        let Some(head::Parsed { head, body, keep_alive, expects_continue }) = parsed else {
            return Ok(None);
        };
        let terms =
            Terms { version: head.version, head_only: head.method == Method::HEAD, keep_alive };
        // The target may be copied twice: to escape it, and for the parameters of its route.
        let target = head.uri.path_and_query().map_or(0, |target| target.as_str().len());
        self.open(terms, body, expects_continue, self.allocated + 2 * target);
        Ok(Some(head))
    }

    fn open(&mut self, terms: Terms, decoder: Decoder, expects_continue: bool, lent: usize) {
        let gathered = Vec::new();
        self.state =
            State::Body(Exchange { terms, decoder, expects_continue, gathered, lent, pace: None });
    }

    /// Opens an exchange for a head that could not be read, so that it can be answered.
    fn refuse(&mut self, head_only: bool) {
        let terms = Terms { version: Version::HTTP_11, head_only, keep_alive: false };
        self.open(terms, Decoder::Length { left: u64::MAX }, false, 0);
    }

    /// Agrees to a body of at most `limit` bytes.
    pub fn expect_body(&mut self, limit: u64) -> Result<(), Rejection> {
        match &mut self.state {
            State::Body(exchange) => exchange.decoder.limit(limit),
            _ => Ok(()),
        }
    }

    /// The interim response that the client waits for before it sends its body, once.
    pub fn invitation(&mut self) -> Option<&'static [u8]> {
        let State::Body(exchange) = &mut self.state else { return None };
        std::mem::take(&mut exchange.expects_continue).then_some(b"HTTP/1.1 100 Continue\r\n\r\n")
    }

    /// The next piece of a body that is streamed.
    pub fn piece(&mut self) -> Result<Piece, Rejection> {
        match &mut self.state {
            State::Body(exchange) => exchange.decoder.next(&mut self.input),
            _ => Ok(Piece::End),
        }
    }

    /// The body, once it is whole. Memory follows the bytes that came, not the declared length.
    pub fn gather(&mut self) -> Result<Option<Bytes>, Rejection> {
        let State::Body(Exchange { decoder, gathered, lent, .. }) = &mut self.state else {
            return Ok(None);
        };
        loop {
            match decoder.next(&mut self.input)? {
                Piece::Data(data) if gathered.is_empty() && decoder.is_done() => {
                    return Ok(Some(data));
                }
                Piece::Data(data) => {
                    if gathered.capacity() - gathered.len() < data.len() {
                        let ahead = decoder.most_left().min(gathered.len() as u64);
                        gathered.reserve_exact(data.len() + ahead as usize);
                    }
                    gathered.extend_from_slice(&data);
                }
                Piece::NeedInput => {
                    if self.input.is_empty() {
                        self.free_input();
                    }
                    return Ok(None);
                }
                Piece::End => {
                    *lent += gathered.capacity();
                    return Ok(Some(std::mem::take(gathered).into()));
                }
            }
        }
    }

    /// Decides how long to wait for input. `window` is given once the listener has closed.
    pub fn wait(
        &mut self,
        timeouts: &Timeouts,
        window: Option<&dyn Fn(Instant) -> Option<Instant>>,
        now: Instant,
    ) -> Wait {
        let late = |cause| Wait::Reject(Rejection::new(StatusCode::REQUEST_TIMEOUT, cause));
        let until = |deadline| (now < deadline).then_some(Wait::Until(deadline));
        match &mut self.state {
            State::Idle { since } if !self.input_ended => {
                let since = *since.get_or_insert(now);
                let timeout =
                    since + if self.has_answered { timeouts.idle } else { timeouts.header };
                until(window.and_then(|closes| closes(since)).map_or(timeout, |at| at.min(timeout)))
                    .unwrap_or(Wait::Close)
            }
            State::Idle { .. } | State::Closed => Wait::Close,
            _ if self.input_ended => Wait::Reject(Rejection::malformed(
                "the connection closed in the middle of a request",
            )),
            State::Head { since, .. } => until(*since.get_or_insert(now) + timeouts.header)
                .unwrap_or_else(|| late("the request head took too long to arrive")),
            State::Body(Exchange { pace, .. }) => (pace
                .get_or_insert(Pace::new(self.received, now)))
            .deadline(self.received, timeouts.stall, now)
            .map_or_else(|| late("the request body has stalled"), Wait::Until),
        }
    }

    /// Makes the next response the last.
    pub fn close_after_response(&mut self) {
        if let State::Body(exchange) = &mut self.state {
            exchange.terms.keep_alive = false;
        }
    }

    /// Whether the next response of a drain fixes which request is the last. Whatever the client
    /// has sent should be received before that.
    pub fn last_batch_is_open(&self) -> bool {
        self.last_batch.is_none()
    }

    /// Writes the head of the response to the open request, or to the head that never came whole.
    pub fn respond(
        &mut self,
        response: &Response,
        at: Circumstances,
        out: &mut Vec<u8>,
    ) -> Encoder {
        if !matches!(self.state, State::Body(_)) {
            self.refuse(self.input.starts_with(b"HEAD "));
        }
        let State::Body(Exchange { mut terms, decoder, .. }) = std::mem::take(&mut self.state)
        else {
            unreachable!("an exchange is open");
        };
        self.skip_blank_lines();
        terms.keep_alive &= decoder.is_done();
        if at.draining {
            let parsed = self.received - self.input.len() as u64;
            terms.keep_alive &= parsed < *self.last_batch.get_or_insert(self.received);
        }
        let encoder = encode::head(response, &mut terms, at.draining, at.date, out);
        self.has_answered = true;
        if terms.keep_alive {
            self.leave_idle();
        } else {
            self.abort();
        }
        encoder
    }

    /// Lets nothing follow the response that has been given, as when its body has failed.
    pub fn abort(&mut self) {
        self.state = State::Closed;
        self.free_input();
    }

    /// Whether no byte of a request is here.
    pub fn is_idle(&self) -> bool {
        matches!(self.state, State::Idle { .. })
    }

    /// Whether the last response has been given.
    pub fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed)
    }

    /// Whether the open request has been read to its end.
    pub fn has_whole_request(&self) -> bool {
        matches!(&self.state, State::Body(exchange) if exchange.decoder.is_done())
    }

    /// Whether the client has said that it will send nothing more, and has sent nothing more.
    pub fn has_last_request(&self) -> bool {
        matches!(&self.state, State::Body(exchange) if !exchange.terms.keep_alive)
            && self.has_whole_request()
            && self.input.is_empty()
    }

    /// Since when the connection has waited for a head, if it does.
    pub fn waiting_since(&self) -> Option<Instant> {
        match self.state {
            State::Idle { since } | State::Head { since, .. } => since,
            State::Body(_) | State::Closed => None,
        }
    }

    /// The memory that the client's bytes take, here and in the open request. It may err high.
    pub fn buffered(&self) -> usize {
        match &self.state {
            State::Body(open) => self.allocated + open.lent + open.gathered.capacity(),
            _ => self.allocated,
        }
    }
}
