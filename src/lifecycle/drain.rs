//! Carries out a [`Plan`]: gathers the facts, and does what each decision calls for.
//!
//! A dropped server gets the same drain as a lifecycle, with a plan of its own that has no waits.
//! Holds, hooks, observers and the log's six lines belong to the lifecycle, so it has none of those.
//!
//! # Stepping a drain in virtual time
//!
//! These calls take the time from their caller. They read no clock and never sleep, and they start
//! no thread unless there is a hook to run or an observer starts one.
//!
//! 1. `Lifecycle::new_at(&config, Vec::new(), now)` makes a lifecycle with no observers.
//! 2. A [`Service`](super::Service) joins by `new_view`, `attach` and `warmed_up`, and
//!    `ready_at(now)` enters Ready. What it reports to its view carries its own `now`.
//! 3. `begin_drain(cause, now)` returns the [`Drain`]. A later call is a further signal to the same
//!    drain, and returns `None`.
//! 4. [`Drain::advance`] makes one decision and returns when it wants to be called again: `now`
//!    after it has acted, and `None` once the lifecycle has Stopped. Also call it when something
//!    that it may wait for has happened: a further signal, or the end of a listener, a connection,
//!    a hold or a hook. A call that is too early does no harm.
//!
//! `advance` blocks only where the service's own `take_turn`, `refuse_waiting` or `close` does.
//! [`Drain::run_to`] is the loop that reads the real clock and waits.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::phase::{Cause, Phase};
use super::plan::{Decision, Facts, Plan, Situation};
use super::service::{WorkItem, WorkKind};
use super::shared::{Inner, OpenServer, Shared};
use super::view::Standing;
use super::{hooks, messages, signals};
use crate::logging::{self, debug, error, info, warn};
use crate::sync::catch_panic;

/// Requests do not wake the drain, so it looks at the traffic this often while it keeps serving.
const TRAFFIC_INTERVAL: Duration = Duration::from_millis(100);

/// How often a step that waits says what it is waiting for.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);

/// The longest that a server may take over a turn of its event loops, to refuse the waiting
/// requests, or to give its last answers.
const SERVER_TIMEOUT: Duration = Duration::from_secs(1);

/// Logs that a step went as it should.
macro_rules! step_line {
    ($drain:expr, $($format:tt)+) => {
        if $drain.is_idle_interrupt { debug!($($format)+) } else { info!($($format)+) }
    };
}

/// The right to drive one drain.
pub(crate) struct Drain {
    shared: Arc<Shared>,
    /// The server that is being dropped, or `None` for the drain of the whole lifecycle.
    dropped: Option<OpenServer>,
    next_progress_line: Instant,
    /// Ctrl-C found no work under way, so the drain's last line says enough.
    is_idle_interrupt: bool,
}

impl Drain {
    /// Begins the lifecycle's drain. If that has already begun, it only learns of `cause`.
    pub(super) fn begin(shared: &Arc<Shared>, cause: Cause, now: Instant) -> Option<Self> {
        let expects_successor = !shared.is_draining() && expects_successor(shared, cause, now);
        if expects_successor && matches!(cause, Cause::Signal(_)) && shared.phase() == Phase::Ready
        {
            shared.observers.iter().for_each(|observer| observer.prepare_for_successor());
        }
        let mut inner = shared.lock();
        let is_first = inner.plan.is_none();
        if let Some(plan) = &mut inner.plan {
            plan.ask(cause, now);
            shared.notify(&mut inner);
        } else {
            let situation = match cause {
                Cause::Reload => Situation::Reload,
                _ if inner.ready_at.is_none() => Situation::NeverReady,
                _ if expects_successor => Situation::Restart,
                _ => Situation::Balanced,
            };
            let mut plan = Plan::new(shared.timing, cause, situation, now);
            if inner.checkers.may_be_checked(now) {
                plan.hide_restart();
            }
            inner.plan = Some(plan);
            inner.history.begin_drain(now);
            inner.checkers.senders.begin_drain(now);
            shared.enter(&mut inner, Phase::FailReadiness, now);
        }
        drop(inner);
        shared.refresh();
        is_first.then(|| Self::resume(shared, now))
    }

