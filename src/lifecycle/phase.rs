//! Where a lifecycle stands, and what can start its drain.

use std::sync::atomic::{AtomicU8, Ordering};

/// Where a [`Lifecycle`](crate::Lifecycle) stands. It only moves forward, and the states compare in
/// that order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    /// Warming up. Probes are answered; the app's requests wait.
    Starting,
    /// Serving.
    Ready,
    /// Leaving. Readiness fails, and requests are still served.
    Draining,
    /// The drain is over and its [`Report`](crate::Report) is final.
    Stopped,
}

/// The [`State`] in full detail. A lifecycle and each of its servers only move forward through
/// these. The phases from `FailReadiness` to `CleanUp` are the six steps of a drain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Starting,
    Ready,
    /// Readiness fails, every response closes its connection, and claims are refused.
    FailReadiness,
    /// The `on_drain` hooks run side by side.
    Announce,
    /// Requests are served as before, until the load balancers have stopped sending them.
    KeepServing,
    /// Accept queues are emptied, and the listeners close.
    StopAccepting,
    /// Requests under way, the remaining connections and holds run out.
    Finish,
    /// No handler starts any more. The `on_stop` hooks run, the last registered first.
    CleanUp,
    /// After `/offline` the process stays, or it would exit under its own PreStop hook.
    AwaitSignal,
    /// The admin listener gives its last answers, and the servers' threads end.
    Close,
    Stopped,
}

impl Phase {
    const ALL: [Self; 11] = [
        Self::Starting,
        Self::Ready,
        Self::FailReadiness,
        Self::Announce,
        Self::KeepServing,
        Self::StopAccepting,
        Self::Finish,
        Self::CleanUp,
        Self::AwaitSignal,
        Self::Close,
        Self::Stopped,
    ];

    pub(super) fn next(self) -> Self {
        Self::ALL.get(self as usize + 1).copied().unwrap_or(Self::Stopped)
    }

    /// Whether this is one of the six steps that the log, the report and observers are told of.
    pub(super) fn is_step(self) -> bool {
        (Self::FailReadiness..=Self::CleanUp).contains(&self)
    }

    pub(super) fn state(self) -> State {
        match self {
            Self::Starting => State::Starting,
            Self::Ready => State::Ready,
            Self::Stopped => State::Stopped,
            _ => State::Draining,
        }
    }
}

/// A phase that can be read without a lock. It begins as `Starting`.
///
/// It is sequentially consistent. So either a server sees the new phase, or the drain, which enters
/// the phase and then asks the server, sees what the server did before it looked.
#[derive(Default)]
pub(super) struct AtomicPhase(AtomicU8);

impl AtomicPhase {
    pub fn get(&self) -> Phase {
        Phase::ALL[usize::from(self.0.load(Ordering::SeqCst))]
    }

    /// Does nothing if it is already at or past `phase`.
    pub fn advance_to(&self, phase: Phase) {
        self.0.fetch_max(phase as u8, Ordering::SeqCst);
    }
}

/// What asked for a drain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The named signal, by which a platform or an operator asks for a full drain.
    Signal(&'static str),
    /// SIGINT, where it is not the platform's stop signal.
    Interrupt,
    Offline,
    Call,
    /// A successor is Ready on the same listeners.
    Reload,
    Failure,
    /// A server was dropped. That drains the one server, or the lifecycle if the program then waits
    /// with no server left.
    Drop,
    /// `testing::Drain`, which drives the drain itself.
    Test,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Signal(name) => name,
            Self::Interrupt => "SIGINT",
            Self::Offline => "/offline",
            Self::Call => "drain()",
            Self::Reload => "a reload",
            Self::Failure => "a failure",
            Self::Drop => "a dropped server",
            Self::Test => "a test",
        }
    }
}
