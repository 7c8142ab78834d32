//! [`Lifecycle`], as the app and the servers use it.

use std::any::Any;
use std::ffi::c_int;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use super::drain::Drain;
use super::health::{Check, Gate, Watchdog};
use super::holds::Hold;
use super::hooks::{self, Hook};
use super::observer::Observer;
use super::phase::{Cause, Phase, State};
use super::queue::{self, QueueReceiver, QueueSender};
use super::report::Report;
use super::service::Service;
use super::shared::{Attached, Shared};
use super::signals;
use super::view::ShutdownView;
use crate::app::Result;
use crate::config::{Config, Probe};
use crate::logging::{info, warn};

/// The life of a service, from start-up to a drain that loses nothing.
///
/// This is a handle: clone it into whatever needs it. Servers attach in
/// [`Server::bind`](crate::Server::bind); other work attaches through [queues](Self::queue),
/// [holds](Self::hold), [gates](Self::gate), [watchdogs](Self::watchdog) and [hooks](Self::on_stop).
#[derive(Clone)]
pub struct Lifecycle(Arc<Shared>);

impl Lifecycle {
    /// A lifecycle that is [Starting](State::Starting), with the drain times of `config`.
    #[must_use]
    pub fn new(config: &Config) -> Self {
        Self::new_at(config, crate::observers(), Instant::now())
    }

    /// The current state.
    #[must_use]
    pub fn state(&self) -> State {
        self.0.phase().state()
    }

    /// Ends start-up, for a program with no server; [`Server::serve`](crate::Server::serve) does
    /// it otherwise. Nothing happens while a bound server has no routes, or once a drain has begun.
    pub fn ready(&self) {
        self.ready_at(Instant::now());
    }

    /// Starts the drain, as SIGTERM does, and returns at once. A drain that has begun goes on as
    /// it was, except that one begun by `/offline` no longer waits for SIGTERM at its end, and one
    /// begun by a reload has only the usual grace from now on.
    ///
    /// It takes a lock, so call it from a thread and not from inside a raw signal handler. On a socket
    /// unit behind a health checker, it first takes a moment to ask systemd whether this is a restart.
    pub fn drain(&self) {
        self.drain_because(Cause::Call);
    }

    /// Starts the drain on SIGTERM or SIGINT. SIGINT skips the waits for load balancers, unless it
    /// is how the platform stops a process, and a second one abandons the work that is left. If the
    /// program is still warming up, and does not come to [`wait`](Self::wait), the signal ends the
    /// process as it would any other: a second SIGINT at once, and SIGTERM just before the grace ends.
    ///
    /// Under a supervisor it also takes SIGHUP, which reloads under systemd with `Type=notify`, and is
    /// otherwise logged and ignored. In a terminal, SIGHUP starts the drain. A program that wants
    /// that signal for itself must handle or ignore it before this call.
    ///
    /// The signals are ignored once the lifecycle has Stopped. A program that runs on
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
        let mut inner = self.0.lock();
        inner.is_awaited = true;
        self.0.notify(&mut inner);
        let has_lost_its_servers = inner.plan.is_none()
            && !inner.servers.is_empty()
            && inner.servers.iter().all(|it| it.plan.is_some() || it.service.strong_count() == 0);
        drop(inner);
        if has_lost_its_servers {
            let what = "the service, because every `Server` was dropped before `Lifecycle::wait`; \
                        keep each in a variable until that returns";
            self.0.abandon(what.into());
            self.drain_because(Cause::Drop);
        }

