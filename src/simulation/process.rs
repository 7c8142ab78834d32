//! A server and its lifecycle, which move only when they are told the time.

use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Instant;

use super::machine::{MOST_STEPS, Machine};
use crate::app::Router;
use crate::config::Config;
use crate::lifecycle::{Cause, Drain, Lifecycle, Observer, Report, Service, WorkItem};
use crate::os::memory::{Port, Remote};
use crate::os::{Accepted, Readiness};
use crate::server::{Features, RunningServer};
use crate::sync::lock;

const CPUS: usize = 2;
const DESCRIPTORS: usize = 65_536;

/// Dropping it is a SIGKILL.
pub(crate) struct Process {
    life: Lifecycle,
    service: Arc<SteppedServer>,
    port: Port,
    last_descriptor: RawFd,
    /// What the kernel has to report at the next poll.
    events: Vec<(RawFd, Readiness)>,
    drain: Option<Drain>,
    has_exited: bool,
    /// A clean-up hook has yet to run.
    awaits_hook: bool,
    hook_endings: Receiver<()>,
}

/// The real server, except that where it would wait for its threads, it plays them.
struct SteppedServer {
    server: RunningServer,
    machine: Mutex<Machine>,
}

/// A hook has a thread of its own. Waiting for its end keeps a run the same each time.
struct HookEndings(Sender<()>);

impl Observer for HookEndings {
    fn hook_ended(&self, _: Option<&str>) {
        let _ = self.0.send(());
    }
}

impl Process {
    /// Binds, as `Server::bind` does.
    pub fn start(config: &Config, features: Features, now: Instant) -> Self {
        config.check().expect("the settings are valid");
        let (hook_ended, hook_endings) = channel();
        let life = Lifecycle::new_at(config, vec![Box::new(HookEndings(hook_ended))], now);
        let ((listener, port), limits) = (Port::open(), config.limits(DESCRIPTORS, None));
        let server = RunningServer::new(vec![listener], features, config, limits, CPUS, &life, now)
            .expect("the server can be put together");
        let machine = Mutex::new(Machine::new(server.app.clone(), CPUS, now));
        let service = Arc::new(SteppedServer { server, machine });
        life.attach(&service.server.shutdown, Arc::downgrade(&service) as _);
        Self {
            life,
            service,
            port,
            last_descriptor: Port::DESCRIPTOR,
            events: Vec::new(),
            drain: None,
            has_exited: false,
            awaits_hook: false,
            hook_endings,
        }
    }

    /// Ends the warm-up, as `Server::serve` does. Returns false if a drain has come first.
    pub fn serve(&self, app: Router, now: Instant) -> bool {
        let server = &self.service.server;
        if self.life.is_draining() {
            return false;
        }
        server
            .check_routes(app)
            .and_then(|it| server.set_routes(it))
            .expect("the routes are valid");
        self.life.warmed_up(&server.shutdown);
        self.life.ready_at(now);
        true
    }

    /// Registers the process's one clean-up hook.
    pub fn on_stop(&mut self, hook: impl FnOnce() + Send + 'static) {
        self.awaits_hook = true;
        self.life.on_stop("clean up", |_| {
            hook();
            Ok(())
        });
    }

    /// Returns `None` if the connection is refused. `waker` is woken whenever the server uses it.
    pub fn connect(
        &mut self,
        peer: SocketAddr,
        send_buffer: usize,
        waker: Waker,
    ) -> Option<Remote> {
        self.last_descriptor += 1;
        let (socket, remote) = Remote::pair(self.last_descriptor, send_buffer, waker);
        let event = self.port.connect(Accepted { socket, peer: Some(peer), past: None })?;
        self.events.push((Port::DESCRIPTOR, event));
        Some(remote)
    }

    /// Keeps the event of a connection for the next poll. Returns whether it had one.
    pub fn notice(&mut self, remote: &Remote) -> bool {
        let event = remote.take_event();
        self.events.extend(event.map(|event| (remote.descriptor(), event)));
        event.is_some()
    }

    pub fn signal(&mut self, cause: Cause, now: Instant) {
        if let Some(drain) = self.life.begin_drain(cause, now) {
            self.drain = Some(drain);
        }
    }

    /// Does all that is due. Returns when to call this again, even if no event comes.
    pub fn run(&mut self, now: Instant) -> Option<Instant> {
        let mut machine = lock(&self.service.machine);
        machine.now = now;
        self.events.drain(..).for_each(|(descriptor, event)| machine.report(descriptor, event));
        drop(machine);
        for _ in 0..MOST_STEPS {
            let drain_due = self.advance_drain(now);
            let mut machine = lock(&self.service.machine);
            if drain_due.is_none_or(|due| due > now) && !machine.settle() {
                return machine.next_step().into_iter().chain(drain_due).min();
            }
        }
        panic!("the drain spins");
    }

    /// Gives each loop a round without the events that wait. A poll ends like that, with `EINTR`, when
    /// a process that was paused goes on.
    pub fn interrupt_polls(&mut self, now: Instant) {
        let mut machine = lock(&self.service.machine);
        machine.now = now;
        machine.settle();
    }

    fn advance_drain(&mut self, now: Instant) -> Option<Instant> {
        let due = self.drain.as_mut()?.advance(now);
        if self.awaits_hook && self.has_finished_work() {
            self.awaits_hook = false;
            self.hook_endings.recv().expect("the lifecycle keeps its observers");
        }
        self.has_exited = due.is_none();
        due
    }

    /// How much of the budget is in use.
    pub fn charged(&self) -> usize {
        self.service.server.app.site.budget.used()
    }

    pub fn is_listening(&self) -> bool {
        self.port.is_open()
    }

    /// Whether a call to `/offline` has its answer.
    pub fn has_finished_work(&self) -> bool {
        self.life.finished().is_some()
    }

    /// What `main` returns, once it has.
    pub fn exit_report(&self) -> Option<Report> {
        self.has_exited.then(|| self.life.report_so_far())
    }
}

impl Service for SteppedServer {
    fn take_turn(&self, _: Instant) -> bool {
        lock(&self.machine).catch_up();
        true
    }

    fn refuse_waiting(&self, _: Instant) {
        self.server.refresh();
        lock(&self.machine).catch_up();
    }

    fn close(&self, _: Instant) {
        lock(&self.machine).stop();
    }

    fn refresh(&self) {
        self.server.refresh();
    }

    fn gate_changed(&self) {
        self.server.gate_changed();
    }

    fn is_live(&self, now: Instant) -> bool {
        self.server.is_live(now)
    }

    fn shares_listeners(&self) -> bool {
        self.server.shares_listeners()
    }

    fn is_accepting(&self) -> bool {
        self.server.is_accepting()
    }

    fn has_connections(&self) -> bool {
        self.server.has_connections()
    }

    fn work(&self) -> Vec<WorkItem> {
        self.server.work()
    }
}
