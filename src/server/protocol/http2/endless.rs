//! What endless streams ask of the connection that they share with other streams.

use std::time::Instant;

use crate::server::context::Context;
use crate::server::exchange::StreamSchedule;
use crate::server::protocol::parts::ConnectionParts;
use crate::server::protocol::peer_check::PeerCheck;

#[derive(Default)]
pub(super) struct EndlessStreams {
    /// Set while an endless stream is open.
    peer_check: Option<PeerCheck>,
    /// The client may have yet to acknowledge an ordinary response.
    owes_response: bool,
    /// The schedule of the last stream that a shutdown has ended.
    last_ended: Option<StreamSchedule>,
}

impl EndlessStreams {
    /// Notes the end of a stream, which has a schedule if it was endless.
    pub fn stream_ended(
        &mut self,
        schedule: Option<StreamSchedule>,
        context: &Context,
        now: Instant,
    ) {
        let Some(mut schedule) = schedule else {
            self.owes_response = true;
            return;
        };
        if schedule.ends_at(&context.app, now).is_some_and(|at| at <= now) {
            self.last_ended = Some(schedule);
        }
    }

    /// Aborts the transport if the client is dead. Otherwise it returns when to look again.
    pub fn check_peer(
        &mut self,
        any_is_open: bool,
        parts: &mut ConnectionParts,
        context: &Context,
        now: Instant,
    ) -> Option<Instant> {
        if !any_is_open {
            self.peer_check = None;
            return None;
        }
        if self.owes_response && parts.transport.undelivered() == 0 {
            self.owes_response = false;
        }
        let check = self.peer_check.get_or_insert(PeerCheck::new(now));
        let next = check.poll(&parts.transport, context.admission.timeouts.stall, now);
        if next.is_none() {
            parts.give_up_on_client(context, now);
        }
        next
    }

    /// Call this when no stream is left. If all that the client has yet to take belongs to endless
    /// streams, the connection ends by their schedule: it holds up no drain, and is no loss.
    pub fn hand_over_schedule(&mut self, parts: &mut ConnectionParts, now: Instant) {
        if let Some(schedule) = self.last_ended.take().filter(|_| !self.owes_response) {
            parts.begin_endless_stream(schedule, now);
        }
    }
}
