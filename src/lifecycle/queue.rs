//! A bounded queue whose items are work that a drain waits for.
//!
//! An item has a [`Ticket`] from before it enters the channel until its receiver has returned. The
//! drain closes all queues at the moment when no request, connection, hold or item is left that
//! could send another, or else at its deadline.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, TrySendError, at, bounded, never, select_biased};
use http::StatusCode;
use http::header::RETRY_AFTER;

use super::backlog::Ticket;
use super::shared::Shared;
use crate::app::{Error, Result};
use crate::logging::error;
use crate::sync::{catch_panic, lock};

/// Puts items into a [queue](crate::Lifecycle::queue). `R` is what the receiver replies to a
/// [`call`](Self::call). Clones share the queue.
pub struct QueueSender<T, R = ()> {
    name: Arc<str>,
    slots: Sender<Slot<T, R>>,
    closed: Receiver<()>,
    shared: Arc<Shared>,
}

/// Takes items from a [queue](crate::Lifecycle::queue). Clones share the queue, and each item goes
/// to one of them.
#[must_use = "nothing in the queue is done until you call `process` or `process_for` on this"]
pub struct QueueReceiver<T, R = ()>(Arc<Outlet<T, R>>);

/// What the receivers of one queue share.
struct Outlet<T, R> {
    name: Arc<str>,
    slots: Receiver<Slot<T, R>>,
    closed: Receiver<()>,
}

/// Whoever empties a slot decides: a receiver begins the item, and its sender takes it back. No
/// other lock is taken under this one.
type Slot<T, R> = Arc<Mutex<Option<Entry<T, R>>>>;

struct Entry<T, R> {
    item: T,
    /// Where a caller waits.
    reply_to: Option<Sender<R>>,
    ticket: Ticket,
}

pub(super) fn new<T, R>(
    shared: &Arc<Shared>,
    name: Arc<str>,
    capacity: usize,
) -> (QueueSender<T, R>, QueueReceiver<T, R>) {
    let (send, receive) = bounded(capacity.max(1));
    let closed = shared.lock().backlogs.closed.clone();
    let outlet = Outlet { name: name.clone(), slots: receive, closed: closed.clone() };
    (
        QueueSender { name, slots: send, closed, shared: shared.clone() },
        QueueReceiver(outlet.into()),
    )
}

impl<T, R> QueueSender<T, R> {
    /// Adds an item without blocking. Once this has returned `Ok`, the item is either done or counted
    /// in the [`Report`](crate::Report) as abandoned.
    ///
    /// # Errors
    ///
    /// A 503 if the queue is full, has no receiver, or has ended. The item is dropped. A queue ends
    /// too early only for a thread that the drain does not wait for: give that a hold.
    pub fn send(&self, item: T) -> Result<()> {
        self.enqueue(item, None).map(drop)
    }

    /// Adds an item, and blocks until a receiver has replied. In a handler, give
    /// [`req.deadline()`](crate::Request::deadline). A drain's deadline ends the wait in any case.
    ///
    /// # Errors
    ///
    /// | Status | Cause | The item |
    /// |---|---|---|
    /// | 503 | As for [`send`](Self::send), or the deadline came while it was waiting | Never begins |
    /// | 504 | The deadline came after it had begun | Goes on |
    /// | 500 | The receiver panicked or was dropped | Is lost |
    pub fn call(&self, item: T, deadline: Option<Instant>) -> Result<R> {
        let (reply_to, reply) = bounded(1);
        let slot = self.enqueue(item, Some(reply_to))?;
        select_biased! {
            recv(reply) -> reply => {
                let lost = || format!("the receiver of the queue `{}` gave no reply", self.name);
                return reply.map_err(|_| lost().into());
            }
            recv(self.closed) -> _ => {}
            recv(deadline.map_or_else(never, at)) -> _ => {}
        }
        Err(match take(&slot) {
            Some(_) => self.unavailable("did not come to this call in time"),
            None => {
                let message = format!("the queue `{}` did not reply in time", self.name);
                Error::new(StatusCode::GATEWAY_TIMEOUT, message)
            }
        })
    }

