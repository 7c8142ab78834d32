//! A TCP connection, with or without TLS, whose reads and writes end at a deadline.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use rustls::ClientConnection;

use super::target::Target;
use crate::record::Fault;

/// At the deadline, reads and writes fail with `WouldBlock`, however slowly the bytes were coming.
#[derive(Debug)]
pub struct Transport {
    socket: Socket,
    tls: Option<Box<ClientConnection>>,
}

impl Transport {
    /// Connects, and completes the TLS handshake. An error of TLS has the kind `InvalidData`.
    pub fn connect(target: &Target, address: SocketAddr, deadline: Instant) -> io::Result<Self> {
        let stream = match &target.delay {
            Some(delay) => delay.connect(address, time_left(deadline)?)?,
            None => TcpStream::connect_timeout(&address, time_left(deadline)?)?,
        };
        stream.set_nodelay(true)?;
        let mut socket = Socket { stream, deadline: Some(deadline) };
        let mut tls = target.tls.as_ref().map(|tls| tls.start_session()).transpose()?;
        while let Some(session) = tls.as_mut().filter(|session| session.is_handshaking()) {
            session.complete_io(&mut socket)?;
        }
        Ok(Self { socket, tls: tls.map(Box::new) })
    }

    pub fn socket(&self) -> &TcpStream {
        &self.socket.stream
    }

    pub fn set_deadline(&mut self, deadline: Instant) -> io::Result<()> {
        match self.socket.deadline.replace(deadline) {
            Some(_) => Ok(()),
            None => self.socket.stream.set_nonblocking(false),
        }
    }

    /// Makes reads and writes return at once, until the next `set_deadline`.
    pub fn set_nonblocking(&mut self) -> io::Result<()> {
        match self.socket.deadline.take() {
            Some(_) => self.socket.stream.set_nonblocking(true),
            None => Ok(()),
        }
    }
}

impl Read for Transport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(session) = self.tls.as_deref_mut() else {
            return self.socket.read(buffer);
        };
        match rustls::Stream::new(session, &mut self.socket).read(buffer) {
            // Many servers send no close_notify. The protocol above tells if anything is missing.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(0),
            read => read,
        }
    }
}

impl Write for Transport {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.tls.as_deref_mut() {
            Some(session) => rustls::Stream::new(session, &mut self.socket).write(bytes),
            None => self.socket.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self.tls.as_deref_mut() {
            Some(session) => rustls::Stream::new(session, &mut self.socket).flush(),
            None => Ok(()),
        }
    }
}

#[derive(Debug)]
struct Socket {
    stream: TcpStream,
    /// None while the stream is non-blocking.
    deadline: Option<Instant>,
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(deadline) = self.deadline {
                self.stream.set_read_timeout(Some(time_left(deadline)?))?;
            }
            match self.stream.read(buffer) {
                // A read with a timeout is not restarted after a signal, or after Ctrl-Z and `fg`.
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                read => return read,
            }
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(deadline) = self.deadline {
            self.stream.set_write_timeout(Some(time_left(deadline)?))?;
        }
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn time_left(deadline: Instant) -> io::Result<Duration> {
    match deadline.saturating_duration_since(Instant::now()) {
        Duration::ZERO => Err(ErrorKind::WouldBlock.into()),
        left => Ok(left),
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::ConnectionRefused => Self::Refused,
            ErrorKind::TimedOut | ErrorKind::WouldBlock => Self::Timeout,
            ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => Self::Unreachable,
            ErrorKind::InvalidData => Self::Tls,
            _ => Self::Reset,
        }
    }
}
