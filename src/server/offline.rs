//! `/offline`: a PreStop hook starts the drain, and waits for it.

use std::sync::Arc;
use std::time::Instant;

use http::{Method, StatusCode};

use super::builtins::method_not_allowed;
use super::caller;
use crate::app::{Rejection, Request, Response};
use crate::config::Secret;
use crate::connection::{Builtin, Warnings};
use crate::lifecycle::{Cause, Lifecycle};

pub(super) struct Offline {
    pub life: Lifecycle,
    pub token: Option<Secret>,
    pub warnings: Arc<Warnings>,
}

impl Offline {
    pub fn answer(&self, request: &Request, now: Instant) -> Builtin {
        if !matches!(*request.method(), Method::GET | Method::POST) {
            return method_not_allowed("GET, POST");
        }
        let cause = if caller::is_browser(request) || caller::is_proxied(request) {
            "/offline takes no call from a browser or through a proxy"
        } else if !caller::is_trusted(request, self.token.as_ref()) {
            "/offline takes a call from another host only with LAMEDUCK_TOKEN as a bearer token"
        } else {
            self.life.drain_because(Cause::Offline);
            let life = self.life.clone();
            let report =
                move || life.finished().map(|report| Response::text(format!("{report}\n")));
            return Builtin::Later(Box::new(report));
        };
        // The kubelet ignores the status of its hook, so only the log can tell.
        let peer = request.peer_addr().map_or("a Unix socket".into(), |it| it.ip().to_string());
        self.warnings.warn(cause, format_args!("403 to {peer}"), now);
        Builtin::Now(Rejection::new(StatusCode::FORBIDDEN, cause).response())
    }
}
