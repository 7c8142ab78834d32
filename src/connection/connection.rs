//! One connection, as its event loop sees it: a link to the client, and the protocol that is spoken on it.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::client::Client;
use super::context::{Context, Link, Workspace};
use super::count::ConnectionSlot;
use super::http1::{Http1, Idle};
use super::job::{Job, JobId, Outcome};
use super::protocol::{Protocol, Step};
use super::site::Site;
use super::summary::Summary;
use super::timers::Timer;
use crate::app::drop_catching_panic;
use crate::logging;
use crate::os::{Accepted, Readiness, Transport};
use crate::runtime::{Next, Task, Turn};
use crate::sync::catch_panic;

/// The most steps that one connection takes before the others get their turns.
const STEPS_PER_TURN: usize = 64;

pub(crate) struct Connection {
    speaking: Speaking,
    link: Link,
    /// This comes last, so that the socket is closed before the connection stops counting.
    slot: ConnectionSlot,
}

pub(super) enum Speaking {
    Http1(Box<Http1>),
    /// HTTP/1, between two turns in which it waits for a request.
    Idle(Idle),
    Other(Box<dyn Protocol>),
    /// The connection has closed, and only waits for its leftovers.
    Nothing,
}

impl Connection {
    /// Counts a socket that a listener has given. `position` is in `0.0..1.0`, and differs between
    /// connections that come together. `surplus_over` is set if there was room for only so many.
    pub fn new(
        Accepted { socket, peer, past }: Accepted,
        position: f32,
        surplus_over: Option<usize>,
        site: &Arc<Site>,
        now: Instant,
    ) -> Self {
        let client = Arc::new(Client::new(peer, Arc::downgrade(&socket), site.clone()));
        let ago = |time| now.checked_sub(time).unwrap_or(now);
        let opened = past.as_ref().map_or(now, |past| ago(past.age));
        let mut link = Link::new(Transport::new(socket), client, position, surplus_over, opened);
        let speaking = match (&site.protocols.handshake, past) {
            (Some(handshake), _) => Speaking::Other(handshake()),
            (None, None) => Speaking::Idle(Idle::default()),
            (None, Some(past)) => {
                // One that brings a request must not look idle, or it could be closed to make room.
                if past.unparsed.is_empty() {
                    link.timers.resume(Timer::Idle, ago(past.idle));
                }
                Speaking::Http1(Http1::resume(&past))
            }
        };
        Self { speaking, link, slot: site.connections.add_connection() }
    }

    /// The event loop that is to serve it.
    pub fn loop_index(&self) -> usize {
        self.slot.loop_index
    }

    /// Lists what is open on this connection.
    pub fn list_work(&self, list: &mut Vec<Summary>) {
        if let Some(protocol) = self.speaking.protocol() {
            protocol.list_work(&self.link, list);
        } else if self.speaking.is_open() {
            list.push(Idle::summary(&self.link));
        }
        list.extend(self.link.leftovers.iter().map(|leftover| leftover.summary(&self.link)));
    }

    /// From when it may be closed to make room, if that would cut no request and no response.
    pub fn evictable_since(&self) -> Option<Instant> {
        self.speaking.evictable_since(&self.link)
    }

    /// Asks the kernel whether closing it would lose a request, or the end of a response. A client that
    /// has left that end untaken for the stall timeout has no more claim to it.
    pub fn has_bytes_in_transit(&self, now: Instant) -> bool {
        let Link { transport, client, .. } = &self.link;
        let stall = client.site().limits.timeouts.stall;
        let has_stalled = self.evictable_since().is_some_and(|since| now >= since + stall);
        transport.has_unread_input()
            || (!has_stalled && transport.delivery_check().has_undelivered_data())
    }
}

impl Task for Connection {
    type Job = (JobId, Job);
    type Output = (JobId, Outcome);
    type Shared = Site;
    type Local = Workspace;

    fn descriptor(&self) -> Option<RawFd> {
        self.speaking.is_open().then(|| self.link.transport.descriptor())
    }

    fn shared_descriptor(&self) -> Option<RawFd> {
        self.link.transport.is_handed_over().then(|| self.link.transport.descriptor())
    }

    fn record(&mut self, readiness: Readiness) {
        self.link.transport.record(readiness);
        if readiness.failed {
            self.link.client.mark_unreachable();
        } else if readiness.read_closed {
            self.link.client.mark_closed();
        }
    }

    /// A panic, be it the server's, a dependency's or in a user's `Drop`, closes only this connection.
    #[inline]
    fn advance(
        &mut self,
        mut outcome: Option<(JobId, Outcome)>,
        workspace: &mut Workspace,
        turn: &mut Turn<'_, Self>,
    ) -> Next {
        let (speaking, context) =
            (&mut self.speaking, &mut Context::new(&mut self.link, workspace, turn));
        catch_panic(|| speaking.take_turn(&mut outcome, context)).unwrap_or_else(|panic| {
            logging::error!("a connection was closed, as its turn {}", panic.escape_debug());
            context.transport().abort();
            drop_catching_panic("the outcome of a job", outcome);
            // After a second panic there is nothing left that could wait for a job.
            catch_panic(|| speaking.take_turn(&mut None, context)).unwrap_or(Next::Close)
        })
    }

    fn deadline(&self) -> Option<Instant> {
        self.link.timers.next_deadline()
    }

    fn run((id, job): (JobId, Job), site: &Site, waited: Duration) -> (JobId, Outcome) {
        (id, job.run(site, waited))
    }

