//! Keeps an instance in a registry: registers it on Ready, sends heartbeats, and deregisters it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};

use super::registry::{Beat, Instance, Registry};
use crate::lifecycle::{Lifecycle, State};
use crate::logging::{info, warn};
use crate::sync::lock;

const REGISTER_RETRY: Duration = Duration::from_secs(1);
const DEREGISTER_RETRY: Duration = Duration::from_millis(250);
const DEREGISTER_ATTEMPTS: u32 = 3;

/// Keeps `instance` in `registry` from Ready until the drain starts. Returns at once.
///
/// A server does this by itself for `LAMEDUCK_REGISTRY`; call it for a [`Registry`] of your own,
/// or to be in a second one. A registry that fails is logged and tried again, and affects nothing
/// else. An instance that drains before it is Ready is never registered.
///
/// # Errors
///
/// When the thread that sends heartbeats can't be started.
pub fn register(
    life: &Lifecycle,
    registry: Arc<dyn Registry>,
    instance: Instance,
) -> io::Result<()> {
    Registration::new(registry, instance).start(life)
}

/// One instance's entry in one registry.
pub(super) struct Registration {
    registry: Arc<dyn Registry>,
    instance: Instance,
    /// Whether the registry may list the instance. It may after any attempt to register, because
    /// an attempt that failed can have lost only its answer.
    ///
    /// This is held during every call to the registry, so that no heartbeat or registration can
    /// overtake the deregistration and list the instance again.
    maybe_listed: Mutex<bool>,
    /// Dropped to stop the heartbeats. No other lock is taken while this one is held.
    stop_sender: Mutex<Option<Sender<()>>>,
    /// Never receives a value. It disconnects when the heartbeats are to stop.
    stop_receiver: Receiver<()>,
}

impl Registration {
    pub fn new(registry: Arc<dyn Registry>, instance: Instance) -> Arc<Self> {
        let (stop_sender, stop_receiver) = bounded(0);
        Arc::new(Self {
            registry,
            instance,
            maybe_listed: Mutex::new(false),
            stop_sender: Mutex::new(Some(stop_sender)),
            stop_receiver,
        })
    }

    /// Starts the heartbeat thread, and arranges to deregister when `life` drains.
    pub fn start(self: &Arc<Self>, life: &Lifecycle) -> io::Result<()> {
        thread::Builder::new().name("lameduck-registry".into()).spawn({
            let (registration, life) = (self.clone(), life.clone());
            move || registration.keep_registered(&life)
        })?;
        life.on_drain("registry", {
            let (registration, life) = (self.clone(), life.clone());
            move |deadline| Ok(registration.deregister(&life, deadline)?)
        });
        Ok(())
    }

    /// Stops the heartbeats, waits for one that is under way, and removes the instance. After a
    /// success, further calls do nothing.
    pub fn deregister(&self, life: &Lifecycle, deadline: Instant) -> io::Result<()> {
        lock(&self.stop_sender).take();
        let mut maybe_listed = lock(&self.maybe_listed);
        if !*maybe_listed {
            return Ok(());
        }
        let task = life.trace().begin_deregistration(self.instance.service());
        let outcome = self.deregister_with_retries(deadline);
        life.trace().end_task(task, outcome.as_ref().err().map(ToString::to_string).as_deref());
        *maybe_listed = outcome.is_err();
        outcome
    }

    fn deregister_with_retries(&self, deadline: Instant) -> io::Result<()> {
        let mut attempts = 1;
        while let Err(error) = self.registry.deregister(&self.instance) {
            if attempts == DEREGISTER_ATTEMPTS || Instant::now() + DEREGISTER_RETRY >= deadline {
                return Err(error);
            }
            attempts += 1;
            thread::sleep(DEREGISTER_RETRY);
        }
        info!("deregistered {:?}", self.instance.service());
        Ok(())
    }

    /// The heartbeat thread. It registers again whenever the registry has forgotten the instance.
    fn keep_registered(&self, life: &Lifecycle) -> Option<()> {
        life.wait_for(State::Ready);
        loop {
            self.register_with_retries(life)?;
            self.beat_until_forgotten(life)?;
        }
    }

    /// Returns `None` if the heartbeats were stopped first.
    fn register_with_retries(&self, life: &Lifecycle) -> Option<()> {
        let (service, addr) = (self.instance.service(), self.instance.addr());
        let mut pause = REGISTER_RETRY;
        while let Err(error) = self.call_registry(life, Registry::register)? {
            pause = pause.min(self.registry.beat_interval());
            warn!("can't register {service:?}, trying again in {pause:?}: {error}");
            self.sleep(pause)?;
            pause *= 2;
        }
        info!("registered {service:?} at {addr}");
        Some(())
    }

    /// Returns `None` if the heartbeats were stopped first.
    fn beat_until_forgotten(&self, life: &Lifecycle) -> Option<()> {
        let service = self.instance.service();
        loop {
            self.sleep(self.registry.beat_interval())?;
            match self.call_registry(life, Registry::beat)? {
                Ok(Beat::Renewed) => {}
                Ok(Beat::Forgotten) => return Some(()),
                Err(error) => warn!("can't renew the lease of {service:?}: {error}"),
            }
        }
    }

    /// Makes a call that can list the instance, or returns `None` if it is too late for that.
    fn call_registry<T>(
        &self,
        life: &Lifecycle,
        call: impl FnOnce(&(dyn Registry + 'static), &Instance) -> T,
    ) -> Option<T> {
        let mut maybe_listed = lock(&self.maybe_listed);
        if life.state() != State::Ready || lock(&self.stop_sender).is_none() {
            return None;
        }
        *maybe_listed = true;
        Some(call(&*self.registry, &self.instance))
    }

    /// Returns `None` as soon as the heartbeats are stopped.
    fn sleep(&self, time: Duration) -> Option<()> {
        (self.stop_receiver.recv_timeout(time) == Err(RecvTimeoutError::Timeout)).then_some(())
    }
}
