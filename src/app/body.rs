//! The kinds of response body, as the server sees them.
//!
//! [`Reader`] and [`Writer`] hold the user's code. They never panic, but using or dropping one may
//! block, so the server does both on a worker.

use std::any::Any;
use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use bytes::Bytes;

use super::feed::Feed;
use super::writer::Writer;
use crate::logging;
use crate::sync::catch_panic;

/// The body of a response. A drain waits for the end of each but a subscription and an upgrade.
pub(crate) enum Body {
    /// Bytes that are static or belong to this response alone.
    Whole(Cow<'static, [u8]>),
    /// Bytes that other responses may hold too.
    Shared(Bytes),
    /// A stream that the server pulls from, with its length if that is known.
    Reader(Reader, Option<u64>),
    /// A part of a regular file.
    File(FileBody),
    /// A stream of unknown length that the user's code pushes.
    Writer(Writer),
    /// A stream of server-sent events.
    Events(Feed),
    /// No bytes, but what opens the protocol behind a 101. `connection::upgrade_body` makes it.
    Upgrade(Box<dyn Any + Send>),
}

impl Body {
    pub const EMPTY: Self = Self::Whole(Cow::Borrowed(&[]));

    /// The length in bytes, if it is known before the body is sent.
    pub fn length(&self) -> Option<u64> {
        match self {
            Self::Whole(bytes) => Some(bytes.len() as u64),
            Self::Shared(bytes) => Some(bytes.len() as u64),
            Self::Reader(_, length) => *length,
            Self::File(file) => Some(file.length),
            Self::Writer(_) | Self::Events(_) => None,
            Self::Upgrade(_) => Some(0),
        }
    }

    /// The bytes, if the body is in memory.
    pub fn in_memory(&self) -> Option<&[u8]> {
        match self {
            Self::Whole(bytes) => Some(bytes),
            Self::Shared(bytes) => Some(bytes),
            Self::Reader(..) | Self::File(_) | Self::Writer(_) | Self::Events(_) => None,
            Self::Upgrade(_) => None,
        }
    }

    /// Whether it is an event stream that never ends by itself, and that its client can resume.
    pub fn is_subscription(&self) -> bool {
        matches!(self, Self::Events(feed) if !feed.is_finite())
    }

    /// Whether dropping it may run the user's code, as the owner of a `Bytes` does.
    pub fn holds_user_code(&self) -> bool {
        match self {
            Self::Whole(_) | Self::File(_) | Self::Events(_) => false,
            Self::Shared(_) | Self::Reader(..) | Self::Writer(_) => true,
            Self::Upgrade(_) => true,
        }
    }
}

/// The part of a file that is still to be sent. The file's own position is neither used nor moved.
///
/// The file may have shrunk since it was measured, so it can end before `length` reaches zero.
pub(crate) struct FileBody {
    pub file: File,
    pub offset: u64,
    pub length: u64,
}

/// Reads at `offset`, and advances it.
impl Read for FileBody {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.length.min(buffer.len() as u64) as usize;
        let read = self.file.read_at(&mut buffer[..wanted], self.offset)?;
        self.offset += read as u64;
        self.length -= read as u64;
        Ok(read)
    }
}

/// The user's reader. A panic in its `read` becomes an error, and one in its `Drop` is logged.
pub(crate) struct Reader(Option<Box<dyn Read + Send>>);

impl Reader {
    pub fn new(reader: impl Read + Send + 'static) -> Self {
        Self(Some(Box::new(reader)))
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(reader) = &mut self.0 else { return Ok(0) };
        let outcome = catch_panic(|| match reader.read(buffer) {
            // Slicing panics if the reader claims more bytes than the buffer holds.
            Ok(read) => Ok(buffer[..read].len()),
            // Showing and dropping the error run the user's code too, so they happen in here.
            Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
        });
        outcome.map_err(io::Error::other)?
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        drop_catching_panic("the reader of a response", self.0.take());
    }
}

pub(crate) fn drop_catching_panic<T>(what: &str, value: T) {
    if let Err(panic) = catch_panic(|| drop(value)) {
        logging::error!("dropping {what} {}", panic.escape_debug());
    }
}
