//! [`Lifecycle`], as the app and the servers use it.

use std::ffi::c_int;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use super::driver::Driver;
use super::health::{Check, Gate, Watchdog};
use super::holds::Hold;
use super::hooks::Hook;
use super::parts::Parts;
use super::report::Report;
use super::service::Service;
use super::state::{Cause, State, Step, Transition};
use super::teardown;
use super::view::{ShutdownView, flag};
use crate::app::Result;
use crate::config::{Config, Probe};
use crate::logging::{info, warn};
use crate::sync::lock;

/// The life of a service, from start-up to a drain that loses nothing.
///
/// This is a handle: clone it into whatever needs it. Servers attach in
/// [`Server::bind`](crate::Server::bind); other work attaches through [holds](Self::hold),
/// [gates](Self::gate), [watchdogs](Self::watchdog) and [hooks](Self::on_stop).
#[derive(Clone)]
pub struct Lifecycle(Arc<Parts>);

impl Lifecycle {
    /// A lifecycle that is [Starting](State::Starting), with the drain times of `config`.
    #[must_use]
    pub fn new(config: &Config) -> Self {
        let timing = config.timing();
        if timing.assumes_longer_grace() {
            warn!(
                "the drain's waits need a grace of {:?}; set LAMEDUCK_GRACE and the platform's \
                 grace period to that",
                timing.grace
            );
        }
        if timing.max > timing.last_start() {
            warn!(
                "a drain may accept requests for {:?} and abandons them at {:?}; raise \
                 LAMEDUCK_GRACE, or lower LAMEDUCK_DRAIN_MIN and LAMEDUCK_DRAIN_MAX",
                timing.max,
                timing.cut()
            );
        }
        Self(Arc::new(Parts::new(timing)))
    }

    /// The current state.
    #[must_use]
    pub fn state(&self) -> State {
        self.0.status.state()
    }

    /// Ends start-up, for a program with no server; [`Server::serve`](crate::Server::serve) does
    /// it otherwise. Nothing happens while a bound server has no routes, or once a drain has begun.
    pub fn ready(&self) {
        if self.0.servers.enter_ready() {
            info!("ready");
        }
    }

    /// Starts the drain, as SIGTERM does, and returns at once. A drain that has begun goes on as
    /// it was, except that one begun by `/offline` no longer waits for SIGTERM at its end.
    ///
    /// It takes a lock, so call it from a thread and not from inside a raw signal handler.
    pub fn drain(&self) {
        self.drain_because(Cause::Call);
    }

    /// Starts the drain on SIGTERM or SIGINT. SIGINT skips the waits for load balancers, unless it
    /// is how the platform stops a process, and a second one abandons the work that is left. If the
    /// program is still warming up then, and does not come to [`wait`](Self::wait), the second one
    /// ends the process as it would any other.
    ///
    /// Otherwise both signals are ignored once the lifecycle has Stopped. A program that runs on
    /// after that should handle signals itself and call [`drain`](Self::drain).
    ///
    /// # Errors
    ///
    /// The process is out of descriptors or threads.
    pub fn drain_on_signals(&self) -> io::Result<()> {
        self.drain_on_signals_and(&[])
    }

    /// Blocks until the lifecycle has [Stopped](State::Stopped).
    ///
    /// If the program has bound servers and dropped them all, and no drain has begun, nothing is
    /// listening. This then starts the drain itself, and the report is unclean and says why.
    pub fn wait(&self) -> Report {
        self.0.status.set_awaited();
        if !self.is_draining() && self.0.servers.are_all_dropped() {
            let what = "the service, because every `Server` was dropped before `Lifecycle::wait`; \
                        keep each in a variable until that returns";
            teardown::report_abandoned(&self.0.status, what.into());
            self.drain_because(Cause::NoServer);
        }
        self.wait_for(State::Draining);
        // The drain has a thread of its own, unless the process could start no more.
        self.drive();
        self.wait_for(State::Stopped);
        self.0.signals.stop();
        self.0.status.report()
    }

    /// Sleeps for `time` and returns true, or returns false as soon as a drain has begun.
    ///
    /// ```no_run
    /// # let life = lameduck::Lifecycle::new(&Default::default());
    /// # fn refresh_cache() {}
    /// while life.sleep(std::time::Duration::from_secs(60)) {
    ///     refresh_cache();
    /// }
    /// ```
    pub fn sleep(&self, time: Duration) -> bool {
        self.0.status.wait_for(State::Draining, Instant::now().checked_add(time));
        !self.is_draining()
    }

    /// Once a drain has begun, the time at which unfinished work is abandoned.
    #[must_use]
    pub fn deadline(&self) -> Option<Instant> {
        self.0.status.deadline()
    }

