//! One TCP connection to a provider, with the bytes that were read from it and not yet used.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::{Buf, BytesMut};

const READ_SIZE: usize = 16 * 1024;

#[derive(Debug)]
pub(super) struct Connection {
    pub provider: SocketAddr,
    stream: TcpStream,
    input: BytesMut,
    /// The socket's read timeout, kept here so that setting it again costs no system call.
    read_timeout: Option<Duration>,
}

impl Connection {
    pub fn new(
        provider: SocketAddr,
        stream: TcpStream,
        write_timeout: Duration,
    ) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(write_timeout))?;
        Ok(Self { provider, stream, input: BytesMut::new(), read_timeout: None })
    }

    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).map_err(name_timeout)
    }

    /// Appends to [`input`](Self::input). Returns false if the provider has closed its side in
    /// good order. A reset is an error.
    pub fn read_more(&mut self, timeout: Duration) -> io::Result<bool> {
        if timeout.is_zero() {
            return Err(ErrorKind::TimedOut.into());
        }
        if self.read_timeout != Some(timeout) {
            // macOS refuses this once the peer has closed. The read can't block then.
            self.read_timeout = self.stream.set_read_timeout(Some(timeout)).ok().map(|()| timeout);
        }
        let mut buffer = [0; READ_SIZE];
        loop {
            match self.stream.read(&mut buffer) {
                Ok(count) => {
                    self.input.extend_from_slice(&buffer[..count]);
                    return Ok(count > 0);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(name_timeout(error)),
            }
        }
    }

    pub fn input(&self) -> &[u8] {
        &self.input
    }

    pub fn consume(&mut self, count: usize) {
        self.input.advance(count);
    }

    /// Whether the provider has neither closed the connection nor sent anything unasked.
    pub fn is_reusable(&self) -> bool {
        if !self.input.is_empty() || self.stream.set_nonblocking(true).is_err() {
            return false;
        }
        let is_silent =
            self.stream.peek(&mut [0]).is_err_and(|e| e.kind() == ErrorKind::WouldBlock);
        is_silent && self.stream.set_nonblocking(false).is_ok()
    }
}

/// Unix reports a socket's timeout as `WouldBlock`.
fn name_timeout(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::WouldBlock => ErrorKind::TimedOut.into(),
        _ => error,
    }
}
