//! What the client of any protocol reports when nothing failed.

use crate::record::Persistence;

#[derive(Debug, Clone, Copy)]
pub enum Reply {
    /// A whole answer came. A WebSocket message has no status.
    Answered { status: Option<u16>, persistence: Persistence },
    /// The server was closing the connection in the proper way, and did not take the request.
    /// A client sends it again on a new connection.
    NotProcessed,
}

/// What has become of a connection on which no request is under way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IdleState {
    Open,
    /// The server sent GOAWAY or a Close frame.
    ClosedWithNotice,
    ClosedWithoutNotice,
}
