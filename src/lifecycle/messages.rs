//! The wording of the longer lines in the log and the report.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::checkers::Checker;
use super::phase::{Cause, Phase};
use super::plan::{Plan, Situation};
use super::rule::Rule;
use super::senders::Address;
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
        cause if !plan.is_leaving() => format!("restarting ({})", cause.name()),
        cause => format!("readiness fails ({})", cause.name()),
    };
    format!("{what}; stopping within {:?}", plan.deadline_of(Phase::CleanUp) - plan.start())
}

/// What the drain will do about new requests after its announcements.
pub(super) fn outlook(plan: &Plan, rule: &Rule<'_>, now: Instant) -> String {
    if plan.situation() == Situation::Restart {
        return "serving until the work under way has ended; then new connections will wait for the successor".into();
    } else if !plan.waits_for_balancers() {
        return "not waiting for load balancers".into();
    }
    let checkers = Vec::from_iter(rule.untold(now).map(checker));
    let until = match checkers.is_empty() {
        true => "until requests stop".into(),
        false => format!("until requests stop and these are told: {}", list(&checkers)),
    };
    match (rule.timing.min, rule.waits_for_traffic()) {
        (Duration::ZERO, false) => "not waiting for load balancers".into(),
        (Duration::ZERO, true) => format!("serving {until}"),
        (floor, false) => format!("serving for {floor:?} more"),
        (floor, true) => format!("serving for {floor:?} more, then {until}"),
    }
}

/// A phrase for each thing that the rule is waiting for.
pub(super) fn balancers(rule: &Rule<'_>, now: Instant) -> Vec<String> {
    let mut awaited = Vec::from_iter(rule.untold(now).map(checker));
    if awaited.is_empty() && now < rule.caught_up_at() {
        let (until, arrivals) =
            (rule.caught_up_at() - rule.start, arrivals(&rule.traffic, rule.start));
        awaited.push(format!("load balancers until {until:.1?} ({arrivals})"));
    }
    awaited
}

/// Why the rule lets the listeners close `now`.
pub(super) fn reason_to_leave(rule: &Rule<'_>, now: Instant) -> String {
    let silence = format!("it had been quiet for {:.1?}", rule.quiet_period());
    if !rule.waits_for_traffic() {
        "LAMEDUCK_DRAIN_MIN was over".into()
    } else if now < rule.silence_end() || rule.untold(now).next().is_some() {
        "it could wait no longer".into()
    } else if rule.evidence.covers_all_traffic {
        "every health checker was told and nobody else was sending".into()
    } else if rule.evidence.checkers.is_empty() {
        silence
    } else {
        format!("every health checker was told or gone, and {silence}")
    }
}

/// Such as "the health checker 10.0.0.7 (every 2.0s, 1 failed check)".
fn checker(Checker { address, interval, failures, .. }: &Checker) -> String {
    let failures = count(*failures, "failed check");
    format!("the health checker {} (every {interval:.1?}, {failures})", name(*address))
}

fn name(address: Address) -> String {
    address.map_or("on the Unix socket".into(), |address| address.to_string())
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
            "have the load balancer check /readyz, or if there is none, give the service a socket \
             unit, so that connections wait for the next process"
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

pub(super) fn untold_checker(untold: &Checker, timing: &Timing) -> String {
    format!(
        "{} could not be told in time. If that is a load balancer, it may still send requests. {}",
        checker(untold),
        checker_advice(untold.interval, timing)
    )
}

pub(super) fn slow_checker(address: Address, interval: Duration, timing: &Timing) -> String {
    format!(
        "the health checker {} checks readiness every {interval:.1?}, and a drain accepts requests \
         for {:.1?} at most. If that is a load balancer, a deploy will lose requests. {}",
        name(address),
        timing.accept_limit(),
        checker_advice(interval, timing)
    )
}

/// How to give a checker time for three failed checks.
fn checker_advice(interval: Duration, timing: &Timing) -> String {
    if timing.quiet.is_zero() {
        return "With LAMEDUCK_DRAIN_QUIET=0, a drain waits for no health checker".into();
    }
    let quick_enough = (timing.accept_limit().as_secs() / 4).max(1);
    // A drain accepts for three quarters of the grace.
    let grace = (interval.as_secs() * 4 + 6).max(timing.grace.as_secs());
    let max = if timing.given.max.is_some() { " and no LAMEDUCK_DRAIN_MAX" } else { "" };
    format!(
        "Have it check every {quick_enough}s, or set LAMEDUCK_GRACE={grace}s{max}, with the same \
         grace period on the platform"
    )
}
