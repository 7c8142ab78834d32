//! What the probes report. The app pushes these values; a probe only reads them.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slab::Slab;

use super::phase::State;
use super::shared::Shared;
use crate::config::Probe;
use crate::logging::{info, warn};

#[derive(Default)]
pub(super) struct Health {
    gates: Slab<Check>,
    watchdogs: Slab<Beats>,
}

/// One line of a probe's answer.
#[derive(Clone, Debug)]
pub(crate) struct Check {
    pub name: String,
    pub passes: bool,
}

impl Check {
    pub fn new(name: &str, passes: bool) -> Self {
        Self { name: name.into(), passes }
    }
}

struct Beats {
    name: String,
    timeout: Duration,
    last: Instant,
}

/// Fails readiness while it is shut. Dropping it takes it out of the probe.
///
/// Shut a gate only if another instance would succeed where this one fails. A dependency that all
/// instances share fails that test: shutting them all turns some errors into an outage.
#[must_use = "keep this in a named variable; `let _ =` would remove the gate at once"]
pub struct Gate {
    shared: Arc<Shared>,
    key: usize,
}

/// Fails liveness when its loop stops beating it. Dropping it takes it out of the probe, except
/// during a panic, so that a loop that has died still fails liveness.
#[must_use = "keep this and call `beat` on it; `let _ =` would remove the watchdog at once"]
pub struct Watchdog {
    shared: Arc<Shared>,
    key: usize,
}

impl Health {
    pub fn gates_are_open(&self) -> bool {
        self.gates.iter().all(|(_, gate)| gate.passes)
    }

    /// The answer to `probe` of a server that is in `state`. `ready_since` is `None` unless the
    /// lifecycle is Ready too: in a reload a server stays Ready while the app's loops end.
    pub fn checks(
        &self,
        probe: Probe,
        state: State,
        ready_since: Option<Instant>,
        now: Instant,
    ) -> Vec<Check> {
        let mut checks = vec![Check::new("ping", true)];
        match probe {
            Probe::Startup => checks.push(Check::new("startup", state > State::Starting)),
            Probe::Readiness => {
                checks.push(Check::new("startup", state > State::Starting));
                checks.extend(self.gates.iter().map(|(_, gate)| gate.clone()));
                checks.push(Check::new("shutdown", state < State::Draining));
            }
            Probe::Liveness => {
                let counts_since = ready_since.filter(|_| state == State::Ready);
                checks.extend(self.watchdogs.iter().map(|(_, beats)| {
                    let passes = counts_since.is_none_or(|since| {
                        now.saturating_duration_since(since.max(beats.last)) <= beats.timeout
                    });
                    Check::new(&beats.name, passes)
                }));
            }
        }
        checks
    }
}

impl Gate {
    pub(super) fn add(shared: &Arc<Shared>, name: String) -> Self {
        let key = shared.lock().health.gates.insert(Check { name, passes: true });
        Self { shared: shared.clone(), key }
    }

    /// Fails readiness. The `reason` goes to the log, and not into the probe's answer.
    pub fn shut(&self, reason: impl fmt::Display) {
        if let Some(name) = self.set(false) {
            warn!("the gate {name:?} is shut: {}", reason.to_string().escape_debug());
        }
    }

    /// Lets readiness pass again.
    pub fn open(&self) {
        if let Some(name) = self.set(true) {
            info!("the gate {name:?} is open");
        }
    }

    /// Returns the gate's name if this changed it.
    fn set(&self, open: bool) -> Option<String> {
        let mut inner = self.shared.lock();
        let gate = &mut inner.health.gates[self.key];
        let name =
            (std::mem::replace(&mut gate.passes, open) != open).then(|| gate.name.clone())?;
        drop(inner);
        self.tell_servers();
        Some(name)
    }

    fn tell_servers(&self) {
        self.shared.open_servers().iter().for_each(|server| server.service.gate_changed());
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        let was_open = self.shared.lock().health.gates.remove(self.key).passes;
        if !was_open {
            self.tell_servers();
        }
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Check { name, passes } = self.shared.lock().health.gates[self.key].clone();
        f.debug_struct("Gate").field("name", &name).field("open", &passes).finish()
    }
}

impl Watchdog {
    pub(super) fn add(shared: &Arc<Shared>, name: String, timeout: Duration) -> Self {
        let beats = Beats { name, timeout, last: Instant::now() };
        Self { shared: shared.clone(), key: shared.lock().health.watchdogs.insert(beats) }
    }

    /// Says that the loop has completed an iteration, whether or not its work succeeded.
    pub fn beat(&self) {
        self.shared.lock().health.watchdogs[self.key].last = Instant::now();
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.shared.lock().health.watchdogs.remove(self.key);
        }
    }
}

impl fmt::Debug for Watchdog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.shared.lock().health.watchdogs[self.key].name.clone();
        f.debug_tuple("Watchdog").field(&name).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, Lifecycle};

    const MINUTE: Duration = Duration::from_secs(60);

    fn live_in(time: Duration, life: &Lifecycle) -> bool {
        let checks = life.checks(Probe::Liveness, life.state(), Instant::now() + time);
        checks.iter().all(|check| check.passes)
    }

    #[test]
    fn a_watchdog_counts_only_while_ready() {
        let life = Lifecycle::new(&Config::default());
        let _watchdog = life.watchdog("loop", MINUTE);
        assert!(live_in(MINUTE * 2, &life));
        life.ready();
        assert!(live_in(MINUTE / 2, &life));
        assert!(!live_in(MINUTE * 2, &life));
        let _hold = life.hold("keeps the drain from ending");
        life.drain();
        assert!(live_in(MINUTE * 2, &life));
    }

    #[test]
    fn a_watchdog_outlives_only_a_loop_that_panicked() {
        let life = Lifecycle::new(&Config::default());
        life.ready();
        drop(life.watchdog("ended", MINUTE));
        assert!(live_in(MINUTE * 2, &life));

        let watchdog = life.watchdog("died", MINUTE);
        let died = std::thread::spawn(move || {
            watchdog.beat();
            panic!("on purpose");
        });
        died.join().unwrap_err();
        assert!(!live_in(MINUTE * 2, &life));
    }
}
