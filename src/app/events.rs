//! Server-sent events: the app's end of an endless response.

use std::sync::Arc;
use std::{fmt, io};

use super::feed::{Feed, FeedSender};

/// Sends events to one client. It comes from [`Response::events`](crate::Response::events), never
/// blocks, and can be cloned and kept anywhere.
///
/// When one thread sends the same event to many clients in a row, they share one copy of it.
#[derive(Clone)]
pub struct EventSender(Arc<FeedSender>);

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
        self.0.is_open()
    }

    fn push(&self, fields: &str, data: &str) -> io::Result<()> {
        let lines = data.split("\r\n").flat_map(|part| part.split(['\r', '\n']));
        let data = lines.flat_map(|line| ["data: ", line, "\n"]);
        self.0.push([fields].into_iter().chain(data).chain(["\n"]).map(str::as_bytes), None)
    }
}

fn field(name: &str, value: &str) -> String {
    format!("{name}: {}\n", value.replace(['\r', '\n'], " "))
}

impl Feed {
    /// A stream of server-sent events.
    pub fn new() -> (EventSender, Self) {
        let (sender, feed) = Self::with_sender();
        (EventSender(Arc::new(sender)), feed)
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
    use std::task::Waker;

    use super::*;
    use crate::app::feed::{BacklogAccount, FeedOutput, MAX_BACKLOG};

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
