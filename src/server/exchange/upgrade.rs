//! An exchange whose response has opened a WebSocket. It lasts as long as the socket, keeps its places
//! in the route's limits, and runs the callback's jobs.

use std::task::Waker;

use super::inbox::Inbox;
use super::state::Exchange;
use super::stream_schedule::StreamSchedule;
use crate::message::websocket::{Accepted, Sender};
use crate::message::{Body, Feed, Response};
use crate::proto::websocket::Connection;
use crate::runtime::JobKind;
use crate::server::context::Context;
use crate::server::job::{Outcome, Turn, Work};

/// What the protocol needs in order to run a socket.
pub(in crate::server) struct Upgraded {
    pub inbox: Inbox,
    pub feed: Feed,
    pub sender: Sender,
    pub waker: Waker,
    pub schedule: StreamSchedule,
}

impl Exchange {
    /// Takes a response that `is_upgrade` back after its head has been written. `unread` is what the
    /// client sent behind its request.
    pub fn upgrade(
        &mut self,
        mut response: Response,
        unread: &[u8],
        context: &Context,
        turn: &Turn<'_>,
    ) -> Upgraded {
        self.callbacks = response.take_end_callbacks();
        let Body::WebSocket(accepted) = response.body else { unreachable!("it is an upgrade") };
        let Accepted { callback, feed } = *accepted;
        context.admission.subscribers.add(&feed);
        let schedule = *self.schedule.insert(StreamSchedule::spread_out(context));
        self.report_end_of_traffic(context, turn.now());
        self.mark_complete();

        let route = context.app.routes.get().zip(self.endpoint);
        let limit = route.and_then(|(routes, endpoint)| routes.limits(endpoint).body);
        let socket = Connection::new(limit.unwrap_or(context.app.max_body), unread);
        let sender = callback.sender().clone();
        Upgraded {
            inbox: Inbox::new(socket, callback),
            feed,
            sender,
            waker: turn.waker(),
            schedule,
        }
    }

    /// Gives the callback back to `inbox` if its job has ended, and returns whether it has.
    pub fn finish_callback(&mut self, inbox: &mut Inbox) -> bool {
        let Some(Outcome::CalledBack(job)) = self.outcome.take() else { return false };
        inbox.job_ended(job);
        true
    }

    /// Starts the callback if it has something to do and may begin.
    pub fn start_callback(&mut self, inbox: &mut Inbox, context: &Context, turn: &mut Turn<'_>) {
        if let Some(job) = inbox.next_job(context, turn) {
            self.spawn(Work::CallBack(job), JobKind::Continuation { may_run_inline: true }, turn);
        }
    }

    /// Takes over the inbox of a socket that has closed. Call it before `end`.
    pub fn adopt_inbox(&mut self, inbox: Inbox) {
        self.inbox = Some(Box::new(inbox));
    }

    /// Returns true once the callback of a closed socket has had its last event, or if there is none.
    pub(super) fn poll_inbox(&mut self, context: &Context, turn: &mut Turn<'_>) -> bool {
        let Some(mut inbox) = self.inbox.take() else { return true };
        self.finish_callback(&mut inbox);
        inbox.decode_rest();
        inbox.force_charge(context);
        self.start_callback(&mut inbox, context, turn);
        self.inbox = Some(inbox).filter(|inbox| !inbox.is_idle());
        self.inbox.is_none()
    }
}
