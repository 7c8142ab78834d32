//! The state of a lifecycle and the progress of its drain, and the ways to wait for either.

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Condvar, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::report::Report;
use super::state::{Cause, State, Step, Urgency};
use crate::config::Timing;
use crate::logging;
use crate::sync::{lock, wait_while};

pub(super) struct Status {
    pub timing: Timing,
    /// Written under the lock of `progress`, so that no waiter misses a change, and read without it.
    state: AtomicU8,
    ready_at: OnceLock<Instant>,
    /// When the drain began, and what first asked for it.
    drain: OnceLock<(Instant, Cause)>,
    /// No other lock is taken under this one.
    progress: Mutex<Progress>,
    state_changed: Condvar,
    facts_changed: Condvar,
}

#[derive(Default)]
struct Progress {
    /// Counts changes to the facts, so that the driver misses none between a look and a wait.
    version: u64,
    has_driver: bool,
    step: Option<Step>,
    urgency: Urgency,
    /// Only `/offline` has asked for this drain so far.
    awaiting_signal: bool,
    /// The program has called `Lifecycle::wait`.
    is_awaited: bool,
    report: Report,
}

impl Status {
    pub fn new(timing: Timing) -> Self {
        Self {
            timing,
            state: AtomicU8::new(State::Starting as u8),
            ready_at: OnceLock::new(),
            drain: OnceLock::new(),
            progress: Mutex::default(),
            state_changed: Condvar::new(),
            facts_changed: Condvar::new(),
        }
    }

    pub fn state(&self) -> State {
        const ALL: [State; 4] = [State::Starting, State::Ready, State::Draining, State::Stopped];
        ALL[usize::from(self.state.load(Ordering::SeqCst))]
    }

    pub fn is_draining(&self) -> bool {
        self.state() >= State::Draining
    }

    pub fn enter(&self, state: State) {
        if state == State::Ready {
            self.ready_at.get_or_init(Instant::now);
        }
        let _progress = lock(&self.progress);
        self.state.store(state as u8, Ordering::SeqCst);
        self.state_changed.notify_all();
    }

    /// Blocks until the lifecycle is at or past `state`, or until `deadline`.
    pub fn wait_for(&self, state: State, deadline: Option<Instant>) {
        let progress = lock(&self.progress);
        drop(wait_while(&self.state_changed, progress, deadline, |_| self.state() < state));
    }

    pub fn ready_at(&self) -> Option<Instant> {
        self.ready_at.get().copied()
    }

    pub fn drain_start(&self) -> Option<Instant> {
        self.drain.get().map(|(start, _)| *start)
    }

    pub fn is_handing_over(&self) -> bool {
        self.drain.get().is_some_and(|(_, cause)| *cause == Cause::Reload)
    }

    /// Once a drain has begun, the time at which unfinished work is abandoned.
    pub fn deadline(&self) -> Option<Instant> {
        self.drain_start().map(|start| start + self.timing.cut())
    }

    /// The deadline of the drain that has begun, or else of one that would begin `now`.
    pub fn deadline_from(&self, now: Instant) -> Instant {
        self.drain_start().unwrap_or(now) + self.timing.cut()
    }

    /// When to give up on a flush of the log or the trace that begins now. Both together fit in the
    /// tenth of the grace that is left after the clean-up, unless the grace is very short.
    pub fn flush_deadline(&self) -> Instant {
        let share = self.timing.expected_grace / 25;
        Instant::now() + share.clamp(Duration::from_millis(250), Duration::from_secs(1))
    }

    /// Call this after logging for the app. Once the lifecycle has Stopped, the drain has already
    /// flushed the log, and the process may be about to exit.
    pub fn flush_log_if_stopped(&self) {
        if self.state() == State::Stopped {
            logging::flush(self.flush_deadline());
        }
    }

    /// Records that `cause` asks for a drain. Returns whether it is the first to ask.
    pub fn request_drain(&self, cause: Cause) -> bool {
        let mut progress = lock(&self.progress);
        let is_first = self.drain.set((Instant::now(), cause)).is_ok();
        progress.awaiting_signal =
            cause == Cause::Offline && (is_first || progress.awaiting_signal);
        progress.urgency = progress.urgency.after(cause);
        drop(progress);
        self.notify_driver();
        is_first
    }

    /// Gives the start and the cause of the drain to the one thread that is to drive it. A test's
    /// drain is given only to the test.
    pub fn claim_drain(&self, by_test: bool) -> Option<(Instant, Cause)> {
        let drain = self.drain.get().filter(|(_, cause)| (*cause == Cause::Test) == by_test)?;
        let had_driver = std::mem::replace(&mut lock(&self.progress).has_driver, true);
        (!had_driver).then_some(*drain)
    }

    pub fn urgency(&self) -> Urgency {
        lock(&self.progress).urgency
    }

    pub fn is_awaiting_signal(&self) -> bool {
        lock(&self.progress).awaiting_signal
    }

    pub fn step(&self) -> Option<Step> {
        lock(&self.progress).step
    }

    pub fn set_step(&self, step: Step) {
        lock(&self.progress).step = Some(step);
    }

    pub fn report(&self) -> Report {
        lock(&self.progress).report.clone()
    }

    pub fn update_report(&self, update: impl FnOnce(&mut Report)) {
        update(&mut lock(&self.progress).report);
    }

    /// Read this before the facts, and pass it to [`Self::wait_for_change`].
    pub fn version(&self) -> u64 {
        lock(&self.progress).version
    }

    /// Has the driver look at the facts again.
    pub fn notify_driver(&self) {
        lock(&self.progress).version += 1;
        self.facts_changed.notify_all();
    }

    pub fn wait_for_change(&self, version: u64, deadline: Instant) {
        let unchanged = |progress: &mut Progress| progress.version == version;
        drop(wait_while(&self.facts_changed, lock(&self.progress), Some(deadline), unchanged));
    }

    pub fn set_awaited(&self) {
        lock(&self.progress).is_awaited = true;
        self.state_changed.notify_all();
    }

    /// Returns whether the program has called `Lifecycle::wait` by `deadline`.
    pub fn is_awaited_by(&self, deadline: Instant) -> bool {
        let pending = |progress: &mut Progress| !progress.is_awaited;
        wait_while(&self.state_changed, lock(&self.progress), Some(deadline), pending).is_awaited
    }
}
