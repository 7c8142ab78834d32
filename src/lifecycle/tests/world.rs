//! A model of the traffic and the server around a drain, and the loop that plays it.

use std::net::IpAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::config::Config;
use crate::lifecycle::checkers::Checkers;
use crate::lifecycle::phase::{Cause, Phase};
use crate::lifecycle::plan::{Decision, Facts, Plan, Situation};
use crate::lifecycle::traffic::{History, RESOLUTION};

/// A time in milliseconds from the start of the drain. It is negative before.
pub(super) type Millis = i64;

/// How long the process has served when the drain begins.
const UPTIME: Millis = 700_000;

pub(super) fn ms(millis: Millis) -> Duration {
    Duration::from_millis(millis as u64)
}

/// What happens around a drain.
#[derive(Debug, Default)]
pub(super) struct World {
    pub situation: Situation,
    /// When each request comes, and how long it takes.
    pub requests: Vec<(Millis, Millis)>,
    /// Those `requests` come from a host that checks nothing, and these have their own.
    pub balancers: Vec<Balancer>,
    pub streams: usize,
    /// The process does not run in this time, and the drain is the first of its threads to wake.
    pub pause: Range<Millis>,
    /// How long these steps take.
    pub announcing: Millis,
    pub closing_listener: Millis,
    pub cleaning: Millis,
    pub hold_until: Millis,
    pub signal_after_offline: Millis,
    pub further_causes: Vec<(Millis, Cause)>,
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

impl Balancer {
    fn checks(&self) -> impl Iterator<Item = (Millis, u8, &'static str)> {
        let during = self.checks_from.unwrap_or(-UPTIME)..self.checks_until.unwrap_or(UPTIME);
        let times = (-10..100).map(|number| self.phase + number * self.interval);
        times.filter(move |at| during.contains(at)).map(|at| (at, self.host, self.agent))
    }

    fn sends(&self) -> impl Iterator<Item = (Millis, Millis, u8)> {
        // The real ones stop within 50 ms.
        let stops_at = self.phase + (self.failures - 1) * self.interval + 50;
        let sent = self.requests.iter().filter(move |(at, _)| *at < stops_at);
        sent.map(|&(at, takes)| (at, takes, self.host))
    }
}

fn address(host: u8) -> Option<IpAddr> {
    Some([192, 0, 2, host].into())
}

#[derive(Debug)]
pub(super) struct EndOfStep {
    pub step: Phase,
    pub at: Millis,
    pub is_cut: bool,
    /// Accepted requests that had not been answered by then.
    pub unanswered: usize,
}

#[derive(Debug)]
pub(super) struct Outcome {
    pub start: Instant,
    pub steps: Vec<EndOfStep>,
    /// Requests that came after the listener had closed.
    pub refused: usize,
    /// Health checkers that the drain reported as not told.
    pub untold: usize,
    /// The plan as it stood when the listeners had closed.
    pub plan: Plan,
}

impl Outcome {
    pub fn end_of(&self, step: Phase) -> &EndOfStep {
        self.steps.iter().find(|ended| ended.step == step).unwrap()
    }

    pub fn stopped_accepting_at(&self) -> Millis {
        self.end_of(Phase::KeepServing).at
    }

    pub fn warns_of_late_traffic(&self) -> bool {
        self.end_of(Phase::KeepServing).is_cut
    }

    pub fn millis(&self, time: Instant) -> Millis {
        (time - self.start).as_millis() as Millis
    }

    pub fn closes_idle_connection_at(&self) -> Millis {
        self.millis(self.plan.idle_deadline(self.start, None).unwrap())
    }

    pub fn ends_streams_in(&self) -> Range<Millis> {
        let [first, last] = [0.0, 1.0].map(|position| self.plan.stream_deadline(position).unwrap());
        self.millis(first)..self.millis(last)
    }
}

/// The event loops of a server, which report to a real history.
struct Loops {
    origin: Instant,
    history: History,
    checkers: Checkers,
    /// The last host whose request was recorded, and until when a view would pass on no other of its
    /// requests before the drain.
    skipping: (u8, Millis),
    /// The requests that have not been read yet, with their hosts, the next one last.
    coming: Vec<(Millis, Millis, u8)>,
    /// The same for the health checks, with their hosts and agents.
    checks: Vec<(Millis, u8, &'static str)>,
    /// When each running request ends, and how long it takes.
    running: Vec<(Millis, Millis)>,
    closed_at: Millis,
}

impl Loops {
    fn instant(&self, time: Millis) -> Instant {
        self.origin + ms(UPTIME + time)
    }

    /// Handles what has happened by `now`. After a pause, everything is seen late.
    fn run_until(&mut self, now: Millis, pause: &Range<Millis>) {
        let seen = |at| if pause.contains(&at) { pause.end } else { at };
        let until = now.min(self.closed_at);
        while let Some((at, host, agent)) = self.checks.pop_if(|(at, ..)| *at <= until) {
            self.checkers.record(address(host), agent.as_bytes(), at >= 0, self.instant(seen(at)));
        }
        while let Some((at, takes, host)) = self.coming.pop_if(|(at, ..)| *at <= until) {
            if host != self.skipping.0 || at >= self.skipping.1.min(0) {
                let instant = self.instant(seen(at));
                self.history.arrived(instant);
                self.checkers.senders.arrived(address(host), instant);
                self.skipping = (host, at + RESOLUTION.as_millis() as Millis);
            }
            self.running.push((seen(seen(at) + takes), takes));
        }
        for (at, took) in Vec::from_iter(self.running.extract_if(.., |(end, _)| *end <= now)) {
            self.history.ended(self.instant(at), ms(took));
        }
    }

