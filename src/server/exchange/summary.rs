//! What the drain, the metrics and `/requests` are told of an exchange.

use std::net::SocketAddr;
use std::time::Instant;

use http::Method;

use super::state::{Exchange, Stage};
use crate::app::{EndpointId, Peer};
use crate::lifecycle::WorkKind;
use crate::os::DeliveryCheck;
use crate::runtime::Ticket;

/// One thing that is open on a connection. It holds no query and no header.
pub(in crate::server) struct Summary {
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
    /// For a connection that has no exchange.
    pub fn without_request(kind: WorkKind, since: Instant, peer: Option<SocketAddr>) -> Self {
        Self { kind, method: None, endpoint: None, since, peer, ticket: None, delivery: None }
    }
}

impl Exchange {
    pub fn summary(&self) -> Summary {
        let kind = match (&self.stage, self.schedule) {
            (Stage::Ended, _) | (Stage::Handling(_), _) => WorkKind::Running,
            (_, Some(schedule)) if schedule.is_readiness_watch() => WorkKind::Idle,
            (_, Some(_)) => WorkKind::EndlessStream,
            (Stage::Receiving, _) => WorkKind::Receiving,
            (Stage::AwaitingRoutes { .. } | Stage::AwaitingPlace(_), _) => WorkKind::Queued,
            (Stage::AwaitingReport, _) => WorkKind::Idle,
            (Stage::Answered(_) | Stage::Sending(_), _) => WorkKind::Sending,
        };
        Summary {
            kind,
            method: self.method.clone(),
            endpoint: self.endpoint,
            since: self.arrived,
            peer: self.client.addr(),
            ticket: self.ticket,
            delivery: None,
        }
    }
}