    /// Adds a line to the [`Report`], such as what a hook achieved.
    pub fn note(&self, line: impl Into<String>) {
        let line = line.into();
        info!("{}", line.escape_debug());
        self.0.status.update_report(|report| report.notes.push(line));
        self.0.status.flush_log_if_stopped();
    }

    /// Takes a hold for work that must finish, such as a thread that a handler starts. If the
    /// deadline comes first, the [`Report`] lists `name` as abandoned.
    ///
    /// Nothing waits for a hold that is taken once the clean-up has begun. That can't happen in a
    /// handler that ends in time, or under another hold; elsewhere, use [`claim`](Self::claim).
    pub fn hold(&self, name: impl Into<String>) -> Hold {
        self.0.holds.hold(name.into())
    }

    /// Takes a hold unless a drain has begun. Ask before pulling each item from a queue: then the
    /// drain either waits for the item or the item is never pulled.
    ///
    /// ```no_run
    /// # let life = lameduck::Lifecycle::new(&Default::default());
    /// # fn run_next_job() {}
    /// while let Some(_hold) = life.claim("job") {
    ///     run_next_job();
    /// }
    /// ```
    pub fn claim(&self, name: impl Into<String>) -> Option<Hold> {
        self.0.holds.claim(name.into())
    }

    /// Adds a gate to readiness, under `name`. It starts open.
    pub fn gate(&self, name: impl Into<String>) -> Gate {
        self.0.health.add_gate(name.into())
    }

    /// Adds a watchdog to liveness, under `name`. It fails when it has had no beat for `timeout`,
    /// and counts only while the lifecycle is Ready.
    pub fn watchdog(&self, name: impl Into<String>, timeout: Duration) -> Watchdog {
        self.0.health.add_watchdog(name.into(), timeout)
    }

    /// Registers an announcement for the start of the drain, such as leaving a registry.
    ///
    /// These hooks run side by side. Each gets its deadline, at most 3 s away. One that fails,
    /// panics or hangs is noted in the [`Report`], which stays clean. If the announcements have
    /// already begun, the hook runs at once, in this call; if they are over, it gets the deadline
    /// of the clean-up. In a reload none of them runs, since the service does not go away.
    pub fn on_drain(
        &self,
        name: impl Into<String>,
        hook: impl FnOnce(Instant) -> Result<()> + Send + 'static,
    ) {
        self.0.drain_hooks.register(Hook { name: name.into(), code: Box::new(hook) });
    }

    /// Registers a clean-up for the end of the drain, such as closing a pool.
    ///
    /// These hooks run one by one, the last registered first, after every request and hold has
    /// finished. Each gets the deadline that they share. One that fails, panics or hangs makes the
    /// [`Report`] unclean. If the clean-up has already begun, as after a signal during warm-up, the
    /// hook runs at once, in this call.
    pub fn on_stop(
        &self,
        name: impl Into<String>,
        hook: impl FnOnce(Instant) -> Result<()> + Send + 'static,
    ) {
        self.0.stop_hooks.register(Hook { name: name.into(), code: Box::new(hook) });
    }

    /// Lets the app's tracer give the W3C `traceparent` of each GoAway call, so that the consumer's
    /// span can join the drain's trace. Needs the features `fleet` and `tracing`.
    ///
    /// `tracer` runs with the call's span as the current one. Without it, or if it returns `None`,
    /// the ids are random. Either way the spans at both ends have a field `traceparent`.
    #[cfg(all(feature = "fleet", feature = "tracing"))]
    pub fn traceparent_from(&self, tracer: impl Fn() -> Option<String> + Send + Sync + 'static) {
        self.0.trace.set_tracer(Arc::new(tracer));
    }
}

/// For servers.
impl Lifecycle {
    /// The view for a server that is being built. It changes once it has been attached.
    pub(crate) fn new_view(&self) -> ShutdownView {
        ShutdownView::new(self.0.status.clone(), self.0.recorder.clone())
    }

    /// Attaches a server. Start-up lasts until [`Self::warmed_up`] or [`Self::stop_service`] is
    /// called for it. Returns false if the drain has already stopped accepting: the server must
    /// then close itself.
    pub(crate) fn attach(&self, view: &ShutdownView, service: Weak<dyn Service>) -> bool {
        self.0.servers.attach(view, service)
    }

    /// The server has its routes. Call [`Self::ready`] after this.
    pub(crate) fn warmed_up(&self, view: &ShutdownView) {
        view.set(flag::SERVING);
        self.0.servers.refresh();
    }

    /// Stops a server that is being dropped, and blocks until it is closed. The requests under way
    /// get as long as in a drain. It does nothing to a server that is closed already.
    pub(crate) fn stop_service(&self, view: &ShutdownView, service: &dyn Service) {
        if !view.must_close_admin() {
            teardown::stop_one_server(&self.0.status, view, service);
        }
    }

