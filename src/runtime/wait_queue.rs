//! A queue that keeps doing useful work under overload: the adaptive LIFO of "Fail at Scale"
//! (Maurer, ACM Queue, 2015).
//!
//! While the queue moves, the oldest entry is served first. Once the oldest has waited too long, the
//! queue is *standing*: more arrives than can be served, and in arrival order every client would
//! have given up before its turn. So a standing queue serves the newest entry first. Nothing is
//! dropped for its age here, so a finite burst is served whole.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How long the oldest entry must have waited for the queue to count as standing.
const STANDING_AFTER: Duration = Duration::from_millis(100);

/// An empty queue keeps room for this many entries, and gives back the rest.
const KEPT_CAPACITY: usize = 256;

pub(crate) struct WaitQueue<T> {
    /// In order of arrival, and so of `number`.
    entries: VecDeque<Entry<T>>,
    next_number: u64,
}

struct Entry<T> {
    number: u64,
    since: Instant,
    item: T,
}

impl<T> Default for WaitQueue<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), next_number: 0 }
    }
}

impl<T> WaitQueue<T> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Adds an entry, and returns the number by which it can be found again.
    pub fn push(&mut self, item: T, now: Instant) -> u64 {
        self.next_number += 1;
        self.entries.push_back(Entry { number: self.next_number, since: now, item });
        self.next_number
    }

    /// Since when the oldest entry has waited.
    pub fn oldest(&self) -> Option<Instant> {
        self.entries.front().map(|entry| entry.since)
    }

    fn is_standing(&self, now: Instant) -> bool {
        self.oldest().is_some_and(|since| now.saturating_duration_since(since) >= STANDING_AFTER)
    }

    /// Takes the entry that is to be served next, and says how long it has waited.
    pub fn pop(&mut self, now: Instant) -> Option<(T, Duration)> {
        let index = if self.is_standing(now) { self.len() - 1 } else { 0 };
        self.take(index, now)
    }

    /// Like [`Self::pop`], but always in order of arrival.
    pub fn pop_oldest(&mut self, now: Instant) -> Option<(T, Duration)> {
        self.take(0, now)
    }

    /// For a queue that is full, in which the entry that would be served last has to go. In a
    /// standing queue that is the oldest, and it is returned. Otherwise it is the newcomer.
    pub fn evict(&mut self, now: Instant) -> Option<T> {
        if self.is_standing(now) { self.take(0, now).map(|(item, _)| item) } else { None }
    }

    pub fn contains(&self, number: u64) -> bool {
        self.position(number).is_some()
    }

    /// Takes an entry out, if it still waits.
    pub fn remove(&mut self, number: u64) -> Option<T> {
        let index = self.position(number)?;
        self.entries.remove(index).map(|entry| entry.item)
    }

    fn position(&self, number: u64) -> Option<usize> {
        self.entries.binary_search_by_key(&number, |entry| entry.number).ok()
    }

    fn take(&mut self, index: usize, now: Instant) -> Option<(T, Duration)> {
        let entry = self.entries.remove(index)?;
        if self.entries.is_empty() {
            self.entries.shrink_to(KEPT_CAPACITY);
        }
        Some((entry.item, now.saturating_duration_since(entry.since)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue_of_three(now: Instant) -> WaitQueue<char> {
        let mut queue = WaitQueue::default();
        "abc".chars().for_each(|item| _ = queue.push(item, now));
        queue
    }

    fn serve_all(queue: &mut WaitQueue<char>, now: Instant) -> String {
        std::iter::from_fn(|| queue.pop(now)).map(|(item, _)| item).collect()
    }

    #[test]
    fn a_moving_queue_serves_the_oldest_and_refuses_the_newcomer() {
        let start = Instant::now();
        let mut queue = queue_of_three(start);
        assert_eq!(queue.evict(start + STANDING_AFTER / 2), None);
        assert_eq!(serve_all(&mut queue, start + STANDING_AFTER / 2), "abc");
    }

    #[test]
    fn a_standing_queue_serves_the_newest_and_refuses_the_oldest() {
        let start = Instant::now();
        let mut queue = queue_of_three(start);
        assert_eq!(queue.evict(start + STANDING_AFTER), Some('a'));
        assert_eq!(serve_all(&mut queue, start + STANDING_AFTER), "cb");
    }

    #[test]
    fn an_entry_can_be_removed_only_while_it_waits() {
        let now = Instant::now();
        let mut queue = queue_of_three(now);
        let number = queue.push('d', now);
        queue.push('e', now);
        assert_eq!((queue.remove(number), queue.remove(number)), (Some('d'), None));
        assert_eq!(serve_all(&mut queue, now), "abce");
    }
}
