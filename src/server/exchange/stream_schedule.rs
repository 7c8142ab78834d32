//! When a shutdown ends an endless stream, and how long its client then has to take the rest.

use std::time::{Duration, Instant};

use crate::server::app::App;
use crate::server::context::Context;

/// How long a stream that has been ended waits for a client that has stopped reading.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(in crate::server) struct StreamSchedule {
    /// The stream's place among the endings that a drain spreads out. A readiness watch has none.
    position: Option<f32>,
    ended_at: Option<Instant>,
}

impl StreamSchedule {
    /// For a stream of the app's, whose client will reconnect.
    pub fn spread_out(context: &Context) -> Self {
        Self { position: Some(context.admission.subscribers.next_position()), ended_at: None }
    }

    pub fn until_listener_closes() -> Self {
        Self { position: None, ended_at: None }
    }

    pub fn is_readiness_watch(&self) -> bool {
        self.position.is_none()
    }

    /// When the stream is to end, once a shutdown has decided that.
    pub fn ends_at(&mut self, app: &App, now: Instant) -> Option<Instant> {
        let planned = self.ended_at.or_else(|| match self.position {
            Some(position) => app.shutdown.stream_deadline(position),
            None => app.must_stop_accepting().then_some(now),
        });
        // The linger counts from when the end was first noticed.
        if self.ended_at.is_none() && planned.is_some_and(|at| at <= now) {
            self.ended_at = Some(now);
        }
        self.ended_at.or(planned)
    }

    /// When to give up on a client that has not taken the end of the stream.
    pub fn gives_up_at(&mut self, app: &App, now: Instant) -> Option<Instant> {
        self.ends_at(app, now).map(|at| at + LINGER)
    }
}
