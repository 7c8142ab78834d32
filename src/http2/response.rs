//! Sends the response of one stream. Its length and its fields are decided here, so no handler can
//! make it malformed.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};

use bytes::{Buf, Bytes};
use h2::server::SendResponse;
use h2::{Reason, SendStream};
use http::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, DATE, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::app::Response;
use crate::http1;

/// The most of a body that h2 is given at once, so that the streams of a connection take turns.
const CHUNK_SIZE: usize = 64 << 10;

/// What the server adds to a response.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ResponseContext<'a> {
    pub date: &'a HeaderValue,
    /// The response tells the client to go elsewhere.
    pub is_leaving: bool,
}

/// A part of a body, which counts what h2 takes from it. h2 takes only what the client's windows and
/// the output have room for, and reports its progress in no other way.
pub(super) struct Chunk {
    bytes: Bytes,
    taken: Arc<AtomicU64>,
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        // Only the thread that has the connection's turn touches the count.
        self.taken.store(self.taken.load(Relaxed) + count as u64, Relaxed);
    }
}

/// Dropping it resets the stream, unless both the request and the response have ended. The reset
/// follows a whole response, and then says that there was no error (RFC 9113 §8.1).
pub(crate) struct Responder {
    half: SendHalf,
    head_only: bool,
    /// The rest of the declared length.
    left: Option<u64>,
    /// What h2 has yet to be given of the current part.
    unqueued: Bytes,
    /// How many bytes of the body h2 has been given, and how many of them it has taken.
    queued: u64,
    taken: Arc<AtomicU64>,
    must_copy: bool,
    has_ended: bool,
    has_failed: bool,
}

enum SendHalf {
    Head(SendResponse<Chunk>),
    Body(SendStream<Chunk>),
}

impl Responder {
    pub(super) fn new(respond: SendResponse<Chunk>, head_only: bool) -> Self {
        Self {
            half: SendHalf::Head(respond),
            head_only,
            left: None,
            unqueued: Bytes::new(),
            queued: 0,
            taken: Arc::default(),
            must_copy: false,
            has_ended: false,
            has_failed: false,
        }
    }

    /// Whether h2 has refused a part of the response.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// Whether the client, or h2 on its behalf, has ended the stream.
    pub fn is_reset(&mut self) -> bool {
        let task = &mut Context::from_waker(Waker::noop());
        // A reset that comes after the end was queued shows only in that h2 drops the chunk.
        let has_dropped_chunk = self.taken() < self.queued && Arc::strong_count(&self.taken) == 1;
        has_dropped_chunk
            || match &mut self.half {
                SendHalf::Head(respond) => respond.poll_reset(task).is_ready(),
                SendHalf::Body(stream) => stream.poll_reset(task).is_ready(),
            }
    }

    pub fn reset(&mut self, reason: Reason) {
        match &mut self.half {
            SendHalf::Head(respond) => respond.send_reset(reason),
            SendHalf::Body(stream) => stream.send_reset(reason),
        }
    }

    pub fn send_100_continue(&mut self) {
        if let SendHalf::Head(respond) = &mut self.half {
            let interim = head(StatusCode::CONTINUE, HeaderMap::new());
            self.has_failed |= respond.send_informational(interim).is_err();
        }
    }

    /// Sends the head. Unless that has ended the response, follow it with the body.
    pub fn send_head(&mut self, response: &Response, context: ResponseContext<'_>) {
        let SendHalf::Head(respond) = &mut self.half else { return };
        // RFC 9110 §8.6 and §15.3.6.
        let (length, may_have_body) = match (response.status(), response.body.length()) {
            (StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED, _) => (None, false),
            (StatusCode::RESET_CONTENT, _) => (Some(0), false),
            (_, Some(0)) if self.head_only => (http1::stated_length(response).or(Some(0)), false),
            (_, length) => (length, !self.head_only),
        };
        self.left = length;
        self.has_ended = !may_have_body || length == Some(0);
        let head = fields(response, length, context).map(|fields| head(response.status(), fields));
        match head.and_then(|head| respond.send_response(head, self.has_ended).ok()) {
            Some(stream) => self.half = SendHalf::Body(stream),
            None => self.has_failed = true,
        }
    }