    /// A server can't go on. The drain announces, skips to the clean-up, and reports `what`.
    pub(crate) fn fail(&self, what: String) {
        teardown::report_abandoned(&self.0.status, what);
        self.drain_because(Cause::Failure);
    }

    /// The answer to `probe` of a server that is in `state`.
    pub(crate) fn checks(&self, probe: Probe, state: State, now: Instant) -> Vec<Check> {
        self.0.health.checks(probe, state, now)
    }

    pub(crate) fn gates_are_open(&self) -> bool {
        self.0.health.gates_are_open()
    }

    /// The name of each hold, and when it was taken.
    pub(crate) fn holds_with_start(&self) -> Vec<(String, Instant)> {
        self.0.holds.list()
    }

    /// The report so far, once the work has been finished or abandoned.
    pub(crate) fn finished(&self) -> Option<Report> {
        (self.0.status.step() > Some(Step::Finish)).then(|| self.0.status.report())
    }
}

/// For the rest of the crate.
impl Lifecycle {
    pub(crate) fn is_draining(&self) -> bool {
        self.0.status.is_draining()
    }

    /// Whether the drain was begun by [`Self::hand_over`].
    #[cfg(feature = "fleet")]
    pub(crate) fn is_handing_over(&self) -> bool {
        self.0.status.is_handing_over()
    }

    /// The deadline of the drain that has begun, or else of one that would begin `now`.
    pub(crate) fn deadline_from(&self, now: Instant) -> Instant {
        self.0.status.deadline_from(now)
    }

    /// This lifecycle's one value of type `T`, which is made when it is first asked for.
    pub(crate) fn extension<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let mut extensions = lock(&self.0.extensions);
        extensions.iter().find_map(|any| any.clone().downcast().ok()).unwrap_or_else(|| {
            let extension = Arc::<T>::default();
            extensions.push(extension.clone());
            extension
        })
    }

    /// Blocks until the lifecycle is at or past `state`, and returns where it is.
    pub(crate) fn wait_for(&self, state: State) -> State {
        self.0.status.wait_for(state, None);
        self.state()
    }

    /// Asks for a drain. Returns whether this call was the one that began it.
    pub(crate) fn drain_because(&self, cause: Cause) -> bool {
        let has_begun = self.0.servers.enter_draining(cause);
        if has_begun {
            let life = self.clone();
            let builder = thread::Builder::new().name("lameduck-drain".into());
            if let Err(error) = builder.spawn(move || life.drive()) {
                warn!("no thread for the drain ({error}); it runs in `Lifecycle::wait`");
            }
        }
        has_begun
    }

    /// Like [`Self::drain_on_signals`], and each of `others` acts as SIGTERM does.
    pub(crate) fn drain_on_signals_and(&self, others: &[c_int]) -> io::Result<()> {
        let life = self.clone();
        self.0.signals.start(others, move |cause| _ = life.drain_because(cause))
    }

    /// Begins the drain of a process whose successor is Ready on the same listeners. Readiness goes
    /// on passing and nothing is announced: the servers stop accepting and finish their work.
    /// Returns false if another drain has already begun.
    pub(crate) fn hand_over(&self) -> bool {
        self.drain_because(Cause::Reload)
    }

    /// Calls `observer` with the latest transition, if there was one, and then with each that
    /// follows, in order and before `state` shows it. It runs under the lifecycle's lock, so it
    /// must not block, panic or call the lifecycle.
    pub(crate) fn observe(&self, observer: impl Fn(Transition) + Send + 'static) {
        self.0.servers.observe(Box::new(observer));
    }

    /// Whether a liveness probe would pass on every server, and be answered by `deadline`.
    pub(crate) fn is_live(&self, deadline: Instant) -> bool {
        let now = Instant::now();
        self.checks(Probe::Liveness, self.state(), now).iter().all(|check| check.passes)
            && (self.0.servers.list().iter())
                .all(|server| server.service.is_live(now) && server.service.take_turn(deadline))
    }

    /// Begins a drain that only the caller drives, unless one has begun.
    pub(crate) fn begin_test_drain(&self) -> Option<Driver> {
        self.0.servers.enter_draining(Cause::Test).then(|| Driver::claim(&self.0, true))?
    }

    #[cfg(feature = "fleet")]
    pub(crate) fn trace(&self) -> &super::trace::Trace {
        &self.0.trace
    }

    #[cfg(feature = "metrics")]
    pub(super) fn parts(&self) -> &Parts {
        &self.0
    }

    fn drive(&self) {
        if let Some(mut driver) = Driver::claim(&self.0, false) {
            driver.run_to(Step::Done);
        }
    }
}

impl fmt::Debug for Lifecycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lifecycle").field(&self.state()).finish()
    }
}