    /// Takes up the lifecycle's drain, which has begun and which nobody else drives.
    pub(super) fn resume(shared: &Arc<Shared>, now: Instant) -> Self {
        Self {
            shared: shared.clone(),
            dropped: None,
            next_progress_line: now + PROGRESS_INTERVAL,
            is_idle_interrupt: false,
        }
    }

    /// Begins the drain of a server that is being dropped, unless that is closed already.
    pub(super) fn of_dropped_server(
        shared: &Arc<Shared>,
        standing: &Arc<Standing>,
        now: Instant,
    ) -> Option<Self> {
        let mut inner = shared.lock();
        let plan = Plan::of_dropped_server(shared.timing, inner.plan.as_ref(), now);
        let server = inner.server_mut(standing).filter(|_| standing.phase() < Phase::Close)?;
        server.plan = Some(plan);
        Some(Self { dropped: Some(server.upgrade()?), ..Self::resume(shared, now) })
    }

    /// Drives the drain in real time until it has entered `phase`.
    pub fn run_to(&mut self, phase: Phase) {
        while self.plan().phase() < phase {
            if self.plan().phase() == Phase::Close {
                self.prepare_for_exit();
            }
            let changes = self.shared.lock().changes;
            if let Some(again) = self.advance(Instant::now()) {
                drop(self.shared.wait_while(Some(again), |inner| inner.changes == changes));
            }
        }
    }

    /// Makes one decision and carries it out. Returns when to call this again, or `None` once the
    /// drain is over. A panic on the way costs the current phase, and the drain goes on.
    pub fn advance(&mut self, now: Instant) -> Option<Instant> {
        let phase = self.plan().phase();
        if phase == Phase::Stopped {
            return None;
        }
        let again = catch_panic(|| self.act(now)).unwrap_or_else(|panic| {
            self.shared.abandon(format!("a step of the drain, which {panic}"));
            if self.plan().phase() == phase {
                let _ = catch_panic(|| self.enter_next_phase(true, now));
            }
            now
        });
        Some(again)
    }

    fn act(&mut self, now: Instant) -> Instant {
        let plan = self.plan();
        let facts = self.facts(&plan);
        match plan.decide(&facts, now) {
            Decision::Wait(until) => return self.wait(until, &plan, &facts, now),
            Decision::TakeTurn => {
                let deadline = plan.deadline().min(now + SERVER_TIMEOUT);
                // A loop that does not take its turn in time counts as busy.
                let is_busy = !self.servers().iter().all(|it| it.service.take_turn(deadline))
                    || self.work().iter().any(|item| item.kind.is_request());
                self.update_plan(|plan| plan.turn_taken(now, is_busy));
            }
            Decision::RetireIdle => {
                self.update_plan(|plan| plan.retire_idle(now));
                self.refresh();
            }
            Decision::EndStreams => {
                let work = self.work();
                let streams = work.iter().filter(|item| item.kind == WorkKind::EndlessStream);
                self.update_plan(|plan| plan.end_streams(streams.count(), now));
                self.refresh();
            }
            outcome @ (Decision::Complete | Decision::Cut) => {
                let is_cut = outcome == Decision::Cut;
                if plan.phase() == Phase::Finish {
                    let Some(items) = self.close_queues(is_cut) else { return now };
                    self.abandon_work(items, &plan, now);
                } else if self.dropped.is_none() {
                    self.end_step(is_cut, &plan, &facts, now);
                }
                self.enter_next_phase(is_cut, now);
            }
        }
        now
    }

