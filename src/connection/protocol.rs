//! Where a feature's protocol plugs into a connection.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::context::{Context, Link};
use super::job::{JobId, Outcome};
use super::output::Output;
use super::remains::Remains;
use super::summary::Summary;
use crate::app::Body;
use crate::os::Transport;
use crate::runtime::Next;

/// What a protocol's step returns. It either goes on to another step, or ends the turn.
pub(crate) type Step = ControlFlow<Next>;

pub(crate) const CONTINUE: Step = Step::Continue(());
/// Until an event, a job's outcome, a waker, or a timer that was asked about in this turn.
pub(crate) const WAIT: Step = Step::Break(Next::Wait);
/// Until the other connections have had their turns.
pub(crate) const YIELD: Step = Step::Break(Next::Yield);
/// Closes at once. [`Context::linger`] closes without destroying what was written.
pub(crate) const CLOSE: Step = Step::Break(Next::Close);

/// Drives one protocol on a connection. No method may block.
pub(crate) trait Protocol: Send {
    /// Does a bounded amount of work. The turn also ends when a step has started an inline job.
    fn step(&mut self, context: &mut Context) -> Step;

    /// Takes the outcome of a job that it started. A step follows.
    fn deliver(&mut self, _id: JobId, _outcome: Outcome, _context: &mut Context) {}

    /// Ends what is under way, because the connection closes or another protocol takes over.
    fn end(self: Box<Self>, _context: &mut Context) {}

    /// The bytes that it holds for its client.
    fn memory(&self) -> usize;

    /// Lists its unfinished work, or says that there is none.
    fn list_work(&self, link: &Link, list: &mut Vec<Summary>);

    /// From when the connection may be closed to make room, if that would cut no request or response.
    fn evictable_since(&self, link: &Link) -> Option<Instant>;

    /// Writes its last words, if there is room, on a connection that is closed between requests.
    fn say_goodbye(&mut self, _transport: &mut Transport) {}
}

/// Work that has outlived its request or its protocol. Until it is done, its connection counts
/// against the limit and holds up a drain.
pub(crate) trait Leftover: Send {
    /// The jobs whose outcomes it gets.
    fn id(&self) -> JobId;

    /// Does what can be done now, and returns itself or its successor unless it is done.
    fn advance(
        self: Box<Self>,
        outcome: Option<Outcome>,
        context: &mut Context,
    ) -> Option<Box<dyn Leftover>>;

    fn memory(&self) -> usize;

    fn summary(&self, link: &Link) -> Summary;
}

/// The protocols that features add to a site.
#[derive(Clone, Default)]
pub(crate) struct Protocols {
    /// What a new connection speaks first, in place of HTTP/1.
    pub handshake: Option<Arc<dyn Fn() -> Box<dyn Protocol> + Send + Sync>>,
    pub http2: Option<OpenHttp2>,
}

/// Takes over a connection, with what has been read from the start of its preface.
type OpenHttp2 = fn(Bytes, Instant) -> Box<dyn Protocol>;

/// What the protocol behind a 101 takes over from HTTP/1.
pub(crate) struct Upgraded {
    /// What is left of the request. Hand it to the context when the protocol is done.
    pub remains: Remains,
    /// It ends with the 101.
    pub output: Output,
    /// What the client sent behind its request.
    pub unread: Vec<u8>,
    /// The body limit of the request's route.
    pub body_limit: u64,
}

/// What a [`Body::Upgrade`] holds.
pub(super) type Upgrade = Box<dyn FnOnce(Upgraded, &mut Context) -> Box<dyn Protocol> + Send>;

/// The body of a 101, after which the connection speaks what `open` returns.
pub(crate) fn upgrade_body(
    open: impl FnOnce(Upgraded, &mut Context) -> Box<dyn Protocol> + Send + 'static,
) -> Body {
    Body::Upgrade(Box::new(Box::new(open) as Upgrade))
}
