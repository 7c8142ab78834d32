//! An HTTP/2 client: the `h2` crate, driven by plain threads.
//!
//! Each connection has one thread that polls it whenever its socket is ready or `h2` wakes it.
//! The threads that send requests sleep until `h2` wakes them.

use std::future::poll_fn;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;

use bytes::Bytes;
use h2::client::SendRequest;
use h2::{Reason, RecvStream};
use http::header::CONTENT_LENGTH;
use http::{Request, Response};
use mio::unix::SourceFd;
use mio::{Events, Interest, Token};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::body::BodyCheck;
use super::reply::{IdleState, Reply};
use super::target::Target;
use super::transport::{Transport, time_left};
use crate::record::{Fault, Persistence};

/// A handle to a connection, which closes when the last handle is dropped.
#[derive(Debug, Clone)]
pub struct Connection {
    requests: SendRequest<Bytes>,
    _driver: Arc<StopOnDrop>,
}

impl Connection {
    pub fn new(mut transport: Transport) -> Result<Self, Fault> {
        let poll = mio::Poll::new()?;
        let socket = transport.socket().as_raw_fd();
        let interest = Interest::READABLE | Interest::WRITABLE;
        poll.registry().register(&mut SourceFd(&socket), Token(0), interest)?;
        let waker = mio::Waker::new(poll.registry(), Token(1))?;
        let driver = Arc::new(Driver { waker, stopping: AtomicBool::new(false) });

        transport.set_nonblocking()?;
        // This handshake only writes a few bytes to an empty socket, so it never has to wait.
        let handshake = pin!(h2::client::handshake(AsyncTransport(transport)));
        let Poll::Ready(Ok((requests, connection))) =
            handshake.poll(&mut Context::from_waker(Waker::noop()))
        else {
            return Err(Fault::Reset);
        };
        let handle = Arc::new(StopOnDrop(driver.clone()));
        thread::Builder::new().spawn(move || driver.run(connection, poll))?;
        Ok(Self { requests, _driver: handle })
    }

    pub fn send(
        &mut self,
        target: &Target,
        persistence: Persistence,
        deadline: Instant,
        body: &mut BodyCheck,
    ) -> Result<Reply, Fault> {
        let response = match block_on(self.request(build_request(target)?, target), deadline)? {
            Ok(response) => response,
            Err(error) if was_not_processed(&error) => return Ok(Reply::NotProcessed),
            Err(error) => return Err(fault_before_response(&error)),
        };
        let status = Some(response.status().as_u16());
        block_on(read_body(response.into_body(), body), deadline)?.or(Err(Fault::Truncated))?;
        Ok(Reply::Answered { status, persistence })
    }

    pub fn check_idle(&mut self) -> IdleState {
        match self.requests.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Err(error)) if error.is_go_away() => IdleState::ClosedWithNotice,
            Poll::Ready(Err(_)) => IdleState::ClosedWithoutNotice,
            _ => IdleState::Open,
        }
    }

    async fn request(
        &self,
        request: Request<()>,
        target: &Target,
    ) -> Result<Response<RecvStream>, h2::Error> {
        let mut requests = self.requests.clone().ready().await?;
        let (response, mut body) = requests.send_request(request, target.body.is_empty())?;
        if !target.body.is_empty() {
            // If the stream has already ended, the response says why.
            body.send_data(target.body.clone(), true).ok();
        }
        response.await
    }
}

fn build_request(target: &Target) -> Result<Request<()>, Fault> {
    let scheme = if target.tls.is_some() { "https" } else { "http" };
    let uri = format!("{scheme}://{}{}", target.host, target.path);
    let request = Request::builder().method(&target.method).uri(uri);
    let mut request = request.body(()).or(Err(Fault::Malformed))?;
    *request.headers_mut() = target.headers.clone();
    if let Some(length) = target.content_length() {
        request.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
    Ok(request)
}

async fn read_body(mut body: RecvStream, check: &mut BodyCheck<'_>) -> Result<(), h2::Error> {
    while let Some(data) = poll_fn(|context| body.poll_data(context)).await {
        let data = data?;
        check.add(&data);
        body.flow_control().release_capacity(data.len())?;
    }
    Ok(())
}

/// RFC 9113 §8.7 lets a client send a request again if its stream was refused, or lay beyond the
/// last one of a GOAWAY. `h2` gives the GOAWAY as the error of just those streams.
fn was_not_processed(error: &h2::Error) -> bool {
    let harmless = if error.is_go_away() { Reason::NO_ERROR } else { Reason::REFUSED_STREAM };
    error.is_remote() && error.reason() == Some(harmless)
}

fn fault_before_response(error: &h2::Error) -> Fault {
    match error.get_io().map(io::Error::kind) {
        Some(ErrorKind::ConnectionReset) => Fault::Reset,
        Some(ErrorKind::InvalidData) => Fault::Tls,
        Some(_) => Fault::Unanswered,
        None if error.is_remote() => Fault::Unanswered,
        None => Fault::Malformed,
    }
}

/// Polls `future` on this thread until it is ready, or until the deadline.
fn block_on<T>(future: impl Future<Output = T>, deadline: Instant) -> io::Result<T> {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return Ok(output),
            Poll::Pending => thread::park_timeout(time_left(deadline)?),
        }
    }
}

/// What other threads know of the thread that polls a connection.
#[derive(Debug)]
struct Driver {
    waker: mio::Waker,
    /// It guards no other data, and the wake-up that follows it orders it before the next load.
    stopping: AtomicBool,
}

impl Driver {
    fn run(self: Arc<Self>, connection: impl Future, mut poll: mio::Poll) {
        let waker = Waker::from(self.clone());
        let mut connection = pin!(connection);
        let mut events = Events::with_capacity(2);
        while connection.as_mut().poll(&mut Context::from_waker(&waker)).is_pending()
            && !self.stopping.load(Ordering::Relaxed)
        {
            if poll
                .poll(&mut events, None)
                .is_err_and(|error| error.kind() != ErrorKind::Interrupted)
            {
                return;
            }
        }
    }
}

impl Wake for Driver {
    fn wake(self: Arc<Self>) {
        self.waker.wake().ok();
    }
}

#[derive(Debug)]
struct StopOnDrop(Arc<Driver>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stopping.store(true, Ordering::Relaxed);
        self.0.waker.wake().ok();
    }
}

/// A non-blocking transport with the traits that `h2` needs. It keeps no waker, because the driver
/// polls the connection after every event on the socket.
struct AsyncTransport(Transport);

fn pending_if_blocked<T>(result: io::Result<T>) -> Poll<io::Result<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
        result => Poll::Ready(result),
    }
}

impl AsyncRead for AsyncTransport {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let read = self.0.read(buffer.initialize_unfilled());
        pending_if_blocked(read.map(|length| buffer.advance(length)))
    }
}

impl AsyncWrite for AsyncTransport {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        pending_if_blocked(self.0.write(bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        pending_if_blocked(self.0.flush())
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}
