//! What a server asks of the lifecycle, and what it tells it. `service.rs` holds the other direction.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::messages;
use super::phase::{AtomicPhase, Phase, State};
use super::plan::Plan;
use super::shared::{Inner, Shared};
use super::slow_requests::SLOW;
use super::traffic::ArrivalFilter;
use crate::logging::warn;

/// One server's view of the shutdown. Clones are cheap, and share it.
///
/// The lifecycle makes every decision; the server only asks. No yes or no goes back to what it was,
/// and [`Service::refresh`](super::Service::refresh) follows each change. Until a drain begins,
/// no question takes a lock.
#[derive(Clone)]
pub(crate) struct ShutdownView {
    shared: Arc<Shared>,
    pub(super) standing: Arc<Standing>,
}

/// Where one server stands. The flags are sequentially consistent for the same reason as the phase.
#[derive(Default)]
pub(super) struct Standing {
    /// The phase of the lifecycle's drain, or of the server's own if that is further on.
    phase: AtomicPhase,
    /// The server has its routes, and the lifecycle has become Ready.
    has_been_ready: AtomicBool,
    /// A drain has begun that is no reload.
    is_leaving: AtomicBool,
}

impl Standing {
    pub fn phase(&self) -> Phase {
        self.phase.get()
    }

    pub fn become_ready(&self) {
        self.has_been_ready.store(true, Ordering::SeqCst);
    }

    /// Neither the phase nor `is_leaving` ever goes back.
    pub fn drain_to(&self, phase: Phase, is_leaving: bool) {
        self.is_leaving.fetch_or(is_leaving, Ordering::SeqCst);
        self.phase.advance_to(phase);
    }
}

impl ShutdownView {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, standing: Arc::default() }
    }
}

/// The questions.
impl ShutdownView {
    /// The state that probes report. It is Ready only from `serve` until the server leaves, and it
    /// stays Ready through a reload. The app's routes get 503 while it is Starting.
    pub fn state(&self) -> State {
        if self.is_leaving() {
            self.standing.phase().state().max(State::Draining)
        } else if self.has_been_ready() {
            State::Ready
        } else {
            State::Starting
        }
    }

    /// Whether the server is Ready or ever was, however briefly.
    pub fn has_been_ready(&self) -> bool {
        self.standing.has_been_ready.load(Ordering::SeqCst)
    }

    /// Whether clients should go elsewhere: responses say `ReadOnly`, and watchers are told. It is
    /// false in a reload, where the address stays alive.
    pub fn is_leaving(&self) -> bool {
        self.standing.is_leaving.load(Ordering::SeqCst)
    }

    /// Whether a response should be the last on its connection. Also true in a reload, where only
    /// a connection that can move to the successor stays open.
    pub fn must_close_after_response(&self) -> bool {
        self.has_reached(Phase::FailReadiness)
    }

    /// Whether the app's code may still be called: a handler, or the reader of a response. Once it
    /// is false, the clean-up hooks may be closing what that code needs.
    pub fn may_start_handler(&self) -> bool {
        !self.has_reached(Phase::CleanUp)
    }

    /// Whether the app listeners must close, and readiness watches on them must end. A listener of
    /// the server's own has its queue emptied first; a shared one leaves it to the successor.
    pub fn must_stop_accepting(&self) -> bool {
        self.has_reached(Phase::StopAccepting)
    }

    /// The same for the admin listener. In a reload this comes together with `must_stop_accepting`,
    /// and otherwise with `must_close_admin`.
    pub fn must_stop_accepting_admin(&self) -> bool {
        self.must_close_admin() || (self.must_stop_accepting() && !self.is_leaving())
    }

    /// Whether the server is about to close. Admin connections get their last answers and close as
    /// soon as they are idle, and no connection lingers once its bytes are delivered.
    pub fn must_close_admin(&self) -> bool {
        self.has_reached(Phase::Close)
    }

