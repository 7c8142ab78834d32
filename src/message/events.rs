//! Server-sent events: the app's end of an endless response, and the server's.
//!
//! An app publishes by sending the same text to each subscriber in turn. So each thread remembers the
//! last event that it encoded, and subscribers that are sent an equal one share it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::Waker;
use std::{fmt, io};

use crate::sync::lock;

/// How far a client may fall behind. Past it the stream ends, so that no event is silently skipped.
const MAX_BACKLOG: usize = 1 << 20;

/// The memory of an event apart from its text, and that of its place in one backlog.
const EVENT_OVERHEAD: usize = 96;
const ENTRY_OVERHEAD: usize = 16;

/// A subscriber with no more than this waiting is keeping up, and is never dropped to save memory.
const SMALL_BACKLOG: usize = 4 << 10;

thread_local! {
    static LAST_EVENT: RefCell<Weak<Event>> = const { RefCell::new(Weak::new()) };
}

/// Sends events to one client. It comes from [`Response::events`](crate::Response::events), never
/// blocks, and can be cloned and kept anywhere.
///
/// When one thread sends the same event to many clients in a row, they share one copy of it.
#[derive(Clone)]
pub struct EventSender(Arc<SenderGuard>);

/// Ends the stream when the last sender is dropped.
struct SenderGuard(Arc<Mutex<Stream>>);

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
    /// The subscriber was dropped in the middle of an event.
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
    has_ended: bool,
    waker: Option<Waker>,
    account: Option<Arc<dyn BacklogAccount>>,
}

/// One encoded event. It is charged once, however many backlogs hold it.
struct Event {
    text: Box<str>,
    account: OnceLock<Arc<dyn BacklogAccount>>,
}

impl EventSender {
    /// Sends an event with no name. Line breaks in `data` reach the client as data.
    ///
    /// # Errors
    ///
    /// The stream has ended: the client left or fell too far behind, or the server is stopping. A
    /// client may fall 1 MiB behind, or less while the server is short of memory.
    pub fn send(&self, data: &str) -> io::Result<()> {
        self.push("", data)
    }

    /// Sends an event under a name. Line breaks in the name become spaces.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send).
    pub fn send_named(&self, name: &str, data: &str) -> io::Result<()> {
        self.push(&field("event", name), data)
    }

    /// Sends a named event with an id. A browser that reconnects, as it does after a drain, gives
    /// the last id that it saw in `Last-Event-ID`, so the next instance can send what it missed.
    /// Line breaks in the id become spaces.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send).
    pub fn send_with_id(&self, id: &str, name: &str, data: &str) -> io::Result<()> {
        self.push(&(field("id", id) + &field("event", name)), data)
    }

    /// Whether the stream goes on.
    #[must_use]
    pub fn is_open(&self) -> bool {
        !lock(&self.0.0).has_ended
    }

