//! Finds the built-in route that a request is for.

use std::sync::Arc;
use std::time::Instant;

use super::answer::BuiltinAnswer;
use super::offline::Offline;
use super::probes::{PoolWatchdog, Probes};
use super::watch::Watchers;
use crate::app::{Request, Response};
use crate::config::{Config, Limits, Probe};
use crate::lifecycle::{Check, Lifecycle, ShutdownView};
use crate::os::ListenerRole;
use crate::runtime::Scheduler;
use crate::server::connection::Connection;
use crate::server::warnings::Warnings;

pub(in crate::server) struct Builtins {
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
    pub fn answer(
        &self,
        request: &Request,
        role: ListenerRole,
        now: Instant,
    ) -> Option<BuiltinAnswer> {
        let path = request.path();
        if let Some((_, probe)) = self.probe_paths.iter().find(|(probe_path, _)| probe_path == path)
        {
            Some(self.probes.answer(*probe, request, now))
        } else if role == ListenerRole::Admin && path == "/offline" {
            Some(self.offline.answer(request, now))
        } else {
            None
        }
    }

    /// The answer to `/offline`, once there is one.
    pub fn drain_report(&self) -> Option<Response> {
        self.offline.life.finished().map(|report| Response::text(format!("{report}\n")))
    }

    /// Opens a stream of changes to readiness.
    pub fn watch(&self) -> Response {
        self.watchers.add()
    }

    pub fn tell_watchers(&self) {
        self.watchers.tell_all();
    }

    /// The check of the pool's watchdog, if that is on.
    pub fn pool_check(&self, now: Instant) -> Option<Check> {
        self.probes.pool_check(now)
    }
}
