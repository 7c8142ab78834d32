//! A response, as a handler builds it.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, Write};

use bytes::Bytes;
use http::header::{self, CACHE_CONTROL, CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::body::{Body, FileBody, Reader};
use super::ending::{EndCallbacks, Ending};
use super::error::Result;
use super::events::EventSender;
use super::feed::Feed;
use super::transform;
use super::writer::Writer;

const BINARY: &str = "application/octet-stream";

/// A response. Each constructor of a body gives a 200 with a content type.
///
/// Framing belongs to the server: it drops `Content-Length`, `Transfer-Encoding`, `Keep-Alive` and
/// `Connection` from the headers, though it obeys `Connection: close`. An empty answer to HEAD
/// keeps its `Content-Length`.
///
/// ```
/// # use lameduck::{Response, http::StatusCode};
/// let made = Response::text("made").with_status(StatusCode::CREATED);
/// let response = made.with_header("location", "/7")?;
/// # lameduck::Result::<()>::Ok(())
/// ```
#[must_use]
pub struct Response {
    status: StatusCode,
    /// The constructor's content type. It is used while `headers` is unset, and then moves there.
    pub(crate) content_type: Option<&'static str>,
    /// Most responses have no other header, so the map is built on first use.
    headers: OnceCell<Box<HeaderMap>>,
    pub(crate) body: Body,
    end_callbacks: Option<Box<EndCallbacks>>,
}

impl Response {
    /// A response with no body.
    pub fn new(status: StatusCode) -> Self {
        Self {
            status,
            content_type: None,
            headers: OnceCell::new(),
            body: Body::EMPTY,
            end_callbacks: None,
        }
    }

    /// Plain text.
    pub fn text(text: impl Into<Cow<'static, str>>) -> Self {
        Self::of_text("text/plain; charset=utf-8", text.into())
    }

    /// A page. It is sent as it is, so escape any text of a user's that goes into it.
    pub fn html(page: impl Into<Cow<'static, str>>) -> Self {
        Self::of_text("text/html; charset=utf-8", page.into())
    }

    /// A 303, which makes a browser GET `location`, as is usual after a form. For another kind of
    /// redirect, add [`with_status`](Self::with_status).
    ///
    /// Spaces, control characters and non-ASCII text are percent-encoded. A location that a user
    /// gave can name any site, so check it first.
    pub fn redirect(location: &str) -> Self {
        let location = utf8_percent_encode(location, &const { CONTROLS.add(b' ') }).to_string();
        let location = HeaderValue::try_from(location).expect("it is visible ASCII");
        let mut response = Self::new(StatusCode::SEE_OTHER);
        response.headers_mut().insert(LOCATION, location);
        response
    }

    fn of_text(content_type: &'static str, text: Cow<'static, str>) -> Self {
        let bytes = match text {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        };
        Self::of(content_type, Body::Whole(bytes))
    }

    /// Bytes from memory, as `application/octet-stream` unless a header says otherwise.
    pub fn bytes(bytes: impl Into<Cow<'static, [u8]>>) -> Self {
        Self::of(BINARY, Body::Whole(bytes.into()))
    }

    /// Like [`bytes`](Self::bytes), for a [`Bytes`] that many responses share without a copy.
    pub fn shared(bytes: Bytes) -> Self {
        Self::of(BINARY, Body::Shared(bytes))
    }

    /// A finite body of unknown length, sent as it is read. A drain waits for its end.
    ///
    /// Each read runs on a worker and may block; a slow client holds no worker. After an error the
    /// connection is cut, so that the client can't take a part for the whole.
    pub fn reader(reader: impl Read + Send + 'static) -> Self {
        Self::of(BINARY, Body::Reader(Reader::new(reader), None))
    }

    /// Like [`reader`](Self::reader), with a `Content-Length`. Bytes beyond `length` are left out,
    /// and a reader that ends early cuts the connection.
    pub fn sized_reader(reader: impl Read + Send + 'static, length: u64) -> Self {
        Self::of(BINARY, Body::Reader(Reader::new(reader), Some(length)))
    }

    /// A finite body that `produce` writes after the handler has returned, such as the rows of a
    /// database cursor. A drain waits for its end. For HEAD, `produce` is not called.
    ///
    /// It holds a worker until it returns. Small writes are collected for 5 ms or until `flush`, so
    /// `io::copy` passes a live stream on as it comes. Writes block while the client is behind, and
    /// fail once the client has gone. After an error or a panic the connection is cut, so that the
    /// client can't take a part for the whole.
    ///
    /// ```
    /// let response = lameduck::Response::writer(|out| {
    ///     for row in 0..1_000_000 {
    ///         writeln!(out, "{row}")?;
    ///     }
    ///     Ok(())
    /// });
    /// ```
    pub fn writer(produce: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static) -> Self {
        Self::of(BINARY, Body::Writer(Writer::new(produce)))
    }

    /// An open file from its current position on, with its length. A drain waits for its end. On
    /// Linux, over HTTP/1 without TLS, the kernel copies it to the client (`sendfile`).
    ///
    /// # Errors
    ///
    /// A 500 if it is not a regular file.
    pub fn file(mut file: File) -> Result<Self> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err("`Response::file` needs a regular file".into());
        }
        let offset = file.stream_position()?;
        let length = metadata.len().saturating_sub(offset);
        Ok(Self::file_part(file, offset, length))
    }

    /// `length` bytes of a regular file, from `offset` on. If the file ends before that, the
    /// connection is cut. The status is 200, as for any other body.
    pub fn file_part(file: File, offset: u64, length: u64) -> Self {
        Self::of(BINARY, Body::File(FileBody { file, offset, length }))
    }

    /// A stream of server-sent events, and the handle that feeds it. It holds no worker.
    ///
    /// In answer to GET it is a subscription, which a browser resumes by itself. That ends between
    /// two events: when every sender is dropped, or late in a drain. In answer to any other method
    /// it can't be resumed, and so is the same as [`finite_events`](Self::finite_events).
    ///
    /// ```
    /// # use lameduck::{Response, Router};
    /// # let subscribers = std::sync::Mutex::new(Vec::new());
    /// Router::new().get("/news", move |_| {
    ///     let (sender, response) = Response::events();
    ///     sender.send("welcome")?;
    ///     subscribers.lock().unwrap().push(sender);
    ///     Ok(response)
    /// });
    /// ```
    pub fn events() -> (EventSender, Self) {
        let (sender, feed) = Feed::new();
        let mut response = Self::of("text/event-stream", Body::Events(feed));
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        // Without this, nginx holds events back until its buffer is full.
        response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
        (sender, response)
    }

    /// Like [`events`](Self::events), for one answer that comes in parts, such as the tokens of a
    /// language model. It ends when every sender is dropped, and a drain waits for that.
    ///
    /// If it can't be sent whole, the connection is cut, so that the client can't take a part for
    /// the whole. That happens at a drain's deadline, when a `send` has failed because the client
    /// was too far behind, and when the thread that drops the last sender is panicking.
    pub fn finite_events() -> (EventSender, Self) {
        let (sender, response) = Self::events();
        response.make_events_finite();
        (sender, response)
    }

    /// Makes the body finite, if it is an event stream.
    pub(crate) fn make_events_finite(&self) {
        if let Body::Events(feed) = &self.body {
            feed.make_finite();
        }
    }

    pub(crate) fn of(content_type: &'static str, body: Body) -> Self {
        Self {
            status: StatusCode::OK,
            content_type: Some(content_type),
            headers: OnceCell::new(),
            body,
            end_callbacks: None,
        }
    }

    /// The map of headers, if it has been built. If not, `content_type` is the only header.
    pub(crate) fn header_map(&self) -> Option<&HeaderMap> {
        self.headers.get().map(Box::as_ref)
    }

    /// Sets the status.
    pub fn with_status(mut self, status: StatusCode) -> Self {
        self.status = status;
        self
    }

    /// Sets a header, in place of any of that name. To repeat one, as with `Set-Cookie`, append to
    /// [`headers_mut`](Self::headers_mut).
    ///
    /// # Errors
    ///
    /// A 500 if the name is no token, or the value holds a control character such as a line break.
    pub fn with_header(
        mut self,
        name: impl TryInto<HeaderName, Error: Into<http::Error>>,
        value: impl TryInto<HeaderValue, Error: Into<http::Error>>,
    ) -> Result<Self> {
        let name = name.try_into().map_err(Into::<http::Error>::into)?;
        let value = value.try_into().map_err(|_| format!("the value for {name} is not valid"))?;
        self.headers_mut().insert(name, value);
        Ok(self)
    }

    /// The status.
    #[must_use]
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// The headers so far.
    #[must_use]
    pub fn headers(&self) -> &HeaderMap {
        let content_type =
            self.content_type.map(|value| (CONTENT_TYPE, HeaderValue::from_static(value)));
        self.headers.get_or_init(|| Box::new(content_type.into_iter().collect()))
    }

    /// The headers, to be changed.
    pub fn headers_mut(&mut self) -> &mut HeaderMap {
        let _built = self.headers();
        self.headers.get_mut().expect("the map has been built")
    }

    /// The body, unless it is streamed. With it, middleware can sign a response or reword an error.
    #[must_use]
    pub fn body(&self) -> Option<&[u8]> {
        self.body.in_memory()
    }

    /// The length of the body, if that is known before it is sent.
    #[must_use]
    pub fn body_length(&self) -> Option<u64> {
        self.body.length()
    }

    pub(crate) fn is_event_stream(&self) -> bool {
        matches!(self.body, Body::Events(_))
    }

    /// Whether this response opens another protocol. It does not if middleware has changed its status.
    pub(crate) fn is_upgrade(&self) -> bool {
        matches!(self.body, Body::Upgrade(_)) && self.status == StatusCode::SWITCHING_PROTOCOLS
    }

    /// Replaces the body with that of `other`, and takes on its headers, such as `Content-Type`.
    /// The status stays, and so do the headers that did not describe the old body.
    pub fn with_body_of(mut self, mut other: Self) -> Self {
        use header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, ETAG};

        for name in [CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG] {
            self.headers_mut().remove(name);
        }
        self.headers_mut().extend(std::mem::take(other.headers_mut()));
        if let Some(mut callbacks) = other.end_callbacks {
            self.end_callbacks.get_or_insert_default().append(&mut callbacks);
        }
        Self { body: other.body, ..self }
    }

    /// Passes the body through `transform`, to compress, count or rewrite it. That is called with
    /// each piece and then with `None`, and appends what is to be sent.
    ///
    /// A body in memory is transformed at once. Any other stays a stream, now of unknown length,
    /// and an error from `transform` cuts it. The headers are left to you.
    ///
    /// ```
    /// # use lameduck::Router;
    /// let app = Router::new().wrap(|req, next| {
    ///     next.run(req).map_body(|piece, out| {
    ///         out.extend(piece.unwrap_or(b"!").to_ascii_uppercase());
    ///         Ok(())
    ///     })
    /// });
    /// ```
    ///
    /// # Errors
    ///
    /// That of `transform`, for a body in memory. A 500 for an [event stream](Self::events), which
    /// the server must be able to end between two events, so skip the type `text/event-stream`.
    pub fn map_body<T>(self, transform: T) -> Result<Self>
    where
        T: FnMut(Option<&[u8]>, &mut Vec<u8>) -> Result<()> + Send + 'static,
    {
        Ok(Self { body: transform::apply(self.body, transform)?, ..self })
    }

    /// Calls `callback` once, on a worker, when the last byte has been sent or the response has
    /// been given up. Middleware uses it to time a streamed body and to learn of an abort.
    pub fn on_end(mut self, callback: impl FnOnce(Ending) + Send + 'static) -> Self {
        self.end_callbacks.get_or_insert_default().push(callback);
        self
    }

    pub(crate) fn has_end_callbacks(&self) -> bool {
        self.end_callbacks.is_some()
    }

    /// Takes the callbacks of [`on_end`](Self::on_end). Most responses have none.
    pub(crate) fn take_end_callbacks(&mut self) -> Option<Box<EndCallbacks>> {
        self.end_callbacks.take()
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Response").field("status", &self.status).field("headers", self.headers()))
            .finish_non_exhaustive()
    }
}
