//! A response, as a handler builds it.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, Write};

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::body::{Body, FileBody, Reader, Writer};
use super::ending::{EndCallbacks, Ending};
use super::error::Result;
use super::events::{EventSender, Feed};

const BINARY: &str = "application/octet-stream";

/// A response. Each constructor but [`new`](Self::new) gives a 200 with a content type.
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
    /// What the constructor chose. It counts until there is a map, which then starts with it.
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
        let bytes = match text.into() {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        };
        Self::of("text/plain; charset=utf-8", Body::Whole(bytes))
    }

    /// Bytes from memory, as `application/octet-stream` unless a header says otherwise.
    pub fn bytes(bytes: impl Into<Cow<'static, [u8]>>) -> Self {
        Self::of(BINARY, Body::Whole(bytes.into()))
    }

    /// Like [`bytes`](Self::bytes), for a [`Bytes`] that many responses share without a copy.
    pub fn shared(bytes: Bytes) -> Self {
        Self::of(BINARY, Body::Shared(bytes))
    }

    /// `value` as JSON. Needs the feature `json`.
    ///
    /// # Errors
    ///
    /// A 500 if the value can't be serialised.
    #[cfg(feature = "json")]
    pub fn json<T: serde::Serialize + ?Sized>(value: &T) -> Result<Self> {
        Ok(Self::of("application/json", Body::Whole(serde_json::to_vec(value)?.into())))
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
    /// It holds a worker until it returns. Writes are buffered until `flush`, block while the
    /// client is behind, and fail once the client has gone. After an error or a panic the
    /// connection is cut, so that the client can't take a part for the whole.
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

    /// An open file from its current position on, sent like a [`reader`](Self::reader) and with
    /// its length.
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
        Ok(Self::of(BINARY, Body::File(FileBody { file, offset, length })))
    }

    /// An endless stream of server-sent events, and the handle that feeds it. It holds no worker.
    ///
    /// It ends between two events: when every sender is dropped, or when a drain stops accepting.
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
        (sender, response)
    }

    fn of(content_type: &'static str, body: Body) -> Self {
        Self {
            status: StatusCode::OK,
            content_type: Some(content_type),
            headers: OnceCell::new(),
            body,
            end_callbacks: None,
        }
    }

    /// The headers, if anyone has asked for them.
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

    /// Calls `callback` once, on a worker, when the last byte has been sent or the response has
    /// been given up. Middleware uses it to time a streamed body and to learn of an abort.
    pub fn on_end(mut self, callback: impl FnOnce(Ending) + Send + 'static) -> Self {
        self.end_callbacks.get_or_insert_default().push(callback);
        self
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
