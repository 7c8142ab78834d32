//! The phases of a drain, and when each one ends.
//!
//! An orchestrator signals an instance and takes it out of routing at the same time, and load
//! balancers learn of that late. So the instance first makes known that it is leaving, then serves
//! until the requests stop coming, and only then stops accepting. One grace clock runs through all
//! of it.
//!
//! This file only decides: [`Facts`] and `now` go in, and a [`Decision`] comes out. `drain.rs` acts.

use std::time::{Duration, Instant};

use super::checkers::Evidence;
use super::phase::{Cause, Phase};
use super::retirement::{IdleWindow, StreamWindow};
use super::rule::Rule;
use super::traffic::Traffic;
use crate::config::{Platform, Timing};

/// The longest that the announcements may take.
const ANNOUNCE: Duration = Duration::from_secs(3);

/// How long before the listeners close the idle connections do, so that a client that was just
/// about to use one can still connect again.
const RECONNECT: Duration = Duration::from_millis(250);

/// How long idle connections delay a restart, during which new connections wait in the queue.
const RESTART_IDLE: Duration = Duration::from_millis(200);

/// The least time that the old process of a reload has for its work. Nothing is about to kill it.
const RELOAD_WORK: Duration = Duration::from_secs(10 * 60);

/// Where new requests will go once this process has left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Situation {
    /// To other instances, once the load balancers have caught up.
    #[default]
    Balanced,
    /// None were ever sent here.
    NeverReady,
    /// Into the queues of the same listeners, for a successor that starts after this one exits.
    Restart,
    /// To a successor that already accepts on the same listeners.
    Reload,
}

/// How much of the drain is to be skipped. It only ever rises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Normal,
    /// After a first Ctrl-C or a drop: wait for no load balancer, idle connection or endless stream.
    SkipWaits,
    /// After an event loop has failed: announce, then abandon the work and clean up.
    AbandonWork,
    /// After a second Ctrl-C: go straight to the clean-up.
    CleanUpOnly,
}

/// What is true at the moment of a decision.
#[derive(Debug, Default)]
pub(super) struct Facts {
    pub traffic: Traffic,
    pub evidence: Evidence,
    /// A hook of the current phase is running.
    pub hooks_running: bool,
    /// A listener is open.
    pub accepting: bool,
    /// A connection is open, or a handler is running.
    pub has_connections: bool,
    /// A hold is held, or an item of a queue is not done.
    pub has_holds: bool,
    /// A request or a hold from before the drain has not ended. Only a restart looks at this.
    pub has_earlier_work: bool,
    /// A queue has not been empty since before the drain.
    pub has_earlier_backlog: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decision {
    /// Ask again when the facts change, or at this time.
    Wait(Instant),
    /// Have every event loop take a turn, and call [`Plan::turn_taken`]. Requests may be waiting in
    /// the kernel, as after a pause of the process, and that is no silence.
    TakeTurn,
    /// Call [`Plan::retire_idle`], and refresh the servers.
    RetireIdle,
    /// Call [`Plan::end_streams`], and refresh the servers.
    EndStreams,
    /// The phase did what it is for.
    Complete,
    /// The phase ran out of time, or was given up.
    Cut,
}

#[derive(Clone, Debug)]
pub(super) struct Plan {
    timing: Timing,
    /// What first asked for the drain.
    cause: Cause,
    situation: Situation,
    urgency: Urgency,
    /// Only `/offline` has asked for this drain so far.
    awaits_signal: bool,
    /// Readiness passes for as long as this restart accepts.
    is_hidden: bool,
    start: Instant,
    /// When the grace begins to run. That is `start`, except in a reload.
    grace_from: Instant,
    phase: Phase,
    entered: Instant,
    /// When the event loops last began a turn that was asked for.
    last_turn: Option<Instant>,
    /// When such a turn last found a request under way.
    last_busy: Option<Instant>,
    idle: Option<IdleWindow>,
    streams: Option<StreamWindow>,
}

/// What happens to a drain.
impl Plan {
    pub fn new(timing: Timing, cause: Cause, situation: Situation, start: Instant) -> Self {
        let grace_from = match situation {
            Situation::Reload => start + (RELOAD_WORK.max(timing.grace) - timing.cut()),
            _ => start,
        };
        let mut plan = Self {
            timing,
            cause,
            situation,
            urgency: Urgency::Normal,
            // systemd sends no SIGTERM to a service that has said that it is stopping.
            awaits_signal: timing.platform != Platform::Systemd,
            is_hidden: false,
            start,
            grace_from,
            phase: Phase::FailReadiness,
            entered: start,
            last_turn: None,
            last_busy: None,
            idle: None,
            streams: None,
        };
        plan.ask(cause, start);
        plan
    }

