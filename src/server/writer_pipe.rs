//! Carries a body that the app writes to its connection. The writing thread blocks while the client is
//! behind, and gets an error once the client is gone.

use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex};
use std::task::Waker;

use crate::sync::{lock, wait_while};

/// The most that waits for the connection.
pub(super) const CAPACITY: usize = 64 << 10;

/// The app's end.
pub(super) struct PipeWriter(Arc<Pipe>);

/// The connection's end. Dropping it makes every further write fail.
pub(super) struct PipeReceiver(Arc<Pipe>);

struct Pipe {
    /// Taken under a loop's lock. No other lock is taken under it.
    contents: Mutex<Contents>,
    changed: Condvar,
    connection: Waker,
}

#[derive(Default)]
struct Contents {
    data: Vec<u8>,
    is_closed: bool,
}

pub(super) fn pipe(connection: Waker) -> (PipeWriter, PipeReceiver) {
    let pipe = Arc::new(Pipe { contents: Mutex::default(), changed: Condvar::new(), connection });
    (PipeWriter(pipe.clone()), PipeReceiver(pipe))
}

impl Write for PipeWriter {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let pipe = &*self.0;
        let is_full =
            |contents: &mut Contents| contents.data.len() >= CAPACITY && !contents.is_closed;
        let mut contents = wait_while(&pipe.changed, lock(&pipe.contents), None, is_full);
        if contents.is_closed {
            return Err(io::Error::new(io::ErrorKind::BrokenPipe, "the client is gone"));
        }
        let waiting = contents.data.len();
        let length = data.len().min(CAPACITY - waiting);
        contents.data.extend_from_slice(&data[..length]);
        drop(contents);
        if waiting == 0 {
            pipe.connection.wake_by_ref();
        }
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl PipeReceiver {
    /// Takes what has been written. If that is nothing, the next write wakes the connection.
    pub fn take(&self) -> Vec<u8> {
        let data = std::mem::take(&mut lock(&self.0.contents).data);
        if data.len() >= CAPACITY {
            self.0.changed.notify_one();
        }
        data
    }
}

impl Drop for PipeReceiver {
    fn drop(&mut self) {
        lock(&self.0.contents).is_closed = true;
        self.0.changed.notify_one();
    }
}
