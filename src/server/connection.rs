//! One connection, as its event loop sees it: a transport, and the protocol that is spoken on it.

use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use socket2::Socket;

use super::admission::ConnectionSlot;
use super::app::App;
use super::client::Client;
use super::context::Context;
use super::exchange::Summary;
use super::job::{Job, JobOutput, Turn, TurnEnd};
use super::protocol::{ConnectionParts, Protocol, Stop};
use crate::logging;
use crate::os::{Readiness, Transport};
use crate::runtime::{Next, Task};
use crate::sync::catch_panic;

/// The most steps that one connection takes before the others get their turns.
const STEPS_PER_TURN: usize = 64;

pub(super) struct Connection {
    /// `None` once the connection is closed, and only waits for its jobs to end. Until they have, it
    /// counts against the limit and holds up a drain.
    protocol: Option<Protocol>,
    parts: ConnectionParts,
    deadline: Option<Instant>,
    /// This comes last, so that the socket is closed before the connection stops counting.
    _slot: ConnectionSlot,
}

/// A socket that a listener has given, and the limits under which it is admitted.
pub(super) struct NewConnection {
    pub socket: Socket,
    pub peer: Option<SocketAddr>,
    pub slot: ConnectionSlot,
    /// If it is over the limit: how many connections there is room for.
    pub surplus_over: Option<usize>,
    pub retires_at: Option<Instant>,
}

impl Connection {
    pub fn new(new: NewConnection, app: &Arc<App>) -> Self {
        let transport = Transport::new(new.socket, new.peer.is_some());
        let client = Arc::new(Client::new(new.peer, transport.socket_handle(), app.clone()));
        let parts = ConnectionParts::new(transport, client, new.surplus_over, new.retires_at);
        Self { protocol: Some(Protocol::new(app)), parts, deadline: None, _slot: new.slot }
    }

    /// Lists what is open on this connection.
    pub fn summarize(&self, list: &mut Vec<Summary>) {
        if let Some(protocol) = &self.protocol {
            protocol.summarize(&self.parts, list);
        }
        list.extend(self.parts.ended.iter().map(|exchange| exchange.summary()));
    }

    /// From when it may be closed to make room, if that would cut no request and no response.
    pub fn evictable_since(&self) -> Option<Instant> {
        self.protocol.as_ref()?.evictable_since().filter(|_| self.parts.ended.is_empty())
    }

    pub fn has_unread_input(&self) -> bool {
        self.parts.transport.has_unread_input()
    }

    /// Charges what TLS holds after a turn, and returns how that turn ends.
    #[cfg(feature = "tls")]
    fn charge_tls(&mut self, end: TurnEnd, context: &Context, now: Instant) -> TurnEnd {
        let Some(bytes) = self.parts.transport.tls_buffered() else { return end };
        let may_close = end != TurnEnd::Yield && self.evictable_since().is_some();
        if self.parts.charge_tls(bytes, may_close, context, now) { end } else { TurnEnd::Close }
    }

    fn drive_protocol(&mut self, context: &mut Context, turn: &mut Turn<'_>) -> TurnEnd {
        let Self { protocol: Some(protocol), parts, .. } = self else { return TurnEnd::Close };
        for _ in 0..STEPS_PER_TURN {
            let next_check = parts.check_endless_stream(context, turn.now());
            if parts.transport.is_broken() {
                return TurnEnd::Close;
            }
            match protocol
                .step(parts, context, turn)
                .map_break(|stop| stop.no_later_than(next_check))
            {
                ControlFlow::Continue(()) => {}
                ControlFlow::Break(Stop::EndTurn(_)) if parts.transport.is_broken() => {
                    return TurnEnd::Close;
                }
                ControlFlow::Break(Stop::EndTurn(end)) => return end,
                ControlFlow::Break(Stop::Switch(transition)) => {
                    protocol.abandon(parts, context, turn);
                    *protocol = Protocol::after(transition, parts, turn.now());
                }
            }
        }
        TurnEnd::Yield
    }
}

