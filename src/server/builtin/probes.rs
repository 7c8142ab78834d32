//! `/livez`, `/readyz` and `/startupz`, with the bodies that kube-apiserver gives.

use std::time::Instant;

use http::header::{CACHE_CONTROL, RETRY_AFTER};
use http::{HeaderValue, Method, StatusCode};

use super::{Answer, Builtins, not_allowed};
use crate::config::Probe;
use crate::lifecycle::{Check, State};
use crate::message::{Request, Response};
use crate::server::shared::Shared;
use crate::sync::lock;

impl Builtins {
    pub(super) fn probe(&self, probe: Probe, request: &Request, server: &Shared) -> Answer {
        // OPTIONS is what HAProxy checks with unless it is told otherwise.
        if !matches!(*request.method(), Method::GET | Method::HEAD | Method::OPTIONS) {
            return not_allowed("GET, HEAD, OPTIONS");
        }
        let now = Instant::now();
        if probe == Probe::Readiness {
            let agent = request.header("user-agent").unwrap_or_default().as_bytes();
            server.view.readiness_polled(request.peer_addr().map(|peer| peer.ip()), agent, now);
        }
        let mut checks = server.life.checks(probe, server.state(), now);
        checks.extend(self.pool_check(server, now).filter(|_| probe == Probe::Liveness));

        let (mut verbose, mut excluded) = (false, Vec::new());
        for (name, value) in
            form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
        {
            match &*name {
                "watch" if probe == Probe::Readiness && request.method() == Method::GET => {
                    return Answer::Watch;
                }
                "verbose" => verbose = true,
                "exclude" => excluded.push(value),
                _ => {}
            }
        }
        let is_excluded = |check: &Check| excluded.iter().any(|name| *name == check.name);
        let failed = checks.iter().find(|check| !check.passes && !is_excluded(check));
        if let (Some(check), Probe::Liveness) = (failed, probe) {
            // The kubelet's event shows the status and nothing else.
            server.log.warn("liveness fails", format_args!("{:?} has stalled", check.name), now);
        }

        let mut response = if failed.is_none() && !verbose {
            Response::text("ok")
        } else {
            let lines = checks.iter().map(|check| line(check, is_excluded(check)));
            let verdict = if failed.is_none() { "passed" } else { "failed" };
            Response::text(format!("{}{} check {verdict}\n", String::from_iter(lines), name(probe)))
        };
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if failed.is_some() {
            response.headers_mut().insert(RETRY_AFTER, 1.into());
            response = response.with_status(StatusCode::SERVICE_UNAVAILABLE);
        }
        Answer::Now(response)
    }

    /// Beats the pool's watchdog.
    pub fn workers_moved(&self) {
        if let Some((_, moved)) = &self.workers {
            *lock(moved) = Instant::now();
        }
    }

    fn pool_check(&self, server: &Shared, now: Instant) -> Option<Check> {
        let (timeout, moved) = self.workers.as_ref()?;
        let stuck = server.life.state() == State::Ready
            && now - *lock(moved) > *timeout
            && server.pool.busy() >= server.limits.workers;
        Some(Check::new("workers", !stuck))
    }
}

fn line(check: &Check, excluded: bool) -> String {
    let name = check.name.escape_debug();
    match check.passes {
        _ if excluded => format!("[+]{name} excluded: ok\n"),
        true => format!("[+]{name} ok\n"),
        false => format!("[-]{name} failed: reason withheld\n"),
    }
}

fn name(probe: Probe) -> &'static str {
    match probe {
        Probe::Liveness => "livez",
        Probe::Readiness => "readyz",
        Probe::Startup => "startupz",
    }
}