    /// When to close a connection to an app listener that has had no request under way since
    /// `idle_since`. At that time ask again, since the answer may have moved, and read from the
    /// connection once more. `None` leaves it to the usual timeouts.
    pub fn idle_deadline(&self, idle_since: Instant) -> Option<Instant> {
        self.earliest(|plan, inner| {
            plan.idle_deadline(idle_since, inner.history.traffic().last_arrival)
        })
    }

    /// When to end an endless stream or a WebSocket of the app. `position` is in `0.0..1.0`: give
    /// each stream a fixed one, evenly distributed, so that the clients do not reconnect as one.
    pub fn stream_deadline(&self, position: f32) -> Option<Instant> {
        self.earliest(|plan, _| plan.stream_deadline(position))
    }

    /// Once the lifecycle's drain has begun, the time at which unfinished work is abandoned.
    pub fn deadline(&self) -> Option<Instant> {
        self.shared.deadline()
    }

    fn has_reached(&self, phase: Phase) -> bool {
        self.standing.phase() >= phase
    }

    /// The earlier of the times that the lifecycle's drain and this server's own give.
    fn earliest(&self, time: impl Fn(&Plan, &Inner) -> Option<Instant>) -> Option<Instant> {
        let inner = self.has_reached(Phase::KeepServing).then(|| self.shared.lock())?;
        let own = inner.server(&self.standing).and_then(|server| server.plan.as_ref());
        inner.plan.iter().chain(own).filter_map(|plan| time(plan, &inner)).min()
    }
}

/// What the server reports. Probes, watches and admin calls are not requests here.
impl ShutdownView {
    /// The head of a request for the app has been read, even if it is then refused. `peer` is `None`
    /// on a Unix socket. Before a drain, this takes the lock only for what passes the caller's `filter`.
    #[inline]
    pub fn request_arrived(&self, peer: Option<IpAddr>, now: Instant, filter: &mut ArrivalFilter) {
        if self.shared.is_draining() || filter.passes(peer, now) {
            self.record_arrival(peer, now);
        }
    }

    #[cold]
    fn record_arrival(&self, peer: Option<IpAddr>, now: Instant) {
        let mut inner = self.shared.lock();
        inner.history.arrived(now);
        inner.checkers.senders.arrived(peer.map(|peer| peer.to_canonical()), now);
    }

    /// The response to such a request has been written or given up. Not for endless streams.
    /// Before a drain, this writes nothing for a quick request.
    #[inline]
    pub fn request_ended(&self, arrived: Instant, now: Instant) {
        // Most requests end in the round that they came in, and comparing costs less than subtracting.
        if now > arrived || self.shared.is_draining() {
            self.record_end(now, now.saturating_duration_since(arrived));
        }
    }

    fn record_end(&self, now: Instant, took: Duration) {
        if took >= SLOW || self.shared.is_draining() {
            self.shared.lock().history.ended(now, took);
        }
    }

    /// A readiness probe, other than a watch, came on either listener. `peer` is `None` on a Unix
    /// socket, and `user_agent` is empty if there was none. Call this before working out the answer,
    /// so that a check that passes never counts as failed.
    pub fn readiness_polled(&self, peer: Option<IpAddr>, user_agent: &[u8], now: Instant) {
        let peer = peer.map(|peer| peer.to_canonical());
        let fails = self.is_leaving() && self.shared.is_draining();
        let slow_interval = self.shared.lock().checkers.record(peer, user_agent, fails, now);
        if let Some(interval) = slow_interval {
            warn!("{}", messages::slow_checker(peer, interval, &self.shared.timing));
        }
    }

    /// Call this after `Service::is_accepting` or `Service::has_connections` has turned false. It
    /// is one atomic load until a drain waits for that.
    pub fn work_ended(&self) {
        if self.must_stop_accepting() {
            self.shared.notify(&mut self.shared.lock());
        }
    }
}