    fn refuse((id, job): (JobId, Job)) -> (JobId, Outcome) {
        (id, job.refuse())
    }
}

impl Speaking {
    fn protocol(&self) -> Option<&dyn Protocol> {
        match self {
            Self::Http1(http1) => Some(&**http1),
            Self::Other(protocol) => Some(&**protocol),
            Self::Idle(_) | Self::Nothing => None,
        }
    }

    fn is_open(&self) -> bool {
        !matches!(self, Self::Nothing)
    }

    fn evictable_since(&self, link: &Link) -> Option<Instant> {
        let since = match self {
            Self::Idle(_) => Idle::evictable_since(link),
            _ => self.protocol()?.evictable_since(link),
        };
        since.filter(|_| link.leftovers.is_empty())
    }

    fn take_turn(&mut self, outcome: &mut Option<(JobId, Outcome)>, context: &mut Context) -> Next {
        if context.leftovers() > 0 {
            advance_leftovers(outcome, context);
        }
        if let Some((id, outcome)) = outcome.take() {
            match self {
                Self::Http1(http1) => http1.deliver(id, outcome, context),
                Self::Other(protocol) => protocol.deliver(id, outcome, context),
                Self::Idle(_) | Self::Nothing => {}
            }
        }
        let mut next = self.take_steps(context);
        if next == Next::Wait && !self.has_room_for_layer(context) {
            context.warn("no room for a TLS record; see LAMEDUCK_MAX_BUFFERED", "");
            next = Next::Close;
        }
        if next == Next::Close {
            next = self.close(context);
        }

        let held = self.protocol().map_or(0, Protocol::memory) + context.link.memory();
        context.site.budget.report(&mut context.link.charge, held);
        if next == Next::Wait && !context.has_inline_job() {
            context.link.timers.begin_wait();
            self.rest_if_idle(context);
        }
        next
    }

    #[inline]
    fn rest_if_idle(&mut self, context: &mut Context) {
        if let Self::Http1(http1) = self
            && let Some(idle) = http1.as_idle()
            && let Self::Http1(http1) = std::mem::replace(self, Self::Idle(idle))
        {
            context.spares().keep_http1(http1);
        }
    }

    #[inline]
    fn take_steps(&mut self, context: &mut Context) -> Next {
        for _ in 0..STEPS_PER_TURN {
            if context.is_subscription_overdue() {
                context.transport().abort();
            }
            if let Self::Idle(idle) = *self {
                *self = Self::Http1(idle.wake(context.spares()));
            }
            let step = match self {
                _ if context.link.transport.is_broken() => return Next::Close,
                _ if context.has_inline_job() => return Next::Wait,
                Self::Http1(http1) => http1.step(context),
                Self::Other(protocol) => protocol.step(context),
                Self::Idle(_) | Self::Nothing => return Next::Close,
            };
            if let Some(successor) = context.take_successor() {
                self.replace(successor, context);
            } else if let Step::Break(next) = step {
                return if context.link.transport.is_broken() { Next::Close } else { next };
            }
        }
        Next::Yield
    }

    /// A layer holds a part of a record until the rest comes. Between requests, that has to fit in the budget.
    #[inline]
    fn has_room_for_layer(&self, context: &mut Context) -> bool {
        context.link.transport.memory() == 0
            || self.evictable_since(context.link).is_none()
            || context.may_hold(self.protocol().map_or(0, Protocol::memory))
    }

    fn replace(&mut self, successor: Self, context: &mut Context) {
        context.link.timers.stop_all();
        match std::mem::replace(self, successor) {
            Self::Http1(http1) => http1.end(context),
            Self::Other(protocol) => protocol.end(context),
            Self::Idle(_) | Self::Nothing => {}
        }
    }

    /// Ends the protocol. The connection stays until its leftovers are done.
    fn close(&mut self, context: &mut Context) -> Next {
        let was_open = self.is_open();
        context.client().mark_unreachable();
        context.set_subscription(None);
        self.replace(Self::Nothing, context);
        if context.leftovers() == 0 {
            return Next::Close;
        }
        // The socket stays open until then, and the client must not wait for that.
        if was_open && !context.transport().resets_on_close() {
            context.transport().close_write();
        }
        Next::Wait
    }
}

/// Moves each leftover on, and takes `outcome` if it is for one of them.
fn advance_leftovers(outcome: &mut Option<(JobId, Outcome)>, context: &mut Context) {
    for leftover in std::mem::take(&mut context.link.leftovers) {
        let own = outcome.take_if(|(id, _)| *id == leftover.id()).map(|(_, outcome)| outcome);
        let unfinished = leftover.advance(own, context);
        context.link.leftovers.extend(unfinished);
    }
}

/// A connection is also dropped to make room, and when the server stops under running handlers.
impl Drop for Connection {
    fn drop(&mut self) {
        let Link { client, charge, .. } = &mut self.link;
        client.mark_unreachable();
        client.site().budget.report(charge, 0);
        // One that is closed between requests has been sent everything.
        if self.evictable_since().is_some() {
            let (speaking, transport) = (&mut self.speaking, &mut self.link.transport);
            let _ = catch_panic(|| {
                if let Speaking::Other(protocol) = speaking {
                    protocol.say_goodbye(transport);
                }
                transport.close_layer();
            });
        }
        let speaking = std::mem::replace(&mut self.speaking, Speaking::Nothing);
        drop_catching_panic("a connection", (speaking, std::mem::take(&mut self.link.leftovers)));
    }
}
