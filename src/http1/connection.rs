//! One connection's state machine.
//!
//! ```text
//!   Idle ── first byte ──▶ Head ── head() ──▶ Body ── respond() ──▶ Idle
//!                            │                  │
//!                            └──── respond() ───┴──▶ Closed
//! ```
//!
//! One request is open at a time, and those that are pipelined behind it wait as bytes. A connection
//! stays alive after a response only if the request was read to its end. So the bytes that follow a
//! rejected or an unread body are never taken for a request.

use std::time::Instant;

use bytes::Bytes;
use http::{Method, StatusCode, Version};

use super::encode::{self, Encoder, ResponseMode};
use super::framing::Decoder;
use super::head::{self, ParsedHead};
use super::input::Input;
use super::piece::Piece;
use super::syntax::MAX_HEAD;
use crate::app::{Head, Rejection, Response};
use crate::config::Timeouts;
use crate::http1::Pace;

#[derive(Debug, Default)]
pub(crate) struct Connection {
    input: Input,
    /// How many bytes have been received in all.
    received: u64,
    input_ended: bool,
    state: ParseState,
    has_answered: bool,
    /// How many bytes had been received when the server first wanted to close this connection. The
    /// request that reaches this mark is the last.
    last_batch_end: Option<u64>,
}

/// The clock of a state starts at its first wait, so time that the server took is never held against
/// the client.
#[derive(Debug)]
enum ParseState {
    Idle { since: Option<Instant> },
    Head { since: Option<Instant>, searched: usize },
    Body(OpenRequest),
    Closed,
}

impl Default for ParseState {
    fn default() -> Self {
        Self::Idle { since: None }
    }
}

/// A request whose head has been read, and which has not been answered.
#[derive(Debug)]
struct OpenRequest {
    mode: ResponseMode,
    decoder: Decoder,
    expects_continue: bool,
    gathered: Vec<u8>,
    /// The memory that the `Request` holds: its head, and its body once that is whole.
    held_by_request: usize,
    /// Bytes that have arrived and can't be received yet, such as a part of a TLS record.
    bytes_on_the_way: u32,
    pace: Option<Pace>,
}

/// What to do when more input is needed and none has come.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    Until(Instant),
    /// No request is under way, so close without sending anything.
    Close,
    Reject(Rejection),
}

/// What the server adds to a response.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ResponseContext<'a> {
    pub date: &'a str,
    /// The response tells the client to go elsewhere.
    pub is_leaving: bool,
    /// The connection closes once the requests that have begun to arrive are answered.
    pub is_retiring: bool,
}

impl Connection {
    /// Takes bytes from the client. An empty slice means that its input has ended.
    pub fn receive(&mut self, bytes: &[u8]) {
        self.input_ended |= bytes.is_empty();
        self.received += bytes.len() as u64;
        self.input.append(bytes);
        self.leave_idle_if_a_request_has_begun();
    }

    fn leave_idle_if_a_request_has_begun(&mut self) {
        if self.is_idle() {
            self.input.skip_blank_lines();
            match *self.input.bytes {
                [] => self.input.free(),
                // This may be half of a blank line. It must not keep a large buffer.
                [b'\r'] => {
                    self.input.free();
                    self.input.append(b"\r");
                }
                _ => self.state = ParseState::Head { since: None, searched: 0 },
            }
        }
    }

    /// Returns the next head, if all of it has come. Follow it with `expect_body` or `respond`.
    pub fn head(&mut self) -> Result<Option<Head>, Rejection> {
        let ParseState::Head { searched, .. } = &mut self.state else { return Ok(None) };
        let input = &mut self.input.bytes;
        // Parsing once for each line keeps a head that comes a byte at a time from costing n².
        let from = std::mem::replace(searched, input.len());
        let may_grow = input.len() < MAX_HEAD && !self.input_ended;
        if from > 0 && may_grow && !input[from..].contains(&b'\n') {
            return Ok(None);
        }
        let head_only = input.starts_with(b"HEAD ");
        let parsed = head::parse(input).inspect_err(|_| self.open_unreadable(head_only))?;
        let Some(ParsedHead { head, body, keep_alive, expects_continue }) = parsed else {
            return Ok(None);
        };
        let head_only = head.method == Method::HEAD;
        let mode = ResponseMode { version: head.version, head_only, keep_alive };
        // The target may be copied twice: to escape it, and to normalise it.
        let target = head.uri.path_and_query().map_or(0, |target| target.as_str().len());
        self.open(mode, body, expects_continue, self.input.allocated() + 2 * target);
        Ok(Some(head))
    }

