//! What all the handles of one lifecycle share, and the one lock that guards it.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use slab::Slab;

use super::backlog::Backlogs;
use super::checkers::Checkers;
use super::health::Health;
use super::hooks::Hooks;
use super::observer::{Observer, Transition};
use super::phase::{AtomicPhase, Phase};
use super::plan::Plan;
use super::report::Report;
use super::service::Service;
use super::signals::SignalThread;
use super::traffic::History;
use super::view::Standing;
use crate::config::Timing;
use crate::logging::{self, error};
use crate::sync::{lock, wait_while};

pub(super) struct Shared {
    pub timing: Timing,
    pub observers: Vec<Box<dyn Observer>>,
    /// Written under the lock, so that no waiter misses a change, and read without it.
    phase: AtomicPhase,
    /// No service and none of the app's code is called or dropped under this lock. So it can be
    /// taken under any lock of a server.
    inner: Mutex<Inner>,
    changed: Condvar,
}

pub(super) struct Inner {
    pub ready_at: Option<Instant>,
    /// The lifecycle's drain, once it has begun.
    pub plan: Option<Plan>,
    pub servers: Vec<Attached>,
    /// The name of each hold, and when it was taken.
    pub holds: Slab<(String, Instant)>,
    pub backlogs: Backlogs,
    pub drain_hooks: Hooks,
    pub stop_hooks: Hooks,
    pub health: Health,
    pub history: History,
    pub checkers: Checkers,
    /// Its counts of requests are filled in by [`Self::report_so_far`].
    pub report: Report,
    pub signal_thread: Option<SignalThread>,
    /// The program has called `Lifecycle::wait`.
    pub is_awaited: bool,
    /// No thread could be started for the drain, so `Lifecycle::wait` has to drive it.
    pub needs_driver: bool,
    /// Counts the calls of [`Shared::notify`], so that a drain misses none between a look at the
    /// facts and a wait.
    pub changes: u64,
}

/// What the lifecycle keeps of one server.
pub(super) struct Attached {
    pub standing: Arc<Standing>,
    pub service: Weak<dyn Service>,
    pub has_routes: bool,
    /// The drain of this server alone, once it has been dropped.
    pub plan: Option<Plan>,
}

/// A server that is kept alive so that it can be called outside the lock.
#[derive(Clone)]
pub(super) struct OpenServer {
    pub standing: Arc<Standing>,
    pub service: Arc<dyn Service>,
}

