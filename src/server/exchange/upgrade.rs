//! An exchange whose response has opened a WebSocket. It lasts as long as the socket, and keeps its
//! places in the route's limits. A server may hold very many sockets, so only a small part of the
//! exchange is kept while one is open.

use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use http::Method;

use super::inbox::Inbox;
use super::state::Exchange;
use super::stream_schedule::StreamSchedule;
use super::summary::Summary;
use crate::app::websocket::{Accepted, Sender};
use crate::app::{Body, EndCallbacks, EndpointId, Feed, Peer, Response};
use crate::lifecycle::WorkKind;
use crate::proto::websocket::Connection;
use crate::server::admission::RoutePlace;
use crate::server::client::Client;
use crate::server::context::Context;
use crate::server::job::{Outcome, Turn};

/// What the protocol needs in order to run a socket.
pub(in crate::server) struct Upgraded {
    pub exchange: SocketExchange,
    pub inbox: Box<Inbox>,
    pub feed: Feed,
    pub sender: Sender,
    pub waker: Waker,
    pub schedule: StreamSchedule,
}

/// What is kept of an exchange while its socket is open.
pub(in crate::server) struct SocketExchange {
    arrived: Instant,
    endpoint: Option<EndpointId>,
    route_places: Vec<RoutePlace>,
    callbacks: Option<Box<EndCallbacks>>,
}

impl Exchange {
    /// Takes a response that `is_upgrade` back after its head has been written. `unread` is what the
    /// client sent behind its request.
    pub fn upgrade(
        mut self: Box<Self>,
        mut response: Response,
        unread: &[u8],
        context: &Context,
        turn: &Turn<'_>,
    ) -> Upgraded {
        let callbacks = response.take_end_callbacks();
        let Body::WebSocket(accepted) = response.body else { unreachable!("it is an upgrade") };
        let Accepted { callback, feed } = *accepted;
        context.admission.subscribers.add(&feed);
        self.report_end_of_traffic(context, turn.now());

        let Self { id, arrived, endpoint, .. } = *self;
        let route_places = std::mem::take(&mut self.route_places);
        self.recycle();
        let route = context.app.routes.get().zip(endpoint);
        let limit = route.and_then(|(routes, endpoint)| routes.limits(endpoint).body);
        let socket = Connection::new(limit.unwrap_or(context.app.max_body), unread);
        Upgraded {
            exchange: SocketExchange { arrived, endpoint, route_places, callbacks },
            sender: callback.sender().clone(),
            inbox: Inbox::new(id, socket, callback),
            feed,
            waker: turn.waker(),
            schedule: StreamSchedule::spread_out(context),
        }
    }

    /// Returns true once the callback of a closed socket has had its last event, or if there is none.
    pub(super) fn poll_inbox(&mut self, context: &Context, turn: &mut Turn<'_>) -> bool {
        let Some(inbox) = &mut self.inbox else { return true };
        if let Some(Outcome::CalledBack(job)) = self.outcome.take() {
            inbox.job_ended(job);
        }
        inbox.decode_rest();
        inbox.force_charge(context);
        inbox.start_callback(context, turn);
        self.inbox.take_if(|inbox| inbox.is_idle()).is_some()
    }
}

impl SocketExchange {
    pub fn summary(&self, client: &Client) -> Summary {
        Summary {
            method: Some(Method::GET),
            endpoint: self.endpoint,
            ..Summary::without_request(WorkKind::EndlessStream, self.arrived, client.addr())
        }
    }

    /// Makes the exchange whole again for its `end`, with the inbox of the socket that has closed.
    pub fn restore(
        self,
        inbox: Box<Inbox>,
        client: &Arc<Client>,
        context: &mut Context,
    ) -> Box<Exchange> {
        let mut exchange = Exchange::new(client.clone(), context, self.arrived);
        exchange.id = inbox.exchange;
        exchange.method = Some(Method::GET);
        exchange.endpoint = self.endpoint;
        exchange.route_places = self.route_places;
        exchange.callbacks = self.callbacks;
        exchange.inbox = Some(inbox);
        exchange.mark_complete();
        exchange
    }
}
