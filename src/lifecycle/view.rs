//! What a server asks of the lifecycle, and what it tells it. `service.rs` holds the other direction.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::recorder::Recorder;
use super::retirement::{IdleWindow, StreamWindow};
use super::state::State;
use super::status::Status;
use crate::sync::lock;

/// What has happened to one server. A flag is never cleared.
pub(super) mod flag {
    /// The server has its routes.
    pub const SERVING: u16 = 1 << 0;
    /// The lifecycle has become Ready.
    pub const READY: u16 = 1 << 1;
    /// The lifecycle's drain has begun, so requests are counted one by one.
    pub const DRAINING: u16 = 1 << 2;
    pub const LEAVING: u16 = 1 << 3;
    pub const CLOSE_AFTER_RESPONSE: u16 = 1 << 4;
    /// An idle window or a stream window has been set.
    pub const RETIRING: u16 = 1 << 5;
    pub const STOP_ACCEPTING: u16 = 1 << 6;
    pub const STOP_ACCEPTING_ADMIN: u16 = 1 << 7;
    pub const NO_HANDLERS: u16 = 1 << 8;
    pub const CLOSE_ADMIN: u16 = 1 << 9;
    pub const STOPPED: u16 = 1 << 10;

    /// What a server has when it is closed.
    pub const CLOSED: u16 =
        CLOSE_AFTER_RESPONSE | STOP_ACCEPTING | STOP_ACCEPTING_ADMIN | NO_HANDLERS | CLOSE_ADMIN;
}

/// One server's view of the shutdown. Clones are cheap, and share it.
///
/// The lifecycle makes every decision; the server only asks. No yes or no goes back to what it was,
/// and [`Service::refresh`](super::Service::refresh) follows each change. Until a drain begins,
/// each question costs one atomic load.
#[derive(Clone)]
pub(crate) struct ShutdownView(Arc<Inner>);

struct Inner {
    /// Sequentially consistent, so that either a server sees a flag, or the driver, which sets the
    /// flag and then asks the server, sees what the server did before it looked.
    flags: AtomicU16,
    /// No other lock is taken under this one.
    windows: Mutex<Windows>,
    status: Arc<Status>,
    recorder: Arc<Recorder>,
}

#[derive(Default)]
struct Windows {
    idle: Option<IdleWindow>,
    streams: Option<StreamWindow>,
}

/// The questions.
impl ShutdownView {
    /// The state that probes report. It is Ready only from `serve` until the server leaves, and it
    /// stays Ready through a reload. The app's routes get 503 while it is Starting.
    pub fn state(&self) -> State {
        let flags = self.0.flags.load(Ordering::SeqCst);
        let has = |wanted| flags & wanted == wanted;
        if has(flag::LEAVING | flag::STOPPED) {
            State::Stopped
        } else if has(flag::LEAVING) {
            State::Draining
        } else if has(flag::SERVING | flag::READY) {
            State::Ready
        } else {
            State::Starting
        }
    }

    /// Whether the server is Ready or ever was, however briefly.
    pub fn has_been_ready(&self) -> bool {
        self.has(flag::SERVING) && self.has(flag::READY)
    }

    /// Whether clients should go elsewhere: responses say `ReadOnly`, and watchers are told. It is
    /// false in a reload, where the address stays alive.
    pub fn is_leaving(&self) -> bool {
        self.has(flag::LEAVING)
    }

    /// Whether a response should be the last on its connection. Also true in a reload.
    pub fn must_close_after_response(&self) -> bool {
        self.has(flag::CLOSE_AFTER_RESPONSE)
    }

    /// Whether the app's code may still be called: a handler, or the reader of a response. Once it
    /// is false, the clean-up hooks may be closing what that code needs.
    pub fn may_start_handler(&self) -> bool {
        !self.has(flag::NO_HANDLERS)
    }

    /// Whether the app listeners must close, and readiness watches on them must end. A listener of
    /// the server's own has its queue emptied first; a shared one leaves it to the successor.
    pub fn must_stop_accepting(&self) -> bool {
        self.has(flag::STOP_ACCEPTING)
    }

