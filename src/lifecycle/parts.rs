//! What a lifecycle is made of.

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::health::Health;
use super::holds::Holds;
use super::hooks::{HookKind, Hooks};
use super::recorder::Recorder;
use super::servers::Servers;
use super::signals::SignalListener;
use super::status::Status;
use super::trace::Trace;
use crate::config::Timing;

/// Each part keeps its own data private, behind its own lock.
pub(super) struct Parts {
    pub status: Arc<Status>,
    pub servers: Arc<Servers>,
    pub recorder: Arc<Recorder>,
    pub health: Arc<Health>,
    pub holds: Arc<Holds>,
    pub drain_hooks: Arc<Hooks>,
    pub stop_hooks: Arc<Hooks>,
    pub trace: Arc<Trace>,
    pub signals: SignalListener,
    /// What other modules keep for each lifecycle. No other lock is taken under this one.
    pub extensions: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
    #[cfg(feature = "metrics")]
    pub metrics: crate::metrics::Metrics,
}

impl Parts {
    pub fn new(timing: Timing) -> Self {
        let status = Arc::new(Status::new(timing));
        let servers = Arc::new(Servers::new(status.clone()));
        let trace = Arc::new(Trace::default());
        Self {
            recorder: Arc::new(Recorder::new(timing, Instant::now())),
            health: Arc::new(Health::new(status.clone(), servers.clone())),
            holds: Arc::new(Holds::new(status.clone())),
            drain_hooks: Arc::new(Hooks::new(HookKind::OnDrain, status.clone(), trace.clone())),
            stop_hooks: Arc::new(Hooks::new(HookKind::OnStop, status.clone(), trace.clone())),
            signals: SignalListener::new(status.clone()),
            extensions: Mutex::default(),
            #[cfg(feature = "metrics")]
            metrics: crate::metrics::Metrics::new(),
            status,
            servers,
            trace,
        }
    }
}
