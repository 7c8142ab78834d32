//! The steps of a drain, and when each one ends.
//!
//! An orchestrator signals an instance and takes it out of routing at the same time, and load
//! balancers learn of that late. So the instance first makes known that it is leaving, then serves
//! until the requests stop coming, and only then stops accepting. One grace clock runs through all
//! of it.
//!
//! This file only decides: [`Facts`] and `now` go in, and a [`Decision`] comes out. The driver acts.

use std::time::{Duration, Instant};

use super::retirement::{IdleWindow, StreamWindow};
use super::rule::Rule;
use super::state::{Step, Urgency};
use super::traffic::Traffic;
use crate::config::Timing;

/// The longest that the announcements may take.
const ANNOUNCE: Duration = Duration::from_secs(3);

/// How long before the listeners close the idle connections do, so that a client that was just
/// about to use one can still connect again.
const RECONNECT: Duration = Duration::from_millis(250);

/// How long idle connections delay a restart, during which new connections wait in the queue.
const RESTART_IDLE: Duration = Duration::from_millis(200);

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

/// What is true at the moment of a decision.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Facts {
    pub urgency: Urgency,
    pub traffic: Traffic,
    /// A hook of the current step is running.
    pub hooks_running: bool,
    /// A listener is open.
    pub accepting: bool,
    /// A connection is open, or a handler is running.
    pub has_connections: bool,
    pub has_holds: bool,
    /// Only `/offline` has asked for this drain so far.
    pub awaiting_signal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decision {
    /// Ask again when the facts change, or at this time.
    Wait(Instant),
    /// Have every event loop take a turn, and call [`Sequence::turn_taken`]. Requests may be
    /// waiting in the kernel, as after a pause of the process, and that is no silence.
    TakeTurn,
    /// Give the servers [`Sequence::retire_idle`].
    RetireIdle,
    /// Give the servers [`Sequence::end_streams`].
    EndStreams,
    /// The step did what it is for.
    Complete,
    /// The step ran out of time, or was given up.
    Cut,
}

#[derive(Debug)]
pub(super) struct Sequence {
    timing: Timing,
    situation: Situation,
    start: Instant,
    step: Step,
    entered: Instant,
    /// When the event loops last began a turn that was asked for.
    last_turn: Option<Instant>,
    /// When such a turn last found a request under way.
    last_busy: Option<Instant>,
    idle_retired_at: Option<Instant>,
    streams_end_at: Option<Instant>,
}

impl Sequence {
    pub fn new(timing: Timing, situation: Situation, start: Instant) -> Self {
        Self {
            timing,
            situation,
            start,
            step: Step::FailReadiness,
            entered: start,
            last_turn: None,
            last_busy: None,
            idle_retired_at: None,
            streams_end_at: None,
        }
    }

    pub fn step(&self) -> Step {
        self.step
    }

    pub fn situation(&self) -> Situation {
        self.situation
    }

    /// Decides what to do now in the current step.
    pub fn decide(&self, facts: &Facts, now: Instant) -> Decision {
        let is_urgent = facts.urgency > Urgency::Normal;
        let is_complete = match self.step {
            Step::FailReadiness | Step::Done => true,
            Step::Announce | Step::CleanUp => !facts.hooks_running,
            Step::KeepServing if is_urgent => true,
            Step::KeepServing => return self.keep_serving(facts, now),
            Step::StopAccepting => !facts.accepting,
            Step::Finish => !facts.has_connections && !facts.has_holds,
            Step::AwaitSignal => !facts.awaiting_signal || is_urgent,
        };
        let is_given_up = match self.step {
            Step::Announce => facts.urgency >= Urgency::CleanUpOnly,
            Step::StopAccepting | Step::Finish => facts.urgency >= Urgency::AbandonWork,
            _ => false,
        };
        if is_complete {
            Decision::Complete
        } else if is_given_up || now >= self.deadline() {
            Decision::Cut
        } else {
            Decision::Wait(self.deadline())
        }
    }

    fn keep_serving(&self, facts: &Facts, now: Instant) -> Decision {
        let rule = self.rule(facts);
        let (due, action) = match self.situation {
            Situation::Balanced => self.next_action(&rule, facts),
            // Traffic on a shared listener never stops, so only a minimum that was set is kept.
            Situation::Restart if self.timing.given.min.is_some() => {
                (rule.floor.min(rule.accept_limit()), Decision::Complete)
            }
            _ => return Decision::Complete,
        };
        if now < due {
            Decision::Wait(due)
        } else if self.situation != Situation::Balanced {
            action
        } else if self.last_turn < Some(due) && !self.timing.quiet.is_zero() {
            Decision::TakeTurn
        } else if action == Decision::Complete
            && now >= rule.accept_limit()
            && rule.is_still_arriving(now)
        {
            Decision::Cut
        } else {
            action
        }
    }

