//! Sends requests and health checks to a real server at given times, around its SIGTERM.

use std::ops::Range;
use std::sync::Mutex;
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::app::{Response, Router};
use crate::config::Config;
use crate::lifecycle::{Cause, Report};
use crate::os::memory::Remote;
use crate::server::Features;
use crate::simulation::{Cost, Process, spend};
use crate::sync::lock;

/// A time in milliseconds from the start of the drain. It is negative before.
pub(super) type Millis = i64;

/// How long the process has served when the drain begins.
const UPTIME: Millis = 700_000;

/// At how many moments within the period of its traffic a test begins a drain.
pub(super) const PHASES: usize = 5;

pub(super) fn ms(millis: Millis) -> Duration {
    Duration::from_millis(millis as u64)
}

#[derive(Debug, Default)]
pub(super) struct Script {
    /// When each request comes, and how long it takes. They are from a host that checks nothing.
    pub requests: Vec<(Millis, Millis)>,
    pub balancers: Vec<Balancer>,
    /// Subscriptions, which were opened long before.
    pub streams: usize,
    /// The process does not run in this time, and the drain is the first of its threads to wake.
    pub pause: Range<Millis>,
}

/// A load balancer that checks readiness, and sends requests until enough checks have failed.
#[derive(Clone, Debug, Default)]
pub(super) struct Balancer {
    /// The last byte of its address.
    pub host: u8,
    pub agent: &'static str,
    pub interval: Millis,
    /// When its first check in the drain comes.
    pub phase: Millis,
    pub failures: Millis,
    pub checks_from: Option<Millis>,
    pub checks_until: Option<Millis>,
    /// What it would send if it never learned of the drain.
    pub requests: Vec<(Millis, Millis)>,
}

#[derive(Debug)]
pub(super) struct Outcome {
    pub stopped_accepting_at: Millis,
    /// Requests that came after that.
    pub refused: usize,
    pub streams_ended_at: Vec<Millis>,
    pub report: Report,
}

#[derive(Clone, Copy, PartialEq)]
enum Act {
    Signal,
    Check { agent: &'static str },
    Request { takes: Millis },
    Subscribe,
}

impl Script {
    /// What happens when, and from which host. The first is at the end.
    fn acts(&self) -> Vec<(Millis, u8, Act)> {
        let request =
            |host| move |&(at, takes): &(Millis, Millis)| (at, host, Act::Request { takes });
        let mut acts = vec![(0, 0, Act::Signal)];
        acts.extend(std::iter::repeat_n((-UPTIME, 0, Act::Subscribe), self.streams));
        acts.extend(self.requests.iter().map(request(0)));
        for balancer in &self.balancers {
            let Balancer { host, agent, interval, phase, failures, .. } = *balancer;
            let during =
                balancer.checks_from.unwrap_or(-UPTIME)..balancer.checks_until.unwrap_or(UPTIME);
            let checks = (-10..100).map(|number| phase + number * interval);
            acts.extend(
                checks.filter(|at| during.contains(at)).map(|at| (at, host, Act::Check { agent })),
            );
            // The real ones stop within 50 ms.
            let stops_at = phase + (failures - 1) * interval + 50;
            acts.extend(
                balancer.requests.iter().filter(|(at, _)| *at < stops_at).map(request(host)),
            );
        }
        acts.sort_by_key(|(at, ..)| *at);
        acts.reverse();
        acts
    }
}

impl Outcome {
    /// How many health checkers the report names as not told.
    pub fn untold(&self) -> usize {
        self.report.notes().filter(|note| note.contains("could not be told")).count()
    }

    pub fn warns_of_late_traffic(&self) -> bool {
        self.report.notes().any(|note| note.contains("still arriving"))
    }
}

fn app() -> Router {
    let senders = Mutex::new(Vec::new());
    Router::new()
        .get("/{millis}", |request| {
            spend(Cost::Blocking(ms(request.param("millis")?)));
            Ok(Response::text(""))
        })
        .get("/events", move |_| {
            let (sender, response) = Response::events();
            lock(&senders).push(sender);
            Ok(response)
        })
}

/// Sends a request on a connection of its own. Returns `None` if that is refused.
fn send(process: &mut Process, host: u8, path: &str, agent: &str) -> Option<Remote> {
    let remote =
        process.connect(([192, 0, 2, host], 40_000).into(), 4096, Waker::noop().clone())?;
    let head = format!(
        "GET /{path} HTTP/1.1\r\nHost: a\r\nUser-Agent: {agent}\r\nConnection: close\r\n\r\n"
    );
    remote.send(head.as_bytes());
    Some(remote)
}

pub(super) fn run(config: &Config, script: &Script) -> Outcome {
    let origin = Instant::now();
    let instant = |at: Millis| origin + ms(UPTIME + at);
    let pause = instant(script.pause.start)..instant(script.pause.end);
    let mut process = Process::start(&config.clone().loops(1), Features::default(), origin);
    process.serve(app(), origin);

    let (mut acts, mut now, mut open) = (script.acts(), origin, Vec::new());
    let (mut closed_at, mut refused, mut streams_ended_at) = (None, 0, Vec::new());
    loop {
        while let Some((_, host, act)) = acts.pop_if(|(at, ..)| instant(*at) <= now) {
            let remote = match act {
                Act::Signal => {
                    process.signal(Cause::Signal("SIGTERM"), now);
                    continue;
                }
                Act::Check { agent } => send(&mut process, host, "readyz", agent),
                Act::Request { takes } => send(&mut process, host, &takes.to_string(), "client"),
                Act::Subscribe => send(&mut process, host, "events", "client"),
            };
            refused += usize::from(remote.is_none() && matches!(act, Act::Request { .. }));
            open.extend(remote.map(|remote| (remote, act)));
        }
        let next_run = process.run(now);
        let at = (now - origin).as_millis() as Millis - UPTIME;
        open.retain(|(remote, act)| {
            remote.acknowledge(remote.take(usize::MAX).len());
            let has_ended = remote.progress().has_output_ended;
            streams_ended_at.extend((has_ended && *act == Act::Subscribe).then_some(at));
            !has_ended
        });
        if !process.is_listening() {
            closed_at.get_or_insert(at);
        }
        if let (Some(report), Some(stopped_accepting_at)) = (process.exit_report(), closed_at) {
            refused += acts.iter().filter(|(.., act)| matches!(act, Act::Request { .. })).count();
            return Outcome { stopped_accepting_at, refused, streams_ended_at, report };
        }
        let next_act = acts.last().map(|(at, ..)| instant(*at));
        now = next_run.into_iter().chain(next_act).min().expect("the drain ends");
        if pause.contains(&now) {
            now = pause.end;
        }
    }
}

/// Quick requests, `gap` apart.
pub(super) fn every(gap: Millis, during: Range<Millis>) -> Vec<(Millis, Millis)> {
    during.step_by(gap as usize).map(|at| (at, 0)).collect()
}

#[track_caller]
pub(super) fn assert_loses_nothing(outcome: &Outcome) {
    assert!(outcome.refused == 0 && outcome.report.is_clean(), "{outcome:?}");
}
