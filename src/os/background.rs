//! A thread that ends with its owner.

use std::io;
use std::thread::{self, JoinHandle};

/// Dropping it tells the thread to stop, and waits until it has.
pub(super) struct Background {
    stop: Option<Box<dyn FnOnce() + Send + Sync>>,
    thread: Option<JoinHandle<()>>,
}

impl Background {
    pub fn start(
        name: &str,
        run: impl FnOnce() + Send + 'static,
        stop: impl FnOnce() + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let thread = thread::Builder::new().name(name.into()).spawn(run)?;
        Ok(Self { stop: Some(Box::new(stop)), thread: Some(thread) })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.stop.take().zip(self.thread.take()) {
            stop();
            let _ = thread.join();
        }
    }
}
