//! How other threads reach an event loop without taking its lock.

use std::sync::Arc;
use std::task::{Wake, Waker};

use super::primitives::{Mutex, MutexGuard, lock};

/// A sender interrupts the loop only if it is asleep, so a busy loop costs no system call.
pub(super) struct Mailbox<M> {
    /// The last lock in the order: nothing else is taken while it is held.
    state: Mutex<MailboxState<M>>,
}

struct MailboxState<M> {
    messages: Vec<M>,
    /// A round has been asked for since the last one began.
    wants_round: bool,
    /// Interrupts the loop's poll. It is here only while the loop may be asleep.
    sleeper: Option<Waker>,
    is_closed: bool,
}

impl<M> Default for Mailbox<M> {
    fn default() -> Self {
        let state = MailboxState {
            messages: Vec::new(),
            wants_round: false,
            sleeper: None,
            is_closed: false,
        };
        Self { state: Mutex::new(state) }
    }
}

impl<M> Mailbox<M> {
    /// Leaves a message for the loop. It is dropped if the loop has closed.
    pub fn send(&self, message: M) {
        let mut state = lock(&self.state);
        if state.is_closed {
            // Dropping the message may take locks.
            drop(state);
            return;
        }
        state.messages.push(message);
        interrupt_sleep(state);
    }

    /// Makes sure that a whole round begins after this call.
    pub fn ask_for_round(&self) {
        let mut state = lock(&self.state);
        state.wants_round = true;
        interrupt_sleep(state);
    }

    /// Returns whether the loop may block in its poll. If so, the next sender will call `waker`.
    pub fn prepare_to_sleep(&self, waker: &Waker) -> bool {
        let mut state = lock(&self.state);
        let may_sleep = !state.wants_round && state.messages.is_empty();
        state.sleeper = may_sleep.then(|| waker.clone());
        may_sleep
    }

    /// The loop calls this before it looks at anything that it may have been woken for. A change
    /// that it then misses leaves another round wanted.
    pub fn begin_round(&self) {
        let mut state = lock(&self.state);
        state.sleeper = None;
        state.wants_round = false;
    }

    /// Moves the messages into `received`, which must be empty.
    pub fn receive(&self, received: &mut Vec<M>) {
        std::mem::swap(&mut lock(&self.state).messages, received);
    }

    /// Refuses further messages, and returns those that were never received.
    pub fn close(&self) -> Vec<M> {
        let mut state = lock(&self.state);
        state.is_closed = true;
        state.sleeper = None;
        std::mem::take(&mut state.messages)
    }
}

fn interrupt_sleep<M>(mut state: MutexGuard<'_, MailboxState<M>>) {
    let sleeper = state.sleeper.take();
    drop(state);
    if let Some(sleeper) = sleeper {
        sleeper.wake();
    }
}

impl<M> Wake for Mailbox<M> {
    fn wake(self: Arc<Self>) {
        self.ask_for_round();
    }
}
