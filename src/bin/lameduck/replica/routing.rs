//! When the load balancer starts and stops sending to one replica.

use std::net::SocketAddr;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use super::probe::{Check, Probe};
use crate::cli::{FAILED_CHECKS, Options};
use crate::load::LoadBalancer;

/// A health check may take as long as its interval, and at least this long.
const MIN_CHECK_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Routing {
    balancer: LoadBalancer,
    replica: usize,
    address: SocketAddr,
    lag: Duration,
    source: Source,
    /// When new connections stop coming, once that is known.
    pub unrouted: Option<Instant>,
}

/// How the load balancer learns that a replica has gone.
#[derive(Debug)]
enum Source {
    /// The platform tells it.
    Platform,
    HealthChecks {
        interval: Duration,
        checks: Option<Receiver<Check>>,
        failures: u32,
    },
    /// On one host there is no load balancer, and clients keep calling the same address.
    Never,
}

impl Routing {
    pub fn new(
        balancer: LoadBalancer,
        replica: usize,
        address: SocketAddr,
        options: &Options,
        is_on_one_host: bool,
    ) -> Self {
        let source = match options.health_interval {
            _ if is_on_one_host => Source::Never,
            Some(interval) => Source::HealthChecks { interval, checks: None, failures: 0 },
            None => Source::Platform,
        };
        Self { balancer, replica, address, lag: options.lag(), source, unrouted: None }
    }

    pub fn has_load_balancer(&self) -> bool {
        !matches!(self.source, Source::Never)
    }

    pub fn on_ready(&mut self, probe: &Probe) {
        self.balancer.add(self.replica, self.address);
        if let Source::HealthChecks { interval, checks, .. } = &mut self.source {
            *checks = Some(probe.repeat(*interval, MIN_CHECK_TIMEOUT.max(*interval)));
        }
    }

    /// The platform has removed the replica, or has seen it exit.
    pub fn on_removal(&mut self, now: Instant) {
        match self.source {
            _ if self.unrouted.is_some() => {}
            Source::Platform => self.unroute(now),
            Source::HealthChecks { .. } => {}
            Source::Never => self.unrouted = Some(now),
        }
    }

    /// Acts on the next health check, if one has finished.
    pub fn advance(&mut self, probe: &Probe, now: Instant) {
        let Source::HealthChecks { checks: Some(checks), failures, .. } = &mut self.source else {
            return;
        };
        let Ok(check) = checks.try_recv() else {
            return;
        };
        if check.status.is_ok_and(|status| probe.passes(status)) {
            *failures = 0;
            if self.unrouted.take().is_some() {
                self.balancer.add(self.replica, self.address);
            }
        } else {
            *failures += 1;
            if *failures == FAILED_CHECKS {
                self.unroute(now);
            }
        }
    }

    fn unroute(&mut self, now: Instant) {
        self.unrouted = Some(now + self.lag);
        self.balancer.remove_at(self.replica, now + self.lag);
    }
}
