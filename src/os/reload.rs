//! A reload: starts the program again, and hands it the listeners once it is Ready.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::{Mutex, Once, TryLockError};
use std::time::{Duration, Instant};
use std::{io, process};

use super::handover::OfferedListener;
use super::listeners::Listeners;
use super::program::Program;
use super::successor::{Progress, Successor, describe};
use super::systemd::Systemd;
use crate::config::{Config, readable_error};
use crate::lifecycle::{Lifecycle, State};
use crate::logging::{error, info, warn};
use crate::sync::lock;

pub(super) struct Reloader {
    pub life: Lifecycle,
    pub systemd: Systemd,
    /// Taken after `running`, and before the lifecycle's lock and that of `systemd`.
    pub listeners: Mutex<Listeners>,
    /// Held for the whole of a reload. It is the first in the lock order, and nothing waits for it.
    running: Mutex<()>,
    reported_ready: Once,
    program: Program,
    /// How long a successor may take to become Ready: the grace.
    timeout: Duration,
}

impl Reloader {
    pub fn new(config: &Config, life: &Lifecycle) -> Self {
        let listeners = Listeners::new();
        Self {
            life: life.clone(),
            systemd: Systemd::new(config, !listeners.has_predecessor()),
            listeners: Mutex::new(listeners),
            running: Mutex::new(()),
            reported_ready: Once::new(),
            program: Program::this(),
            timeout: config.timing().grace,
        }
    }

    /// Tells the predecessor, if there is one, and then systemd that this process is Ready. A second
    /// call only waits for the first to end.
    pub fn report_ready(&self) {
        self.reported_ready.call_once(|| {
            if lock(&self.listeners).take_over() {
                self.systemd.take_over();
            }
            self.systemd.ready();
        });
    }

    /// Returns the successor's process id once the drain of this process has begun. A failure is
    /// logged, and changes nothing.
    pub fn reload(&self) -> io::Result<u32> {
        let _one_at_a_time = match self.running.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(guard)) => guard.into_inner(),
            Err(TryLockError::WouldBlock) => return Err(refuse("another one is under way")),
        };
        if process::id() == 1 {
            return Err(refuse("this is process 1, whose exit would end its successor too"));
        }
        // A drain that begins from here on waits until the successor has been ended.
        let Some(_hold) = self.life.claim("reload") else {
            return Err(refuse("this process is already draining"));
        };
        if self.life.state() == State::Starting {
            return Err(refuse("this process is not ready yet"));
        }
        let obstacle = lock(&self.listeners).obstacle_to_reload();
        if let Some(reason) = obstacle {
            return Err(refuse(&reason));
        }
        // The signal may have come in the moment between becoming Ready and saying so.
        self.report_ready();

        self.systemd.reloading();
        self.replace_this_process().map_err(|reason| {
            let sentence = format!("the reload failed: {reason}");
            if self.life.state() == State::Ready {
                self.systemd.reload_failed(&sentence);
                error!("{sentence}; this process goes on serving");
            } else {
                warn!("{sentence}");
            }
            readable_error(io::ErrorKind::Other, sentence)
        })
    }

    fn replace_this_process(&self) -> Result<u32, String> {
        let path = self.program.path();
        let mut successor =
            self.start().map_err(|error| format!("can't start {path:?}: {error}"))?;
        let id = successor.id();
        info!("reloading: started {path:?} as process {id}");
        match self.await_ready(&mut successor).and_then(|adopted| self.hand_over(&adopted)) {
            Ok(()) => {
                // In this order, the successor is systemd's child when systemd learns of it, and
                // systemd knows of it before it hears from it.
                successor.detach();
                self.systemd.hand_over_to(id);
                successor.release();
                info!("reloaded: process {id} has taken over");
                Ok(id)
            }
            Err(reason) => {
                // This ends before a drain that has just begun would abandon the hold.
                successor.end(Instant::now() + self.timeout * 3 / 4);
                Err(format!("process {id} {reason}"))
            }
        }
    }

    fn start(&self) -> io::Result<Successor> {
        let (mut kept_open, mut offered) = (Vec::new(), Vec::new());
        for entry in lock(&self.listeners).entries() {
            if let Some(listener) = entry.handle.upgrade() {
                let (descriptor, purpose) = (describe(&listener)?, entry.purpose.clone());
                offered.push(OfferedListener { descriptor, owner: entry.owner, purpose });
                kept_open.push(listener);
            }
        }
        let (mut command, systemd) = (self.program.command(), &self.systemd);
        if systemd.is_listening() && !systemd.owns_unit() {
            // This names no process, and so tells the successor that it is not the unit's own either.
            command.env("SYSTEMD_EXEC_PID", "0");
        }
        Successor::start(command, offered, systemd.is_listening() && systemd.owns_unit())
    }

    /// Returns the listeners that the successor has adopted.
    fn await_ready(&self, successor: &mut Successor) -> Result<Vec<RawFd>, String> {
        let deadline = Instant::now() + self.timeout;
        loop {
            match successor.poll() {
                _ if self.life.state() != State::Ready => return Err(STOPPING.into()),
                Progress::Ready(adopted) => return Ok(adopted),
                Progress::Exited(why) => return Err(format!("ended before it was ready ({why})")),
                Progress::Starting if Instant::now() >= deadline => {
                    return Err(format!(
                        "was not ready within {:?} (LAMEDUCK_GRACE), and was ended",
                        self.timeout
                    ));
                }
                Progress::Starting => {}
            }
        }
    }

    /// Begins this process's drain. A listener that the successor did not adopt stays this process's
    /// own, so the drain empties its queue.
    fn hand_over(&self, adopted: &[RawFd]) -> Result<(), String> {
        for entry in lock(&self.listeners).entries() {
            if let Some(listener) = entry.handle.upgrade()
                && adopted.contains(&listener.as_fd().as_raw_fd())
            {
                listener.set_shared(true);
            }
        }
        if self.life.hand_over() {
            return Ok(());
        }
        lock(&self.listeners).stop_sharing();
        Err(STOPPING.into())
    }
}

const STOPPING: &str = "was ended, because the service is stopping";

fn refuse(reason: &str) -> io::Error {
    let sentence = format!("no reload was started, because {reason}");
    warn!("{sentence}");
    readable_error(io::ErrorKind::Other, sentence)
}