    /// The drain of one dropped server. If its lifecycle is draining too, one deadline holds for both.
    pub fn of_dropped_server(timing: Timing, lifecycle: Option<&Self>, now: Instant) -> Self {
        let grace_from = lifecycle.map_or(now, |plan| plan.grace_from);
        Self { grace_from, ..Self::new(timing, Cause::Drop, Situation::Balanced, now) }
    }

    /// Records that `cause` asks for the drain, whether or not it is the first to.
    pub fn ask(&mut self, cause: Cause, now: Instant) {
        if cause != Cause::Reload {
            self.grace_from = self.grace_from.min(now);
        }
        self.awaits_signal &= cause == Cause::Offline;
        self.urgency = match cause {
            Cause::Interrupt if self.is_urgent() => Urgency::CleanUpOnly,
            Cause::Interrupt | Cause::Drop | Cause::Test => self.urgency.max(Urgency::SkipWaits),
            Cause::Failure => self.urgency.max(Urgency::AbandonWork),
            Cause::Signal(_) | Cause::Offline | Cause::Call | Cause::Reload => self.urgency,
        };
        if self.is_urgent() {
            self.idle = self.idle.and(Some(IdleWindow::immediate(now)));
            self.streams = self.streams.and(Some(StreamWindow::immediate(now)));
        }
    }

    /// A health checker must not hear of a restart, unless a minimum was set to give it the time to.
    pub fn hide_restart(&mut self) {
        self.is_hidden = self.situation == Situation::Restart && self.timing.given.min.is_none();
    }

    /// Records a turn of the event loops that `began` then, and whether a request was under way
    /// after it.
    pub fn turn_taken(&mut self, began: Instant, is_busy: bool) {
        self.last_turn = Some(began);
        if is_busy {
            self.last_busy = Some(began);
        }
    }

    /// Begins to close the connections that have been idle for `DRAIN_IDLE`.
    pub fn retire_idle(&mut self, now: Instant) {
        let (idle, latest) = (self.timing.idle, self.start + self.timing.last_start());
        let at_once = IdleWindow::immediate(now);
        self.idle = Some(match self.situation {
            _ if self.is_urgent() => at_once,
            Situation::NeverReady => at_once,
            Situation::Balanced => IdleWindow { idle_for: idle, latest, ..at_once },
            Situation::Restart => IdleWindow::patient(RESTART_IDLE, now, latest.min(now + idle)),
            // The successor is serving, so waiting costs nothing.
            Situation::Reload => IdleWindow::patient(idle, now, latest),
        });
    }

    /// Begins to end this many endless streams. They end at once if no other process can take their
    /// clients until this one has left.
    pub fn end_streams(&mut self, streams: usize, now: Instant) {
        self.streams = Some(match self.situation {
            Situation::Balanced | Situation::Reload if !self.is_urgent() => StreamWindow::spread(
                streams,
                now,
                self.start + self.timing.last_stream_end(now - self.start),
            ),
            _ => StreamWindow::immediate(now),
        });
    }

    /// Enters the following phase, and returns how long the one that ends took.
    pub fn advance(&mut self, now: Instant) -> Duration {
        self.phase = self.phase.next();
        if self.phase == Phase::CleanUp {
            // Whatever is still open after a cut has no reason to stay.
            self.idle = Some(IdleWindow::immediate(now));
            self.streams = Some(StreamWindow::immediate(now));
        }
        now - std::mem::replace(&mut self.entered, now)
    }
}

/// What to do next.
impl Plan {
    pub fn decide(&self, facts: &Facts, now: Instant) -> Decision {
        let (is_complete, gives_up_at) = match self.phase {
            Phase::Announce => (!facts.hooks_running, Some(Urgency::CleanUpOnly)),
            Phase::KeepServing if !self.is_urgent() => return self.keep_serving(facts, now),
            Phase::StopAccepting if self.streams.is_none() => return Decision::EndStreams,
            Phase::StopAccepting if self.idle.is_none() => return Decision::RetireIdle,
            Phase::StopAccepting => (!facts.accepting, Some(Urgency::AbandonWork)),
            Phase::Finish => {
                (!facts.has_connections && !facts.has_holds, Some(Urgency::AbandonWork))
            }
            Phase::CleanUp => (!facts.hooks_running, None),
            Phase::AwaitSignal => (!self.awaits_signal, None),
            _ => (true, None),
        };
        let deadline = self.deadline_of(self.phase);
        if is_complete {
            Decision::Complete
        } else if now >= deadline || gives_up_at.is_some_and(|urgency| self.urgency >= urgency) {
            Decision::Cut
        } else {
            Decision::Wait(deadline)
        }
    }

