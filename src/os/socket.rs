//! A connected socket. The server has the kernel's, and the simulation one in memory.

use std::fs::File;
use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::net::{Shutdown, SocketAddr};
use std::num::NonZero;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use super::passage::{Outlet, Past};
use super::sys;

/// No call blocks. One that would gives `WouldBlock`.
pub(crate) trait Socket: Send + Sync {
    fn descriptor(&self) -> RawFd;

    /// This end's address. A Unix socket has none.
    fn local_addr(&self) -> Option<SocketAddr>;

    fn read(&self, buffer: &mut [u8]) -> io::Result<usize>;

    /// Whether a read would give bytes.
    fn has_input(&self) -> bool;

    fn write(&self, parts: &[IoSlice<'_>]) -> io::Result<usize>;

    /// Whether [`Self::send_file`] may be used.
    fn can_send_files(&self) -> bool {
        false
    }

    /// Copies at most `length` bytes of a file straight to the client.
    fn send_file(&self, _file: &File, _offset: u64, _length: u64) -> io::Result<u64> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// The bytes that would be lost if the host's network went away now. A FIN counts as one.
    fn unacknowledged(&self) -> u64;

    /// Closes the sending half.
    fn close_write(&self) -> io::Result<()>;

    /// Chooses whether any close is a reset, even that of a process which is killed.
    fn set_reset_on_close(&self, resets: bool);

    fn was_reset(&self) -> bool;

    /// Whether another process is to serve this connection after this one.
    fn has_successor(&self) -> bool {
        false
    }

    /// Returns whether that process has been given the connection, which must then only be dropped.
    fn hand_over(&self, _past: &Past) -> bool {
        false
    }
}

pub(super) struct KernelSocket {
    pub socket: socket2::Socket,
    pub is_tcp: bool,
    pub outlet: Arc<Outlet>,
}

impl Socket for KernelSocket {
    fn descriptor(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    fn local_addr(&self) -> Option<SocketAddr> {
        self.socket.local_addr().ok()?.as_socket()
    }

    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.socket).read(buffer)
    }

    fn has_input(&self) -> bool {
        self.socket.peek(&mut [MaybeUninit::uninit()]).is_ok_and(|length| length > 0)
    }

    fn write(&self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        // A host program need not ignore SIGPIPE.
        match parts {
            [only] => self.socket.send_with_flags(only, libc::MSG_NOSIGNAL),
            _ => self.socket.send_vectored_with_flags(parts, libc::MSG_NOSIGNAL),
        }
    }

    /// `sendfile` has no flag that prevents SIGPIPE, so it is not used in a program that this signal
    /// would kill.
    fn can_send_files(&self) -> bool {
        cfg!(target_os = "linux") && !sys::has_default_action(libc::SIGPIPE)
    }

    fn send_file(&self, file: &File, offset: u64, length: u64) -> io::Result<u64> {
        let offset = usize::try_from(offset).map_err(io::Error::other)?;
        let length = usize::try_from(length).ok().and_then(NonZero::new);
        self.socket.sendfile(file, offset, length).map(|sent| sent as u64)
    }

    /// What is written to a Unix socket is with its reader at once.
    fn unacknowledged(&self) -> u64 {
        if self.is_tcp { sys::unacknowledged(&self.socket) } else { 0 }
    }

    fn close_write(&self) -> io::Result<()> {
        self.socket.shutdown(Shutdown::Write)
    }

    fn set_reset_on_close(&self, resets: bool) {
        let _ = self.socket.set_linger(resets.then_some(Duration::ZERO));
    }

    fn was_reset(&self) -> bool {
        self.socket.peer_addr().is_err()
    }

    fn has_successor(&self) -> bool {
        self.outlet.is_open()
    }

    fn hand_over(&self, past: &Past) -> bool {
        self.outlet.send(self.socket.as_fd(), past)
    }
}
