//! What every request goes through, whether or not it has to wait: it is admitted and routed, and the
//! lifecycle and the observer are told of it.

use std::time::{Duration, Instant};

use http::{Method, StatusCode};

use super::client::Client;
use super::context::Context;
use super::rejections::TOO_MANY_CONNECTIONS;
use super::site::Builtin;
use super::summary::Summary;
use crate::app::{EndpointId, Peer, Rejection, Request};
use crate::lifecycle::{Answered, WorkKind};

/// What is known of a request for as long as any of its work goes on.
#[derive(Clone)]
pub(super) struct Arrival {
    pub at: Instant,
    /// `None` if the head could not be read.
    pub method: Option<Method>,
    pub endpoint: Option<EndpointId>,
    /// Whether the lifecycle was told that this request arrived, and has yet to hear of its end.
    is_traffic: bool,
}

/// What is to become of a request.
pub(super) enum Verdict {
    Routed(EndpointId),
    Builtin(Builtin),
    /// The server is starting, and has no routes yet.
    TooEarly,
    Refused(Rejection),
}

impl Arrival {
    /// For a request that is refused before its head is looked at.
    pub fn unread(now: Instant) -> Self {
        Self { at: now, method: None, endpoint: None, is_traffic: false }
    }

    /// It runs no user code, so a probe is answered however busy the workers are.
    #[inline]
    pub fn admit(request: &mut Request, context: &mut Context) -> (Self, Verdict) {
        let (site, now) = (context.site, context.now());
        let mut arrival = Self { method: Some(request.method().clone()), ..Self::unread(now) };
        let builtin = (site.builtins)(request, now);
        if builtin.is_none() && !site.is_admin() {
            context.count_as_traffic();
            arrival.is_traffic = true;
        }
        let verdict = match builtin {
            None | Some(Builtin::Watch(_)) if context.is_only_for_probes() => {
                Verdict::Refused(TOO_MANY_CONNECTIONS)
            }
            Some(builtin) => Verdict::Builtin(builtin),
            None => arrival.route(request, context).map_or(Verdict::TooEarly, Verdict::Routed),
        };
        (arrival, verdict)
    }

    /// Finds the request's endpoint, unless the server is still starting.
    #[inline]
    pub fn route(&mut self, request: &mut Request, context: &Context) -> Option<EndpointId> {
        self.endpoint = Some(context.site.serving_routes()?.find(request));
        self.endpoint
    }

    /// Whether a client may repeat the request without effect (RFC 9110 §9.2.1).
    pub fn is_safe(&self) -> bool {
        self.method.as_ref().is_some_and(Method::is_safe)
    }

    #[inline]
    pub fn record_answer(
        &self,
        status: StatusCode,
        waited: Duration,
        client: &Client,
        context: &Context,
    ) {
        if let Some(observer) = &context.site.observer {
            let Self { endpoint, at: arrived, .. } = *self;
            let answered =
                Answered { endpoint, status, arrived, waited, client_left: client.left() };
            observer.request_answered(context.loop_index(), answered);
        }
    }

    pub fn record_refusal(&self, rejection: Rejection, context: &Context) {
        context.warn(rejection.cause, format_args!("{} to ", rejection.status.as_u16()));
        if let Some(observer) = &context.site.observer {
            observer.request_refused(context.loop_index(), self.endpoint, rejection, self.at);
        }
    }

    /// Tells the lifecycle, once, that the request no longer counts as traffic.
    #[inline]
    pub fn end_traffic(&mut self, context: &Context) {
        if std::mem::take(&mut self.is_traffic) {
            context.site.shutdown.request_ended(self.at, context.now());
        }
    }

    pub fn summary(&self, kind: WorkKind, client: &Client) -> Summary {
        Summary {
            method: self.method.clone(),
            endpoint: self.endpoint,
            ..Summary::new(kind, self.at, client.addr())
        }
    }
}
