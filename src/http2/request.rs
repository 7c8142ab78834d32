//! A request, in the form that it would have had over HTTP/1.1, so that no handler has to change.

use std::task::{Context, Poll, Waker};

use h2::RecvStream;
use http::header::{CONTENT_LENGTH, COOKIE, EXPECT, HOST};
use http::request::Parts;
use http::{HeaderValue, StatusCode, Version};

use crate::app::{Fields, Head, MAX_FIELDS, Rejection, Target};
use crate::http1::{self, MAX_HEAD, TOO_LARGE};

const CUT: Rejection = Rejection::malformed("the stream was reset in the middle of a request");

pub(super) fn split(request: http::Request<RecvStream>) -> (Result<Head, Rejection>, RequestBody) {
    let (parts, stream) = request.into_parts();
    let declared = parts.headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
    let mut body = RequestBody {
        stream: (!stream.is_end_stream()).then_some(stream),
        data: Vec::new(),
        received: 0,
        unacknowledged: 0,
        declared,
        limit: u64::MAX,
        expects_continue: false,
    };
    let head = head(parts, &mut body.expects_continue);
    (head, body)
}

/// Copies the head. What h2 gives may keep a far larger buffer alive.
fn head(parts: Parts, expects_continue: &mut bool) -> Result<Head, Rejection> {
    let Parts { method, uri, headers, .. } = &parts;
    let path = uri.path_and_query().map_or("", |target| target.as_str());
    let authority = uri.authority().map(|authority| authority.as_str().as_bytes());
    // There may be neither, as in HTTP/1.0 (RFC 9113 §8.3.1). HAProxy's health checks are like that.
    let host = authority.or_else(|| headers.get(HOST).map(HeaderValue::as_bytes));

    let line_length = |name: &str, value: &[u8]| name.len() + value.len() + ": \r\n".len();
    let others = headers.iter().map(|(name, value)| line_length(name.as_str(), value.as_bytes()));
    let host_length = host.map_or(0, |host| line_length("host", host));
    let length = host_length + others.sum::<usize>() + "\r\n".len();
    let mut fields =
        Fields { text: Vec::with_capacity(length), starts: Vec::with_capacity(headers.len() + 1) };
    if let Some(host) = host {
        push_field("host", host, &mut fields);
    }

    let (mut hosts, mut has_cookie) = (0, false);
    // The values of one name follow each other.
    for (name, value) in headers {
        let value = value.as_bytes();
        if name == HOST {
            hosts += 1;
        } else if name == COOKIE && std::mem::replace(&mut has_cookie, true) {
            // RFC 9113 §8.2.3: a client may send each cookie as a field of its own.
            let text = &mut fields.text;
            text.truncate(text.len() - "\r\n".len());
            text.extend([b"; ", value, b"\r\n"].into_iter().flatten());
        } else if name.as_str().contains('"') {
            // This is the one character that h2 lets through and a name may not have.
            return Err(Rejection::malformed("a field has a bad character in its name"));
        } else {
            *expects_continue |= name == EXPECT && http1::expects_continue(value)?;
            push_field(name.as_str(), value, &mut fields);
        }
    }
    fields.text.extend_from_slice(b"\r\n");

    let too_large = |cause| Err(Rejection::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, cause));
    if path.len() + fields.text.len() > MAX_HEAD {
        return too_large("the request head is over 64 KiB");
    } else if fields.starts.len() > MAX_FIELDS {
        return too_large("the request head has over 100 fields");
    } else if hosts > 1 {
        return Err(Rejection::malformed("there is more than one Host field"));
    } else if !host.is_none_or(http1::is_host) {
        return Err(Rejection::malformed("Host is not a valid host"));
    }

    let mut target = Target::default();
    http1::read_target(method, path, &mut target)?;
    if target.authority().is_some() {
        return Err(Rejection::malformed(":path is not a path"));
    }
    Ok(Head { method: parts.method, target, version: Version::HTTP_2, fields })
}