    fn push(&self, fields: &str, data: &str) -> io::Result<()> {
        let event = Event::encode(fields, data);
        let mut stream = lock(&self.0.0);
        stream.has_ended |= stream.backlog_bytes >= MAX_BACKLOG;
        stream.wake();
        if stream.has_ended {
            return Err(io::Error::new(io::ErrorKind::BrokenPipe, "the event stream has ended"));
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
}

fn field(name: &str, value: &str) -> String {
    format!("{name}: {}\n", value.replace(['\r', '\n'], " "))
}

impl Event {
    /// Returns this thread's last event if that is equal, and otherwise a new one.
    fn encode(fields: &str, data: &str) -> Arc<Self> {
        let parts = || {
            let lines = data.split("\r\n").flat_map(|part| part.split(['\r', '\n']));
            [fields].into_iter().chain(lines.flat_map(|line| ["data: ", line, "\n"])).chain(["\n"])
        };
        let is_equal =
            |event: &Arc<Self>| parts().try_fold(&*event.text, str::strip_prefix) == Some("");
        // The thread-local value is gone if this is called while the thread ends.
        let last = LAST_EVENT.try_with(|last| last.borrow().upgrade()).ok().flatten();
        last.filter(is_equal).unwrap_or_else(|| {
            let event = Arc::new(Self {
                text: String::from_iter(parts()).into(),
                account: OnceLock::new(),
            });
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
        if let Some(account) = &self.account {
            account.refund(count * ENTRY_OVERHEAD);
        }
    }

    /// Ends the stream, and discards the events that wait.
    fn discard(&mut self) {
        self.has_ended = true;
        self.backlog_bytes = 0;
        self.remove(self.backlog.len());
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl Drop for SenderGuard {
    fn drop(&mut self) {
        let mut stream = lock(&self.0);
        stream.has_ended = true;
        stream.wake();
    }
}

impl Feed {
    pub fn new() -> (EventSender, Self) {
        let stream = Arc::default();
        (EventSender(Arc::new(SenderGuard(Arc::clone(&stream)))), Self(stream))
    }

    /// Charges this stream's events to `account` from now on, and those that already wait.
    pub fn charge_to(&self, account: Arc<dyn BacklogAccount>) -> FeedHandle {
        let mut stream = lock(&self.0);
        stream.backlog.iter().for_each(|event| event.charge_entry(&account));
        stream.account = Some(account);
        FeedHandle(Arc::downgrade(&self.0))
    }

    /// Takes at most `most` bytes. They are whole events, unless a single event is longer than that.
    pub fn take_up_to(&self, most: usize, waker: &Waker) -> FeedOutput {
        let stream = &mut *lock(&self.0);
        let mut text = Vec::with_capacity(stream.backlog_bytes.min(most));
        let mut finished = 0;
        for event in &stream.backlog {
            let rest = &event.text.as_bytes()[stream.taken..];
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
        stream.remove(finished);

        if !text.is_empty() {
            FeedOutput::Text(text)
        } else if stream.taken > 0 {
            FeedOutput::Cut
        } else if stream.has_ended {
            FeedOutput::Ended
        } else {
            stream.waker = Some(waker.clone());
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

    /// Refuses further events. Those that were accepted can still be taken.
    pub fn end(&self) {
        lock(&self.0).has_ended = true;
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

impl fmt::Debug for EventSender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventSender").field("open", &self.is_open()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    fn take(feed: &Feed) -> Option<String> {
        feed.take(Waker::noop().clone()).map(|events| String::from_utf8(events).unwrap())
    }

    impl BacklogAccount for AtomicUsize {
        fn charge(&self, bytes: usize) {
            self.fetch_add(bytes, Relaxed);
        }

        fn refund(&self, bytes: usize) {
            self.fetch_sub(bytes, Relaxed);
        }

        fn make_room(&self) {}
    }

    #[test]
    fn line_breaks_forge_no_event() {
        let (sender, feed) = Feed::new();
        sender.send_named("a\nid: 1", "x\r\n\revent: y\n").unwrap();
        let expected = "event: a id: 1\ndata: x\ndata: \ndata: event: y\ndata: \n\n";
        assert_eq!(take(&feed).unwrap(), expected);
        sender.send_with_id("7\n\ndata: z", "a", "x").unwrap();
        assert_eq!(take(&feed).unwrap(), "id: 7  data: z\nevent: a\ndata: x\n\n");
    }

    #[test]
    fn a_client_that_falls_behind_gets_what_was_accepted_and_then_the_end() {
        let (sender, feed) = Feed::new();
        let event = "x".repeat(1016);
        let accepted = (0..5000).take_while(|_| sender.send(&event).is_ok()).count();
        assert_eq!(accepted, 1024);
        assert_eq!(take(&feed).unwrap().len(), MAX_BACKLOG);
        assert_eq!(take(&feed), None);
    }

    #[test]
    fn the_stream_ends_with_its_last_sender() {
        let (sender, feed) = Feed::new();
        drop(sender.clone());
        assert_eq!(take(&feed).as_deref(), Some(""));
        drop(sender);
        assert_eq!(take(&feed), None);
    }

    #[test]
    fn an_event_for_many_subscribers_is_held_once_and_refunded_in_full() {
        let account = Arc::new(AtomicUsize::new(0));
        let streams: Vec<_> = (0..100).map(|_| Feed::new()).collect();
        let data = "x".repeat(100_000);
        for (sender, feed) in &streams {
            feed.charge_to(account.clone());
            sender.send(&data).unwrap();
        }
        assert!((100_000..110_000).contains(&account.load(Relaxed)));
        assert_eq!(take(&streams[0].1).unwrap(), format!("data: {data}\n\n"));
        drop(streams);
        assert_eq!(account.load(Relaxed), 0);
    }

    #[test]
    fn a_subscriber_that_is_dropped_in_the_middle_of_an_event_is_cut() {
        let (sender, feed) = Feed::new();
        let handle = feed.charge_to(Arc::new(AtomicUsize::new(0)));
        sender.send("a long event").unwrap();
        assert_eq!(feed.take_up_to(7, Waker::noop()), FeedOutput::Text(b"data: a".into()));
        handle.drop_subscriber();
        assert_eq!(feed.take_up_to(7, Waker::noop()), FeedOutput::Cut);
    }
}
