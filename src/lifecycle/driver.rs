//! Carries out the sequence: gathers the facts, waits, and does what each decision calls for.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::messages;
use super::parts::Parts;
use super::retirement::StreamWindow;
use super::sequence::{Decision, Facts, Sequence, Situation};
use super::service::WorkKind;
use super::state::{Cause, Step, Urgency};
use super::teardown::{self, note_routes, report_abandoned};
use crate::logging::{self, error, info, warn};
use crate::sync::catch_panic;

/// Requests do not wake the driver, so it looks at the traffic this often while it keeps serving.
const TRAFFIC_INTERVAL: Duration = Duration::from_millis(100);

/// How often a step that waits says what it is waiting for.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);

/// The longest that the event loops may take over a turn.
const TURN_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Driver {
    parts: Arc<Parts>,
    start: Instant,
    sequence: Sequence,
    /// The urgency with which idle connections and streams were last given their deadlines, once
    /// the listeners have been told to close.
    retired_with: Option<Urgency>,
    next_progress_line: Instant,
}

impl Driver {
    /// Takes up a drain that has begun, unless another thread has.
    pub(super) fn claim(parts: &Arc<Parts>, by_test: bool) -> Option<Self> {
        let (start, cause) = parts.status.claim_drain(by_test)?;
        let timing = parts.status.timing;
        let (name, end) = (cause.name(), timing.end());
        match cause {
            Cause::Reload => {
                info!("drain 1/6: the successor has taken over; stopping within {end:?}")
            }
            Cause::Interrupt => info!(
                "drain 1/6: readiness fails ({name}; send it again to abandon the work); stopping \
                 within {end:?}"
            ),
            _ => info!("drain 1/6: readiness fails ({name}); stopping within {end:?}"),
        }
        parts.trace.begin(name);
        Some(Self {
            parts: parts.clone(),
            start,
            sequence: Sequence::new(timing, situation(parts, cause), start),
            retired_with: None,
            next_progress_line: start + PROGRESS_INTERVAL,
        })
    }

    /// Runs the drain until it has entered `step`. Whatever goes wrong on the way, the lifecycle
    /// has Stopped when this returns for [`Step::Done`].
    pub fn run_to(&mut self, step: Step) {
        while self.sequence.step() < step {
            let current = self.sequence.step();
            if let Err(panic) = catch_panic(|| self.act()) {
                report_abandoned(&self.parts.status, format!("a step of the drain, which {panic}"));
                if self.sequence.step() == current {
                    self.sequence.advance(Instant::now());
                    let _ = catch_panic(|| self.enter_step(Urgency::AbandonWork));
                }
            }
            if self.sequence.step() == Step::Done {
                self.stop();
            }
        }
    }

    /// Makes one decision, and carries it out.
    fn act(&mut self) {
        let version = self.parts.status.version();
        let facts = self.facts();
        if self.retired_with.is_some_and(|urgency| facts.urgency > urgency) {
            self.retire_all(facts.urgency);
        }
        let now = Instant::now();
        match self.sequence.decide(&facts, now) {
            Decision::Wait(until) => self.wait(until, version, &facts, now),
            Decision::TakeTurn => self.take_turn(now),
            Decision::RetireIdle => {
                let window = self.sequence.retire_idle(facts.urgency, now);
                self.parts.servers.retire(Some(window), None);
            }
            Decision::EndStreams => {
                let window = self.end_streams(facts.urgency);
                self.parts.servers.retire(None, Some(window));
            }
            outcome @ (Decision::Complete | Decision::Cut) => {
                self.end_step(outcome == Decision::Cut, &facts, now);
                self.advance(&facts, now);
                self.enter_step(facts.urgency);
            }
        }
    }

    fn facts(&self) -> Facts {
        let parts = &self.parts;
        let servers = parts.servers.list();
        // These are read in the order in which work moves: a listener makes a connection just
        // before it closes, and a handler may take a hold just before it returns.
        Facts {
            accepting: servers.iter().any(|server| server.service.is_accepting()),
            has_connections: servers.iter().any(|server| server.service.has_connections()),
            has_holds: !parts.holds.is_empty(),
            hooks_running: parts.drain_hooks.are_running() || parts.stop_hooks.are_running(),
            traffic: parts.recorder.traffic(Instant::now()),
            urgency: parts.status.urgency(),
            awaiting_signal: parts.status.is_awaiting_signal(),
        }
    }

