//! The queue between an app and one client of an endless stream. It holds encoded events, which are
//! server-sent events or WebSocket messages.
//!
//! An app publishes by sending the same text to each subscriber in turn. So each thread remembers the
//! last event that it encoded, and subscribers that are sent an equal one share it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, OnceLock, Weak};
use std::task::Waker;
use std::thread::ThreadId;

use crate::sync::lock;

/// How far a client may fall behind. Past it the stream ends, so that no event is silently skipped.
pub(super) const MAX_BACKLOG: usize = 1 << 20;

/// A burst with no more than this left makes way for the next one.
const SMALL_BURST: usize = 64 << 10;

/// The memory of an event apart from its text, and that of its place in one backlog.
const EVENT_OVERHEAD: usize = 96;
const ENTRY_OVERHEAD: usize = 16;

/// A subscriber with no more than this waiting is keeping up, and is never dropped to save memory.
const SMALL_BACKLOG: usize = 4 << 10;

thread_local! {
    static LAST_EVENT: RefCell<Weak<Event>> = const { RefCell::new(Weak::new()) };
}

/// Names the events that one call of the app's code sends. No client could have kept up with them, so
/// one burst at a time does not count towards [`MAX_BACKLOG`]. The memory budget still bounds it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Burst {
    pub thread: ThreadId,
    /// The number of the call on that thread.
    pub call: u64,
}

/// The app's end. Dropping it ends the stream.
pub(crate) struct FeedSender(Arc<Mutex<Stream>>);

/// The server's end. Dropping it ends the stream.
pub(crate) struct Feed(Arc<Mutex<Stream>>);

/// Lets the server drop a subscriber from any thread.
#[derive(Clone)]
pub(crate) struct FeedHandle(Weak<Mutex<Stream>>);

/// Where the memory of waiting events is charged.
pub(crate) trait BacklogAccount: Send + Sync {
    fn charge(&self, bytes: usize);
    fn refund(&self, bytes: usize);
    /// Drops the slowest subscribers if too much is charged. It is called with no stream locked.
    fn make_room(&self);
}

/// What the server finds when it looks for events.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum FeedOutput {
    Text(Vec<u8>),
    /// Nothing waits. The waker is woken at the next change.
    Empty,
    Ended,
    /// The subscriber was dropped in the middle of an event, or a finite stream is incomplete.
    Cut,
}

/// Its lock is taken after the list of subscribers, and only a mailbox is taken under it.
#[derive(Default)]
struct Stream {
    backlog: VecDeque<Arc<Event>>,
    /// The bytes in `backlog` that the server has yet to take.
    backlog_bytes: usize,
    /// How much of the first event the server has taken.
    taken: usize,
    burst: Option<Burst>,
    /// How much of `backlog_bytes` is excused as the rest of `burst`.
    burst_bytes: usize,
    has_ended: bool,
    /// It ended before the app had sent everything, or events were discarded.
    is_incomplete: bool,
    /// The client can't resume it, so an end must mean that it has had every event.
    is_finite: bool,
    waker: Option<Waker>,
    /// Set by the first sender that waits for the backlog to shrink.
    shrunk: Option<Arc<Condvar>>,
    account: Option<Arc<dyn BacklogAccount>>,
}

/// One encoded event. It is charged once, however many backlogs hold it.
struct Event {
    text: Box<[u8]>,
    account: OnceLock<Arc<dyn BacklogAccount>>,
}

impl FeedSender {
    pub fn is_open(&self) -> bool {
        !lock(&self.0).has_ended
    }