        let mut inner =
            self.0.wait_while(None, |inner| self.0.phase() < Phase::Stopped && !inner.needs_driver);
        let needs_driver = std::mem::take(&mut inner.needs_driver);
        drop(inner);
        if needs_driver {
            Drain::resume(&self.0, Instant::now()).run_to(Phase::Stopped);
        }
        signals::stop(&self.0);
        self.report_so_far()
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
        drop(self.0.wait_while(Instant::now().checked_add(time), |_| !self.is_draining()));
        !self.is_draining()
    }

    /// Once a drain has begun, the time at which unfinished work is abandoned. After a reload, a
    /// stop signal can bring it forward.
    #[must_use]
    pub fn deadline(&self) -> Option<Instant> {
        self.0.deadline()
    }

    /// Adds a line to the [`Report`], such as what a hook achieved.
    pub fn note(&self, line: impl Into<String>) {
        let line = line.into();
        info!("{}", line.escape_debug());
        self.0.lock().report.notes.push(line);
        self.0.flush_log_if_stopped();
    }

    /// Takes a hold for work that must finish, such as a thread that a handler starts. If the
    /// deadline comes first, the [`Report`] lists `name` as abandoned.
    ///
    /// Nothing waits for a hold that is taken once the clean-up has begun. That can't happen in a
    /// handler that ends in time, or under another hold; elsewhere, use [`claim`](Self::claim).
    pub fn hold(&self, name: impl Into<String>) -> Hold {
        Hold::take(&self.0, name.into())
    }

    /// Takes a hold unless a drain has begun. This is for work that waits outside the process, as in
    /// a database or a broker. Ask before pulling each job: then the drain either waits for the job,
    /// or the job stays where it is for another process.
    ///
    /// It is wrong for jobs that handlers leave in memory, because handlers go on accepting after
    /// claims have ended. Use a [`queue`](Self::queue) for those.
    ///
    /// ```no_run
    /// # let life = lameduck::Lifecycle::new(&Default::default());
    /// # fn pull_from_broker(_: Duration) -> Option<()> { None }
    /// # fn run_and_acknowledge(_: ()) {}
    /// # use std::time::Duration;
    /// while let Some(_hold) = life.claim("job") {
    ///     // The drain waits for this call too, so it needs a short timeout.
    ///     if let Some(job) = pull_from_broker(Duration::from_secs(1)) {
    ///         run_and_acknowledge(job);
    ///     }
    /// }
    /// ```
    #[must_use = "keep the hold in a named variable until the work is done, and start none without it"]
    pub fn claim(&self, name: impl Into<String>) -> Option<Hold> {
        Hold::claim(&self.0, name.into())
    }

    /// Makes a queue in which `capacity` items, or at least one, can wait. Each item counts as work
    /// from the moment that it is sent until it is done, and the [`Report`] counts under `name` those
    /// that never were. The queue stays open through a drain for as long as a handler, a connection, a
    /// hold or another item could send to it.
    ///
    /// ```
    /// use lameduck::{Response, Router, http::StatusCode};
    /// # let life = lameduck::Lifecycle::new(&Default::default());
    /// # fn send_mail(_: String) {}
    ///
    /// let (mails, outbox) = life.queue("mails", 1000);
    /// std::thread::spawn(move || outbox.process(send_mail));
    /// let app = Router::new().post("/mails", move |req| {
    ///     mails.send(req.text()?.to_owned())?; // A full queue gives a 503.
    ///     Ok(Response::new(StatusCode::ACCEPTED))
    /// });
    /// ```
    pub fn queue<T, R>(
        &self,
        name: impl Into<String>,
        capacity: usize,
    ) -> (QueueSender<T, R>, QueueReceiver<T, R>) {
        queue::new(&self.0, name.into().into(), capacity)
    }

    /// Adds a gate to readiness, under `name`. It starts open.
    pub fn gate(&self, name: impl Into<String>) -> Gate {
        Gate::add(&self.0, name.into())
    }

    /// Adds a watchdog to liveness, under `name`. It fails when it has had no beat for `timeout`,
    /// and counts only while the lifecycle is Ready.
    pub fn watchdog(&self, name: impl Into<String>, timeout: Duration) -> Watchdog {
        Watchdog::add(&self.0, name.into(), timeout)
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
        hooks::register(&self.0, Phase::Announce, Hook { name: name.into(), code: Box::new(hook) });
    }

    /// Registers a clean-up for the end of the drain, such as closing a pool.
    ///
    /// These hooks run one by one, the last registered first, after every request, hold and item of a
    /// queue has finished. Each gets the deadline that they share. One that fails, panics or hangs makes
    /// the [`Report`] unclean. If the clean-up has already begun, as after a signal during warm-up, the
    /// hook runs at once, in this call.
    pub fn on_stop(
        &self,
        name: impl Into<String>,
        hook: impl FnOnce(Instant) -> Result<()> + Send + 'static,
    ) {
        hooks::register(&self.0, Phase::CleanUp, Hook { name: name.into(), code: Box::new(hook) });
    }
}

