//! The names for where a lifecycle and its drain stand.

/// Where a [`Lifecycle`](crate::Lifecycle) stands. It only moves forward, and the states compare in
/// that order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    /// Warming up. Probes are answered; the app's routes get 503.
    Starting,
    /// Serving.
    Ready,
    /// Leaving. Readiness fails, and requests are still served.
    Draining,
    /// The drain is over and its [`Report`](crate::Report) is final.
    Stopped,
}

/// A change of state, as an observer is told of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transition {
    Ready,
    /// A drain has begun that takes the service away.
    Draining,
    /// A drain has begun because a successor has taken over the listeners.
    HandingOver,
    Stopped,
}

/// The steps of a drain, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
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
    /// The `on_stop` hooks run, the last registered first.
    CleanUp,
    /// After `/offline` the process stays, or it would exit under its own PreStop hook.
    AwaitSignal,
    Done,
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
    /// The program waits for a signal, but has dropped every server.
    NoServer,
    /// `testing::Drain`, which drives the drain itself.
    Test,
}

impl Cause {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Signal(name) => name,
            Self::Interrupt => "SIGINT",
            Self::Offline => "/offline",
            Self::Call => "drain()",
            Self::Reload => "a reload",
            Self::Failure => "a failure",
            Self::NoServer => "no server is left",
            Self::Test => "a test",
        }
    }
}

/// How much of the drain is to be skipped. It only ever rises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    #[default]
    Normal,
    /// After a first Ctrl-C: wait for no load balancer, idle connection or endless stream.
    SkipWaits,
    /// After an event loop has failed: announce, then abandon the work and clean up.
    AbandonWork,
    /// After a second Ctrl-C: go straight to the clean-up.
    CleanUpOnly,
}

impl Urgency {
    /// The urgency once `cause` has asked for the drain, whether or not it was the first to ask.
    pub fn after(self, cause: Cause) -> Self {
        match (cause, self) {
            (Cause::Interrupt | Cause::NoServer | Cause::Test, Self::Normal) => Self::SkipWaits,
            (Cause::Interrupt, _) => Self::CleanUpOnly,
            (Cause::Failure, _) => self.max(Self::AbandonWork),
            _ => self,
        }
    }
}