    /// Queues the event that consists of `parts`.
    pub fn push<'a>(
        &self,
        parts: impl Iterator<Item = &'a [u8]> + Clone,
        burst: Option<Burst>,
    ) -> io::Result<()> {
        let event = Event::join(parts);
        let mut stream = lock(&self.0);
        if stream.is_full() && !stream.has_ended {
            stream.is_incomplete = true;
            stream.end();
        }
        stream.wake();
        if stream.has_ended {
            return Err(io::Error::new(io::ErrorKind::BrokenPipe, "the stream has ended"));
        }
        if let Some(burst) = burst {
            stream.excuse(burst, event.text.len());
        }
        stream.push(event);
        if stream.backlog_bytes > SMALL_BACKLOG
            && let Some(account) = stream.account.clone()
        {
            drop(stream);
            account.make_room();
        }
        Ok(())
    }

    /// Refuses further events. Those that were accepted are still sent.
    pub fn end(&self) {
        let mut stream = lock(&self.0);
        stream.end();
        stream.wake();
    }

    /// The bytes that the server has yet to take.
    pub fn backlog(&self) -> usize {
        lock(&self.0).backlog_bytes
    }

    /// Blocks until at most `most` bytes wait. Returns false if the stream ends or `deadline` comes first.
    pub fn wait_for_backlog(&self, most: usize, deadline: Option<std::time::Instant>) -> bool {
        let mut stream = lock(&self.0);
        let shrunk = stream.shrunk.get_or_insert_default().clone();
        let is_behind = |stream: &mut Stream| stream.backlog_bytes > most && !stream.has_ended;
        let stream = crate::sync::wait_while(&shrunk, stream, deadline, is_behind);
        stream.backlog_bytes <= most && !stream.has_ended
    }
}

impl Event {
    /// Returns this thread's last event if that is equal, and otherwise a new one.
    fn join<'a>(parts: impl Iterator<Item = &'a [u8]> + Clone) -> Arc<Self> {
        let is_equal = |event: &Arc<Self>| {
            parts.clone().try_fold(&*event.text, <[u8]>::strip_prefix).is_some_and(<[u8]>::is_empty)
        };
        // The thread-local value is gone if this is called while the thread ends.
        let last = LAST_EVENT.try_with(|last| last.borrow().upgrade()).ok().flatten();
        last.filter(is_equal).unwrap_or_else(|| {
            let mut text = Vec::with_capacity(parts.clone().map(<[u8]>::len).sum());
            parts.for_each(|part| text.extend_from_slice(part));
            let event = Arc::new(Self { text: text.into(), account: OnceLock::new() });
            let _ = LAST_EVENT.try_with(|last| last.replace(Arc::downgrade(&event)));
            event
        })
    }

    /// Charges `account` for one more backlog that holds this event.
    fn charge_entry(&self, account: &Arc<dyn BacklogAccount>) {
        account.charge(ENTRY_OVERHEAD);
        self.account.get_or_init(|| {
            account.charge(self.text.len() + EVENT_OVERHEAD);
            account.clone()
        });
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if let Some(account) = self.account.get() {
            account.refund(self.text.len() + EVENT_OVERHEAD);
        }
    }
}

impl Stream {
    /// An event that is over the limit by itself is not held against a client that is taking it.
    fn is_full(&self) -> bool {
        let oversized = self.backlog.front().filter(|first| first.text.len() >= MAX_BACKLOG);
        let oversized = oversized.map_or(0, |first| first.text.len() - self.taken);
        self.backlog_bytes - oversized.max(self.burst_bytes) >= MAX_BACKLOG
    }

    fn excuse(&mut self, burst: Burst, bytes: usize) {
        if self.burst == Some(burst) {
            self.burst_bytes += bytes;
        } else if self.burst_bytes <= SMALL_BURST {
            (self.burst, self.burst_bytes) = (Some(burst), bytes);
        }
    }

    fn push(&mut self, event: Arc<Event>) {
        if let Some(account) = &self.account {
            event.charge_entry(account);
        }
        self.backlog_bytes += event.text.len();
        self.backlog.push_back(event);
    }

    /// Removes the first `count` events.
    fn remove(&mut self, count: usize) {
        self.backlog.drain(..count);
        if self.backlog.len() < self.backlog.capacity() / 4 {
            self.backlog.shrink_to((2 * self.backlog.len()).max(4));
        }
        if let Some(account) = self.account.as_ref().filter(|_| count > 0) {
            account.refund(count * ENTRY_OVERHEAD);
        }
        self.notify_senders();
    }

    fn end(&mut self) {
        self.has_ended = true;
        self.notify_senders();
    }

    fn notify_senders(&self) {
        if let Some(shrunk) = &self.shrunk {
            shrunk.notify_all();
        }
    }

