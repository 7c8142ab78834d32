//! How other threads reach an event loop without taking its lock.

use std::task::Waker;

use super::primitives::{Mutex, lock};

/// A sender wakes the loop only if it is asleep, so a busy loop costs its senders no system call.
pub(super) struct Mailbox<M> {
    /// The last lock in the order: nothing else is taken while it is held.
    state: Mutex<MailboxState<M>>,
    /// Interrupts the loop's poll.
    poll_waker: Waker,
}

struct MailboxState<M> {
    messages: Vec<M>,
    /// The loop has been asked for a turn since it last woke up.
    wake_pending: bool,
    is_asleep: bool,
    is_closed: bool,
}

impl<M> Mailbox<M> {
    pub fn new(poll_waker: Waker) -> Self {
        let state = MailboxState {
            messages: Vec::new(),
            wake_pending: false,
            is_asleep: false,
            is_closed: false,
        };
        Self { state: Mutex::new(state), poll_waker }
    }

    /// Leaves a message for the loop. It is dropped if the loop has closed.
    pub fn send(&self, message: M) {
        self.notify(Some(message));
    }

    /// Gives the loop a turn.
    pub fn wake_loop(&self) {
        self.notify(None);
    }

    fn notify(&self, message: Option<M>) {
        let mut state = lock(&self.state);
        if state.is_closed {
            drop(state);
            return;
        }
        state.messages.extend(message);
        state.wake_pending = true;
        let was_asleep = std::mem::take(&mut state.is_asleep);
        drop(state);
        if was_asleep {
            self.poll_waker.wake_by_ref();
        }
    }

    /// Returns whether the loop may block in its poll. If so, the next sender will interrupt it.
    pub fn prepare_to_sleep(&self) -> bool {
        let mut state = lock(&self.state);
        state.is_asleep = !state.wake_pending;
        state.is_asleep
    }

    /// The loop calls this after each poll, before it looks at anything that it may have been woken
    /// for. A change that it then misses leaves a wake-up pending.
    pub fn wake_up(&self) {
        let mut state = lock(&self.state);
        state.is_asleep = false;
        state.wake_pending = false;
    }

    /// Moves the messages into `received`, which must be empty.
    pub fn receive(&self, received: &mut Vec<M>) {
        std::mem::swap(&mut lock(&self.state).messages, received);
    }

    /// Refuses further messages, and returns those that were never received.
    pub fn close(&self) -> Vec<M> {
        let mut state = lock(&self.state);
        state.is_closed = true;
        std::mem::take(&mut state.messages)
    }
}