    fn keep_serving(&self, facts: &Facts, now: Instant) -> Decision {
        let rule = self.rule(facts);
        let (due, action) = match self.situation {
            Situation::Balanced => self.next_action(&rule, facts),
            // No successor starts until this process has exited, so until then nobody else accepts.
            Situation::Restart if facts.has_earlier_work => (rule.work_limit(), Decision::Complete),
            // New requests may keep a queue busy for ever, and it needs time to run empty.
            Situation::Restart if facts.has_earlier_backlog => {
                (rule.traffic_limit(), Decision::Complete)
            }
            // Traffic on a shared listener never stops, so only a minimum that was set is kept.
            Situation::Restart if self.timing.given.min.is_some() => {
                (rule.floor.min(rule.work_limit()), Decision::Complete)
            }
            _ => return Decision::Complete,
        };
        if now < due {
            Decision::Wait(due)
        } else if self.situation != Situation::Balanced {
            action
        } else if self.last_turn < Some(due) && rule.waits_for_traffic() {
            Decision::TakeTurn
        } else if action == Decision::Complete
            && now >= rule.traffic_limit()
            && rule.is_still_arriving(now)
        {
            Decision::Cut
        } else {
            action
        }
    }

    /// The next thing to do before the listeners close, and when it is due if no request comes.
    fn next_action(&self, rule: &Rule<'_>, facts: &Facts) -> (Instant, Decision) {
        let mut close_at = rule.caught_up_at();
        if !rule.waits_for_traffic() {
            return (close_at, Decision::Complete);
        }
        // While the process has to stay anyway, it keeps accepting.
        let stays_until = [
            facts.has_holds.then(|| rule.traffic_limit()),
            self.streams.map(|window| window.end),
            self.idle.map(|window| window.earliest + RECONNECT),
        ];
        close_at = stays_until.into_iter().flatten().fold(close_at, Instant::max);
        close_at = close_at.min(rule.accept_limit());

        let retire_idle = (self.idle.is_none())
            .then(|| (close_at.checked_sub(RECONNECT).unwrap_or(close_at), Decision::RetireIdle));
        let end_streams =
            self.streams.is_none().then(|| (rule.end_streams_at(), Decision::EndStreams));
        let earliest = retire_idle.into_iter().chain(end_streams).min_by_key(|(due, _)| *due);
        earliest.unwrap_or((close_at, Decision::Complete))
    }

    pub fn rule<'a>(&self, facts: &'a Facts) -> Rule<'a> {
        Rule {
            timing: self.timing,
            start: self.start,
            floor: self.entered + self.timing.min,
            traffic: facts.traffic,
            evidence: &facts.evidence,
            last_busy: self.last_busy,
        }
    }
}

/// Where the drain stands.
impl Plan {
    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn start(&self) -> Instant {
        self.start
    }

    pub fn cause(&self) -> Cause {
        self.cause
    }

    pub fn situation(&self) -> Situation {
        self.situation
    }

    pub fn is_reload(&self) -> bool {
        self.situation == Situation::Reload
    }

    /// Whether clients and health checkers are told to go elsewhere.
    pub fn is_leaving(&self) -> bool {
        !self.is_reload() && (!self.is_hidden || self.phase >= Phase::StopAccepting)
    }

    /// Whether the next decision depends on [`Facts::has_earlier_work`].
    pub fn waits_for_earlier_work(&self) -> bool {
        self.situation == Situation::Restart && self.phase == Phase::KeepServing
    }

    /// Whether the rule decides how long this drain keeps serving.
    pub fn waits_for_balancers(&self) -> bool {
        self.situation == Situation::Balanced && !self.is_urgent()
    }

    fn is_urgent(&self) -> bool {
        self.urgency > Urgency::Normal
    }

    pub fn awaits_signal(&self) -> bool {
        self.awaits_signal
    }

    /// When `phase` is over at the latest.
    pub fn deadline_of(&self, phase: Phase) -> Instant {
        if phase <= Phase::Announce {
            self.start + ANNOUNCE.min(self.timing.grace / 4)
        } else if phase <= Phase::Finish {
            self.grace_from + self.timing.cut()
        } else {
            self.grace_from + self.timing.end()
        }
    }

    /// When unfinished work is abandoned.
    pub fn deadline(&self) -> Instant {
        self.deadline_of(Phase::Finish)
    }

    /// When to close a connection that has been idle `since` then, once that has been decided.
    pub fn idle_deadline(&self, since: Instant, last_arrival: Option<Instant>) -> Option<Instant> {
        self.idle.map(|window| window.deadline(since, last_arrival))
    }

    /// When to end the endless stream at `position`, once that has been decided.
    pub fn stream_deadline(&self, position: f32) -> Option<Instant> {
        self.streams.map(|window| window.deadline(position))
    }
}
