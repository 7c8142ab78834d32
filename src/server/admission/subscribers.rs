//! Charges the events that wait for subscribers to the budget, and drops the slowest subscribers when
//! those events take too much of it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};

use super::budget::Budget;
use crate::app::{BacklogAccount, Feed, FeedHandle};
use crate::sync::lock;

pub(in crate::server) struct Subscribers {
    budget: Arc<Budget>,
    /// What all backlogs hold together. It guards no other data, so `Relaxed` is enough.
    bytes: AtomicUsize,
    /// Taken before the lock of any one stream.
    feeds: Mutex<Vec<FeedHandle>>,
    streams_begun: AtomicU32,
}

impl Subscribers {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self {
            budget,
            bytes: AtomicUsize::new(0),
            feeds: Mutex::default(),
            streams_begun: AtomicU32::new(0),
        }
    }

    pub fn add(self: &Arc<Self>, feed: &Feed) {
        let handle = feed.charge_to(self.clone());
        let mut feeds = lock(&self.feeds);
        // Clearing out only when the list is full costs a constant time for each subscriber.
        if feeds.len() == feeds.capacity() {
            feeds.retain(FeedHandle::is_alive);
            let alive = feeds.len();
            feeds.reserve(alive);
        }
        feeds.push(handle);
    }

    /// A place in `0.0..1.0` for a new endless stream, which decides when a drain ends it.
    pub fn next_position(&self) -> f32 {
        super::spread::evenly(self.streams_begun.fetch_add(1, Relaxed))
    }

    /// Backlogs get at most half of the budget, which leaves the rest to requests and responses.
    fn ceiling(&self) -> usize {
        self.budget.limit() / 2
    }

    fn is_over(&self, ceiling: usize) -> bool {
        self.bytes.load(Relaxed) > ceiling || self.budget.is_overdrawn(0)
    }
}

impl BacklogAccount for Subscribers {
    fn charge(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Relaxed);
        self.budget.add(bytes);
    }

    fn refund(&self, bytes: usize) {
        self.bytes.fetch_sub(bytes, Relaxed);
        self.budget.subtract(bytes);
    }

    fn make_room(&self) {
        if !self.is_over(self.ceiling()) {
            return;
        }
        let feeds = lock(&self.feeds).clone();
        let mut lagging: Vec<_> =
            feeds.iter().filter_map(|feed| Some((feed.lag()?, feed))).collect();
        lagging.sort_unstable_by_key(|(lag, _)| *lag);
        // Go well under the ceiling, so that the next events need not repeat this search.
        while self.is_over(self.ceiling() - self.ceiling() / 8)
            && let Some((_, slowest)) = lagging.pop()
        {
            slowest.drop_subscriber();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;
    use crate::app::FeedOutput;

    #[test]
    fn only_a_lone_small_event_is_free_and_every_charge_is_refunded() {
        let subscribers = Arc::new(Subscribers::new(Arc::new(Budget::new(1 << 20))));
        let charged = || subscribers.bytes.load(Relaxed);
        let (sender, feed) = Feed::new();
        sender.send("before the response").unwrap();
        subscribers.add(&feed);
        assert_eq!(charged(), 0);
        for text in ["behind the first".to_owned(), "x".repeat(2_000)] {
            sender.send(&text).unwrap();
            assert!(charged() > text.len());
            while feed.take_up_to(7, Waker::noop()) != FeedOutput::Empty {}
            assert_eq!(charged(), 0);
        }
        sender.send("free").unwrap();
        assert_eq!(charged(), 0);
        sender.send("charged").unwrap();
        drop(feed);
        assert_eq!(charged(), 0);
    }

    #[test]
    fn the_slowest_subscriber_is_dropped_first() {
        let subscribers = Arc::new(Subscribers::new(Arc::new(Budget::new(1 << 20))));
        let [stalled, slow, quick] = [(); 3].map(|()| Feed::new());
        [&stalled, &slow, &quick].into_iter().for_each(|(_, feed)| subscribers.add(feed));
        for round in 0..45 {
            for (name, (sender, _)) in [("stalled", &stalled), ("slow", &slow), ("quick", &quick)] {
                let _ = sender.send(&format!("{name} {round} {}", "x".repeat(10_000)));
            }
            slow.1.take_up_to(6_000, Waker::noop());
            quick.1.take_up_to(usize::MAX, Waker::noop());
            assert!(subscribers.bytes.load(Relaxed) <= 1 << 19);
        }
        assert_eq!([stalled, slow, quick].map(|(sender, _)| sender.is_open()), [false, true, true]);
    }
}
