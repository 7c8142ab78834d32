//! Charges the events that wait for subscribers to the budget, and drops the slowest subscribers when
//! those events take too much of it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};

use super::budget::Budget;
use crate::app::{BacklogAccount, Feed, FeedHandle};
use crate::sync::lock;

pub(crate) struct Subscribers {
    budget: Arc<Budget>,
    /// What all backlogs hold together. It guards no other data, so `Relaxed` is enough.
    bytes: AtomicUsize,
    /// Taken before the lock of any one stream.
    feeds: Mutex<Vec<FeedHandle>>,
    streams_begun: AtomicU32,
}

impl Subscribers {
    pub(super) fn new(budget: Arc<Budget>) -> Arc<Self> {
        Arc::new(Self {
            budget,
            bytes: AtomicUsize::new(0),
            feeds: Mutex::default(),
            streams_begun: AtomicU32::new(0),
        })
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

    /// Backlogs get what the connections leave of the budget, but at most half of it. They always get
    /// an eighth, so that no subscriber is dropped only because others have used up the rest.
    fn ceiling(&self) -> usize {
        let limit = self.budget.limit();
        let others = self.budget.used().saturating_sub(self.bytes.load(Relaxed));
        limit.saturating_sub(others).clamp(limit / 8, limit / 2)
    }

    fn is_over(&self, ceiling: usize) -> bool {
        self.bytes.load(Relaxed) > ceiling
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
        let ceiling = self.ceiling();
        if !self.is_over(ceiling) {
            return;
        }
        let feeds = lock(&self.feeds).clone();
        let mut lagging: Vec<_> =
            feeds.iter().filter_map(|feed| Some((feed.lag()?, feed))).collect();
        lagging.sort_unstable_by_key(|(lag, _)| *lag);
        // Go well under the ceiling, so that the next events need not repeat this search.
        while self.is_over(ceiling - ceiling / 8)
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
    fn every_charge_is_refunded() {
        let subscribers = Subscribers::new(Arc::new(Budget::new(1 << 20)));
        let charged = || subscribers.bytes.load(Relaxed);
        let (sender, feed) = Feed::new();
        sender.send("before the response").unwrap();
        subscribers.add(&feed);
        for text in ["behind the first".to_owned(), "x".repeat(2_000)] {
            sender.send(&text).unwrap();
            assert!(charged() > text.len());
            while feed.take_up_to(7, Waker::noop()) != FeedOutput::Empty {}
            assert_eq!(charged(), 0);
        }
        sender.send("never taken").unwrap();
        drop(feed);
        assert_eq!(charged(), 0);
    }

    #[test]
    fn a_broadcast_drops_no_subscriber_because_others_have_overdrawn_the_budget() {
        let budget = Arc::new(Budget::new(1 << 20));
        budget.add(2 << 20);
        let subscribers = Subscribers::new(budget);
        let streams = Vec::from_iter((0..100).map(|_| Feed::new()));
        streams.iter().for_each(|(_, feed)| subscribers.add(feed));
        let event = "x".repeat(10_000);
        streams.iter().for_each(|(sender, _)| sender.send(&event).unwrap());
        assert!(streams.iter().all(|(sender, _)| sender.is_open()));
    }

    #[test]
    fn the_slowest_subscriber_is_dropped_first() {
        let subscribers = Subscribers::new(Arc::new(Budget::new(1 << 20)));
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
