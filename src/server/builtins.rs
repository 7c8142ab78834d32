//! The routes that the event loops answer themselves, with no worker and no user code: the probes, the
//! readiness watch and `/offline`.

use std::sync::Arc;
use std::time::Instant;

use http::header::ALLOW;
use http::{HeaderValue, StatusCode};

use super::offline::Offline;
use super::probes::{PoolWatchdog, Probes};
use super::watch::Watchers;
use crate::app::{Rejection, Request};
use crate::config::{Config, Limits, Probe};
use crate::connection::{Builtin, Connection, Warnings};
use crate::lifecycle::{Check, Lifecycle, ShutdownView};
use crate::os::ListenerRole;
use crate::runtime::Scheduler;

pub(super) struct Builtins {
    probe_paths: Vec<(String, Probe)>,
    probes: Probes,
    offline: Offline,
    watchers: Watchers,
}

impl Builtins {
    pub fn new(
        config: &Config,
        limits: &Limits,
        life: &Lifecycle,
        shutdown: &ShutdownView,
        app_scheduler: &Arc<Scheduler<Connection>>,
        warnings: &Arc<Warnings>,
    ) -> Self {
        let pool_watchdog = limits.pool_watchdog.map(|timeout| PoolWatchdog {
            timeout,
            workers: limits.workers,
            scheduler: app_scheduler.clone(),
        });
        Self {
            probe_paths: config.probes.clone(),
            probes: Probes {
                life: life.clone(),
                shutdown: shutdown.clone(),
                pool_watchdog,
                warnings: warnings.clone(),
            },
            offline: Offline {
                life: life.clone(),
                token: config.token.clone(),
                warnings: warnings.clone(),
            },
            watchers: Watchers::new(life.clone(), shutdown.clone()),
        }
    }

    pub fn probe_paths(&self) -> Vec<&str> {
        self.probe_paths.iter().map(|(path, _)| path.as_str()).collect()
    }

    /// Returns `None` if the request is for no built-in route.
    #[inline]
    pub fn answer(&self, request: &Request, role: ListenerRole, now: Instant) -> Option<Builtin> {
        let path = request.path();
        if let Some((_, probe)) = self.probe_paths.iter().find(|(probe_path, _)| probe_path == path)
        {
            Some(self.probes.answer(*probe, request, &self.watchers, now))
        } else if role == ListenerRole::Admin && path == "/offline" {
            Some(self.offline.answer(request, now))
        } else {
            None
        }
    }

    pub fn tell_watchers(&self) {
        self.watchers.tell_all();
    }

    /// The check of the pool's watchdog, if that is on.
    pub fn pool_check(&self, now: Instant) -> Option<Check> {
        self.probes.pool_check(now)
    }
}

pub(super) fn method_not_allowed(allow: &'static str) -> Builtin {
    let cause = "this path does not take this method";
    let mut response = Rejection::new(StatusCode::METHOD_NOT_ALLOWED, cause).response();
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(allow));
    Builtin::Now(response)
}
