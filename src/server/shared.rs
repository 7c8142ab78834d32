//! What the threads of one server share, and how a drain winds that down.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, OnceLock, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::budget::Budget;
use super::builtin::Builtins;
use super::dispatch;
use super::event_loop::EventLoop;
use super::link::{Accepted, Link};
use super::listener::Door;
use super::meter::Meter;
use super::monitor::Monitor;
use super::pool::Pool;
use super::session::Session;
use super::slots::Slots;
use super::throttle::Throttle;
use crate::config::{Config, Limits};
use crate::lifecycle::{Lifecycle, Service, ShutdownView, State, WorkItem, WorkKind};
use crate::router::Table;
use crate::sync::{lock, wait_while};

/// The admin listener has its own limit, so that the app's clients can't crowd it out.
const ADMIN_CONNECTIONS: usize = 64;

/// How long closing waits for the threads if one of them is stuck in a handler.
const STUCK: Duration = Duration::from_millis(50);

pub(super) struct Shared {
    pub life: Lifecycle,
    pub view: ShutdownView,
    pub limits: Limits,
    pub routes: Arc<OnceLock<Table>>,
    pub builtins: Builtins,
    pub loops: Vec<Arc<Slots>>,
    pub pool: Pool<Box<Session>, Box<EventLoop>>,
    pub monitor: Monitor,
    pub budget: Budget,
    pub log: Throttle,
    pub meter: Meter,
    doors: [DoorState; 2],
    /// An acceptor waits for a connection to close.
    room_awaited: AtomicBool,
    phase: AtomicU8,
    window: Mutex<()>,
    /// A listener or its last connection has closed. It goes with the lock of `window`.
    emptied: Condvar,
}

#[derive(Default)]
struct DoorState {
    listening: AtomicBool,
    open: AtomicUsize,
    /// Each connection that watches the channel holds a clone.
    watchers: Arc<()>,
}

/// How far the server has been wound down. It only moves forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Open,
    /// Steps 4 and 5: the main listener closes, and its connections run out.
    Finishing,
    /// No handler starts any more, since what it needs may be closed.
    Finished,
    /// The admin listener closes, and gives its last answers.
    Closing,
    Halted,
}

