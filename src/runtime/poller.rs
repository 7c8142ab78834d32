//! The kernel's side of an event loop: the poll, its events, and the listeners.

use std::io;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::connection::Connection;
use super::event_loop::{EventLoop, LoopState};
use crate::os::Readiness;

const EVENTS_PER_POLL: usize = 256;

/// Takes connections from one listener and gives them to the loops.
///
/// Only the first loop has acceptors. A listener for each loop (`SO_REUSEPORT`) would lose requests,
/// because closing one resets the connections that are queued on it.
pub(crate) trait Acceptor<C: Connection>: Send {
    fn descriptor(&self) -> RawFd;

    /// Called after every poll, with no loop locked. `is_readable` says whether that poll reported a
    /// new connection.
    fn accept(&mut self, is_readable: bool, loops: &[EventLoop<C>], now: Instant) -> AcceptOutcome;
}

pub(crate) enum AcceptOutcome {
    /// The acceptor must be called again by this time, whether or not there is an event.
    Wait(Option<Instant>),
    /// The acceptor is finished, and is to be dropped.
    Close,
}

pub(super) struct Poller<C: Connection> {
    poll: Poll,
    events: Events,
    acceptors: Vec<(Token, Box<dyn Acceptor<C>>)>,
    acceptors_due: Option<Instant>,
}

impl<C: Connection> Poller<C> {
    pub fn new(poll: Poll, acceptors: Vec<Box<dyn Acceptor<C>>>) -> io::Result<Self> {
        // The highest token of all is the waker's.
        let tokens = (1..).map(|below_highest| Token(usize::MAX - below_highest));
        let acceptors: Vec<_> = tokens.zip(acceptors).collect();
        for (token, acceptor) in &acceptors {
            let descriptor = acceptor.descriptor();
            poll.registry().register(&mut SourceFd(&descriptor), *token, Interest::READABLE)?;
        }
        let events = Events::with_capacity(EVENTS_PER_POLL);
        Ok(Self { poll, events, acceptors, acceptors_due: None })
    }

    /// Starts to watch the connections that are new. One that can't be watched is told that its socket
    /// has failed.
    pub fn register_new(&self, state: &mut LoopState<C>) {
        for token in state.unregistered.drain(..) {
            let Some(descriptor) = state.connections.get(token).and_then(|it| it.descriptor())
            else {
                continue;
            };
            let interest = Interest::READABLE | Interest::WRITABLE;
            if self.poll.registry().register(&mut SourceFd(&descriptor), token, interest).is_err()
                && let Some(connection) = state.connections.schedule(token)
            {
                connection.record(Readiness {
                    readable: false,
                    writable: false,
                    read_closed: false,
                    failed: true,
                });
            }
        }
    }

    /// When the acceptors need their next call.
    pub fn acceptors_due(&self) -> Option<Instant> {
        self.acceptors_due
    }

    pub fn poll(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                self.events.clear();
                Ok(())
            }
            result => result,
        }
    }

    pub fn run_acceptors(&mut self, loops: &[EventLoop<C>], now: Instant) {
        self.acceptors_due = None;
        self.acceptors.retain_mut(|(token, acceptor)| {
            let is_readable = self.events.iter().any(|event| event.token() == *token);
            match acceptor.accept(is_readable, loops, now) {
                AcceptOutcome::Wait(due) => {
                    self.acceptors_due = self.acceptors_due.into_iter().chain(due).min();
                    true
                }
                AcceptOutcome::Close => {
                    // A listener that another process shares stays open there, and would go on
                    // sending events to this poll.
                    let _ = self.poll.registry().deregister(&mut SourceFd(&acceptor.descriptor()));
                    false
                }
            }
        });
    }

    /// Passes the events of the last poll to their connections, and makes those due.
    pub fn record_events(&self, state: &mut LoopState<C>) {
        for event in &self.events {
            if let Some(connection) = state.connections.schedule(event.token()) {
                connection.record(Readiness {
                    readable: event.is_readable(),
                    writable: event.is_writable(),
                    read_closed: event.is_read_closed(),
                    failed: event.is_error(),
                });
            }
        }
    }
}
