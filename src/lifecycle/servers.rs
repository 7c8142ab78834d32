//! The servers of a lifecycle, and the changes of state that they must all see at once.

use std::sync::{Arc, Mutex, Weak};

use super::retirement::{IdleWindow, StreamWindow};
use super::service::{Service, WorkItem};
use super::state::{Cause, State, Transition};
use super::status::Status;
use super::view::{ShutdownView, flag};
use crate::sync::lock;

pub(super) struct Servers {
    status: Arc<Status>,
    /// Every change of state is made under this lock. It comes first in the lock order, and no
    /// service is called under it.
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    attached: Vec<(ShutdownView, Weak<dyn Service>)>,
    /// The flags that every view has, for a server that attaches later.
    flags: u16,
    observers: Vec<Box<dyn Fn(Transition) + Send>>,
}

/// A server that is alive, with its view.
pub(super) struct Attached {
    pub view: ShutdownView,
    pub service: Arc<dyn Service>,
}

impl Servers {
    pub fn new(status: Arc<Status>) -> Self {
        Self { status, inner: Mutex::default() }
    }

    /// Returns false if the drain is past the step at which the server would have stopped accepting.
    pub fn attach(&self, view: &ShutdownView, service: Weak<dyn Service>) -> bool {
        let mut inner = lock(&self.inner);
        inner.attached.retain(|(_, service)| service.strong_count() > 0);
        let is_in_time = inner.flags & flag::STOP_ACCEPTING == 0;
        view.set(inner.flags);
        if is_in_time {
            inner.attached.push((view.clone(), service));
        } else {
            view.set(flag::CLOSED);
        }
        is_in_time
    }

    pub fn observe(&self, observer: Box<dyn Fn(Transition) + Send>) {
        let mut inner = lock(&self.inner);
        match self.status.state() {
            State::Starting => {}
            State::Ready => observer(Transition::Ready),
            State::Draining if self.status.is_handing_over() => observer(Transition::HandingOver),
            State::Draining => observer(Transition::Draining),
            State::Stopped => observer(Transition::Stopped),
        }
        inner.observers.push(observer);
    }

    /// Enters Ready, unless a server has no routes yet or start-up is over. Returns whether it did.
    pub fn enter_ready(&self) -> bool {
        let mut inner = lock(&self.inner);
        let is_warming_up =
            inner.attached.iter().any(|(view, _)| !view.has(flag::SERVING | flag::STOP_ACCEPTING));
        if is_warming_up || self.status.state() != State::Starting {
            return false;
        }
        self.enter(&mut inner, Transition::Ready);
        drop(inner);
        self.refresh();
        true
    }

    /// Returns whether this call was the one that began the drain.
    pub fn enter_draining(&self, cause: Cause) -> bool {
        let mut inner = lock(&self.inner);
        if !self.status.request_drain(cause) {
            return false;
        }
        let is_reload = cause == Cause::Reload;
        self.enter(
            &mut inner,
            if is_reload { Transition::HandingOver } else { Transition::Draining },
        );
        drop(inner);
        self.refresh();
        true
    }

    pub fn enter_stopped(&self) {
        self.enter(&mut lock(&self.inner), Transition::Stopped);
    }

    /// The views change first, so that whoever sees the new state finds the servers acting on it.
    fn enter(&self, inner: &mut Inner, transition: Transition) {
        let draining = flag::DRAINING | flag::CLOSE_AFTER_RESPONSE;
        let (state, flags) = match transition {
            Transition::Ready => (State::Ready, flag::READY),
            Transition::Draining => (State::Draining, draining | flag::LEAVING),
            Transition::HandingOver => (State::Draining, draining),
            Transition::Stopped => (State::Stopped, flag::STOPPED),
        };
        inner.set(flags);
        inner.observers.iter().for_each(|observer| observer(transition));
        self.status.enter(state);
    }

    /// Has every server close its app listeners. No server can attach after this.
    pub fn stop_accepting(&self) {
        let admin = if self.status.is_handing_over() { flag::STOP_ACCEPTING_ADMIN } else { 0 };
        lock(&self.inner).set(flag::STOP_ACCEPTING | admin);
    }

    pub fn retire(&self, idle: Option<IdleWindow>, streams: Option<StreamWindow>) {
        for server in self.list() {
            server.view.retire(idle, streams);
            server.service.refresh();
        }
    }

    /// Whether there have been servers, and each has been dropped.
    pub fn are_all_dropped(&self) -> bool {
        let inner = lock(&self.inner);
        !inner.attached.is_empty()
            && inner.attached.iter().all(|(view, _)| view.has(flag::CLOSE_ADMIN))
    }

    pub fn refresh(&self) {
        self.list().iter().for_each(|server| server.service.refresh());
    }

    pub fn work(&self) -> Vec<WorkItem> {
        self.list().iter().flat_map(|server| server.service.work()).collect()
    }

    /// The servers that have not been closed.
    pub fn list(&self) -> Vec<Attached> {
        let inner = lock(&self.inner);
        let open = inner.attached.iter().filter(|(view, _)| !view.has(flag::CLOSE_ADMIN));
        open.filter_map(|(view, service)| {
            Some(Attached { view: view.clone(), service: service.upgrade()? })
        })
        .collect()
    }
}

impl Inner {
    fn set(&mut self, flags: u16) {
        self.flags |= flags;
        self.attached.iter().for_each(|(view, _)| view.set(flags));
    }
}