/// With the time from the caller. The top of `drain.rs` tells how these fit together.
impl Lifecycle {
    pub(crate) fn new_at(config: &Config, observers: Vec<Box<dyn Observer>>, now: Instant) -> Self {
        let timing = config.timing();
        if let Some(warning) = timing.warning() {
            warn!("{warning}");
        }
        Self(Arc::new(Shared::new(timing, observers, now)))
    }

    /// Enters Ready, unless a server has no routes yet or start-up is over.
    pub(crate) fn ready_at(&self, now: Instant) {
        let mut inner = self.0.lock();
        let is_warming_up = inner.servers.iter().any(|it| !it.has_routes && it.plan.is_none());
        if is_warming_up || self.0.phase() != Phase::Starting {
            return;
        }
        inner.ready_at = Some(now);
        self.0.enter(&mut inner, Phase::Ready, now);
        drop(inner);
        self.0.refresh();
        info!("ready");
    }

    /// Begins a drain that the caller has to drive. If one has already begun, that learns of `cause`
    /// and this returns `None`.
    pub(crate) fn begin_drain(&self, cause: Cause, now: Instant) -> Option<Drain> {
        Drain::begin(&self.0, cause, now)
    }
}

/// For servers.
impl Lifecycle {
    /// The view for a server that is being built. It changes once it has been attached.
    pub(crate) fn new_view(&self) -> ShutdownView {
        ShutdownView::new(self.0.clone())
    }

    /// Attaches a server. Start-up lasts until [`Self::warmed_up`] or [`Self::stop_service`] is
    /// called for it. Returns false if the drain has already stopped accepting: the server must
    /// then close itself.
    pub(crate) fn attach(&self, view: &ShutdownView, service: Weak<dyn Service>) -> bool {
        let mut inner = self.0.lock();
        let standing = view.standing.clone();
        let server = Attached { standing, service, has_routes: false, plan: None };
        let phase = self.0.phase();
        if phase >= Phase::StopAccepting {
            inner.bring_along(&server, phase.max(Phase::Close));
            return false;
        }
        inner.bring_along(&server, phase);
        inner.servers.retain(|other| other.service.strong_count() > 0);
        inner.servers.push(server);
        true
    }

    /// The server has its routes. Call [`Self::ready`] after this.
    pub(crate) fn warmed_up(&self, view: &ShutdownView) {
        let mut inner = self.0.lock();
        if let Some(server) = inner.server_mut(&view.standing) {
            server.has_routes = true;
        }
        inner.servers.iter().for_each(|server| inner.bring_along(server, self.0.phase()));
        drop(inner);
        self.0.refresh();
    }

    /// Stops a server that is being dropped, and blocks until it is closed. The requests under way
    /// get as long as in a drain. It does nothing to a server that is closed already.
    pub(crate) fn stop_service(&self, view: &ShutdownView) {
        if let Some(mut drain) = Drain::of_dropped_server(&self.0, &view.standing, Instant::now()) {
            drain.run_to(Phase::Stopped);
        }
    }

    /// Makes the report unclean, and names `what` in it.
    pub(crate) fn abandon(&self, what: String) {
        self.0.abandon(what);
    }

    /// A server can't go on. The drain announces, skips to the clean-up, and reports `what`.
    pub(crate) fn fail(&self, what: String) {
        self.0.abandon(what);
        self.drain_because(Cause::Failure);
    }

    /// The answer to `probe` of a server that is in `state`.
    pub(crate) fn checks(&self, probe: Probe, state: State, now: Instant) -> Vec<Check> {
        let inner = self.0.lock();
        inner.health.checks(probe, state, inner.ready_at.filter(|_| !self.is_draining()), now)
    }