impl Task for Connection {
    type Job = Job;
    type Output = JobOutput;
    type Shared = App;
    type Local = Context;

    fn descriptor(&self) -> Option<RawFd> {
        self.protocol.as_ref().map(|_| self.parts.transport.descriptor())
    }

    fn record(&mut self, readiness: Readiness) {
        self.parts.transport.record(readiness);
        if readiness.failed {
            self.parts.client.mark_unreachable();
        } else if readiness.read_closed {
            self.parts.client.mark_closed();
        }
    }

    fn advance(
        &mut self,
        output: Option<JobOutput>,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) -> Next {
        if let Some(output) = output {
            self.deliver(output);
        }
        match self.take_guarded_turn(context, turn) {
            TurnEnd::Wait(deadline) => {
                self.deadline = deadline;
                Next::Wait
            }
            TurnEnd::Yield => Next::Yield,
            TurnEnd::Close => Next::Close,
        }
    }

    fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    fn run(job: Job, app: &App, waited: Duration) -> JobOutput {
        job.run(app, waited)
    }

    fn refuse(job: Job) -> JobOutput {
        job.refuse()
    }
}

impl Connection {
    fn deliver(&mut self, JobOutput { exchange: id, outcome }: JobOutput) {
        #[cfg(feature = "websocket")]
        if let Some(Protocol::WebSocket(driver)) = &mut self.protocol {
            return driver.deliver(outcome);
        }
        let open = self.protocol.as_mut().and_then(|protocol| protocol.exchange(id));
        let mut ended = self.parts.ended.iter_mut().map(Box::as_mut);
        if let Some(exchange) = open.or_else(|| ended.find(|exchange| exchange.id() == id)) {
            exchange.deliver(outcome);
        }
    }

    fn take_guarded_turn(&mut self, context: &mut Context, turn: &mut Turn<'_>) -> TurnEnd {
        catch_panic(|| self.take_turn(context, turn)).unwrap_or_else(|panic| {
            logging::error!("a connection was closed, as its turn {}", panic.escape_debug());
            self.parts.transport.abort();
            // A second panic leaves nothing in which a job's output could be awaited.
            catch_panic(|| self.close(context, turn)).unwrap_or(TurnEnd::Close)
        })
    }

    fn take_turn(&mut self, context: &mut Context, turn: &mut Turn<'_>) -> TurnEnd {
        self.parts.ended.retain_mut(|exchange| !exchange.poll_ended(context, turn));
        let end = self.drive_protocol(context, turn);
        #[cfg(feature = "tls")]
        let end = self.charge_tls(end, context, turn.now());
        if end == TurnEnd::Close { self.close(context, turn) } else { end }
    }

    fn close(&mut self, context: &mut Context, turn: &mut Turn<'_>) -> TurnEnd {
        if let Some(mut protocol) = self.protocol.take() {
            self.parts.client.mark_unreachable();
            protocol.abandon(&mut self.parts, context, turn);
            // The socket stays open until the jobs have ended, and the client must not wait for that.
            if !self.parts.ended.is_empty() && !self.parts.transport.resets_on_close() {
                self.parts.transport.close_write();
            }
        }
        if self.parts.ended.is_empty() { TurnEnd::Close } else { TurnEnd::Wait(None) }
    }
}

/// A connection is also dropped when the server stops, under handlers that may still be running.
impl Drop for Connection {
    fn drop(&mut self) {
        self.parts.client.mark_unreachable();
        // One that is closed between requests, to make room or by a stop, has been sent everything.
        #[cfg(any(feature = "http2", feature = "tls"))]
        if self.evictable_since().is_some() {
            #[cfg(feature = "http2")]
            if let Some(Protocol::Http2(driver)) = &mut self.protocol {
                driver.send_last_go_away(&mut self.parts.transport);
            }
            self.parts.transport.send_close_notify();
        }
    }
}
