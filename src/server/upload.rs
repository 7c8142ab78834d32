//! Carries the body of an upload route from its connection to its handler, which blocks while it waits
//! for the client. The connection stops reading while the handler is behind.

use std::io::{self, Cursor, Read};
use std::sync::{Arc, Condvar, Mutex};
use std::task::Waker;

use http::StatusCode;

use crate::app::Rejection;
use crate::sync::{lock, wait_while};

/// The connection adds no more once this much is waiting.
const CAPACITY: usize = 64 << 10;

const CUT: Rejection = Rejection::malformed("the connection closed in the middle of a request");

/// The connection's end. Dropping it before the body has ended makes the handler's read fail.
pub(super) struct UploadSender(Arc<Pipe>);

/// The handler's end.
pub(super) struct UploadReader {
    pipe: Arc<Pipe>,
    unread: Cursor<Vec<u8>>,
}

struct Pipe {
    /// Taken under a loop's lock. No other lock is taken under it.
    contents: Mutex<Contents>,
    changed: Condvar,
    connection: Waker,
}

#[derive(Default)]
struct Contents {
    data: Vec<u8>,
    /// It stays set, so that no read after a failure looks like the end of a whole body.
    end: Option<Result<(), Rejection>>,
    handler_has_read: bool,
}

pub(super) fn pipe(connection: Waker) -> (UploadSender, UploadReader) {
    let pipe = Arc::new(Pipe { contents: Mutex::default(), changed: Condvar::new(), connection });
    (UploadSender(pipe.clone()), UploadReader { pipe, unread: Cursor::default() })
}

impl UploadSender {
    /// Whether to send more. It is false until the handler first reads, so that a handler can refuse a
    /// body before the client is asked for it. The connection is woken when it becomes true.
    pub fn wants_data(&self) -> bool {
        let contents = lock(&self.0.contents);
        contents.handler_has_read && contents.end.is_none() && contents.data.len() < CAPACITY
    }

    pub fn send(&self, data: &[u8]) {
        lock(&self.0.contents).data.extend_from_slice(data);
        self.0.changed.notify_one();
    }

    /// Ends the body, unless it has already ended.
    pub fn end(&self, result: Result<(), Rejection>) {
        lock(&self.0.contents).end.get_or_insert(result);
        self.0.changed.notify_one();
    }
}

impl Drop for UploadSender {
    fn drop(&mut self) {
        self.end(Err(CUT));
    }
}

impl UploadReader {
    /// Blocks until more of the body has come. At its end, `unread` stays empty.
    fn refill(&mut self) -> Result<(), Rejection> {
        let pipe = &*self.pipe;
        if !std::mem::replace(&mut lock(&pipe.contents).handler_has_read, true) {
            pipe.connection.wake_by_ref();
        }
        let is_empty = |contents: &mut Contents| contents.data.is_empty() && contents.end.is_none();
        let mut contents = wait_while(&pipe.changed, lock(&pipe.contents), None, is_empty);
        if contents.data.is_empty() {
            return contents.end.unwrap_or(Ok(()));
        }
        self.unread.get_mut().clear();
        self.unread.set_position(0);
        std::mem::swap(self.unread.get_mut(), &mut contents.data);
        drop(contents);
        if self.unread.get_ref().len() >= CAPACITY {
            pipe.connection.wake_by_ref();
        }
        Ok(())
    }
}

impl Read for UploadReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !buffer.is_empty() && self.unread.position() == self.unread.get_ref().len() as u64 {
            self.refill().map_err(|rejection| match rejection.status {
                StatusCode::REQUEST_TIMEOUT => io::Error::new(io::ErrorKind::TimedOut, rejection),
                _ => io::Error::new(io::ErrorKind::InvalidData, rejection),
            })?;
        }
        self.unread.read(buffer)
    }
}