    fn facts(&self, plan: &Plan) -> Facts {
        // These are read in the order in which work moves: a listener makes a connection just
        // before it closes, and a handler may take a hold just before it returns.
        let servers = self.servers();
        let accepting = servers.iter().any(|server| server.service.is_accepting());
        let has_connections = servers.iter().any(|server| server.service.has_connections());
        let facts = Facts { accepting, has_connections, ..Facts::default() };
        if self.dropped.is_some() {
            return facts;
        }
        let start = plan.start();
        let is_earlier = |item: &WorkItem| item.kind.is_request() && item.since <= start;
        let has_earlier_request =
            plan.waits_for_earlier_work() && self.work().iter().any(is_earlier);
        let inner = self.shared.lock();
        Facts {
            has_earlier_work: has_earlier_request
                || inner.holds.iter().any(|(_, (_, since))| *since <= start),
            has_earlier_backlog: inner.backlogs.unfinished().any(|(_, since)| since <= start),
            has_holds: !inner.holds.is_empty() || !inner.backlogs.is_empty(),
            hooks_running: inner.drain_hooks.are_running() || inner.stop_hooks.are_running(),
            traffic: inner.history.traffic(),
            evidence: inner.checkers.evidence(start),
            ..facts
        }
    }

    /// Returns when to look again, which is `until` at the latest.
    fn wait(&mut self, until: Instant, plan: &Plan, facts: &Facts, now: Instant) -> Instant {
        if self.dropped.is_some() {
            return until;
        }
        if now >= self.next_progress_line {
            self.next_progress_line = now + PROGRESS_INTERVAL;
            self.log_progress(plan, facts, now);
        }
        let until = until.min(self.next_progress_line);
        if plan.phase() == Phase::KeepServing { until.min(now + TRAFFIC_INTERVAL) } else { until }
    }

    fn enter_next_phase(&self, is_cut: bool, now: Instant) {
        let (shared, servers) = (&self.shared, self.servers());
        let mut inner = shared.lock();
        let plan = self.plan_in(&mut inner);
        let (ended, took) = (plan.phase(), plan.advance(now));
        let (plan, phase) = (plan.clone(), plan.phase());
        if let Some(server) = &self.dropped {
            server.standing.drain_to(phase, !inner.is_handing_over());
            // The lifecycle's own drain may be waiting for this server.
            shared.notify(&mut inner);
        } else {
            if ended.is_step() {
                inner.report.steps.push(took);
                let report = inner.report_so_far();
                shared.observers.iter().for_each(|observer| observer.step_ended(is_cut, &report));
            }
            shared.enter(&mut inner, phase, now);
        }
        drop(inner);

        match phase {
            // The address stays alive in a reload, so there is nothing to announce.
            Phase::Announce if self.dropped.is_none() && !plan.is_reload() => {
                hooks::start(shared, phase);
            }
            Phase::StopAccepting => self.refresh(),
            Phase::CleanUp if self.dropped.is_none() => {
                // Calls to `/offline` are answered now.
                self.refresh();
                hooks::start(shared, phase);
            }
            Phase::AwaitSignal if plan.awaits_signal() => info!("offline; waiting for SIGTERM"),
            Phase::Close => self.close(&servers, &plan, now),
            _ => {}
        }
    }

    /// Gives up on the hooks that the current step left unfinished, and logs the step's line.
    fn end_step(&mut self, is_cut: bool, plan: &Plan, facts: &Facts, now: Instant) {
        let at = now - plan.start();
        match plan.phase() {
            Phase::FailReadiness => {
                self.is_idle_interrupt = plan.cause() == Cause::Interrupt
                    && !facts.has_holds
                    && !self.work().iter().any(|item| item.kind.is_request());
                step_line!(self, "drain 1/6: {}", messages::beginning(plan));
            }
            Phase::Announce if plan.is_reload() => {
                step_line!(self, "drain 2/6: nothing to announce in a reload");
            }
            Phase::Announce => {
                let hooks = hooks::end(&self.shared, Phase::Announce);
                let outlook = messages::outlook(plan, &plan.rule(facts), now);
                step_line!(self, "drain 2/6: announced at {at:.2?} ({hooks}); {outlook}");
            }
            Phase::KeepServing => self.end_serving(is_cut, plan, facts, now),
            Phase::StopAccepting if is_cut => {
                warn!("drain 4/6: cut at {at:.2?}, before the accept queue was empty");
            }
            Phase::StopAccepting => {
                step_line!(
                    self,
                    "drain 4/6: stopped accepting at {at:.2?}; finishing what is under way"
                );
            }
            Phase::CleanUp => {
                let hooks = hooks::end(&self.shared, Phase::CleanUp);
                step_line!(self, "drain 6/6: cleaned up at {at:.2?} ({hooks})");
            }
            _ => {}
        }
    }

