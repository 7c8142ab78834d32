//! A connection, as the program uses it.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use mio::Interest;

use super::service::{BlockingService, Connection};
use crate::os::sys;
use crate::sync::lock;

/// Input within this time counts as one request. So a connection and its first bytes count once.
const ONE_REQUEST: Duration = Duration::from_millis(50);

/// The least silence after input that has had no answer. That may be half of a message, or a whole
/// one in a protocol that has no answers. A short grace shortens it, so that the second kind does not
/// hold a drain to its deadline.
const UNANSWERED_SILENCE: Duration = Duration::from_secs(5);

/// A drain's deadlines can move, so a call that waits in one asks again this often.
const DRAIN_INTERVAL: Duration = Duration::from_millis(50);

/// The longest that a close in a drain waits for the client to acknowledge what was written, and how
/// often it looks.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(1);
const DELIVERY_INTERVAL: Duration = Duration::from_millis(2);

/// A connection from a [`BlockingListener`](crate::BlockingListener). As with a `TcpStream`, a shared
/// reference can read and write too.
///
/// Its input counts as traffic, so a drain keeps serving while that comes. The drain then waits until
/// the stream is dropped.
///
/// When the drain closes idle connections, a read that finds the client silent fails with
/// [`ConnectionAborted`](ErrorKind::ConnectionAborted). You can still write a goodbye. It is an error
/// and not the end of the input, so that half of a message never passes for a whole one. If nothing
/// has been written since the last input, the silence must last for 5 s, or for a sixth of
/// `LAMEDUCK_GRACE` if that is less. After the drain's deadline, every read and write fails in the
/// same way.
pub struct BlockingStream {
    connection: Arc<Connection>,
    service: Arc<BlockingService>,
    timeout: Option<Duration>,
}

impl BlockingStream {
    pub(super) fn new(connection: Arc<Connection>, service: Arc<BlockingService>) -> Self {
        Self { connection, service, timeout: None }
    }

    /// Whether to end this connection at the next point where the protocol allows it. Ask between
    /// messages, since a client that never pauses would otherwise hold the drain.
    ///
    /// It is true once the listener has stopped accepting, so that a client which connects again
    /// reaches another process. A new connection first has `LAMEDUCK_DRAIN_IDLE` to end by itself.
    #[must_use]
    pub fn should_finish(&self) -> bool {
        self.service.shutdown.must_stop_accepting()
            && self.connection.opened.elapsed() >= self.service.timing.idle
    }

    /// Has a read or a write that waits for this long fail with [`TimedOut`](ErrorKind::TimedOut).
    /// There is no timeout at first.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    /// The other end of the connection. A Unix socket has none.
    #[must_use]
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.connection.peer
    }

    /// Repeats `attempt` until it would not block. The socket is always tried before a deadline is
    /// looked at, so nothing that came in time is lost.
    fn block_on(
        &self,
        interest: Interest,
        mut attempt: impl FnMut() -> io::Result<usize>,
    ) -> io::Result<usize> {
        let BlockingService { shutdown, retiring, .. } = &*self.service;
        let aborted = || io::Error::new(ErrorKind::ConnectionAborted, "the service is stopping");
        let timeout_at = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        while shutdown.may_start_handler() {
            let now = Instant::now();
            match attempt() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            let is_retiring = retiring.has_rung();
            if timeout_at.is_some_and(|at| now >= at) {
                return Err(ErrorKind::TimedOut.into());
            } else if interest.is_readable() && self.is_retired(now) {
                break;
            }
            let socket = (self.connection.socket.descriptor(), interest);
            let alarm = (!is_retiring).then(|| (retiring.descriptor(), Interest::READABLE));
            let waits = [timeout_at.map(|at| at - now), is_retiring.then_some(DRAIN_INTERVAL)];
            sys::poll([socket].into_iter().chain(alarm), waits.into_iter().flatten().min());
        }
        Err(aborted())
    }

    /// Whether the client has been silent for as long as the drain allows.
    fn is_retired(&self, now: Instant) -> bool {
        let activity = *lock(&self.connection.activity);
        let silence = UNANSWERED_SILENCE.min(self.service.timing.grace / 6);
        self.service.shutdown.idle_deadline(activity.last_used).is_some_and(|at| now >= at)
            && (!activity.is_unanswered || now >= activity.last_used + silence)
    }

    fn record_input(&self) {
        let (now, mut activity) = (Instant::now(), lock(&self.connection.activity));
        (activity.is_unanswered, activity.last_used) = (true, now);
        if now >= activity.last_counted + ONE_REQUEST {
            activity.last_counted = now;
            drop(activity);
            self.service.count_request(self.peer_addr(), now);
        }
    }
}

impl Read for &BlockingStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Connection { socket, activity, .. } = &*self.connection;
        lock(activity).is_reading = true;
        let outcome = self.block_on(Interest::READABLE, || socket.read(buffer));
        lock(activity).is_reading = false;
        if let Ok(1..) = outcome {
            self.record_input();
        }
        outcome
    }
}

impl Write for &BlockingStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Connection { socket, activity, .. } = &*self.connection;
        let written = self.block_on(Interest::WRITABLE, || socket.write(&[IoSlice::new(bytes)]))?;
        let mut activity = lock(activity);
        (activity.is_unanswered, activity.last_used) = (false, Instant::now());
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for BlockingStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buffer)
    }
}

impl Write for BlockingStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// In a drain this blocks until the client has the last answer, or for 1 s. Input that is unread at
/// the close, or the end of the host's network, would destroy what is still on its way.
impl Drop for BlockingStream {
    fn drop(&mut self) {
        let (socket, shutdown) = (&self.connection.socket, &self.service.shutdown);
        let deadline = Instant::now() + DELIVERY_TIMEOUT;
        while shutdown.must_close_after_response()
            && socket.unacknowledged() > 0
            && !socket.was_reset()
            && Instant::now() < deadline
        {
            thread::sleep(DELIVERY_INTERVAL);
        }
        self.service.remove(&self.connection);
    }
}

impl fmt::Debug for BlockingStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BlockingStream").field(&self.service.name).field(&self.peer_addr()).finish()
    }
}
