//! When a shutdown ends a subscription or a WebSocket, and how long its client then has to take the rest.

use std::time::{Duration, Instant};

use super::context::Context;
use super::site::Site;
use super::timers::Timer;
use crate::lifecycle::WorkKind;

/// How long a stream that has been ended waits for a client that has stopped reading.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    /// The stream's place among the endings that a drain spreads out. A readiness watch has none.
    position: Option<f32>,
    /// When the end was first noticed.
    ended_at: Option<Instant>,
}

impl Schedule {
    /// For a stream of the app's, whose client will reconnect.
    pub fn spread_out(site: &Site) -> Self {
        Self { position: Some(site.subscribers.next_position()), ended_at: None }
    }

    pub(super) fn until_listener_closes() -> Self {
        Self { position: None, ended_at: None }
    }

    pub(super) fn work_kind(self) -> WorkKind {
        if self.position.is_some() { WorkKind::EndlessStream } else { WorkKind::Idle }
    }

    /// Whether it is time for the stream to end.
    pub fn has_ended(&mut self, context: &mut Context) -> bool {
        let site = context.site;
        let is_due = |context: &mut Context| match self.position {
            Some(position) => (site.shutdown.stream_deadline(position))
                .is_some_and(|at| context.is_past(Timer::Drain, at)),
            None => site.must_stop_accepting(),
        };
        if self.ended_at.is_none() && is_due(context) {
            self.ended_at = Some(context.now());
        }
        self.ended_at.is_some()
    }

    /// Whether it is time to give up on a client that has not taken the end of the stream.
    pub fn is_overdue(&mut self, context: &mut Context) -> bool {
        self.has_ended(context)
            && self.ended_at.is_some_and(|at| context.is_past(Timer::Drain, at + LINGER))
    }
}
