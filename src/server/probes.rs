//! `/livez`, `/readyz` and `/startupz`, with the bodies that kube-apiserver gives.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{CACHE_CONTROL, RETRY_AFTER, USER_AGENT};
use http::{HeaderName, HeaderValue, Method, StatusCode};

use super::builtins::method_not_allowed;
use super::watch::Watchers;
use crate::app::{Request, Response, decode_field, encoded_pairs};
use crate::config::Probe;
use crate::connection::{Builtin, Connection, Warnings};
use crate::lifecycle::{Check, Lifecycle, ShutdownView, State};
use crate::runtime::Scheduler;

/// Envoy takes a host out at once for this, and leaves it out of its count for panic mode. It would
/// honour it on any response, but a proxy in between would then be taken out in this server's place.
const ENVOY_FAIL: HeaderName = HeaderName::from_static("x-envoy-immediate-health-check-fail");

pub(super) struct Probes {
    pub life: Lifecycle,
    pub shutdown: ShutdownView,
    pub pool_watchdog: Option<PoolWatchdog>,
    pub warnings: Arc<Warnings>,
}

/// Fails liveness while all `workers` are busy and none has begun or ended a job for `timeout`.
pub(super) struct PoolWatchdog {
    pub timeout: Duration,
    pub workers: usize,
    pub scheduler: Arc<Scheduler<Connection>>,
}

impl Probes {
    pub fn answer(
        &self,
        probe: Probe,
        request: &Request,
        watchers: &Watchers,
        now: Instant,
    ) -> Builtin {
        // OPTIONS is what HAProxy checks with unless it is told otherwise.
        if !matches!(*request.method(), Method::GET | Method::HEAD | Method::OPTIONS) {
            return method_not_allowed("GET, HEAD, OPTIONS");
        }
        let (mut verbose, mut excluded) = (false, Vec::new());
        for (name, value) in encoded_pairs(request.query_text().unwrap_or_default().as_bytes()) {
            let [name, value] = [name, value].map(|text| decode_field(text).unwrap_or_default());
            match &*name {
                "watch" if probe == Probe::Readiness && request.method() == Method::GET => {
                    return Builtin::Watch(watchers.add());
                }
                "verbose" => verbose = true,
                "exclude" => excluded.push(value),
                _ => {}
            }
        }
        // A checker that leaves the drain's check out can never be told of a drain.
        let shows_drain = probe == Probe::Readiness && !excluded.iter().any(|it| it == "shutdown");
        if shows_drain {
            let agent = request.header(USER_AGENT).unwrap_or_default().as_bytes();
            self.shutdown.readiness_polled(request.peer_addr().map(|peer| peer.ip()), agent, now);
        }

        let mut checks = self.life.checks(probe, self.shutdown.state(), now);
        if probe == Probe::Liveness {
            checks.extend(self.pool_check(now));
        }
        let is_excluded = |check: &Check| excluded.iter().any(|name| *name == check.name);
        let failed = checks.iter().find(|check| !check.passes && !is_excluded(check));
        if let (Some(check), Probe::Liveness) = (failed, probe) {
            // The kubelet's event shows the status and nothing else.
            self.warnings.warn("liveness fails", format_args!("{:?} has stalled", check.name), now);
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
            if shows_drain && self.shutdown.is_leaving() {
                response.headers_mut().insert(ENVOY_FAIL, HeaderValue::from_static("true"));
            }
            response = response.with_status(StatusCode::SERVICE_UNAVAILABLE);
        }
        Builtin::Now(response)
    }

    pub fn pool_check(&self, now: Instant) -> Option<Check> {
        let PoolWatchdog { timeout, workers, scheduler } = self.pool_watchdog.as_ref()?;
        let load = scheduler.load();
        let is_stuck = self.life.state() == State::Ready
            && load.running >= *workers
            && now.saturating_duration_since(load.last_progress) > *timeout;
        Some(Check::new("workers", !is_stuck))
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
