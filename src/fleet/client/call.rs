//! One call: connect, write the request, and read the head of the response.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{ACCEPT, CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING, USER_AGENT};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri};
use ureq_proto::client::state::RecvResponse;
use ureq_proto::client::{Call, RecvResponseResult, SendRequestResult};

use super::body::{Body, Reader};
use super::connection::Connection;
use super::pool::Pool;
use crate::fleet::agent;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A socket's timeout can't be zero.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(1);
/// As good as for ever, and short enough to add to an `Instant`.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);
const MAX_RESPONSE_HEAD: usize = 64 * 1024;
/// Also the limit for one line of a request's head.
const MAX_WRITE: usize = 128 * 1024;

/// Clones share their idle connections.
#[derive(Clone, Debug)]
pub(in crate::fleet) struct Client {
    pool: Arc<Pool>,
    /// For the head of a response, and for each write and each read of a body.
    timeout: Duration,
}

pub(in crate::fleet) enum CallError {
    /// The provider took no connection, so it can't have handled the request.
    Unreachable(io::Error),
    /// Anything else. The provider may have handled the request.
    Failed(io::Error),
}

impl Client {
    pub fn new(timeout: Duration) -> Self {
        Self { pool: Arc::default(), timeout: timeout.clamp(SHORTEST_TIMEOUT, LONGEST_TIMEOUT) }
    }

    /// Sends the method, path, query and body of `request` to `provider` once, with `headers`.
    pub fn send(
        &self,
        provider: SocketAddr,
        request: &Request<impl AsRef<[u8]>>,
        headers: HeaderMap,
    ) -> Result<Response<Body>, CallError> {
        let body = request.body().as_ref();
        let head = request_head(provider, request.method(), request.uri(), headers, body.len())
            .map_err(CallError::Failed)?;
        let mut connection = self.connect(provider)?;
        write_request(&mut connection, head, body)
            .and_then(|call| self.read_response(connection, call))
            .map_err(CallError::Failed)
    }

    fn connect(&self, provider: SocketAddr) -> Result<Connection, CallError> {
        use ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable, TimedOut};
        if let Some(connection) = self.pool.take(provider) {
            return Ok(connection);
        }
        TcpStream::connect_timeout(&provider, CONNECT_TIMEOUT.min(self.timeout))
            .and_then(|stream| Connection::new(provider, stream, self.timeout))
            .map_err(|error| match error.kind() {
                ConnectionRefused | HostUnreachable | NetworkUnreachable | TimedOut => {
                    CallError::Unreachable(error)
                }
                // Running out of descriptors, for example, says nothing about the provider.
                _ => CallError::Failed(error),
            })
    }

    fn read_response(
        &self,
        mut connection: Connection,
        mut call: Call<RecvResponse>,
    ) -> io::Result<Response<Body>> {
        let head = self.read_head(&mut connection, &mut call)?;
        let must_close = match call.proceed() {
            Some(RecvResponseResult::RecvBody(call)) => {
                let reader =
                    Reader { call, connection, pool: self.pool.clone(), timeout: self.timeout };
                return Ok(head.map(|()| Body::new(reader)));
            }
            Some(RecvResponseResult::Redirect(call)) => call.must_close_connection(),
            Some(RecvResponseResult::Cleanup(call)) => call.must_close_connection(),
            None => true,
        };
        if !must_close {
            self.pool.put(connection);
        }
        Ok(head.map(|()| Body::empty()))
    }

    fn read_head(
        &self,
        connection: &mut Connection,
        call: &mut Call<RecvResponse>,
    ) -> io::Result<Response<()>> {
        let deadline = Instant::now() + self.timeout;
        let mut time_left = self.timeout;
        loop {
            let (used, head) = (call.try_response(connection.input(), false))
                .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
            connection.consume(used);
            match head {
                Some(head) => return Ok(head),
                // That was an interim response, such as 103.
                None if used > 0 => continue,
                None => {}
            }
            if connection.input().len() > MAX_RESPONSE_HEAD {
                let message = format!("the response's head is over {MAX_RESPONSE_HEAD} bytes");
                return Err(io::Error::new(ErrorKind::InvalidData, message));
            }
            if !connection.read_more(time_left)? {
                let message = "the provider closed the connection without a response";
                return Err(io::Error::new(ErrorKind::UnexpectedEof, message));
            }
            time_left = deadline.saturating_duration_since(Instant::now());
        }
    }
}

fn request_head(
    provider: SocketAddr,
    method: &Method,
    uri: &Uri,
    mut headers: HeaderMap,
    body_length: usize,
) -> io::Result<Request<()>> {
    // The body is in memory and is sent at once.
    headers.remove(EXPECT);
    frame_body(&mut headers, body_length)?;
    headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(agent::USER_AGENT));
    headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));

    let target = uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
    let uri = Uri::builder().scheme("http").authority(provider.to_string()).path_and_query(target);
    let mut head = Request::new(());
    *head.method_mut() = method.clone();
    *head.uri_mut() = uri.build().map_err(invalid_request)?;
    *head.headers_mut() = headers;
    Ok(head)
}

/// Adds `Content-Length`, or checks the caller's own framing. Otherwise a provider could handle the
/// request without its body.
fn frame_body(headers: &mut HeaderMap, length: usize) -> io::Result<()> {
    if let Some(codings) = headers.get_all(TRANSFER_ENCODING).iter().next_back() {
        return match codings.as_bytes().to_ascii_lowercase().ends_with(b"chunked") {
            true => Ok(()),
            false => Err(invalid_request("Transfer-Encoding must end in chunked; leave it out")),
        };
    }
    let declared = headers.entry(CONTENT_LENGTH).or_insert(length.into());
    match declared.to_str().is_ok_and(|text| text.trim().parse() == Ok(length)) {
        true => Ok(()),
        false => Err(invalid_request(format!(
            "Content-Length is {declared:?}, but the body has {length} bytes; leave it out"
        ))),
    }
}

fn write_request(
    connection: &mut Connection,
    head: Request<()>,
    mut body: &[u8],
) -> io::Result<Call<RecvResponse>> {
    let mut output = vec![0; output_size(&head, body)];
    let mut call = Call::new(head).map_err(invalid_request)?;
    call.allow_non_standard_methods(true);
    let mut call = call.proceed();
    while !call.can_proceed() {
        let written = call.write(&mut output).map_err(invalid_request)?;
        connection.write_all(&output[..written])?;
    }
    let mut call = match call.proceed().map_err(invalid_request)? {
        Some(SendRequestResult::RecvResponse(call)) => return Ok(call),
        Some(SendRequestResult::SendBody(call)) => call,
        _ => unreachable!("the head is written, and has no Expect"),
    };
    while !call.can_proceed() {
        // With nothing left of the body, this writes the last chunk.
        let (used, written) = call.write(body, &mut output).map_err(invalid_request)?;
        body = &body[used..];
        connection.write_all(&output[..written])?;
    }
    Ok(call.proceed().expect("the body is written"))
}

/// Room to write the head at once, and then the body, up to a limit.
fn output_size(head: &Request<()>, body: &[u8]) -> usize {
    /// For the method, `Host`, and the punctuation of the request line or of a chunk.
    const SPARE: usize = 1024;
    let target = head.uri().path_and_query().map_or(0, |target| target.as_str().len());
    let fields = head.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + 4);
    MAX_WRITE.min(SPARE + body.len().max(target + fields.sum::<usize>()))
}

fn invalid_request(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, error)
}
