//! The byte stream of one connection, over TCP or a Unix socket, and with or without TLS. It never
//! blocks. Its counts of progress are in the socket's bytes, so under TLS they count records.

use std::io::{self, IoSlice, Read};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Weak};
use std::time::Duration;

use socket2::Socket;

use super::sys;
#[cfg(feature = "tls")]
use super::tls::Session;

/// What a poller has reported of a socket. It reports each change only once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Readiness {
    pub readable: bool,
    pub writable: bool,
    pub read_closed: bool,
    pub failed: bool,
}

/// It is owned by its connection. An error is not returned: it makes the transport broken.
pub(crate) struct Transport {
    /// Shared only with a job that sends a file.
    socket: Arc<Socket>,
    is_tcp: bool,
    is_readable: bool,
    is_writable: bool,
    /// Never cleared, like `is_broken`: epoll reports a hang-up only once.
    is_read_closed: bool,
    is_broken: bool,
    resets_on_close: bool,
    /// How many bytes the kernel has taken.
    written: u64,
    #[cfg(feature = "tls")]
    tls: Option<Box<Session>>,
}

/// Lets another thread ask whether a transport has bytes that its client has not received.
pub(crate) struct DeliveryCheck {
    /// Only TCP keeps bytes that are undelivered.
    tcp_socket: Option<Weak<Socket>>,
    unsent_records: u64,
}

impl DeliveryCheck {
    /// This makes a system call. A FIN alone does not count, since its loss loses no data.
    pub fn has_undelivered_data(&self) -> bool {
        let socket = self.tcp_socket.as_ref().and_then(Weak::upgrade);
        self.unsent_records + socket.map_or(0, |socket| sys::unacknowledged(&*socket)) > 1
    }
}

impl Transport {
    pub fn new(socket: Socket, is_tcp: bool) -> Self {
        Self {
            socket: Arc::new(socket),
            is_tcp,
            // A request has often arrived by the time its connection is accepted.
            is_readable: true,
            is_writable: true,
            is_read_closed: false,
            is_broken: false,
            resets_on_close: false,
            written: 0,
            #[cfg(feature = "tls")]
            tls: None,
        }
    }

    pub fn descriptor(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    /// A reference with which another thread can ask for the socket's addresses while it is open.
    pub fn socket_handle(&self) -> Weak<Socket> {
        Arc::downgrade(&self.socket)
    }

    pub fn record(&mut self, readiness: Readiness) {
        self.is_readable |= readiness.readable;
        self.is_writable |= readiness.writable;
        self.is_read_closed |= readiness.read_closed;
        self.is_broken |= readiness.failed;
    }

    /// Whether a read may give something, be it only the end of the input.
    pub fn is_readable(&self) -> bool {
        self.is_readable || self.is_read_closed || self.has_decrypted_input()
    }

    /// Whether the client has closed its sending half. What it sent before may still be unread.
    pub fn is_read_closed(&self) -> bool {
        self.is_read_closed
    }

    /// Whether nothing can reach the client any more.
    pub fn is_broken(&self) -> bool {
        self.is_broken
    }

    /// Reads what has come, or returns `None` if nothing has. An empty slice is the end of the input.
    pub fn read<'a>(&mut self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        #[cfg(feature = "tls")]
        if self.tls.is_some() {
            return self.read_tls(buffer).map(|length| &buffer[..length]);
        }
        self.read_socket(buffer).map(|length| &buffer[..length])
    }

    fn read_socket(&mut self, buffer: &mut [u8]) -> Option<usize> {
        self.is_readable = false;
        let length = match (&*self.socket).read(buffer) {
            Ok(length) => length,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return None,
            Err(_) => {
                self.is_broken = true;
                0
            }
        };
        // A short read has emptied the socket, which saves asking again.
        self.is_readable = length == buffer.len();
        Some(length)
    }

    /// Asks the kernel, so it also sees input of which the poller has not yet told.
    pub fn has_unread_input(&self) -> bool {
        let peek = || self.socket.peek(&mut [std::mem::MaybeUninit::uninit()]);
        self.has_decrypted_input() || peek().is_ok_and(|length| length > 0)
    }