    /// The same for the admin listener. In a reload this comes together with `must_stop_accepting`,
    /// and otherwise with `must_close_admin`.
    pub fn must_stop_accepting_admin(&self) -> bool {
        self.has(flag::STOP_ACCEPTING_ADMIN)
    }

    /// Whether the server is about to close. Admin connections get their last answers and close as
    /// soon as they are idle, and no connection lingers once its bytes are delivered.
    pub fn must_close_admin(&self) -> bool {
        self.has(flag::CLOSE_ADMIN)
    }

    /// When to close a connection to an app listener that has had no request under way since
    /// `idle_since`. At that time ask again, since the answer may have moved, and read from the
    /// connection once more. `None` leaves it to the usual timeouts.
    pub fn idle_deadline(&self, idle_since: Instant) -> Option<Instant> {
        let window = self.has(flag::RETIRING).then(|| lock(&self.0.windows).idle)??;
        let traffic = (!window.quiet_for.is_zero()).then(|| self.0.recorder.traffic(idle_since));
        Some(window.deadline(idle_since, traffic.and_then(|traffic| traffic.last_arrival)))
    }

    /// When to end an endless stream or a WebSocket of the app. `position` is in `0.0..1.0`: give
    /// each stream a fixed one, evenly distributed, so that the clients do not reconnect as one.
    pub fn stream_deadline(&self, position: f32) -> Option<Instant> {
        let window = self.has(flag::RETIRING).then(|| lock(&self.0.windows).streams)??;
        Some(window.deadline(position))
    }

    /// Once the lifecycle's drain has begun, the time at which unfinished work is abandoned.
    pub fn deadline(&self) -> Option<Instant> {
        self.0.status.deadline()
    }
}

/// What the server reports. Probes, watches and admin calls are not requests here.
impl ShutdownView {
    /// The head of a request for the app has been read, even if it is then refused. Before a drain,
    /// this writes to shared memory at most once in 10 ms.
    pub fn request_arrived(&self, now: Instant) {
        self.0.recorder.request_arrived(now, self.has(flag::DRAINING));
    }

    /// The response to such a request has been written or given up, `took` after its arrival. Not
    /// for endless streams. Before a drain, this writes nothing for a quick request.
    pub fn request_ended(&self, now: Instant, took: Duration) {
        self.0.recorder.request_ended(now, took, self.has(flag::DRAINING));
    }

    /// A readiness probe, other than a watch, came on either listener. `peer` is `None` on a Unix
    /// socket, and `user_agent` is empty if there was none.
    pub fn readiness_polled(&self, peer: Option<IpAddr>, user_agent: &[u8], now: Instant) {
        if self.state() == State::Ready {
            self.0.recorder.readiness_polled(peer, user_agent, now);
        }
    }

    /// Call this after `Service::is_accepting` or `Service::has_connections` has turned false. It
    /// is one atomic load until a drain waits for that.
    pub fn work_ended(&self) {
        if self.has(flag::STOP_ACCEPTING) {
            self.0.status.notify_driver();
        }
    }
}

/// The lifecycle's side.
impl ShutdownView {
    pub(super) fn new(status: Arc<Status>, recorder: Arc<Recorder>) -> Self {
        Self(Arc::new(Inner {
            flags: AtomicU16::new(0),
            windows: Mutex::default(),
            status,
            recorder,
        }))
    }

    /// Whether any of `flags` is set.
    pub(super) fn has(&self, flags: u16) -> bool {
        self.0.flags.load(Ordering::SeqCst) & flags != 0
    }

    pub(super) fn set(&self, flags: u16) {
        self.0.flags.fetch_or(flags, Ordering::SeqCst);
    }

    /// A later call can only bring the deadlines forward.
    pub(super) fn retire(&self, idle: Option<IdleWindow>, streams: Option<StreamWindow>) {
        let mut windows = lock(&self.0.windows);
        windows.idle = windows.idle.into_iter().chain(idle).reduce(IdleWindow::earlier);
        windows.streams = windows.streams.into_iter().chain(streams).reduce(StreamWindow::earlier);
        drop(windows);
        self.set(flag::RETIRING);
    }
}
