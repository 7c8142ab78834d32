//! Conversions between requests and responses and those of the `http` crate.

use std::io::{self, Read};
use std::mem;
use std::task::Waker;

use super::body::Body;
use super::ending::Ending;
use super::error::{Error, Result};
use super::request::Request;
use super::response::Response;

/// Copies the method, the target, the version, the headers, the extensions and the body as it was
/// sent. Like [`Request::bytes`], it fails on an upload route.
///
/// ```
/// use lameduck::{Router, http};
///
/// fn existing(request: http::Request<Vec<u8>>) -> http::Response<Vec<u8>> {
///     http::Response::new(request.into_body())
/// }
///
/// let app = Router::new().post("/", |req| Ok(existing(req.try_into()?).into()));
/// ```
impl TryFrom<&Request> for http::Request<Vec<u8>> {
    type Error = Error;

    fn try_from(request: &Request) -> Result<Self> {
        let mut converted = Self::new(request.bytes()?.to_vec());
        *converted.method_mut() = request.method().clone();
        *converted.uri_mut() = request.uri().clone();
        *converted.version_mut() = request.version();
        *converted.headers_mut() = request.headers().clone();
        *converted.extensions_mut() = request.extensions().clone();
        Ok(converted)
    }
}

/// The same for the reference that a handler has.
impl TryFrom<&mut Request> for http::Request<Vec<u8>> {
    type Error = Error;

    fn try_from(request: &mut Request) -> Result<Self> {
        Self::try_from(&*request)
    }
}

impl Response {
    /// The status and the headers of an `http::Response` that has no body. One with a body converts
    /// through `From`, which Rust does not allow for both.
    pub fn from_head(head: http::Response<()>) -> Self {
        head.map(|()| Vec::new()).into()
    }
}

/// Keeps the status, the headers and the body.
impl<B: Into<Vec<u8>>> From<http::Response<B>> for Response {
    fn from(response: http::Response<B>) -> Self {
        let (head, body) = response.into_parts();
        let mut response = Self::new(head.status);
        *response.headers_mut() = head.headers;
        response.body = Body::Whole(body.into().into());
        response
    }
}

/// Collects the body in memory, and fails if it does. Of an event stream, it takes the events that
/// have been sent so far.
impl TryFrom<Response> for http::Response<Vec<u8>> {
    type Error = Error;

    fn try_from(mut response: Response) -> Result<Self> {
        let mut converted = Self::default();
        *converted.status_mut() = response.status();
        *converted.headers_mut() = mem::take(response.headers_mut());
        let callbacks = response.take_end_callbacks();
        let outcome = collect(response.body, converted.body_mut());
        if let Some(callbacks) = callbacks {
            callbacks.run(Ending::new(outcome.is_ok(), converted.body().len() as u64));
        }
        outcome?;
        Ok(converted)
    }
}

fn collect(body: Body, into: &mut Vec<u8>) -> io::Result<()> {
    let length = body.length();
    match body {
        Body::Whole(bytes) => *into = bytes.into_owned(),
        Body::Shared(bytes) => *into = bytes.into(),
        Body::Reader(reader, _) => _ = reader.take(length.unwrap_or(u64::MAX)).read_to_end(into)?,
        Body::File(mut file) => _ = file.read_to_end(into)?,
        Body::Writer(writer) => writer.run(into)?,
        Body::Events(feed) => *into = feed.take(Waker::noop().clone()).unwrap_or_default(),
        Body::Upgrade(_) => {}
    }
    if length.is_some_and(|length| length > into.len() as u64) {
        return Err(io::Error::other("the body is shorter than its declared length"));
    }
    Ok(())
}