/// h2 lets no line break into a name or a value. A head whose starts overflow is refused.
fn push_field(name: &str, value: &[u8], Fields { text, starts }: &mut Fields) {
    starts.push(text.len() as u16);
    for part in [name.as_bytes(), b": ", value, b"\r\n"] {
        text.extend_from_slice(part);
    }
}

/// The body of a request. What h2 receives is moved here at once, where it can be counted. The client
/// may send more only as it is acknowledged.
pub(crate) struct RequestBody {
    /// `None` once all of the body has come.
    stream: Option<RecvStream>,
    data: Vec<u8>,
    received: u64,
    unacknowledged: usize,
    declared: Option<u64>,
    limit: u64,
    expects_continue: bool,
}

impl RequestBody {
    /// Agrees to a body of at most `limit` bytes.
    pub fn set_limit(&mut self, limit: u64) -> Result<(), Rejection> {
        self.limit = limit;
        if self.declared.is_some_and(|length| length > limit) { Err(TOO_LARGE) } else { Ok(()) }
    }

    /// Takes what has come from h2. Trailers are discarded.
    pub fn receive(&mut self) -> Result<(), Rejection> {
        while let Some(stream) = &mut self.stream {
            match stream.poll_data(&mut Context::from_waker(Waker::noop())) {
                Poll::Pending => break,
                Poll::Ready(None) => self.stream = None,
                Poll::Ready(Some(piece)) => self.append(&piece.or(Err(CUT))?)?,
            }
        }
        Ok(())
    }

    /// Memory follows the bytes that came, not the declared length.
    fn append(&mut self, piece: &[u8]) -> Result<(), Rejection> {
        self.received += piece.len() as u64;
        self.unacknowledged += piece.len();
        if self.received > self.limit {
            return Err(TOO_LARGE);
        }
        if self.data.capacity() - self.data.len() < piece.len() {
            let most_left = self.declared.unwrap_or(self.limit).saturating_sub(self.received);
            self.data.reserve_exact(piece.len() + most_left.min(self.data.len() as u64) as usize);
        }
        self.data.extend_from_slice(piece);
        Ok(())
    }

    /// Lets the client send as much again as has come.
    pub fn acknowledge(&mut self) {
        if let Some(stream) = self.stream.as_mut().filter(|_| self.unacknowledged > 0) {
            // This fails only for more than was received.
            let _ =
                stream.flow_control().release_capacity(std::mem::take(&mut self.unacknowledged));
        }
    }

    /// Gives up on the body, and frees what has come of it.
    pub(super) fn abandon(mut self) -> UnwantedBody {
        self.acknowledge();
        UnwantedBody(self.stream)
    }

    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.data)
    }

    /// Returns true once, if the client waits for an interim response before it sends the body.
    pub fn take_100_continue(&mut self) -> bool {
        std::mem::take(&mut self.expects_continue)
    }

    pub fn has_ended(&self) -> bool {
        self.stream.is_none()
    }

    /// How many bytes have come in all.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// The memory of what has come and has not been taken.
    pub fn buffered(&self) -> usize {
        self.data.capacity()
    }
}

/// The rest of a body that nobody will read. It is `None` once the client has ended or reset it.
#[derive(Default)]
pub(super) struct UnwantedBody(Option<RecvStream>);

impl UnwantedBody {
    /// Drops what has come, and lets the client send as much again. Returns whether there was any.
    pub fn discard(&mut self) -> bool {
        let mut has_come = false;
        while let Some(stream) = &mut self.0 {
            match stream.poll_data(&mut Context::from_waker(Waker::noop())) {
                Poll::Pending => break,
                Poll::Ready(None | Some(Err(_))) => self.0 = None,
                Poll::Ready(Some(Ok(piece))) => {
                    has_come = true;
                    // This fails only for more than was received.
                    let _ = stream.flow_control().release_capacity(piece.len());
                }
            }
        }
        has_come
    }

    pub fn has_ended(&self) -> bool {
        self.0.is_none()
    }
}