    /// Call this when `head` has failed. If that is because the connection opens with the preface of
    /// HTTP/2, it returns all that has been received. The rest of the preface may be yet to come.
    #[cfg(feature = "http2")]
    pub fn http2_preface(&self) -> Option<Bytes> {
        let is_preface = !self.has_answered && self.input.bytes.starts_with(b"PRI * HTTP/2");
        is_preface.then(|| Bytes::copy_from_slice(&self.input.bytes))
    }

    fn open(&mut self, mode: ResponseMode, decoder: Decoder, expects_continue: bool, held: usize) {
        self.state = ParseState::Body(OpenRequest {
            mode,
            decoder,
            expects_continue,
            gathered: Vec::new(),
            held_by_request: held,
            bytes_on_the_way: 0,
            pace: None,
        });
    }

    /// Opens a request for a head that could not be read, so that it can be answered.
    fn open_unreadable(&mut self, head_only: bool) {
        let mode = ResponseMode { version: Version::HTTP_11, head_only, keep_alive: false };
        self.open(mode, Decoder::Length { left: u64::MAX }, false, 0);
    }

    fn open_request(&mut self) -> Option<&mut OpenRequest> {
        match &mut self.state {
            ParseState::Body(request) => Some(request),
            _ => None,
        }
    }

    /// Agrees to a body of at most `limit` bytes.
    pub fn expect_body(&mut self, limit: u64) -> Result<(), Rejection> {
        self.open_request().map_or(Ok(()), |request| request.decoder.limit(limit))
    }

