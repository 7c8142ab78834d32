//! A reload: starts the program again, and hands it the listeners and the connections once it is Ready.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once, TryLockError};
use std::time::{Duration, Instant};
use std::{io, process, thread};

use super::handover::{OfferedListener, Ready};
use super::listeners::Listeners;
use super::program::Program;
use super::successor::{Progress, Successor, describe};
use super::sys;
use super::systemd::Systemd;
use crate::config::{Config, readable_error};
use crate::lifecycle::{Lifecycle, State};
use crate::logging::{error, info, warn};
use crate::sync::lock;

pub(super) struct Reloader {
    pub life: Lifecycle,
    pub systemd: Systemd,
    /// Taken after `successor`, and before the lifecycle's lock and that of `systemd`.
    pub listeners: Mutex<Listeners>,
    /// The process that has taken over. This is held for the whole of a reload, and is the first in
    /// the lock order.
    successor: Mutex<Option<Successor>>,
    /// A request has come that no reload has begun for. Further ones add nothing to it. It is
    /// sequentially consistent, so that a reload which clears it sees what the requester installed.
    is_requested: AtomicBool,
    reported_ready: Once,
    pub program: Program,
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
            successor: Mutex::new(None),
            is_requested: AtomicBool::new(false),
            reported_ready: Once::new(),
            program: Program::this(),
            timeout: config.timing().grace,
        }
    }

    /// Tells the predecessor, if there is one, and then systemd that this process is Ready. A second
    /// call only waits for the first to end.
    pub fn report_ready(self: &Arc<Self>) {
        self.reported_ready.call_once(|| {
            let requests = lock(&self.listeners).take_over();
            if let Some(requests) = requests {
                self.systemd.take_over();
                let this = Arc::downgrade(self);
                spawn(move || requests.for_each(|| this.upgrade().iter().for_each(Self::request)));
            }
            let stored = std::mem::take(&mut lock(&self.listeners).stored);
            stored.into_removals().iter().for_each(|removal| self.systemd.command(removal));
            self.systemd.ready();
        });
    }

    /// Asks for a reload, and returns at once. The last request wins: one that comes during start-up or
    /// during a reload waits for its end, and then goes to the process that serves.
    pub fn request(self: &Arc<Self>) {
        if self.is_requested.swap(true, Ordering::SeqCst) {
            return;
        }
        let this = self.clone();
        let is_started = spawn(move || {
            this.life.wait_for(State::Ready);
            let mut successor = lock(&this.successor);
            match &*successor {
                Some(successor) => _ = this.pass_request_to(successor),
                None if this.is_requested.swap(false, Ordering::SeqCst) => {
                    drop(this.reload_into(&mut successor));
                }
                None => {}
            }
        });
        self.is_requested.fetch_and(is_started, Ordering::SeqCst);
    }

    /// Returns whether there was a request, and `successor` has taken it.
    fn pass_request_to(&self, successor: &Successor) -> bool {
        if !self.is_requested.swap(false, Ordering::SeqCst) {
            return false;
        }
        let (id, is_taken) = (successor.id(), successor.ask_to_reload());
        match is_taken {
            true => info!("passed a further request for a reload on to process {id}"),
            false => warn!("process {id} can't be asked for a further reload; signal it again"),
        }
        is_taken
    }

    /// Returns the successor's process id once the drain of this process has begun. A failure is
    /// logged, and changes nothing.
    pub fn reload(self: &Arc<Self>) -> io::Result<u32> {
        match self.successor.try_lock() {
            Ok(mut successor) => self.reload_into(&mut successor),
            Err(TryLockError::Poisoned(guard)) => self.reload_into(&mut guard.into_inner()),
            Err(TryLockError::WouldBlock) => Err(refuse("another one is under way")),
        }
    }

    fn reload_into(self: &Arc<Self>, slot: &mut Option<Successor>) -> io::Result<u32> {
        // A drain that begins from here on waits until the successor has been ended or has taken over.
        let hold = self.life.claim("reload");
        let outcome = match hold {
            Some(_) => self.attempt().map(|successor| &*slot.insert(successor)),
            None => Err(refuse("this process is already draining")),
        };
        // Whoever waits for an outcome wants that of the last request.
        match &outcome {
            Ok(successor) if self.pass_request_to(successor) => {}
            Ok(successor) => {
                self.systemd.publish_outcome(&format!("reloaded: process {}", successor.id()))
            }
            Err(_) if self.is_requested.load(Ordering::SeqCst) => {}
            Err(error) => self.systemd.publish_outcome(&error.to_string()),
        }
        outcome.map(Successor::id)
    }

    fn attempt(self: &Arc<Self>) -> io::Result<Successor> {
        if process::id() == 1 {
            return Err(refuse("this is process 1, whose exit would end its successor too"));
        }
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

    fn replace_this_process(&self) -> Result<Successor, String> {
        let path = self.program.path();
        let mut successor =
            self.start().map_err(|error| format!("can't start {path:?}: {error}"))?;
        let id = successor.id();
        info!("reloading: started {path:?} as process {id}");
        let ready = self.await_ready(&mut successor);
        match ready.and_then(|ready| self.hand_over(&ready, &mut successor)) {
            Ok(()) => {
                // In this order, the successor is systemd's child when systemd learns of it, and
                // systemd knows of it before it hears from it.
                successor.detach();
                self.systemd.hand_over_to(id);
                successor.release();
                info!("reloaded: process {id} has taken over");
                Ok(successor)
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
        Successor::start(command, offered, systemd.follows_reloads())
    }

    fn await_ready(&self, successor: &mut Successor) -> Result<Ready, String> {
        let deadline = Instant::now() + self.timeout;
        loop {
            match successor.poll() {
                _ if self.life.state() != State::Ready => return Err(STOPPING.into()),
                Progress::Ready(ready) => return Ok(ready),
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
    fn hand_over(&self, ready: &Ready, successor: &mut Successor) -> Result<(), String> {
        let mut passages = Vec::from_iter(ready.passages.iter().zip(successor.take_senders()));
        for entry in lock(&self.listeners).entries() {
            if let Some(listener) = entry.handle.upgrade()
                && ready.adopted.contains(&listener.as_fd().as_raw_fd())
            {
                listener.set_shared(true);
                let inode = sys::inode(&listener).ok();
                for (_, sender) in passages.extract_if(.., |(of, _)| Some(**of) == inode) {
                    listener.outlet().connect(sender.into(), None);
                }
            }
        }
        if self.life.hand_over() {
            return Ok(());
        }
        lock(&self.listeners).stop_sharing();
        Err(STOPPING.into())
    }
}

/// Returns whether the thread has started. It ends by itself.
fn spawn(run: impl FnOnce() + Send + 'static) -> bool {
    let spawned = thread::Builder::new().name("lameduck-reload".into()).spawn(run);
    spawned.inspect_err(|error| warn!("no thread for a reload: {error}")).is_ok()
}

const STOPPING: &str = "was ended, because the service is stopping";

fn refuse(reason: &str) -> io::Error {
    let sentence = format!("no reload was started, because {reason}");
    warn!("{sentence}");
    readable_error(io::ErrorKind::Other, sentence)
}
