//! The body of a provider's response, which is either read whole or ends in an error.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::time::Duration;

use ureq_proto::BodyMode;
use ureq_proto::client::state::RecvBody;
use ureq_proto::client::{Call, RecvBodyResult};

use super::connection::Connection;
use super::pool::Pool;

/// The most input that may pile up with no progress: a chunk's size line, or a trailer.
const MAX_UNDECODED: usize = 64 * 1024;

/// Dropping it before its end closes the connection.
pub(in crate::fleet) struct Body(State);

enum State {
    Reading(Box<Reader>),
    Ended,
    /// Remembered, because after a reset the socket itself reports an ordinary end.
    Failed(ErrorKind),
}

pub(super) struct Reader {
    pub call: Call<RecvBody>,
    pub connection: Connection,
    pub pool: Arc<Pool>,
    pub timeout: Duration,
}

impl Body {
    pub(super) fn new(reader: Reader) -> Self {
        Self(State::Reading(Box::new(reader)))
    }

    pub(super) fn empty() -> Self {
        Self(State::Ended)
    }
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let reader = match &mut self.0 {
            State::Reading(reader) if !buffer.is_empty() => reader,
            State::Failed(kind) => return Err((*kind).into()),
            _ => return Ok(0),
        };
        let outcome = reader.read(buffer);
        match &outcome {
            Err(error) => self.0 = State::Failed(error.kind()),
            // The connection is released with the last bytes, as a caller may never ask for more.
            Ok(count) if *count == 0 || reader.has_read_declared_end() => {
                if let State::Reading(reader) = std::mem::replace(&mut self.0, State::Ended) {
                    reader.release_connection();
                }
            }
            Ok(_) => {}
        }
        outcome
    }
}

impl Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (used, decoded) = (self.call.read(self.connection.input(), buffer))
                .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
            self.connection.consume(used);
            if decoded > 0 || self.has_read_declared_end() {
                return Ok(decoded);
            }
            if used > 0 {
                continue;
            }
            if self.connection.input().len() > MAX_UNDECODED {
                return Err(io::Error::new(ErrorKind::InvalidData, "a chunk's line is too long"));
            }
            if !self.connection.read_more(self.timeout)? {
                // Some servers close after the last chunk, and leave out the final empty line.
                if self.ends_at_close() || self.call.is_ended_chunked() {
                    return Ok(0);
                }
                let message = "the provider closed the connection before the end of the body";
                return Err(io::Error::new(ErrorKind::UnexpectedEof, message));
            }
        }
    }

    fn ends_at_close(&self) -> bool {
        matches!(self.call.body_mode(), BodyMode::CloseDelimited)
    }

    fn has_read_declared_end(&self) -> bool {
        !self.ends_at_close() && self.call.can_proceed()
    }

    fn release_connection(self) {
        let must_close = match self.call.proceed() {
            Some(RecvBodyResult::Cleanup(call)) => call.must_close_connection(),
            Some(RecvBodyResult::Redirect(call)) => call.must_close_connection(),
            None => true,
        };
        if !must_close {
            self.pool.put(self.connection);
        }
    }
}
