//! A body that the user's code writes.
//!
//! Small writes are collected, because each piece costs a system call, and compresses badly by itself.
//! But the code may write a token and then block for long, as `io::copy` from a live stream does. So a
//! second thread passes on whatever has waited for [`DELAY`].

use std::io::{self, BufWriter, Write};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::thread;
use std::time::Duration;

use super::body::drop_catching_panic;
use super::error::Result;
use crate::sync::{catch_panic, lock};

/// Writes are collected up to this size, and for this long.
const BUFFER: usize = 16 << 10;
const DELAY: Duration = Duration::from_millis(5);

type Output<'a> = &'a mut (dyn Write + Send);
type Produce = Box<dyn FnOnce(Output<'_>) -> Result<()> + Send>;

/// A function that writes a body. A panic in it becomes an error, and one in its `Drop` is logged.
pub(crate) struct Writer(Option<Produce>);

impl Writer {
    pub fn new(produce: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static) -> Self {
        Self::unbuffered(|output| run_buffered(produce, output))
    }

    pub(super) fn unbuffered(
        produce: impl FnOnce(Output<'_>) -> Result<()> + Send + 'static,
    ) -> Self {
        Self(Some(Box::new(produce)))
    }

    /// Writes the whole body to `output`, which blocks to slow the producer down and fails to stop
    /// it. `output` should send what it gets at once.
    ///
    /// After an error the body is incomplete, and the response must be cut.
    pub fn run(mut self, output: Output<'_>) -> io::Result<()> {
        let Some(produce) = self.0.take() else { return Ok(()) };
        // Showing and dropping the error run the user's code too, so they happen in here.
        let outcome = catch_panic(|| produce(output).map_err(|error| error.to_string()));
        outcome.and_then(|result| result).map_err(io::Error::other)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        drop_catching_panic("the writer of a response", self.0.take());
    }
}

/// The lock is held while `output` blocks, when the other thread could do nothing anyway.
type Buffer<'a> = Mutex<BufWriter<Output<'a>>>;

fn run_buffered(
    produce: impl FnOnce(&mut dyn Write) -> Result<()>,
    output: Output<'_>,
) -> Result<()> {
    let buffer = &Mutex::new(BufWriter::with_capacity(BUFFER, output));
    let (filled, fills) = mpsc::sync_channel(1);
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("lameduck-flush".into());
        let flush = move || flush_after_delay(buffer, &fills);
        // The simulation, which is built with these, must have no thread that runs in real time.
        let flusher = (!cfg!(any(test, fuzzing))).then(|| builder.spawn_scoped(scope, flush));
        let produced = produce(&mut Buffered { buffer, filled });
        // `output` may hold a transform, whose panic then comes from the other thread.
        let flushed = flusher.and_then(io::Result::ok).map_or(Ok(Ok(())), |flusher| flusher.join());
        flushed.map_err(|_| "the transform of a body panicked")??;
        let flushed = lock(buffer).flush();
        produced.and(flushed.map_err(Into::into))
    })
}

/// Returns when the producer has ended, or `output` has failed.
fn flush_after_delay(buffer: &Buffer<'_>, fills: &Receiver<()>) -> io::Result<()> {
    while fills.recv().is_ok() {
        // A further fill means that the producer has flushed, so the delay begins again.
        while fills.recv_timeout(DELAY).is_ok() {}
        lock(buffer).flush()?;
    }
    Ok(())
}

/// The producer's end.
struct Buffered<'a, 'output> {
    buffer: &'a Buffer<'output>,
    /// Tells the other thread that bytes have begun to wait.
    filled: SyncSender<()>,
}

impl Write for Buffered<'_, '_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let mut buffer = lock(self.buffer);
        let was_empty = buffer.buffer().is_empty();
        let written = buffer.write(data)?;
        if was_empty && self.filled.try_send(()) == Err(TrySendError::Disconnected(())) {
            // There is no other thread, or it has met an error.
            buffer.flush()?;
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        lock(self.buffer).flush()
    }
}