    fn wait(&mut self, until: Instant, version: u64, facts: &Facts, now: Instant) {
        if now >= self.next_progress_line {
            self.next_progress_line = now + PROGRESS_INTERVAL;
            self.log_progress(facts, now);
        }
        let mut until = until.min(self.next_progress_line);
        if self.sequence.step() == Step::KeepServing {
            until = until.min(now + TRAFFIC_INTERVAL);
        }
        self.parts.status.wait_for_change(version, until);
    }

    fn take_turn(&mut self, now: Instant) {
        let deadline = self.sequence.deadline().min(now + TURN_TIMEOUT);
        let servers = self.parts.servers.list();
        // A loop that does not take its turn in time counts as busy.
        let is_busy = !servers.iter().all(|server| server.service.take_turn(deadline))
            || self.parts.servers.work().iter().any(|item| item.kind.is_request());
        self.sequence.turn_taken(now, is_busy);
    }

    fn end_streams(&mut self, urgency: Urgency) -> StreamWindow {
        let work = self.parts.servers.work();
        let streams = work.iter().filter(|item| item.kind == WorkKind::EndlessStream).count();
        self.sequence.end_streams(streams, urgency, Instant::now())
    }

    /// Gives idle connections and endless streams their deadlines, or brings those forward.
    fn retire_all(&mut self, urgency: Urgency) {
        self.retired_with = Some(urgency);
        let streams = self.end_streams(urgency);
        let idle = self.sequence.retire_idle(urgency, Instant::now());
        self.parts.servers.retire(Some(idle), Some(streams));
    }

    fn enter_step(&mut self, urgency: Urgency) {
        let (step, deadline) = (self.sequence.step(), self.sequence.deadline());
        self.parts.status.set_step(step);
        self.parts.trace.begin_step(step);
        match step {
            // The address stays alive in a reload, so there is nothing to announce.
            Step::Announce if self.sequence.situation() != Situation::Reload => {
                self.parts.drain_hooks.start(deadline);
            }
            Step::StopAccepting => {
                self.parts.servers.stop_accepting();
                self.retire_all(urgency);
            }
            Step::CleanUp => {
                // Calls to `/offline` are answered now.
                self.parts.servers.refresh();
                self.parts.stop_hooks.start(deadline);
            }
            Step::AwaitSignal if self.parts.status.is_awaiting_signal() => {
                info!("offline; waiting for SIGTERM");
            }
            _ => {}
        }
    }

    /// Deals with whatever the current step left unfinished, and logs the step's line.
    fn end_step(&self, is_cut: bool, facts: &Facts, now: Instant) {
        let at = now - self.start;
        let last_request = facts.traffic.last_arrival.map(|last| last - self.start);
        self.parts.trace.end_step(is_cut, facts.traffic.requests, last_request);
        let arrivals = messages::arrivals(&facts.traffic, self.start);
        match self.sequence.step() {
            Step::Announce => self.end_announcements(at, facts.urgency),
            Step::KeepServing if is_cut => {
                let advice = messages::late_traffic_advice(&self.parts.status.timing);
                let note = format!("traffic was still arriving at {at:.2?} ({arrivals}); {advice}");
                warn!("drain 3/6: {note}");
                self.parts.status.update_report(|report| report.notes.push(note));
            }
            Step::KeepServing => info!("drain 3/6: kept serving until {at:.2?}; {arrivals}"),
            Step::StopAccepting if is_cut => {
                warn!("drain 4/6: cut at {at:.2?}, before the accept queue was empty");
            }
            Step::StopAccepting => {
                info!("drain 4/6: stopped accepting at {at:.2?}; finishing what is under way");
            }
            Step::Finish => self.abandon_work(now),
            Step::CleanUp => {
                let (done, all) = self.parts.stop_hooks.end();
                info!("drain 6/6: cleaned up at {at:.2?} ({done} of {all} hooks succeeded)");
            }
            Step::FailReadiness | Step::AwaitSignal | Step::Done => {}
        }
    }

    fn end_announcements(&self, at: Duration, urgency: Urgency) {
        let min = self.parts.status.timing.min;
        let plan = match self.sequence.situation() {
            Situation::Reload => return info!("drain 2/6: nothing to announce in a reload"),
            Situation::Balanced if urgency == Urgency::Normal => {
                format!("serving for {min:?} more, then until requests stop")
            }
            Situation::Restart => "new connections will wait for the successor".into(),
            _ => "not waiting for load balancers".into(),
        };
        let (done, all) = self.parts.drain_hooks.end();
        info!("drain 2/6: announced at {at:.2?} ({done} of {all} hooks succeeded); {plan}");
    }

