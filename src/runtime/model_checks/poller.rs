//! Stands in for a poll that has no events, and that only its waker can interrupt.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use mio::Token;
use shuttle::sync::mpsc;

use crate::os::Readiness;

pub(super) struct Poller {
    waker: Waker,
    interrupts: mpsc::Receiver<()>,
    /// Dropped with the poller, which tells the test that the loop has closed.
    _is_open: mpsc::Sender<()>,
}

struct PollWaker(mpsc::Sender<()>);

impl Wake for PollWaker {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

impl Poller {
    pub fn new(is_open: mpsc::Sender<()>) -> Self {
        let (interrupt, interrupts) = mpsc::channel();
        Self { waker: Waker::from(Arc::new(PollWaker(interrupt))), interrupts, _is_open: is_open }
    }

    pub fn waker(&self) -> &Waker {
        &self.waker
    }

    pub fn watch(&self, _: RawFd, _: Token) -> io::Result<()> {
        Ok(())
    }

    pub fn unwatch(&self, _: RawFd) {}

    /// The checks set no timers, so any timeout is zero.
    pub fn poll(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        if timeout.is_none() {
            self.interrupts.recv().map_err(io::Error::other)?;
        }
        Ok(())
    }

    pub fn events(&self) -> &[(Token, Readiness)] {
        &[]
    }
}