    /// Ends the stream, and discards the events that wait.
    fn discard(&mut self) {
        (self.has_ended, self.is_incomplete) = (true, true);
        (self.backlog_bytes, self.burst_bytes) = (0, 0);
        self.remove(self.backlog.len());
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl Drop for FeedSender {
    fn drop(&mut self) {
        if std::thread::panicking() {
            lock(&self.0).is_incomplete = true;
        }
        self.end();
    }
}

impl Feed {
    pub fn with_sender() -> (FeedSender, Self) {
        let stream = Arc::default();
        (FeedSender(Arc::clone(&stream)), Self(stream))
    }

    /// Charges this stream's events to `account` from now on, and those that already wait.
    pub fn charge_to(&self, account: Arc<dyn BacklogAccount>) -> FeedHandle {
        let mut stream = lock(&self.0);
        for event in &stream.backlog {
            event.charge_entry(&account);
        }
        stream.account = Some(account);
        FeedHandle(Arc::downgrade(&self.0))
    }

    /// Takes at most `most` bytes. They are whole events, unless a single event is longer than that.
    pub fn take_up_to(&self, most: usize, waker: &Waker) -> FeedOutput {
        let stream = &mut *lock(&self.0);
        let mut text = Vec::with_capacity(stream.backlog_bytes.min(most));
        let mut finished = 0;
        for event in &stream.backlog {
            let rest = &event.text[stream.taken..];
            if rest.len() > most - text.len() {
                if text.is_empty() {
                    text.extend_from_slice(&rest[..most]);
                    stream.taken += most;
                }
                break;
            }
            text.extend_from_slice(rest);
            stream.taken = 0;
            finished += 1;
        }
        stream.backlog_bytes -= text.len();
        stream.burst_bytes = stream.burst_bytes.saturating_sub(text.len());
        stream.remove(finished);

        if !text.is_empty() {
            FeedOutput::Text(text)
        } else if stream.taken > 0 || (stream.is_finite && stream.is_incomplete) {
            FeedOutput::Cut
        } else if stream.has_ended {
            FeedOutput::Ended
        } else {
            stream.waker.get_or_insert_with(|| waker.clone()).clone_from(waker);
            FeedOutput::Empty
        }
    }

    /// Takes every event that waits, or returns `None` once the stream has ended and none is left.
    pub fn take(&self, waker: Waker) -> Option<Vec<u8>> {
        match self.take_up_to(usize::MAX, &waker) {
            FeedOutput::Text(text) => Some(text),
            FeedOutput::Empty => Some(Vec::new()),
            FeedOutput::Ended | FeedOutput::Cut => None,
        }
    }

    /// Makes it an answer with an end, which a drain waits for, in place of a subscription.
    pub fn make_finite(&self) {
        lock(&self.0).is_finite = true;
    }

    pub fn is_finite(&self) -> bool {
        lock(&self.0).is_finite
    }

    /// Refuses further events. Those that were accepted can still be taken.
    pub fn end(&self) {
        lock(&self.0).end();
    }

    /// The bytes that wait to be taken.
    pub fn backlog(&self) -> usize {
        lock(&self.0).backlog_bytes
    }

    /// Whether a part of an event has been taken, so that nothing else may be sent before its rest.
    pub fn is_in_event(&self) -> bool {
        lock(&self.0).taken > 0
    }

    /// Spares the next sender the wake-up, for a connection that is about to look again anyway.
    pub fn forget_waker(&self) {
        lock(&self.0).waker = None;
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        let mut stream = lock(&self.0);
        stream.discard();
        // A sender that the app keeps must not keep the server's parts alive.
        stream.waker = None;
        stream.account = None;
    }
}

impl FeedHandle {
    pub fn is_alive(&self) -> bool {
        self.0.upgrade().is_some_and(|stream| lock(&stream).account.is_some())
    }

    /// How many bytes the subscriber has fallen behind, or `None` if it is keeping up.
    pub fn lag(&self) -> Option<usize> {
        let stream = self.0.upgrade()?;
        Some(lock(&stream).backlog_bytes).filter(|&bytes| bytes > SMALL_BACKLOG)
    }

    /// Ends the stream, and frees the events that wait.
    pub fn drop_subscriber(&self) {
        if let Some(stream) = self.0.upgrade() {
            let mut stream = lock(&stream);
            stream.discard();
            stream.wake();
        }
    }
}
