//! Runs the expensive steps of handshakes, on threads that do nothing else.
//!
//! On an event loop they would delay every connection of that loop. On the workers they would wait for
//! handlers, and a probe over TLS must be answered even when every handler is stuck.

use std::net::IpAddr;
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::task::Waker;

use rustls::Error;

use super::fair_queue::FairQueue;
use super::session::Session;
use crate::sync::{catch_panic, lock, wait_while};

pub(super) struct HandshakeQueue {
    /// It is `None` once the server has stopped. No other lock is taken under it.
    waiting: Mutex<Option<FairQueue<Weak<Slot>>>>,
    changed: Condvar,
}

/// A step that is waiting or running. Dropping it frees the session, and the step is skipped.
pub(crate) struct PendingStep(Arc<Slot>);

struct Slot {
    /// It is held only to move the session in or out, and no other lock is taken under it.
    state: Mutex<SlotState>,
    waker: Waker,
}

#[derive(Default)]
enum SlotState {
    Waiting(Box<Session>),
    #[default]
    Empty,
    Done(Box<Session>, Result<(), Error>),
}

impl HandshakeQueue {
    pub fn new() -> Self {
        Self { waiting: Mutex::new(Some(FairQueue::new())), changed: Condvar::new() }
    }

    pub fn push(&self, session: Box<Session>, client: Option<IpAddr>, waker: Waker) -> PendingStep {
        let slot = Arc::new(Slot { state: Mutex::new(SlotState::Waiting(session)), waker });
        if let Some(waiting) = &mut *lock(&self.waiting) {
            waiting.push(client, Arc::downgrade(&slot));
        }
        self.changed.notify_one();
        PendingStep(slot)
    }

    /// The whole life of one thread.
    pub fn run(&self) {
        while let Some(slot) = self.next() {
            let Some(slot) = slot.upgrade() else { continue };
            let state = std::mem::take(&mut *lock(&slot.state));
            let SlotState::Waiting(mut session) = state else { continue };
            let result = catch_panic(|| session.advance_handshake())
                .unwrap_or_else(|panic| Err(Error::General(panic)));
            *lock(&slot.state) = SlotState::Done(session, result);
            slot.waker.wake_by_ref();
        }
    }

    fn next(&self) -> Option<Weak<Slot>> {
        let is_idle = |waiting: &mut Option<_>| waiting.as_ref().is_some_and(FairQueue::is_empty);
        wait_while(&self.changed, lock(&self.waiting), None, is_idle).as_mut()?.pop()
    }

    /// Makes every call of `run` return.
    pub fn close(&self) {
        *lock(&self.waiting) = None;
        self.changed.notify_all();
    }
}

impl PendingStep {
    /// Returns the session and the step's result, once the step has run.
    pub fn take_result(&self) -> Option<(Box<Session>, Result<(), Error>)> {
        let mut state = lock(&self.0.state);
        match std::mem::take(&mut *state) {
            SlotState::Done(session, result) => Some((session, result)),
            unfinished => {
                *state = unfinished;
                None
            }
        }
    }
}
