//! The parts of a connection that stay the same from one protocol to the next.

use std::sync::Arc;
use std::time::Instant;

use super::peer_check::PeerCheck;
use crate::app::Peer;
use crate::http1::Pace;
use crate::lifecycle::WorkKind;
use crate::os::Transport;
use crate::server::admission::Charge;
use crate::server::client::Client;
use crate::server::context::Context;
use crate::server::exchange::{ConnectionRoom, Exchange, StreamSchedule, Summary};
use crate::server::job::Turn;

pub(in crate::server) struct ConnectionParts {
    pub transport: Transport,
    pub client: Arc<Client>,
    /// What the connection's own buffers are charged.
    pub(super) charge: Charge,
    /// What the buffers of TLS are charged.
    #[cfg(feature = "tls")]
    tls_charge: Charge,
    /// Exchanges whose responses are over, and of which a job is still running.
    #[expect(clippy::vec_box, reason = "an exchange is large, and stays in one box for life")]
    pub ended: Vec<Box<Exchange>>,
    /// If the connection was let in over the limit: how many connections there was room for.
    surplus_over: Option<usize>,
    /// When the connection reaches `MAX_CONNECTION_AGE`.
    retires_at: Option<Instant>,
    /// The client's progress, while the server waits for it to read.
    delivery_pace: Option<Pace>,
    /// Set once the connection carries an endless stream, until it closes.
    pub(super) endless: Option<Box<EndlessStream>>,
}

pub(super) struct EndlessStream {
    schedule: StreamSchedule,
    peer_check: PeerCheck,
}

impl ConnectionParts {
    pub fn new(
        transport: Transport,
        client: Arc<Client>,
        surplus_over: Option<usize>,
        retires_at: Option<Instant>,
    ) -> Self {
        Self {
            transport,
            client,
            charge: Charge::default(),
            #[cfg(feature = "tls")]
            tls_charge: Charge::default(),
            ended: Vec::new(),
            surplus_over,
            retires_at,
            delivery_pace: None,
            endless: None,
        }
    }

    /// Whether the connection was let in over the limit. It serves one request at most.
    pub(super) fn is_surplus(&self) -> bool {
        self.surplus_over.is_some()
    }

    /// Charges the connection for `buffered` bytes, and says whether it can take a request.
    pub(super) fn room_for_request(
        &mut self,
        buffered: usize,
        context: &Context,
    ) -> ConnectionRoom {
        if !self.try_charge(buffered, context) {
            ConnectionRoom::NoMemory
        } else if self.surplus_over.is_some_and(|room| context.admission.connections.open() > room)
        {
            ConnectionRoom::OnlyForProbes
        } else {
            ConnectionRoom::Enough
        }
    }

    pub(super) fn try_charge(&mut self, buffered: usize, context: &Context) -> bool {
        context.app.budget.try_charge(&mut self.charge, buffered)
    }

    /// Charges what TLS holds at the end of a turn. Returns false if that does not fit and the
    /// connection `may_close`. Otherwise the bytes belong to work that has begun, and have to be held.
    #[cfg(feature = "tls")]
    pub fn charge_tls(
        &mut self,
        bytes: usize,
        may_close: bool,
        context: &Context,
        now: Instant,
    ) -> bool {
        let (budget, warnings) = (&context.app.budget, &context.app.warnings);
        if !may_close {
            budget.force_charge(&mut self.tls_charge, bytes);
        } else if !budget.try_charge(&mut self.tls_charge, bytes) {
            warnings.warn("no room for a TLS record; see LAMEDUCK_MAX_BUFFERED", &self.client, now);
            return false;
        }
        true
    }

    /// Whether the client should be told to open a new connection for its next request.
    pub(super) fn is_retiring(&self, context: &Context, now: Instant) -> bool {
        context.app.shutdown.must_close_after_response()
            || self.retires_at.is_some_and(|at| now >= at)
    }

    /// Ends an exchange, and keeps it if a job of it is still running.
    pub(super) fn end_exchange(
        &mut self,
        mut exchange: Box<Exchange>,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) {
        exchange.end(context, turn);
        if exchange.poll_ended(context, turn) {
            exchange.recycle();
        } else {
            self.ended.push(exchange);
        }
    }

    /// When to give up on a client that has bytes to take. If that is now, it aborts the transport and
    /// returns `None`.
    pub(super) fn await_delivery(&mut self, context: &Context, now: Instant) -> Option<Instant> {
        let delivered = self.transport.delivered();
        let pace = self.delivery_pace.get_or_insert(Pace::new(delivered, now));
        let deadline = pace.deadline(delivered, context.admission.timeouts.stall, now);
        if deadline.is_none() {
            self.give_up_on_client(context, now);
        }
        deadline
    }

    /// Says that the kernel has taken everything, so the next wait for the client starts afresh.
    pub(super) fn reset_delivery_pace(&mut self) {
        self.delivery_pace = None;
    }

    pub(super) fn give_up_on_client(&mut self, context: &Context, now: Instant) {
        context.app.warnings.warn("a client has stopped reading its response", &self.client, now);
        self.transport.abort();
    }

    /// Says that the connection carries an endless stream, and nothing after it.
    pub(super) fn begin_endless_stream(&mut self, schedule: StreamSchedule, now: Instant) {
        self.endless = Some(Box::new(EndlessStream { schedule, peer_check: PeerCheck::new(now) }));
    }

    /// Aborts an endless stream whose client is dead, or has not taken its end in time. Otherwise it
    /// returns when to look again.
    pub fn check_endless_stream(&mut self, context: &Context, now: Instant) -> Option<Instant> {
        let stream = self.endless.as_mut()?;
        let gives_up_at = stream.schedule.gives_up_at(&context.app, now);
        if gives_up_at.is_some_and(|at| now >= at) {
            self.transport.abort();
            return None;
        }
        let timeout = context.admission.timeouts.stall;
        let Some(next_look) = stream.peer_check.poll(&self.transport, timeout, now) else {
            self.give_up_on_client(context, now);
            return None;
        };
        let ends_at = stream.schedule.ends_at(&context.app, now).filter(|&at| now < at);
        [ends_at, gives_up_at, Some(next_look)].into_iter().flatten().min()
    }

    /// Describes a connection that has no exchange. A small response ends its exchange as soon as it is
    /// buffered, and may then stay in the buffer or in the kernel.
    pub(super) fn summary_between_requests(&self, has_output: bool, since: Instant) -> Summary {
        let kind = match &self.endless {
            Some(stream) if !stream.schedule.is_readiness_watch() => WorkKind::EndlessStream,
            None if has_output => WorkKind::Sending,
            _ => WorkKind::Idle,
        };
        let may_be_sending = kind == WorkKind::Idle && self.endless.is_none();
        let delivery = may_be_sending.then(|| self.transport.delivery_check());
        Summary { delivery, ..Summary::without_request(kind, since, self.client.addr()) }
    }
}