    /// Returns, once, the interim response that the client waits for before it sends its body.
    pub fn take_100_continue(&mut self) -> Option<&'static [u8]> {
        let is_expected = std::mem::take(&mut self.open_request()?.expects_continue);
        is_expected.then_some(b"HTTP/1.1 100 Continue\r\n\r\n")
    }

    /// Returns the next piece of a body that is streamed.
    pub fn piece(&mut self) -> Result<Piece, Rejection> {
        match &mut self.state {
            ParseState::Body(request) => request.decoder.next(&mut self.input.bytes),
            _ => Ok(Piece::End),
        }
    }

    /// Returns the body, once it is whole. Memory follows the bytes that came, not the declared length.
    pub fn gather(&mut self) -> Result<Option<Bytes>, Rejection> {
        let ParseState::Body(OpenRequest { decoder, gathered, held_by_request, .. }) =
            &mut self.state
        else {
            return Ok(None);
        };
        loop {
            match decoder.next(&mut self.input.bytes)? {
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
                    if self.input.bytes.is_empty() {
                        self.input.free();
                    }
                    return Ok(None);
                }
                Piece::End => {
                    *held_by_request += gathered.capacity();
                    return Ok(Some(std::mem::take(gathered).into()));
                }
            }
        }
    }

    /// Decides how long to wait for input. Given the time since which the connection has been idle,
    /// `idle_deadline` may name an earlier time to close it than the timeouts do.
    pub fn wait(
        &mut self,
        timeouts: &Timeouts,
        idle_deadline: impl FnOnce(Instant) -> Option<Instant>,
        now: Instant,
    ) -> Wait {
        let timed_out = |cause| Wait::Reject(Rejection::new(StatusCode::REQUEST_TIMEOUT, cause));
        let until = |deadline| (now < deadline).then_some(Wait::Until(deadline));
        match &mut self.state {
            ParseState::Idle { since } if !self.input_ended => {
                let since = *since.get_or_insert(now);
                let timeout =
                    since + if self.has_answered { timeouts.idle } else { timeouts.header };
                until(idle_deadline(since).map_or(timeout, |deadline| deadline.min(timeout)))
                    .unwrap_or(Wait::Close)
            }
            ParseState::Idle { .. } | ParseState::Closed => Wait::Close,
            _ if self.input_ended => Wait::Reject(Rejection::malformed(
                "the connection closed in the middle of a request",
            )),
            ParseState::Head { since, .. } => until(*since.get_or_insert(now) + timeouts.header)
                .unwrap_or_else(|| timed_out("the request head took too long to arrive")),
            ParseState::Body(OpenRequest { pace, bytes_on_the_way, .. }) => {
                let moved = self.received + u64::from(*bytes_on_the_way);
                let pace = pace.get_or_insert(Pace::new(moved, now));
                match pace.deadline(moved, timeouts.stall, now) {
                    Some(deadline) => Wait::Until(deadline),
                    None => timed_out("the request body has stalled"),
                }
            }
        }
    }

    /// Says how many bytes the transport has but can't pass on yet. They count as the body's progress.
    pub fn set_bytes_on_the_way(&mut self, bytes: usize) {
        if let Some(request) = self.open_request() {
            request.bytes_on_the_way = bytes as u32;
        }
    }

    /// Says that the server has stopped reading the body for reasons of its own, so the time until its
    /// next wait does not count as a stall.
    pub fn pause_body_clock(&mut self) {
        if let Some(request) = self.open_request() {
            request.pace = None;
        }
    }

    /// Makes the next response the last.
    pub fn close_after_response(&mut self) {
        if let Some(request) = self.open_request() {
            request.mode.keep_alive = false;
        }
    }

    /// Whether the last request has yet to be chosen. The first response of a retiring connection
    /// chooses it, so whatever the client has sent should be received before that.
    pub fn last_batch_is_open(&self) -> bool {
        self.last_batch_end.is_none()
    }

    /// Writes the head of the response to the open request, or to a head that never came whole.
    pub fn respond(
        &mut self,
        response: &Response,
        context: ResponseContext,
        out: &mut Vec<u8>,
    ) -> Encoder {
        if self.open_request().is_none() {
            self.open_unreadable(self.input.bytes.starts_with(b"HEAD "));
        }
        let ParseState::Body(OpenRequest { mut mode, decoder, .. }) =
            std::mem::take(&mut self.state)
        else {
            unreachable!("a request is open");
        };
        self.input.skip_blank_lines();
        mode.keep_alive &= decoder.is_done();
        if context.is_retiring {
            let parsed = self.received - self.input.bytes.len() as u64;
            mode.keep_alive &= parsed < *self.last_batch_end.get_or_insert(self.received);
        }
        let encoder = encode::head(response, &mut mode, context.is_leaving, context.date, out);
        self.has_answered = true;
        if mode.keep_alive {
            self.leave_idle_if_a_request_has_begun();
        } else {
            self.abort();
        }
        encoder
    }

    /// Writes the head of a 101 in place of `respond`, and returns what came behind the request.
    #[cfg(feature = "websocket")]
    pub fn switch_protocols(
        &mut self,
        response: &Response,
        date: &str,
        out: &mut Vec<u8>,
    ) -> Vec<u8> {
        encode::switching_head(response, date, out);
        let unread = self.input.bytes.to_vec();
        self.abort();
        unread
    }

    /// Lets nothing follow the response that has been given, as when its body has failed.
    pub fn abort(&mut self) {
        self.state = ParseState::Closed;
        self.input.free();
    }

    /// Whether no byte of a request has come.
    pub fn is_idle(&self) -> bool {
        matches!(self.state, ParseState::Idle { .. })
    }

    /// Whether the last response has been given.
    pub fn is_closed(&self) -> bool {
        matches!(self.state, ParseState::Closed)
    }

    /// Whether the open request has been read to its end.
    pub fn has_whole_request(&self) -> bool {
        matches!(&self.state, ParseState::Body(request) if request.decoder.is_done())
    }

    /// Whether the client has said that it will send nothing more, and has sent nothing more.
    pub fn has_last_request(&self) -> bool {
        matches!(&self.state, ParseState::Body(request) if !request.mode.keep_alive)
            && self.has_whole_request()
            && self.input.bytes.is_empty()
    }

    /// Since when the connection has waited for a head, if it does.
    pub fn waiting_since(&self) -> Option<Instant> {
        match self.state {
            ParseState::Idle { since } | ParseState::Head { since, .. } => since,
            ParseState::Body(_) | ParseState::Closed => None,
        }
    }

    /// The memory that the client's bytes take, here and in the open request. It may be too high.
    pub fn buffered(&self) -> usize {
        let in_request = match &self.state {
            ParseState::Body(request) => request.held_by_request + request.gathered.capacity(),
            _ => 0,
        };
        self.input.allocated() + in_request
    }
}
