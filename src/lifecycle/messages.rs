//! The wording of the longer lines in the log and the report.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::phase::{Cause, Phase};
use super::plan::{Plan, Situation};
use super::service::{WorkItem, WorkKind};
use super::traffic::Traffic;
use crate::config::{Platform, Timing};

/// The most kinds of work that one line names.
const MOST_LISTED: usize = 10;

/// Such as "1 request" or "2 requests".
pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Why the drain began, and how long it may take.
pub(super) fn beginning(plan: &Plan) -> String {
    let what = match plan.cause() {
        Cause::Reload => "the successor has taken over".into(),
        Cause::Interrupt => "readiness fails (SIGINT; send it again to abandon the work)".into(),
        cause => format!("readiness fails ({})", cause.name()),
    };
    format!("{what}; stopping within {:?}", plan.deadline_of(Phase::CleanUp) - plan.start())
}

/// What the drain will do about new requests after its announcements.
pub(super) fn outlook(plan: &Plan, timing: &Timing) -> String {
    match plan.situation() {
        Situation::Balanced if !plan.is_urgent() => {
            format!("serving for {:?} more, then until requests stop", timing.min)
        }
        Situation::Restart => "new connections will wait for the successor".into(),
        _ => "not waiting for load balancers".into(),
    }
}

/// Such as "12 requests came, the last at 1.50s".
pub(super) fn arrivals(traffic: &Traffic, drain_start: Instant) -> String {
    let last = traffic.last_arrival.map(|at| format!(", the last at {:.2?}", at - drain_start));
    format!("{} requests came{}", traffic.requests, last.unwrap_or_default())
}

/// A phrase for each route and stage, such as "4 of GET /orders/{id} (running, for up to 9.0s)".
pub(super) fn work(items: &[WorkItem], now: Instant) -> Vec<String> {
    let mut groups = BTreeMap::new();
    for item in items {
        let (number, since) = groups.entry((item.kind, &*item.label)).or_insert((0, item.since));
        *number += 1;
        *since = item.since.min(*since);
    }
    let phrases = groups.into_iter().map(|((kind, label), (number, since))| {
        let stage = match kind {
            WorkKind::Running => "running",
            WorkKind::Queued => "queued",
            WorkKind::Receiving => "being received",
            WorkKind::Sending => "being sent",
            WorkKind::EndlessStream => "streaming",
            WorkKind::Idle => return count(number, "idle connection"),
        };
        let what = match label {
            "" => count(number, "request"),
            route => format!("{number} of {route}"),
        };
        format!("{what} ({stage}, for up to {:.1?})", now.saturating_duration_since(since))
    });
    phrases.collect()
}

/// Joins phrases into one line of bounded length.
pub(super) fn list(phrases: &[String]) -> String {
    let (listed, rest) = phrases.split_at(phrases.len().min(MOST_LISTED));
    match rest.len() {
        0 => listed.join(", "),
        more => format!("{}, and {more} more", listed.join(", ")),
    }
}

/// What to do about traffic that outlasts the drain.
pub(super) fn late_traffic_advice(timing: &Timing) -> &'static str {
    match timing.platform {
        // On one host there is usually no load balancer, so no wait would be long enough.
        Platform::Systemd => {
            "unless a load balancer is late, give the service a socket unit, so that connections \
             wait for the next process"
        }
        Platform::Supervisord => {
            "unless a load balancer is late, run two processes as an [fcgi-program], so that \
             supervisord holds the socket, and restart one at a time"
        }
        _ if timing.given.max.is_some() => "raise LAMEDUCK_DRAIN_MAX, and LAMEDUCK_GRACE with it",
        Platform::Kubernetes => "raise LAMEDUCK_GRACE, and terminationGracePeriodSeconds with it",
        Platform::Docker => {
            "take the container out of routing first, or raise LAMEDUCK_GRACE and the container's \
             stop timeout"
        }
        Platform::Fly | Platform::Nomad => "raise LAMEDUCK_GRACE, and kill_timeout with it",
        Platform::CloudRun | Platform::None => {
            "raise LAMEDUCK_GRACE, and the platform's grace period with it"
        }
    }
}

pub(super) fn slow_checker(peer: Option<IpAddr>, interval: Duration, timing: &Timing) -> String {
    let peer = peer.map_or("a client of the Unix socket".into(), |peer| peer.to_string());
    // This allows for a load balancer that needs three failed checks.
    let quick_enough = timing.min.max(Duration::from_secs(3)).as_secs() / 3;
    let min = interval.as_secs() + 2;
    let max = if timing.given.max.is_some() { ", no LAMEDUCK_DRAIN_MAX" } else { "" };
    format!(
        "{peer} checks readiness every {interval:.1?}, and a drain accepts requests for {:.1?} at \
         most. If that is a load balancer, a deploy will lose requests. Have it check every \
         {quick_enough}s, or set LAMEDUCK_DRAIN_MIN={min}s{max} and LAMEDUCK_GRACE={}s, with the \
         same grace period on the platform",
        timing.traffic_limit(Duration::ZERO),
        min * 2,
    )
}