impl Shared {
    #[expect(clippy::vec_box, reason = "a loop changes hands for each request, by its pointer")]
    pub fn new(
        config: &Config,
        life: &Lifecycle,
        limits: Limits,
        loops: Vec<Box<EventLoop>>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            let spawn = Box::new(move || {
                let server = this.upgrade().ok_or(io::ErrorKind::BrokenPipe)?;
                let builder = thread::Builder::new().name("lameduck".into());
                let its = server.clone();
                builder.spawn(move || dispatch::run_thread(&its)).inspect_err(|error| {
                    server.log.warn("out of threads, so requests wait", error, Instant::now());
                })
            });
            let doors = [true, config.admin_addr.is_some()]
                .map(|listening| DoorState { listening: listening.into(), ..DoorState::default() });
            Self {
                life: life.clone(),
                view: life.new_view(),
                limits,
                routes: Arc::default(),
                builtins: Builtins::new(config, &limits),
                loops: loops.iter().map(|event_loop| event_loop.slots.clone()).collect(),
                pool: Pool::new(limits, loops, spawn),
                monitor: Monitor::new(limits.loops),
                budget: Budget::new(limits.buffered),
                log: Throttle::default(),
                meter: Meter::new(config, &limits),
                doors,
                room_awaited: false.into(),
                phase: (Phase::Open as u8).into(),
                window: Mutex::default(),
                emptied: Condvar::new(),
            }
        })
    }

    pub fn phase(&self) -> Phase {
        use Phase::{Closing, Finished, Finishing, Halted, Open};
        [Open, Finishing, Finished, Closing, Halted][usize::from(self.phase.load(SeqCst))]
    }

    fn enter(&self, phase: Phase) {
        self.phase.fetch_max(phase as u8, SeqCst);
        self.loops.iter().for_each(|slots| slots.rouse(true));
    }

    /// The state of the lifecycle, except that a server is Ready only from `serve` to its drop.
    pub fn state(&self) -> State {
        self.view.state()
    }

    /// Whether clients should go elsewhere: the lifecycle drains, or this server was dropped.
    pub fn is_leaving(&self) -> bool {
        self.view.is_leaving()
    }

    /// Whether this listener has closed, or is about to.
    pub fn is_closing(&self, door: Door) -> bool {
        self.phase() >= if door == Door::Main { Phase::Finishing } else { Phase::Closing }
    }

    /// How long the idle connections of a listener that has closed stay usable.
    pub fn idle_deadline(&self, door: Door, since: Instant) -> Option<Instant> {
        match door {
            Door::Main => self.view.idle_deadline(since),
            Door::Admin => self.is_closing(door).then_some(since),
        }
    }

    pub fn open(&self, door: Door) -> usize {
        self.doors[door as usize].open.load(SeqCst)
    }

    pub fn connection_limit(&self, door: Door) -> usize {
        if door == Door::Main { self.limits.connections } else { ADMIN_CONNECTIONS }
    }

    /// A place on the channel. Watchers stay for good, so they get only half of the connections.
    pub fn place_for_watcher(&self, door: Door) -> Option<Arc<()>> {
        let place = self.doors[door as usize].watchers.clone();
        let taken = Arc::strong_count(&place) - 1;
        (taken <= self.connection_limit(door).div_ceil(2)).then_some(place)
    }

    /// Gives a new connection to the loop `home`.
    pub fn admit(&self, accepted: Accepted, home: usize, surplus: Option<usize>) -> io::Result<()> {
        let (slots, door) = (&self.loops[home], accepted.door);
        self.doors[door as usize].open.fetch_add(1, SeqCst);
        let inserted = slots.insert(|token| {
            let link = Link::new(accepted, slots.clone(), token, self.life.clone());
            Session::new(link, home, surplus)
        });
        inserted.inspect_err(|_| self.connection_closed(door))
    }

    /// Closes a connection.
    pub fn release(&self, mut session: Box<Session>) {
        let door = session.link.door;
        let mut charge = std::mem::take(&mut session.charge);
        self.loops[session.home].remove(session.link.token);
        drop(session);
        self.budget.force(&mut charge, 0);
        self.connection_closed(door);
    }

    /// Has the next connection that closes wake the acceptors.
    pub fn await_room(&self) {
        self.room_awaited.store(true, SeqCst);
    }

    fn connection_closed(&self, door: Door) {
        if self.doors[door as usize].open.fetch_sub(1, SeqCst) == 1 && self.is_closing(door) {
            self.tell_waiters();
        }
        if self.room_awaited.load(SeqCst) && self.room_awaited.swap(false, SeqCst) {
            self.loops[0].rouse(false);
        }
    }

    pub fn listener_closed(&self, door: Door) {
        self.doors[door as usize].listening.store(false, SeqCst);
        self.tell_waiters();
    }

    fn tell_waiters(&self) {
        drop(lock(&self.window));
        self.emptied.notify_all();
        self.view.work_ended();
    }

    /// Blocks until a listener and all its connections have closed, or until `deadline`.
    pub fn wait_until_empty(&self, door: Door, deadline: Instant) {
        let DoorState { listening, open, .. } = &self.doors[door as usize];
        drop(wait_while(&self.emptied, lock(&self.window), Some(deadline), |_| {
            self.phase() < Phase::Halted && (listening.load(SeqCst) || open.load(SeqCst) > 0)
        }));
    }

    /// Severs every connection, and ends the threads.
    pub fn halt(&self) {
        self.enter(Phase::Halted);
        self.tell_waiters();
        self.monitor.stop();
        // Threads that are in no handler do end, however busy the machine is.
        let patience = if self.pool.busy() > 0 { STUCK } else { STUCK * 100 };
        self.pool.stop(Instant::now() + patience);
    }
}

impl Service for Shared {
    fn refresh(&self) {
        self.builtins.tell_watchers(self, self.is_leaving());
        self.enter(if self.view.must_close_admin() {
            Phase::Closing
        } else if !self.view.may_start_handler() {
            Phase::Finished
        } else if self.view.must_stop_accepting() {
            Phase::Finishing
        } else {
            Phase::Open
        });
    }

    fn take_turn(&self, _: Instant) -> bool {
        true
    }

    fn is_live(&self, _: Instant) -> bool {
        true
    }

    fn shares_listeners(&self) -> bool {
        false
    }

    fn is_accepting(&self) -> bool {
        self.phase() < Phase::Halted && self.doors[Door::Main as usize].listening.load(SeqCst)
    }

    fn has_connections(&self) -> bool {
        self.phase() < Phase::Halted && self.open(Door::Main) > 0
    }

    fn work(&self) -> Vec<WorkItem> {
        let item =
            WorkItem { kind: WorkKind::Running, label: String::new(), since: Instant::now() };
        vec![item; self.loops.iter().map(|slots| slots.under_way()).sum()]
    }

    fn refuse_waiting(&self, _: Instant) {
        self.refresh();
    }

    fn close(&self, deadline: Instant) {
        self.wait_until_empty(Door::Admin, deadline);
        self.halt();
    }
}
