//! Turns the bytes of one connection into requests, and its responses into bytes.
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

use bytes::{Buf, Bytes};
use http::{Method, Version};

use super::encode::{self, Encoder, ResponseMode};
use super::framing::Decoder;
use super::head::{self, ParsedHead};
use super::input::Input;
use super::piece::Piece;
use super::syntax::MAX_HEAD;
use crate::app::{Head, Rejection, Response};

#[derive(Debug, Default)]
pub(crate) struct Codec {
    input: Input,
    /// A running total of the bytes received. Only differences mean anything.
    received: u64,
    input_ended: bool,
    state: ParseState,
    has_answered: bool,
    /// How many bytes had been received when the server first wanted to close this connection. The
    /// request that reaches this mark is the last.
    last_batch_end: Option<u64>,
}

#[derive(Debug, Default)]
enum ParseState {
    #[default]
    Idle,
    Head {
        searched: usize,
    },
    Body(OpenRequest),
    Closed,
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
    has_limit: bool,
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

impl Codec {
    /// Goes on from where another process's codec had these bytes [`unparsed`](Self::unparsed).
    pub fn resume(has_answered: bool, unparsed: &[u8]) -> Self {
        let mut codec = Self { has_answered, ..Self::default() };
        if !unparsed.is_empty() {
            codec.receive(unparsed);
        }
        codec
    }

    /// Whether it holds nothing, and knows no more of its connection than [`Self::has_answered`].
    #[inline]
    pub fn is_at_rest(&self) -> bool {
        self.is_idle()
            && self.input.allocated() == 0
            && !self.input_ended
            && self.last_batch_end.is_none()
    }

    /// Has a codec that [is at rest](Self::is_at_rest) go on with another connection.
    pub fn reuse(&mut self, has_answered: bool) {
        self.has_answered = has_answered;
    }

    /// Between two requests, all that has come of the next ones.
    pub fn unparsed(&self) -> &[u8] {
        &self.input.bytes
    }

    /// Takes bytes from the client. An empty slice means that its input has ended.
    #[inline]
    pub fn receive(&mut self, bytes: &[u8]) {
        self.input_ended |= bytes.is_empty();
        self.received += bytes.len() as u64;
        self.input.append(bytes);
        self.leave_idle_if_a_request_has_begun();
    }

    #[inline(always)]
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
                _ => self.state = ParseState::Head { searched: 0 },
            }
        }
    }

    /// Overwrites `head` with the next one, and returns whether all of that has come. If so, follow
    /// it with `expect_body` or `respond`.
    #[inline]
    pub fn head(&mut self, head: &mut Head) -> Result<bool, Rejection> {
        let ParseState::Head { searched } = &mut self.state else { return Ok(false) };
        let input = &mut self.input.bytes;
        // Parsing once for each line keeps a head that comes a byte at a time from costing n².
        let from = std::mem::replace(searched, input.len());
        let may_grow = input.len() < MAX_HEAD && !self.input_ended;
        if from > 0 && may_grow && !input[from..].contains(&b'\n') {
            return Ok(false);
        }
        let parsed = head::parse(input, head).inspect_err(|_| self.open_unreadable())?;
        let Some(ParsedHead { length, body, keep_alive, expects_continue }) = parsed else {
            return Ok(false);
        };
        if length == self.input.bytes.len() {
            self.input.free();
        } else {
            self.input.bytes.advance(length);
        }
        let head_only = head.method == Method::HEAD;
        let mode = ResponseMode { version: head.version, head_only, keep_alive };
        self.open(mode, body, expects_continue, head.memory());
        Ok(true)
    }

    /// Call this when `head` has failed. If that is because the connection opens with the preface of
    /// HTTP/2, it returns all that has been received. The rest of the preface may be yet to come.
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
            has_limit: false,
        });
    }

    /// Opens a request for a head that could not be read, so that it can be answered.
    fn open_unreadable(&mut self) {
        let head_only = self.input.bytes.starts_with(b"HEAD ");
        let mode = ResponseMode { version: Version::HTTP_11, head_only, keep_alive: false };
        self.open(mode, Decoder::Length { left: u64::MAX }, false, 0);
    }

    fn open_request(&mut self) -> Option<&mut OpenRequest> {
        match &mut self.state {
            ParseState::Body(request) => Some(request),
            _ => None,
        }
    }

    /// Agrees to a body of at most `limit` bytes. Only the first call for a request counts.
    pub fn expect_body(&mut self, limit: u64) -> Result<(), Rejection> {
        match self.open_request() {
            Some(request) if !request.has_limit => {
                request.has_limit = true;
                request.decoder.limit(limit)
            }
            _ => Ok(()),
        }
    }

    /// Returns the body if all of it has come with the head, and it has at most `limit` bytes. Otherwise
    /// nothing changes.
    #[inline]
    pub fn take_whole_body(&mut self, limit: u64) -> Option<Bytes> {
        let limit = limit.min(self.input.bytes.len() as u64);
        match self.open_request()?.decoder {
            Decoder::Length { left: 0 } => Some(Bytes::new()),
            Decoder::Length { left } if left <= limit => self.gather().ok()?,
            _ => None,
        }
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
    #[inline]
    pub fn respond(
        &mut self,
        response: &Response,
        context: ResponseContext,
        out: &mut Vec<u8>,
    ) -> Encoder {
        if self.open_request().is_none() {
            self.open_unreadable();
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
        matches!(self.state, ParseState::Idle)
    }

    /// Whether a part of a head has come.
    pub fn is_in_head(&self) -> bool {
        matches!(self.state, ParseState::Head { .. })
    }

    pub fn has_input_ended(&self) -> bool {
        self.input_ended
    }

    /// Whether any request has been answered.
    pub fn has_answered(&self) -> bool {
        self.has_answered
    }

    /// A running total of the bytes received.
    pub fn received(&self) -> u64 {
        self.received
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

    /// The memory that the client's bytes take, here and in the open request. It may be too high.
    pub fn buffered(&self) -> usize {
        let in_request = match &self.state {
            ParseState::Body(request) => request.held_by_request + request.gathered.capacity(),
            _ => 0,
        };
        self.input.allocated() + in_request
    }
}