    pub(crate) fn gates_are_open(&self) -> bool {
        self.0.lock().health.gates_are_open()
    }

    /// The name of each hold and of each queue's unfinished items, and since when they have been held.
    pub(crate) fn holds_with_start(&self) -> Vec<(String, Instant)> {
        let inner = self.0.lock();
        inner
            .holds
            .iter()
            .map(|(_, hold)| hold.clone())
            .chain(inner.backlogs.unfinished())
            .collect()
    }

    /// The report so far, once the work has been finished or abandoned.
    pub(crate) fn finished(&self) -> Option<Report> {
        (self.0.phase() > Phase::Finish).then(|| self.report_so_far())
    }
}

/// For the rest of the crate.
impl Lifecycle {
    pub(crate) fn is_draining(&self) -> bool {
        self.0.is_draining()
    }

    /// Whether the drain was begun by [`Self::hand_over`].
    pub(crate) fn is_handing_over(&self) -> bool {
        self.0.lock().is_handing_over()
    }

    /// The deadline of the drain that has begun, or else of one that would begin `now`.
    pub(crate) fn deadline_from(&self, now: Instant) -> Instant {
        self.deadline().unwrap_or(now + self.0.timing.cut())
    }

    pub(crate) fn report_so_far(&self) -> Report {
        self.0.lock().report_so_far()
    }

    /// How many health checkers a drain has left untold, or could leave so because they are too slow.
    pub(crate) fn untold_checkers(&self, now: Instant) -> usize {
        let inner = self.0.lock();
        match self.0.phase() > Phase::KeepServing {
            true => inner.report.untold_checkers,
            false => inner.checkers.too_slow(now),
        }
    }

    /// This lifecycle's observer of type `T`.
    ///
    /// # Panics
    ///
    /// If it has none. [`Self::new`] gives it each one that `lib.rs` names.
    pub(crate) fn observer<T: Observer>(&self) -> &T {
        let mut all = self.0.observers.iter().map(|observer| &**observer as &dyn Any);
        all.find_map(<dyn Any>::downcast_ref).expect("the lifecycle was made with this observer")
    }

    /// Blocks until the lifecycle is at or past `state`.
    pub(crate) fn wait_for(&self, state: State) {
        drop(self.0.wait_while(None, |_| self.state() < state));
    }

    /// Asks for a drain, which gets a thread of its own. Returns whether this call began it.
    pub(crate) fn drain_because(&self, cause: Cause) -> bool {
        let Some(mut drain) = self.begin_drain(cause, Instant::now()) else { return false };
        let builder = thread::Builder::new().name("lameduck-drain".into());
        if let Err(error) = builder.spawn(move || drain.run_to(Phase::Stopped)) {
            warn!("no thread for the drain ({error}); it runs in `Lifecycle::wait`");
            let mut inner = self.0.lock();
            inner.needs_driver = true;
            self.0.notify(&mut inner);
        }
        true
    }

    /// Like [`Self::drain_on_signals`], and each of `others` acts as SIGTERM does.
    pub(crate) fn drain_on_signals_and(&self, others: &[c_int]) -> io::Result<()> {
        let life = self.clone();
        signals::start(&self.0, others, move |cause| _ = life.drain_because(cause))
    }

    /// Begins the drain of a process whose successor is Ready on the same listeners. Readiness goes
    /// on passing and nothing is announced: the servers stop accepting and finish their work.
    /// Returns false if another drain has already begun.
    pub(crate) fn hand_over(&self) -> bool {
        self.drain_because(Cause::Reload)
    }

    /// Whether a liveness probe would pass on every server, and be answered by `deadline`.
    pub(crate) fn is_live(&self, deadline: Instant) -> bool {
        let now = Instant::now();
        self.checks(Probe::Liveness, self.state(), now).iter().all(|check| check.passes)
            && (self.0.open_servers().iter())
                .all(|server| server.service.is_live(now) && server.service.take_turn(deadline))
    }
}

impl fmt::Debug for Lifecycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lifecycle").field(&self.state()).finish()
    }
}
