//! What the lifecycle asks of a server. `view.rs` holds what a server asks of the lifecycle.

use std::time::Instant;

/// Something that takes work from outside, and that a drain winds down.
///
/// The lifecycle holds none of its locks during these calls, so they may call back into it. They
/// can come from several threads at once, and after [`close`](Self::close), when each returns at
/// once and reports no listener, connection or work.
pub(crate) trait Service: Send + Sync {
    /// An answer of the [`ShutdownView`](super::ShutdownView) has changed, or the report for
    /// `/offline` is ready. Tells the watchers, and wakes every listener and connection so that it
    /// asks the view again. It does not block.
    fn refresh(&self);

    /// A gate has opened or shut. Tells the watchers, and wakes no other connection, since a gate
    /// may change often. It does not block.
    fn gate_changed(&self);

    /// Blocks until every event loop has begun a poll after this call and has handled what it
    /// found: it has accepted what was queued, and reported each request that it read. Handlers
    /// need not have ended. Returns false if `deadline` came first.
    fn take_turn(&self, deadline: Instant) -> bool;

    /// Whether the server's own liveness checks pass, such as the pool's watchdog.
    fn is_live(&self, now: Instant) -> bool;

    /// Whether every app listener is shared with a successor, which will take over its queue.
    fn shares_listeners(&self) -> bool;

    /// Whether an app listener is still open. This must be cheap.
    fn is_accepting(&self) -> bool;

    /// Whether a connection to an app listener is open, or a handler is still running for one that
    /// has closed. This must be cheap.
    fn has_connections(&self) -> bool;

    /// Lists what is open on the app listeners: an item for each of the app's requests and endless
    /// streams, and one for each connection that has neither. It walks all connections.
    fn work(&self) -> Vec<WorkItem>;

    /// The drain was cut, and `may_start_handler` is already false. Answers each request whose
    /// handler never began (queued, or still being received) with a 503 that says so. Blocks until
    /// those answers are written, or until `deadline`.
    fn refuse_waiting(&self, deadline: Instant);

    /// `must_close_admin` is already true. Waits until `deadline` at most for the admin listener's
    /// last answers, then closes every listener and connection and ends the threads.
    fn close(&self, deadline: Instant);
}

/// One thing that is open on a server.
#[derive(Clone, Debug)]
pub(crate) struct WorkItem {
    pub kind: WorkKind,
    /// The method and the route's pattern, such as `GET /orders/{id}`. It is empty if there is no
    /// request, or if its head is not whole yet.
    pub label: String,
    /// When the request arrived, or when the connection became idle.
    pub since: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WorkKind {
    /// A handler is running, whether or not its client is still there.
    Running,
    /// A whole request waits for a worker.
    Queued,
    /// A part of a request has come.
    Receiving,
    /// A response with an end has not been acknowledged to its last byte.
    Sending,
    /// An event stream or a WebSocket of the app. It is never counted as lost.
    EndlessStream,
    /// A connection that is between requests, is closing with everything delivered, or only
    /// carries a probe or a readiness watch.
    Idle,
}

impl WorkKind {
    /// Whether this is a request that would be lost if the process exited now.
    pub fn is_request(self) -> bool {
        !matches!(self, Self::EndlessStream | Self::Idle)
    }
}