    fn next_event(&self) -> impl Iterator<Item = Millis> {
        let next = [self.coming.last().map(|it| it.0), self.checks.last().map(|it| it.0)];
        next.into_iter().flatten().chain(self.running.iter().map(|(at, _)| *at))
    }
}

pub(super) fn run(config: &Config, world: &World) -> Outcome {
    let (origin, timing) = (Instant::now(), config.timing());
    let mut coming = Vec::from_iter(world.requests.iter().map(|&(at, takes)| (at, takes, 0)));
    coming.extend(world.balancers.iter().flat_map(Balancer::sends));
    coming.sort_unstable_by_key(|(at, ..)| -at);
    let mut checks = Vec::from_iter(world.balancers.iter().flat_map(Balancer::checks));
    checks.sort_unstable_by_key(|(at, ..)| -at);
    let mut loops = Loops {
        origin,
        history: History::new(origin),
        checkers: Checkers::new(timing.accept_limit(Duration::ZERO)),
        skipping: (0, Millis::MIN),
        coming,
        checks,
        running: Vec::new(),
        closed_at: Millis::MAX,
    };
    loops.run_until(-1, &world.pause);

    let start = loops.instant(0);
    loops.history.begin_drain(start);
    loops.checkers.senders.begin_drain(start);
    let (sigterm, mut causes) = (Cause::Signal("SIGTERM"), world.further_causes.clone());
    let first = if world.signal_after_offline > 0 {
        causes.push((world.signal_after_offline, sigterm));
        Cause::Offline
    } else if world.situation == Situation::Reload {
        Cause::Reload
    } else {
        sigterm
    };
    let mut plan = Plan::new(timing, first, world.situation, start);
    let mut outcome =
        Outcome { start, steps: Vec::new(), refused: 0, untold: 0, plan: plan.clone() };
    let (mut now, mut entered, mut has_just_woken) = (0, 0, false);
    while plan.phase() != Phase::Close {
        if !std::mem::take(&mut has_just_woken) {
            loops.run_until(now, &world.pause);
        }
        let (step, instant) = (plan.phase(), loops.instant(now));
        let step_over = match step {
            Phase::Announce => entered + world.announcing,
            Phase::StopAccepting => entered + world.closing_listener,
            Phase::CleanUp => entered + world.cleaning,
            _ => entered,
        };
        causes.extract_if(.., |(at, _)| *at <= now).for_each(|(_, cause)| plan.ask(cause, instant));
        let streams_end = plan.stream_deadline(1.0).map_or(0, |end| outcome.millis(end));
        let facts = Facts {
            traffic: loops.history.traffic(),
            evidence: loops.checkers.evidence(start),
            hooks_running: now < step_over,
            accepting: now < step_over,
            has_connections: !loops.running.is_empty() || now < streams_end,
            has_holds: now < world.hold_until,
        };
        match plan.decide(&facts, instant) {
            Decision::Wait(until) => {
                assert!(until > instant, "a wait must end in the future: {world:?}");
                let until = (until - start).as_nanos().div_ceil(1_000_000) as Millis;
                let events = (loops.next_event())
                    .chain(causes.iter().map(|(at, _)| *at))
                    .chain([step_over, world.hold_until])
                    .chain([streams_end, until]);
                now = events.filter(|at| *at > now).min().unwrap();
                if world.pause.contains(&now) {
                    (now, has_just_woken) = (world.pause.end, true);
                }
            }
            Decision::TakeTurn => {
                loops.run_until(now, &world.pause);
                plan.turn_taken(instant, !loops.running.is_empty());
            }
            Decision::RetireIdle => plan.retire_idle(instant),
            Decision::EndStreams => plan.end_streams(world.streams, instant),
            decision @ (Decision::Complete | Decision::Cut) => {
                let (is_cut, unanswered) = (decision == Decision::Cut, loops.running.len());
                outcome.steps.push(EndOfStep { step, at: now, is_cut, unanswered });
                if step == Phase::KeepServing {
                    outcome.untold = plan.rule(&facts).untold(instant).count();
                }
                assert_eq!(plan.advance(instant), ms(now - entered));
                entered = now;
                if step == Phase::StopAccepting {
                    outcome.plan = plan.clone();
                    loops.closed_at = now;
                }
            }
        }
    }
    outcome.refused = loops.coming.len();
    outcome
}

/// Quick requests, `gap` apart.
pub(super) fn every(gap: Millis, during: Range<Millis>) -> Vec<(Millis, Millis)> {
    during.step_by(gap as usize).map(|at| (at, 1)).collect()
}

pub(super) fn with_defaults(requests: Vec<(Millis, Millis)>) -> Outcome {
    run(&Config::default(), &World { requests, ..World::default() })
}

#[track_caller]
pub(super) fn assert_loses_nothing(outcome: &Outcome) {
    let unanswered = outcome.end_of(Phase::Finish).unanswered;
    assert_eq!((outcome.refused, unanswered), (0, 0), "{outcome:?}");
}