    /// Says why the listeners close, and whose requests may be refused from now on.
    fn end_serving(&self, is_cut: bool, plan: &Plan, facts: &Facts, now: Instant) {
        let (at, rule, timing) = (now - plan.start(), plan.rule(facts), &self.shared.timing);
        let arrivals = messages::arrivals(&facts.traffic, plan.start());
        if !plan.waits_for_balancers() {
            return step_line!(self, "drain 3/6: kept serving until {at:.2?}; {arrivals}");
        }
        let mut inner = self.shared.lock();
        if is_cut {
            let advice = messages::late_traffic_advice(timing);
            let note = format!("traffic was still arriving at {at:.2?} ({arrivals}); {advice}");
            warn!("drain 3/6: {note}");
            inner.report.notes.push(note);
        } else {
            let reason = messages::reason_to_leave(&rule, now);
            step_line!(self, "drain 3/6: kept serving until {at:.2?}, when {reason}; {arrivals}");
        }
        for checker in rule.untold(now) {
            let note = messages::untold_checker(checker, timing);
            warn!("{note}");
            inner.report.notes.push(note);
            inner.report.untold_checkers += 1;
        }
    }

    /// Ends the lifecycle's queues, and names the items that were never done. Unless the work is being
    /// cut, it returns `None` if one was sent since the facts were gathered.
    fn close_queues(&self, is_cut: bool) -> Option<Vec<String>> {
        if self.dropped.is_some() {
            return Some(Vec::new());
        }
        let backlogs = &mut self.shared.lock().backlogs;
        (is_cut || backlogs.is_empty()).then(|| backlogs.close())
    }

    /// Lets no more handlers start, refuses the requests that never began, and names whatever is
    /// unfinished.
    fn abandon_work(&self, items: Vec<String>, plan: &Plan, now: Instant) {
        // Half of the clean-up's time at most goes to refusing what is waiting.
        let deadline = now + SERVER_TIMEOUT.min(self.shared.timing.grace / 20);
        let (mut lost, mut requests) = (Vec::new(), Vec::new());
        for OpenServer { standing, service } in self.servers() {
            // A waiting request may get its 503 as soon as the phase changes, so count it first.
            let mut unfinished = service.work();
            standing.drain_to(Phase::CleanUp, false);
            if service.has_connections() {
                service.refuse_waiting(deadline);
                // A listener stays open only while its queue is not empty, and closing it resets that.
                if service.is_accepting() {
                    lost.push("the connections that had yet to be accepted".into());
                }
            }
            unfinished.retain(|item| item.kind.is_request());
            if !unfinished.is_empty() {
                lost.push(messages::count(unfinished.len(), "request"));
            }
            requests.extend(unfinished);
        }

        let (at, mut inner) = (now - plan.start(), self.shared.lock());
        if self.dropped.is_some() {
            lost.iter().for_each(|what| error!("abandoning {what}"));
        } else {
            lost.extend(inner.holds.iter().map(|(_, (name, _))| format!("the hold `{name}`")));
            lost.extend(items);
            if lost.is_empty() {
                return step_line!(self, "drain 5/6: finished all work at {at:.2?}");
            }
            error!(
                "drain 5/6: cut at {at:.2?}, abandoning {}; shorten that work or raise \
                 LAMEDUCK_GRACE",
                lost.join(", ").escape_debug()
            );
        }
        inner.report.abandoned.extend(lost);
        if !requests.is_empty() {
            let routes = messages::list(&messages::work(&requests, now));
            error!("abandoned were {}", routes.escape_debug());
            inner.report.notes.push(format!("abandoned were {routes}"));
        }
    }

    fn close(&self, servers: &[OpenServer], plan: &Plan, now: Instant) {
        let deadline = plan.deadline_of(Phase::Close).min(now + SERVER_TIMEOUT);
        for OpenServer { service, .. } in servers {
            let closed = catch_panic(|| {
                service.refresh();
                service.close(deadline);
            });
            if let Err(panic) = closed {
                self.shared.abandon(format!("a server, which {panic}"));
            }
        }
        let mut inner = self.shared.lock();
        // Another drain may be waiting for one of these servers.
        self.shared.notify(&mut inner);
        if self.dropped.is_none() {
            let outcome = if inner.report.is_clean() { "nothing" } else { "work" };
            info!("stopped at {:.2?}; {outcome} was abandoned", now - plan.start());
        }
    }

