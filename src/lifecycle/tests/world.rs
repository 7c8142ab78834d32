//! Gives a plan the facts of a drain, and notes what it decides.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::config::Config;
use crate::lifecycle::checkers::Evidence;
use crate::lifecycle::phase::{Cause, Phase};
use crate::lifecycle::plan::{Decision, Facts, Plan, Situation};
use crate::lifecycle::traffic::History;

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
    pub streams: usize,
    /// How long these steps take.
    pub announcing: Millis,
    pub closing_listener: Millis,
    pub cleaning: Millis,
    pub hold_until: Millis,
    pub signal_after_offline: Millis,
    pub further_causes: Vec<(Millis, Cause)>,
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

/// The requests, as a real history is told of them.
struct Loops {
    origin: Instant,
    history: History,
    /// Those that have not come yet, the next one last.
    coming: Vec<(Millis, Millis)>,
    /// When each running request ends, and how long it takes.
    running: Vec<(Millis, Millis)>,
    closed_at: Millis,
}

impl Loops {
    fn instant(&self, time: Millis) -> Instant {
        self.origin + ms(UPTIME + time)
    }

    /// Handles what has happened by `now`.
    fn run_until(&mut self, now: Millis) {
        while let Some((at, takes)) = self.coming.pop_if(|(at, _)| *at <= now.min(self.closed_at)) {
            self.history.arrived(self.instant(at));
            self.running.push((at + takes, takes));
        }
        for (at, took) in Vec::from_iter(self.running.extract_if(.., |(end, _)| *end <= now)) {
            self.history.ended(self.instant(at), ms(took));
        }
    }

    fn next_event(&self) -> impl Iterator<Item = Millis> {
        self.coming.last().into_iter().chain(&self.running).map(|(at, _)| *at)
    }
}

pub(super) fn run(config: &Config, world: &World) -> Outcome {
    let (origin, timing, mut coming) = (Instant::now(), config.timing(), world.requests.clone());
    coming.sort_unstable_by_key(|(at, _)| -at);
    let history = History::new(origin);
    let mut loops = Loops { origin, history, coming, running: Vec::new(), closed_at: Millis::MAX };
    loops.run_until(-1);

    let start = loops.instant(0);
    loops.history.begin_drain(start);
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
    let mut outcome = Outcome { start, steps: Vec::new(), refused: 0, plan: plan.clone() };
    let (mut now, mut entered) = (0, 0);
    while plan.phase() != Phase::Close {
        loops.run_until(now);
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
            evidence: Evidence::default(),
            hooks_running: now < step_over,
            accepting: now < step_over,
            has_connections: !loops.running.is_empty() || now < streams_end,
            has_holds: now < world.hold_until,
            has_earlier_work: now < world.hold_until,
            has_earlier_backlog: false,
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
            }
            Decision::TakeTurn => plan.turn_taken(instant, !loops.running.is_empty()),
            Decision::RetireIdle => plan.retire_idle(instant),
            Decision::EndStreams => plan.end_streams(world.streams, instant),
            decision @ (Decision::Complete | Decision::Cut) => {
                let (is_cut, unanswered) = (decision == Decision::Cut, loops.running.len());
                outcome.steps.push(EndOfStep { step, at: now, is_cut, unanswered });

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
