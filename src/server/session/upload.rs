//! The body of an upload route. It borrows the connection's state machine while the handler runs,
//! and blocks the handler's thread while the client sends.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, Bytes};
use http::StatusCode;

use super::CHUNK;
use crate::config::Timeouts;
use crate::message::Rejection;
use crate::proto::{Connection, Piece, Wait};
use crate::server::link::Link;
use crate::server::sys;

pub(super) struct Upload {
    http: Connection,
    link: Arc<Link>,
    timeouts: Timeouts,
    /// Runs only while waiting for the client, who is not to blame for a handler that reads slowly.
    clock: Instant,
    buffer: Box<[u8]>,
    unread: Bytes,
    /// A failure stays, so that no later read looks like the end of a whole body.
    failure: Option<Rejection>,
}

#[derive(Clone, Default)]
pub(super) struct Lent(pub Arc<std::sync::Mutex<Option<Upload>>>);

impl Read for Lent {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        crate::sync::lock(&self.0).as_mut().ok_or(io::ErrorKind::BrokenPipe)?.read(buffer)
    }
}

impl Upload {
    pub fn new(http: Connection, link: Arc<Link>, timeouts: Timeouts) -> Self {
        let (clock, buffer) = (Instant::now(), vec![0; CHUNK].into());
        Self { http, link, timeouts, clock, buffer, unread: Bytes::new(), failure: None }
    }

    pub fn into_connection(mut self) -> Connection {
        if self.failure.is_some() {
            self.http.close_after_response();
        } else {
            // A handler that has read all the data need not have asked for the end.
            let _ = self.http.piece().inspect_err(|_| self.http.close_after_response());
        }
        self.http
    }

    /// The next bytes of the body, and none at its end.
    fn next(&mut self) -> Result<Bytes, Rejection> {
        loop {
            match self.http.piece()? {
                Piece::Data(data) => return Ok(data),
                Piece::End => return Ok(Bytes::new()),
                Piece::NeedInput => self.receive()?,
            }
        }
    }

    fn receive(&mut self) -> Result<(), Rejection> {
        if let Some(invitation) = self.http.invitation() {
            self.link.outbox().bytes.extend_from_slice(invitation);
        }
        let flushed = self.link.flush();
        let deadline = match self.http.wait(&self.timeouts, None, self.clock) {
            Wait::Until(deadline) => deadline,
            Wait::Reject(rejection) => return Err(rejection),
            Wait::Close => unreachable!("a request is open"),
        };
        if let Some(bytes) = self.link.read(&mut self.buffer) {
            self.http.receive(bytes);
        } else {
            let start = Instant::now();
            sys::wait_for_input(&self.link.stream, !flushed, deadline - self.clock);
            self.clock += start.elapsed();
        }
        Ok(())
    }
}

impl Read for Upload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() && self.failure.is_none() && !buffer.is_empty() {
            match self.next() {
                Ok(data) => self.unread = data,
                Err(rejection) => self.failure = Some(rejection),
            }
        }
        if let Some(rejection) = self.failure {
            let timed_out = rejection.status == StatusCode::REQUEST_TIMEOUT;
            let kind = if timed_out { io::ErrorKind::TimedOut } else { io::ErrorKind::InvalidData };
            return Err(io::Error::new(kind, rejection));
        }
        let length = buffer.len().min(self.unread.len());
        self.unread.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}