    fn log_progress(&self, plan: &Plan, facts: &Facts, now: Instant) {
        let mut awaited = Vec::new();
        match plan.phase() {
            phase @ (Phase::Announce | Phase::CleanUp) => {
                let names = hooks::running(&self.shared, phase);
                awaited.extend(names.iter().map(|name| format!("the hook `{name}`")));
            }
            phase @ (Phase::KeepServing | Phase::StopAccepting | Phase::Finish) => {
                let mut work = self.work();
                if phase == Phase::KeepServing {
                    work.retain(|item| item.kind != WorkKind::Idle);
                    awaited.extend(messages::balancers(&plan.rule(facts), now));
                }
                awaited.extend(messages::work(&work, now));
                awaited.extend(self.shared.lock().backlogs.unfinished().map(|(items, _)| items));
                awaited.extend(self.shared.lock().holds.iter().map(|(_, (name, since))| {
                    format!("the hold `{name}` (for {:.1?})", now.saturating_duration_since(*since))
                }));
            }
            _ => {}
        }
        if !awaited.is_empty() {
            let (at, awaited) = (now - plan.start(), messages::list(&awaited));
            info!("still draining at {at:.1?}, waiting for {}", awaited.escape_debug());
        }
    }

    /// The process may exit as soon as the drain is over, so nothing may be left in a queue.
    fn prepare_for_exit(&self) {
        let shared = &self.shared;
        if self.dropped.is_none() {
            let inner = shared.lock();
            let (report, was_ready) = (inner.report_so_far(), inner.ready_at.is_some());
            drop(inner);
            // During a warm-up, signals are still needed: the program may never come to `wait`.
            if was_ready {
                signals::stop(shared);
            }
            let deadline = shared.flush_deadline();
            shared.observers.iter().for_each(|observer| observer.flush(&report, deadline));
        }
        logging::flush(shared.flush_deadline());
    }

    /// The servers that this drain ends.
    fn servers(&self) -> Vec<OpenServer> {
        self.dropped.clone().map_or_else(|| self.shared.open_servers(), |server| vec![server])
    }

    fn refresh(&self) {
        self.servers().iter().for_each(|server| server.service.refresh());
    }

    fn work(&self) -> Vec<WorkItem> {
        self.servers().iter().flat_map(|server| server.service.work()).collect()
    }

    /// A copy of the plan, so that the servers can be called without the lock.
    fn plan(&self) -> Plan {
        self.plan_in(&mut self.shared.lock()).clone()
    }

    fn update_plan(&self, update: impl FnOnce(&mut Plan)) {
        update(self.plan_in(&mut self.shared.lock()));
    }

    fn plan_in<'a>(&self, inner: &'a mut Inner) -> &'a mut Plan {
        let plan = match &self.dropped {
            Some(server) => inner.server_mut(&server.standing).and_then(|it| it.plan.as_mut()),
            None => inner.plan.as_mut(),
        };
        plan.expect("a drain is made only once its plan is")
    }
}

/// Whether another process will take over the queues of all listeners after this one has exited.
fn expects_successor(shared: &Shared, cause: Cause, now: Instant) -> bool {
    let servers = shared.open_servers();
    if servers.is_empty() || !servers.iter().all(|server| server.service.shares_listeners()) {
        return false;
    }
    let is_checked = shared.lock().checkers.may_be_checked(now);
    match cause {
        // No successor follows a call to `/offline` until the process is signalled as well.
        Cause::Offline => false,
        // A health checker has to be told of a stop, and must never hear of a restart. So this is
        // settled before readiness fails.
        Cause::Signal(_) | Cause::Call if is_checked => {
            !shared.observers.iter().any(|observer| observer.rules_out_successor())
        }
        _ => true,
    }
}

impl fmt::Debug for Drain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Drain").field(&self.plan().phase()).finish()
    }
}
