//! What an event loop needs to know of a connection.

use std::os::fd::RawFd;
use std::time::Instant;

use super::job::Job;
use super::turn::Turn;
use crate::os::Readiness;

/// A state machine around one socket. Its methods run while its loop is locked, so none may block.
pub(crate) trait Connection: Send + 'static {
    type Job: Job;
    /// What the connections of one loop share, such as a buffer to read into.
    type Context: Send + 'static;

    /// The socket to watch, unless it has already been closed.
    fn descriptor(&self) -> Option<RawFd>;

    /// Records an event of the socket. The poller reports each change only once.
    fn record(&mut self, readiness: Readiness);

    /// Takes the output of a job that this connection started. A call of `advance` follows.
    fn deliver(&mut self, output: <Self::Job as Job>::Output);

    /// Does whatever can be done without blocking. It may be called when there is nothing to do.
    fn advance(&mut self, context: &mut Self::Context, turn: &mut Turn<'_, Self::Job>) -> TurnEnd;
}

/// Why a connection has ended its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TurnEnd {
    /// It waits for an event, a job's output or its waker, and at most until this time.
    Wait(Option<Instant>),
    /// It has more to do, after the other connections have had a turn.
    Yield,
    /// It is finished, and is to be dropped.
    Close,
}