    /// Gives up on whatever is unfinished, and names it.
    fn abandon_work(&self, now: Instant) {
        let (status, at) = (&self.parts.status, now - self.start);
        // Half of the clean-up's time at most goes to refusing what is waiting.
        let deadline = now + status.timing.grace / 20;
        let (mut lost, mut requests) = (Vec::new(), Vec::new());
        for server in self.parts.servers.list() {
            let unfinished = teardown::abandon(&server.view, &*server.service, deadline);
            if !unfinished.is_empty() {
                lost.push(messages::count(unfinished.len(), "request"));
            }
            requests.extend(unfinished);
        }
        lost.extend(self.parts.holds.list().iter().map(|(name, _)| format!("the hold `{name}`")));
        if lost.is_empty() {
            return info!("drain 5/6: finished all work at {at:.2?}");
        }
        error!(
            "drain 5/6: cut at {at:.2?}, abandoning {}; shorten that work or raise LAMEDUCK_GRACE",
            lost.join(", ").escape_debug()
        );
        status.update_report(|report| report.abandoned.extend(lost));
        note_routes(status, &requests, now);
    }

    fn advance(&mut self, facts: &Facts, now: Instant) {
        let ended = self.sequence.step();
        let took = self.sequence.advance(now);
        if ended <= Step::CleanUp {
            self.parts.status.update_report(|report| {
                report.steps.push(took);
                report.requests = facts.traffic.requests;
                report.last_request = facts.traffic.last_arrival.map(|last| last - self.start);
            });
        }
    }

    fn log_progress(&self, facts: &Facts, now: Instant) {
        let parts = &self.parts;
        let mut awaited = Vec::new();
        match self.sequence.step() {
            Step::Announce | Step::CleanUp => {
                let hooks = [parts.drain_hooks.running_names(), parts.stop_hooks.running_names()];
                awaited.extend(hooks.concat().iter().map(|name| format!("the hook `{name}`")));
            }
            step @ (Step::KeepServing | Step::StopAccepting | Step::Finish) => {
                let mut work = parts.servers.work();
                if step == Step::KeepServing {
                    work.retain(|item| item.kind != WorkKind::Idle);
                    let caught_up_at = self.sequence.rule(facts).caught_up_at();
                    if now < caught_up_at {
                        let arrivals = messages::arrivals(&facts.traffic, self.start);
                        let until = caught_up_at - self.start;
                        awaited.push(format!("load balancers until {until:.1?} ({arrivals})"));
                    }
                }
                awaited.extend(messages::work(&work, now));
                awaited.extend(parts.holds.list().iter().map(|(name, since)| {
                    format!("the hold `{name}` (for {:.1?})", now.saturating_duration_since(*since))
                }));
            }
            Step::FailReadiness | Step::AwaitSignal | Step::Done => {}
        }
        if !awaited.is_empty() {
            let (at, awaited) = (now - self.start, messages::list(&awaited));
            info!("still draining at {at:.1?}, waiting for {}", awaited.escape_debug());
        }
    }

    fn stop(&self) {
        let Parts { status, servers, signals, trace, .. } = &*self.parts;
        for server in servers.list() {
            let close =
                || teardown::close(&server.view, &*server.service, self.sequence.deadline());
            if let Err(panic) = catch_panic(close) {
                report_abandoned(status, format!("a server, which {panic}"));
            }
        }
        // A thread that is dropping one of the servers waits for the same things as the driver.
        status.notify_driver();
        // During a warm-up, signals are still needed: the program may never come to `wait`.
        if status.ready_at().is_some() {
            signals.stop();
        }
        let report = status.report();
        let outcome = if report.is_clean() { "nothing" } else { "work" };
        info!("stopped at {:.2?}; {outcome} was abandoned", self.start.elapsed());
        // Flush the trace and the log first, because the process may exit once `wait` returns.
        trace.end(&report, status.flush_deadline());
        logging::flush(status.flush_deadline());
        servers.enter_stopped();
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Driver").field(&self.sequence.step()).finish()
    }
}

fn situation(parts: &Parts, cause: Cause) -> Situation {
    let servers = parts.servers.list();
    let shares_listeners =
        !servers.is_empty() && servers.iter().all(|server| server.service.shares_listeners());
    match cause {
        Cause::Reload => Situation::Reload,
        _ if parts.status.ready_at().is_none() => Situation::NeverReady,
        // No successor follows a call to `/offline` until the process is signalled as well.
        Cause::Offline => Situation::Balanced,
        _ if shares_listeners => Situation::Restart,
        _ => Situation::Balanced,
    }
}