    fn enqueue(&self, item: T, reply_to: Option<Sender<R>>) -> Result<Slot<T, R>> {
        let mut ticket = Ticket::issue(&self.shared, &self.name, Instant::now())
            .ok_or_else(|| self.unavailable("has ended, because the service is stopping"))?;
        // A caller learns of a failure by itself.
        ticket.is_owed = reply_to.is_none();
        let slot = Arc::new(Mutex::new(Some(Entry { item, reply_to, ticket })));
        let Err(refusal) = self.slots.try_send(slot.clone()) else { return Ok(slot) };
        if let Some(mut entry) = take(&slot) {
            entry.ticket.is_owed = false;
        }
        Err(self.unavailable(match refusal {
            TrySendError::Full(_) => "is full",
            TrySendError::Disconnected(_) => "has no receiver",
        }))
    }

    fn unavailable(&self, reason: &str) -> Error {
        Error::new(StatusCode::SERVICE_UNAVAILABLE, format!("the queue `{}` {reason}", self.name))
            .with_header(RETRY_AFTER, "1")
    }
}

impl<T, R> QueueReceiver<T, R> {
    /// Calls `work` with each item, and blocks between them. It returns when no more can come: the
    /// drain has finished its work or reached its deadline, or every sender has been dropped.
    ///
    /// An item is done when `work` returns. If `work` panics, that item is lost and the next begins.
    ///
    /// Keep no [`Hold`](crate::Hold) around this call. Work under a hold may still send, so each
    /// would wait for the other until the deadline.
    pub fn process(&self, mut work: impl FnMut(T) -> R) {
        while self.process_for(Duration::MAX, &mut work) {}
    }

    /// Like [`process`](Self::process), for a loop that has other things to do. It works on the items
    /// that are waiting and on those that come within `time`, so with zero it never waits. Returns
    /// false once no more can come.
    #[must_use = "end the loop when this is false"]
    pub fn process_for(&self, time: Duration, mut work: impl FnMut(T) -> R) -> bool {
        let outlet = &*self.0;
        let end = Instant::now().checked_add(time);
        let timeout = end.map_or_else(never, at);
        let mut were_waiting = outlet.slots.len();
        loop {
            select_biased! {
                // After a cut, the clean-up may be closing what the remaining items need.
                recv(outlet.closed) -> _ => return false,
                recv(outlet.slots) -> slot => match slot {
                    Ok(slot) => outlet.run(&slot, &mut work),
                    Err(_) => return false,
                },
                recv(timeout) -> _ => return true,
            }
            were_waiting = were_waiting.saturating_sub(1);
            if were_waiting == 0 && end.is_some_and(|end| Instant::now() >= end) {
                return true;
            }
        }
    }
}

impl<T, R> Outlet<T, R> {
    fn run(&self, slot: &Slot<T, R>, work: impl FnOnce(T) -> R) {
        let Some(Entry { item, reply_to, mut ticket }) = take(slot) else { return };
        match catch_panic(|| work(item)) {
            Ok(reply) => {
                ticket.is_owed = false;
                if let Some(caller) = reply_to {
                    let _ = caller.send(reply);
                }
            }
            Err(panic) => error!("an item of the queue `{}` {}", self.name, panic.escape_debug()),
        }
    }
}

/// With no receiver left, neither a caller nor the drain should wait for what is in the queue.
impl<T, R> Drop for Outlet<T, R> {
    fn drop(&mut self) {
        self.slots.try_iter().for_each(|slot| drop(take(&slot)));
    }
}

fn take<T, R>(slot: &Slot<T, R>) -> Option<Entry<T, R>> {
    lock(slot).take()
}

impl<T, R> Clone for QueueSender<T, R> {
    fn clone(&self) -> Self {
        Self {
            name: self.name.clone(),
            slots: self.slots.clone(),
            closed: self.closed.clone(),
            shared: self.shared.clone(),
        }
    }
}

impl<T, R> Clone for QueueReceiver<T, R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T, R> fmt::Debug for QueueSender<T, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("QueueSender").field(&self.name).finish()
    }
}

impl<T, R> fmt::Debug for QueueReceiver<T, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("QueueReceiver").field(&self.0.name).finish()
    }
}
