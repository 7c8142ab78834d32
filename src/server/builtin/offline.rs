//! `/offline`: a PreStop hook starts the drain, and waits for it.

use std::sync::Arc;
use std::time::Instant;

use http::{Method, StatusCode};

use super::answer::BuiltinAnswer;
use super::caller;
use crate::app::{Rejection, Request};
use crate::config::Secret;
use crate::lifecycle::{Cause, Lifecycle};
use crate::server::warnings::Warnings;

pub(super) struct Offline {
    pub life: Lifecycle,
    pub token: Option<Secret>,
    pub warnings: Arc<Warnings>,
}

impl Offline {
    pub fn answer(&self, request: &Request, now: Instant) -> BuiltinAnswer {
        if !matches!(*request.method(), Method::GET | Method::POST) {
            return BuiltinAnswer::method_not_allowed("GET, POST");
        }
        let cause = if caller::is_browser(request) || caller::is_proxied(request) {
            "/offline takes no call from a browser or through a proxy"
        } else if !caller::is_trusted(request, self.token.as_ref()) {
            "/offline takes a call from another host only with LAMEDUCK_TOKEN as a bearer token"
        } else {
            self.life.drain_because(Cause::Offline);
            return BuiltinAnswer::AfterDrain;
        };
        // The kubelet ignores the status of its hook, so only the log can tell.
        let peer = request.peer_addr().map_or("a Unix socket".into(), |it| it.ip().to_string());
        self.warnings.warn(cause, format_args!("403 to {peer}"), now);
        BuiltinAnswer::Now(Rejection::new(StatusCode::FORBIDDEN, cause).response())
    }
}