    /// For a body whose drop runs the user's code. h2 drops its chunks on the event loop, at a time of
    /// its own.
    pub fn give_h2_only_copies(&mut self) {
        self.must_copy = true;
    }

    /// Drops what h2 has not been given. Returns how many bytes of the current part are not in frames.
    pub fn discard_unsent(&mut self) -> usize {
        let unsent = self.unsent();
        self.unqueued = Bytes::new();
        unsent
    }

    /// Sends a part of the body. Nothing may be [unsent](Self::unsent). The part that reaches the
    /// declared length ends the response.
    pub fn send_part(&mut self, part: Bytes) {
        self.unqueued = part;
        self.refill();
    }

    /// Gives h2 the next chunk of the current part, if it has taken the last.
    pub fn refill(&mut self) {
        if self.unqueued.is_empty() || self.taken() < self.queued {
            return;
        }
        let bytes = match self.unqueued.len() {
            ..=CHUNK_SIZE => std::mem::take(&mut self.unqueued),
            _ => self.unqueued.split_to(CHUNK_SIZE),
        };
        let bytes = if self.must_copy { Bytes::copy_from_slice(&bytes) } else { bytes };
        self.left = self.left.map(|left| left.saturating_sub(bytes.len() as u64));
        self.queue(bytes, self.left == Some(0));
    }

    /// Ends a body whose length was not declared.
    pub fn send_end(&mut self) {
        self.queue(Bytes::new(), true);
    }

    fn queue(&mut self, bytes: Bytes, is_last: bool) {
        if let SendHalf::Body(stream) = &mut self.half {
            self.queued += bytes.len() as u64;
            self.has_ended = is_last;
            let chunk = Chunk { bytes, taken: self.taken.clone() };
            self.has_failed |= stream.send_data(chunk, is_last).is_err();
        }
    }

    /// Whether h2 has been given all of the response.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether all of the response has been put into frames.
    pub fn is_all_sent(&self) -> bool {
        self.has_ended && !self.has_failed && self.unsent() == 0
    }

    /// How many bytes of the body have been put into frames.
    pub fn taken(&self) -> u64 {
        self.taken.load(Relaxed)
    }

    /// How many bytes of the current part wait for a window or for the socket.
    pub fn unsent(&self) -> usize {
        (self.queued - self.taken()) as usize + self.unqueued.len()
    }
}

fn head(status: StatusCode, fields: HeaderMap) -> http::Response<()> {
    let mut head = http::Response::new(());
    *head.status_mut() = status;
    *head.headers_mut() = fields;
    head
}

/// Returns `None` if there are more fields than a map can hold.
fn fields(
    response: &Response,
    length: Option<u64>,
    context: ResponseContext<'_>,
) -> Option<HeaderMap> {
    let own = response.header_map();
    let mut fields = HeaderMap::try_with_capacity(own.map_or(1, HeaderMap::keys_len) + 3).ok()?;
    if let (None, Some(content_type)) = (own, response.content_type) {
        fields.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    }
    for (name, value) in own.into_iter().flatten() {
        if name != CONTENT_LENGTH && !is_connection_specific(name) {
            fields.try_append(name, trimmed(value)).ok()?;
        }
    }
    fields.try_entry(DATE).ok()?.or_insert_with(|| context.date.clone());
    if let Some(length) = length {
        fields.try_insert(CONTENT_LENGTH, length.into()).ok()?;
    }
    if context.is_leaving {
        fields.try_insert("readonly", HeaderValue::from_static("true")).ok()?;
    }
    Some(fields)
}

/// RFC 9113 §8.2.2: any of these makes a response malformed.
fn is_connection_specific(name: &HeaderName) -> bool {
    [CONNECTION, TE, TRANSFER_ENCODING, UPGRADE].contains(name)
        || matches!(name.as_str(), "keep-alive" | "proxy-connection")
}

/// RFC 9113 §8.2.1: so does white space around a value.
fn trimmed(value: &HeaderValue) -> HeaderValue {
    match value.as_bytes().trim_ascii() {
        inner if inner.len() == value.len() => value.clone(),
        inner => HeaderValue::from_bytes(inner).expect("a part of a valid value is valid"),
    }
}
