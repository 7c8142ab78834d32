//! What the drain, the metrics and `/requests` are told of a connection's work.

use std::net::SocketAddr;
use std::time::Instant;

use http::Method;

use crate::app::EndpointId;
use crate::lifecycle::WorkKind;
use crate::os::DeliveryCheck;
use crate::runtime::Ticket;

/// One thing that is open on a connection. It holds no query and no header.
pub(crate) struct Summary {
    pub kind: WorkKind,
    pub method: Option<Method>,
    pub endpoint: Option<EndpointId>,
    pub since: Instant,
    pub peer: Option<SocketAddr>,
    /// If this is set, a request that counts as running may in fact still be in the queue.
    pub ticket: Option<Ticket>,
    /// If this is set, a connection that counts as idle may in fact have a response in the kernel.
    pub delivery: Option<DeliveryCheck>,
}

impl Summary {
    pub(super) fn new(kind: WorkKind, since: Instant, peer: Option<SocketAddr>) -> Self {
        Self { kind, method: None, endpoint: None, since, peer, ticket: None, delivery: None }
    }
}