    /// Writes as much of `parts` as there is room for, and returns how much that was. Returns `None`
    /// if there is no room, or if the transport is broken. The next write must then begin with the
    /// same bytes, because TLS may have sent some of them.
    pub fn write(&mut self, parts: &[IoSlice<'_>]) -> Option<usize> {
        #[cfg(feature = "tls")]
        if self.tls.is_some() {
            return self.write_tls(parts);
        }
        self.write_socket(parts)
    }

    fn write_socket(&mut self, parts: &[IoSlice<'_>]) -> Option<usize> {
        // A host program need not ignore SIGPIPE.
        let sent = match parts {
            [only] => self.socket.send_with_flags(only, libc::MSG_NOSIGNAL),
            _ => self.socket.send_vectored_with_flags(parts, libc::MSG_NOSIGNAL),
        };
        match sent {
            Ok(length) => {
                self.written += length as u64;
                Some(length)
            }
            Err(error) => {
                self.is_broken |= error.kind() != io::ErrorKind::WouldBlock;
                None
            }
        }
    }

    /// Whether the kernel can copy a file straight to the client. `sendfile` has no flag that prevents
    /// SIGPIPE, so it is not used in a program that this signal would kill.
    pub fn can_send_files(&self) -> bool {
        cfg!(target_os = "linux") && !self.is_tls() && !sys::has_default_action(libc::SIGPIPE)
    }

    /// Lends the socket to a job that sends a file. Nothing else may be written until that has ended.
    pub fn lend_socket(&mut self) -> Arc<Socket> {
        self.is_writable = false;
        self.socket.clone()
    }

    /// Whether it is worth lending the socket again.
    pub fn is_writable(&self) -> bool {
        self.is_writable
    }

    /// Counts what the job has `written`. If it stopped because the socket `was_full`, only the poller
    /// can tell when there is room again, and it may have done so while the job ran.
    pub fn take_back_socket(&mut self, written: u64, was_full: bool) {
        self.written += written;
        self.is_writable |= !was_full;
    }

    /// The bytes that would be lost if the host's network went away now. A FIN counts as one. What is
    /// written to a Unix socket is with its reader at once.
    pub fn undelivered(&self) -> u64 {
        self.unacknowledged() + self.unsent_records()
    }

    pub fn delivery_check(&self) -> DeliveryCheck {
        let tcp_socket = self.is_tcp.then(|| self.socket_handle());
        DeliveryCheck { tcp_socket, unsent_records: self.unsent_records() }
    }

    fn unacknowledged(&self) -> u64 {
        if self.is_tcp { sys::unacknowledged(&*self.socket) } else { 0 }
    }

    /// How many bytes the client has acknowledged in all. This is the measure of progress, because the
    /// kernel takes megabytes that nobody reads.
    pub fn delivered(&self) -> u64 {
        self.written.saturating_sub(self.unacknowledged())
    }

    /// Closes the sending half, so that the client sees the end of the stream. Under TLS that end
    /// counts as a cut, unless [`Self::send_close_notify`] came first.
    pub fn close_write(&mut self) {
        self.is_broken |= self.socket.shutdown(Shutdown::Write).is_err();
    }

    /// Chooses whether any close is a reset, even that of a process which is killed. A body that only
    /// the close ends needs this until it is whole, or a part would pass for all of it.
    pub fn set_reset_on_close(&mut self, resets: bool) {
        if std::mem::replace(&mut self.resets_on_close, resets) != resets {
            let _ = self.socket.set_linger(resets.then_some(Duration::ZERO));
        }
    }

    pub fn resets_on_close(&self) -> bool {
        self.resets_on_close
    }

    /// Gives up on the client. The close is a reset, which also frees what the kernel holds for it.
    pub fn abort(&mut self) {
        self.set_reset_on_close(true);
        self.is_broken = true;
    }
}

#[cfg(feature = "tls")]
impl Transport {
    /// Sends all further reads and writes through a session whose handshake is done.
    pub fn start_tls(&mut self, session: Box<Session>) {
        self.is_read_closed |= session.has_received_close();
        self.tls = Some(session);
    }

    /// Tells a TLS client that it has been sent everything. Returns false while there is no room for
    /// that. Nothing can be written afterwards, and what is read is no longer decrypted.
    pub fn send_close_notify(&mut self) -> bool {
        self.with_session(|session, this| session.close(|bytes| this.write_records(bytes)))
            .unwrap_or(true)
    }

    /// Says that what has been written is cut short, so no `close_notify` may follow it.
    pub fn mark_truncated(&mut self) {
        if let Some(session) = &mut self.tls {
            session.mark_truncated();
        }
    }

    /// The memory that the buffers of TLS hold, if this transport has TLS.
    pub fn tls_buffered(&self) -> Option<usize> {
        self.tls.as_ref().map(|session| session.buffered())
    }

    /// How many bytes have come of a record that is not yet whole.
    pub fn undecrypted(&self) -> usize {
        self.tls.as_ref().map_or(0, |session| session.undecrypted_len())
    }

    fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    fn has_decrypted_input(&self) -> bool {
        self.tls.as_ref().is_some_and(|session| session.has_unread())
    }

    fn unsent_records(&self) -> u64 {
        self.tls.as_ref().map_or(0, |session| session.unsent_len() as u64)
    }

    fn read_tls(&mut self, buffer: &mut [u8]) -> Option<usize> {
        self.with_session(|session, this| {
            let result = session.read(buffer, |records| this.read_socket(records));
            // rustls may have an answer of its own, such as an alert.
            session.flush(|bytes| this.write_records(bytes));
            this.is_read_closed |= session.has_received_close();
            this.is_broken |= result.is_err();
            result.unwrap_or(Some(0))
        })?
    }

    fn write_tls(&mut self, parts: &[IoSlice<'_>]) -> Option<usize> {
        self.with_session(|session, this| {
            let result = session.write(parts, |bytes| this.write_records(bytes));
            this.is_broken |= result.is_err();
            result.ok()?
        })?
    }

    fn write_records(&mut self, bytes: &[u8]) -> Option<usize> {
        self.write_socket(&[IoSlice::new(bytes)])
    }

    /// Lends the session and the rest of the transport side by side. If `work` panics, the session is
    /// lost, but so is the event loop with all its connections.
    fn with_session<T>(&mut self, work: impl FnOnce(&mut Session, &mut Self) -> T) -> Option<T> {
        let mut session = self.tls.take()?;
        let result = work(&mut session, self);
        self.tls = Some(session);
        Some(result)
    }
}

#[cfg(not(feature = "tls"))]
impl Transport {
    pub fn send_close_notify(&mut self) -> bool {
        true
    }

    pub fn mark_truncated(&mut self) {}

    pub fn undecrypted(&self) -> usize {
        0
    }

    fn is_tls(&self) -> bool {
        false
    }

    fn has_decrypted_input(&self) -> bool {
        false
    }

    fn unsent_records(&self) -> u64 {
        0
    }
}
