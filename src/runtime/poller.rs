//! The kernel's side of an event loop.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use crossbeam_channel::Sender;
use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use crate::os::Readiness;

const EVENTS_PER_POLL: usize = 256;

/// The token of the event that interrupts a poll. No task and no listener has it.
const WAKER_TOKEN: Token = Token(usize::MAX);

pub(super) struct Poller {
    poll: Poll,
    waker: Waker,
    buffer: Events,
    events: Vec<(Token, Readiness)>,
    /// Dropped with the poller, which tells the thread that stops the runtime.
    _is_open: Sender<()>,
}

struct PollWaker(mio::Waker);

impl Wake for PollWaker {
    fn wake(self: Arc<Self>) {
        // It can fail only if the loop's poll is broken, which the loop finds out for itself.
        let _ = self.0.wake();
    }
}

impl Poller {
    pub fn new(listeners: Vec<(RawFd, Token)>, is_open: Sender<()>) -> io::Result<Self> {
        let poll = Poll::new()?;
        for (descriptor, token) in listeners {
            poll.registry().register(&mut SourceFd(&descriptor), token, Interest::READABLE)?;
        }
        let waker =
            Waker::from(Arc::new(PollWaker(mio::Waker::new(poll.registry(), WAKER_TOKEN)?)));
        let buffer = Events::with_capacity(EVENTS_PER_POLL);
        Ok(Self { poll, waker, buffer, events: Vec::new(), _is_open: is_open })
    }

    /// Interrupts [`Self::poll`] from another thread.
    pub fn waker(&self) -> &Waker {
        &self.waker
    }

    pub fn watch(&self, descriptor: RawFd, token: Token) -> io::Result<()> {
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut SourceFd(&descriptor), token, interest)
    }

    /// A socket that another process shares stays open there, and would go on sending events.
    pub fn unwatch(&self, descriptor: RawFd) {
        let _ = self.poll.registry().deregister(&mut SourceFd(&descriptor));
    }

    pub fn poll(&mut self, mut timeout: Option<Duration>) -> io::Result<()> {
        // A process that was stopped and continued gets EINTR, in place of the events of its pause.
        while let Err(error) = self.poll.poll(&mut self.buffer, timeout) {
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
            timeout = Some(Duration::ZERO);
        }
        self.events.clear();
        self.events.extend(self.buffer.iter().map(|event| (event.token(), readiness(event))));
        Ok(())
    }

    /// What the last poll has reported.
    pub fn events(&self) -> &[(Token, Readiness)] {
        &self.events
    }
}

fn readiness(event: &Event) -> Readiness {
    Readiness {
        readable: event.is_readable(),
        writable: event.is_writable(),
        read_closed: event.is_read_closed(),
        failed: event.is_error(),
    }
}