impl Shared {
    pub fn new(timing: Timing, observers: Vec<Box<dyn Observer>>, now: Instant) -> Self {
        let inner = Inner {
            ready_at: None,
            plan: None,
            servers: Vec::new(),
            holds: Slab::new(),
            backlogs: Backlogs::new(),
            drain_hooks: Hooks::default(),
            stop_hooks: Hooks::default(),
            health: Health::default(),
            history: History::new(now),
            checkers: Checkers::new(timing.accept_limit()),
            report: Report::default(),
            signal_thread: None,
            is_awaited: false,
            needs_driver: false,
            changes: 0,
        };
        Self {
            timing,
            observers,
            phase: AtomicPhase::default(),
            inner: Mutex::new(inner),
            changed: Condvar::new(),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, Inner> {
        lock(&self.inner)
    }

    pub fn phase(&self) -> Phase {
        self.phase.get()
    }

    #[inline]
    pub fn is_draining(&self) -> bool {
        self.phase() > Phase::Ready
    }

    /// Once a drain has begun, the time at which unfinished work is abandoned.
    pub fn deadline(&self) -> Option<Instant> {
        self.is_draining().then(|| self.lock().plan.as_ref().map(Plan::deadline))?
    }

    /// Moves the lifecycle to `phase`. The servers and the observers come first, so that whoever
    /// sees the new phase finds them acting on it. Call [`Self::refresh`] after unlocking.
    pub fn enter(&self, inner: &mut Inner, phase: Phase, now: Instant) {
        inner.servers.iter().for_each(|server| inner.bring_along(server, phase));
        let transition = match (phase, &inner.plan) {
            (Phase::Ready, _) => Some(Transition::Ready),
            (Phase::FailReadiness, Some(plan)) => Some(Transition::Draining(plan.cause())),
            (Phase::Stopped, _) => Some(Transition::Stopped),
            _ => None,
        };
        for observer in &self.observers {
            if let Some(transition) = transition {
                observer.transition(transition);
            }
            if phase.is_step() {
                observer.step_began(phase, now);
            }
        }
        self.phase.advance_to(phase);
        self.notify(inner);
    }

    /// Wakes whoever waits for a change, such as the drain.
    pub fn notify(&self, inner: &mut Inner) {
        inner.changes += 1;
        self.changed.notify_all();
    }

    /// Blocks while `pending` holds, and until `deadline` at the latest.
    pub fn wait_while(
        &self,
        deadline: Option<Instant>,
        pending: impl FnMut(&mut Inner) -> bool,
    ) -> MutexGuard<'_, Inner> {
        wait_while(&self.changed, self.lock(), deadline, pending)
    }

    /// The servers that have not been closed.
    pub fn open_servers(&self) -> Vec<OpenServer> {
        let inner = self.lock();
        let open = inner.servers.iter().filter(|server| server.standing.phase() < Phase::Close);
        open.filter_map(Attached::upgrade).collect()
    }

    /// Has every server ask its view again.
    pub fn refresh(&self) {
        self.open_servers().iter().for_each(|server| server.service.refresh());
    }

    /// Logs that `what` was given up, and makes the report unclean.
    pub fn abandon(&self, what: String) {
        error!("abandoning {}", what.escape_debug());
        self.lock().report.abandoned.push(what);
    }

    /// When to give up on a flush of the log or an observer that begins now. Two of them fit in the
    /// tenth of the grace that is left after the clean-up, unless the grace is very short.
    pub fn flush_deadline(&self) -> Instant {
        let share = self.timing.grace / 25;
        Instant::now() + share.clamp(Duration::from_millis(250), Duration::from_secs(1))
    }

    /// Call this after logging for the app. Once the lifecycle has Stopped, the drain has already
    /// flushed the log, and the process may be about to exit.
    pub fn flush_log_if_stopped(&self) {
        if self.phase() == Phase::Stopped {
            logging::flush(self.flush_deadline());
        }
    }
}

impl Inner {
    /// Moves one server along with a lifecycle that is in `phase`.
    pub fn bring_along(&self, server: &Attached, phase: Phase) {
        if server.has_routes && self.ready_at.is_some() {
            server.standing.become_ready();
        }
        if let Some(plan) = &self.plan {
            server.standing.drain_to(phase, plan.is_leaving());
        }
    }

    pub fn is_handing_over(&self) -> bool {
        self.plan.as_ref().is_some_and(Plan::is_reload)
    }

    pub fn server(&self, standing: &Arc<Standing>) -> Option<&Attached> {
        self.servers.iter().find(|server| Arc::ptr_eq(&server.standing, standing))
    }

    pub fn server_mut(&mut self, standing: &Arc<Standing>) -> Option<&mut Attached> {
        self.servers.iter_mut().find(|server| Arc::ptr_eq(&server.standing, standing))
    }

    pub fn report_so_far(&self) -> Report {
        let traffic = self.history.traffic();
        let start = self.plan.as_ref().map(Plan::start);
        let last_request = traffic.last_arrival.zip(start).map(|(last, start)| last - start);
        Report { requests: traffic.requests, last_request, ..self.report.clone() }
    }
}

impl Attached {
    pub fn upgrade(&self) -> Option<OpenServer> {
        Some(OpenServer { standing: self.standing.clone(), service: self.service.upgrade()? })
    }
}