    /// The next thing to do before the listeners close, and when it is due if no request comes.
    fn next_action(&self, rule: &Rule, facts: &Facts) -> (Instant, Decision) {
        let mut close_at = rule.caught_up_at();
        if rule.is_adaptive() {
            // While the process has to stay anyway, it keeps accepting.
            let holds_end_at = facts.has_holds.then(|| rule.accept_limit());
            close_at =
                self.streams_end_at.max(holds_end_at).map_or(close_at, |at| at.max(close_at));
        }
        if let Some(retired_at) = self.idle_retired_at {
            close_at = close_at.max(retired_at + RECONNECT);
        }
        close_at = close_at.min(rule.accept_limit());

        let retire_idle = (self.idle_retired_at.is_none() && self.timing.given.idle.is_none())
            .then(|| (close_at.checked_sub(RECONNECT).unwrap_or(close_at), Decision::RetireIdle));
        let end_streams = (self.streams_end_at.is_none() && rule.is_adaptive())
            .then(|| (rule.end_streams_at(), Decision::EndStreams));
        let earliest = retire_idle.into_iter().chain(end_streams).min_by_key(|(due, _)| *due);
        earliest.unwrap_or((close_at, Decision::Complete))
    }

    pub fn rule(&self, facts: &Facts) -> Rule {
        Rule {
            timing: self.timing,
            start: self.start,
            floor: self.entered + self.timing.min,
            traffic: facts.traffic,
            last_busy: self.last_busy,
        }
    }

    /// Records a turn of the event loops that `began` then, and whether a request was under way
    /// after it.
    pub fn turn_taken(&mut self, began: Instant, is_busy: bool) {
        self.last_turn = Some(began);
        if is_busy {
            self.last_busy = Some(began);
        }
    }

    /// Begins to close idle connections, and says how. By default that is just before the listeners
    /// close. A `DRAIN_IDLE` that was set counts from when they do.
    pub fn retire_idle(&mut self, urgency: Urgency, now: Instant) -> IdleWindow {
        self.idle_retired_at = Some(now);
        if urgency > Urgency::Normal || self.situation == Situation::NeverReady {
            return IdleWindow::immediate(now);
        }
        let (idle, latest) = (self.timing.idle, self.start + self.timing.last_start());
        let full =
            IdleWindow { earliest: now + idle, idle_for: idle, quiet_for: Duration::ZERO, latest };
        let latest = self.start + self.timing.expected_last_start(Duration::ZERO);
        match self.situation {
            _ if self.timing.given.idle.is_some() => full,
            Situation::Balanced => IdleWindow { earliest: now, latest, ..full },
            Situation::Restart => IdleWindow {
                earliest: now + RESTART_IDLE,
                idle_for: RESTART_IDLE,
                quiet_for: RESTART_IDLE,
                latest: latest.min(now + idle),
            },
            // The successor is serving, so waiting costs nothing.
            Situation::Reload | Situation::NeverReady => IdleWindow { quiet_for: idle, ..full },
        }
    }

    /// Begins to end this many endless streams, and says how. They end at once if no other process
    /// can take their clients until this one has left.
    pub fn end_streams(&mut self, streams: usize, urgency: Urgency, now: Instant) -> StreamWindow {
        let window = match (urgency, self.situation) {
            (Urgency::Normal, Situation::Balanced | Situation::Reload) => {
                let last_start = self.timing.expected_last_start(Duration::ZERO);
                let latest = self.start + last_start + self.timing.expected_grace / 40;
                StreamWindow::spread(streams, now, latest)
            }
            _ => StreamWindow::immediate(now),
        };
        self.streams_end_at = Some(window.end);
        window
    }

    /// Enters the following step, and returns how long the one that ends took.
    pub fn advance(&mut self, now: Instant) -> Duration {
        self.step = match self.step {
            Step::FailReadiness => Step::Announce,
            Step::Announce => Step::KeepServing,
            Step::KeepServing => Step::StopAccepting,
            Step::StopAccepting => Step::Finish,
            Step::Finish => Step::CleanUp,
            Step::CleanUp => Step::AwaitSignal,
            Step::AwaitSignal | Step::Done => Step::Done,
        };
        now - std::mem::replace(&mut self.entered, now)
    }

    /// When the current step is over at the latest.
    pub fn deadline(&self) -> Instant {
        let timing = &self.timing;
        let limit = match self.step {
            Step::FailReadiness | Step::Announce => ANNOUNCE.min(timing.expected_grace / 4),
            Step::KeepServing | Step::StopAccepting | Step::Finish => timing.cut(),
            Step::CleanUp | Step::AwaitSignal | Step::Done => timing.end(),
        };
        self.start + limit
    }
}
