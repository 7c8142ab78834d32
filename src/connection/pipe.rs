//! Carries a body between a connection, which never blocks, and a job, which blocks while it waits for
//! the client. An upload flows to the job, and what `Response::writer` writes flows from it.

use std::io::{self, Cursor, Read, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::task::Waker;

use http::StatusCode;

use crate::app::Rejection;
use crate::sync::{lock, wait_while};

/// The sending end adds no more once this much is waiting.
pub(super) const CAPACITY: usize = 64 << 10;

const CUT: Rejection = Rejection::malformed("the connection closed in the middle of a request");

/// The connection's end. Dropping either end before the body has ended makes the other fail.
pub(crate) struct Pipe(Arc<Shared>);

/// The job's end.
pub(super) struct BlockingPipe {
    pipe: Pipe,
    unread: Cursor<Vec<u8>>,
}

struct Shared {
    /// Taken under a loop's lock. No other lock is taken under it.
    contents: Mutex<Contents>,
    /// The job waits for this.
    changed: Condvar,
    connection: Waker,
}

#[derive(Default)]
struct Contents {
    data: Vec<u8>,
    /// It stays set, so that no read after a failure looks like the end of a whole body.
    end: Option<Result<(), Rejection>>,
    job_has_read: bool,
}

impl Pipe {
    pub(super) fn new(connection: Waker) -> (Self, BlockingPipe) {
        let shared =
            Arc::new(Shared { contents: Mutex::default(), changed: Condvar::new(), connection });
        (Self(shared.clone()), BlockingPipe { pipe: Self(shared), unread: Cursor::default() })
    }

    /// Whether to send more. It is false until the job first reads, so that a handler can refuse a
    /// body before the client is asked for it. The connection is woken when it becomes true.
    pub fn wants_data(&self) -> bool {
        let contents = lock(&self.0.contents);
        contents.job_has_read && contents.end.is_none() && contents.data.len() < CAPACITY
    }

    pub fn send(&self, data: &[u8]) {
        lock(&self.0.contents).data.extend_from_slice(data);
        self.0.changed.notify_one();
    }

    /// Takes what the job has written. If that is nothing, its next write wakes the connection.
    pub(super) fn take(&self) -> Vec<u8> {
        let data = std::mem::take(&mut lock(&self.0.contents).data);
        if data.len() >= CAPACITY {
            self.0.changed.notify_one();
        }
        data
    }

    /// Ends the body, unless it has already ended.
    pub fn end(&self, result: Result<(), Rejection>) {
        lock(&self.0.contents).end.get_or_insert(result);
        self.0.changed.notify_one();
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.end(Err(CUT));
    }
}

impl Pipe {
    /// Blocks the job's thread.
    fn wait_while(&self, is_blocked: fn(&mut Contents) -> bool) -> MutexGuard<'_, Contents> {
        #[cfg(any(test, fuzzing))]
        crate::runtime::threadless::lock_step::yield_while({
            let shared = self.0.clone();
            move || is_blocked(&mut lock(&shared.contents))
        });
        wait_while(&self.0.changed, lock(&self.0.contents), None, is_blocked)
    }
}

impl BlockingPipe {
    /// Blocks until more of the body has come. At its end, `unread` stays empty.
    fn refill(&mut self) -> Result<(), Rejection> {
        let Shared { contents, connection, .. } = &*self.pipe.0;
        if !std::mem::replace(&mut lock(contents).job_has_read, true) {
            connection.wake_by_ref();
        }
        let is_empty = |contents: &mut Contents| contents.data.is_empty() && contents.end.is_none();
        let mut contents = self.pipe.wait_while(is_empty);
        if contents.data.is_empty() {
            return contents.end.unwrap_or(Ok(()));
        }
        self.unread.get_mut().clear();
        self.unread.set_position(0);
        std::mem::swap(self.unread.get_mut(), &mut contents.data);
        drop(contents);
        if self.unread.get_ref().len() >= CAPACITY {
            connection.wake_by_ref();
        }
        Ok(())
    }
}

impl Read for BlockingPipe {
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

impl Write for BlockingPipe {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let is_full =
            |contents: &mut Contents| contents.data.len() >= CAPACITY && contents.end.is_none();
        let mut contents = self.pipe.wait_while(is_full);
        if contents.end.is_some() {
            return Err(io::Error::new(io::ErrorKind::BrokenPipe, "the client is gone"));
        }
        let waiting = contents.data.len();
        let length = data.len().min(CAPACITY - waiting);
        contents.data.extend_from_slice(&data[..length]);
        drop(contents);
        if waiting == 0 {
            self.pipe.0.connection.wake_by_ref();
        }
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
