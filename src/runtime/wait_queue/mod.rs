//! A queue that serves in order of arrival, unless its clients give up.
//!
//! When more arrives than can be served, the wait grows until it reaches the clients' patience. In
//! order of arrival, every client would then leave just as its turn came, and all work would be
//! wasted. Serving the newest first avoids that ("Fail at Scale", Maurer, ACM Queue, 2015), but
//! starves clients that would have waited. So it is done only on evidence, and within two bounds:
//!
//! - Each client that gives up lets a few of the newest entries go first. A few impatient clients
//!   thus change the order only a little, and the effect ends when they stop leaving.
//! - An entry that has waited much longer than those clients did has shown that it is patient, and
//!   is passed no more.
//!
//! Nothing is dropped for its age here, and no clock is read.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How many of the newest entries go first for each client that gives up. With four, all of them do
/// from 1.25 times the capacity upwards.
const PASSES_PER_GIVE_UP: usize = 4;

/// An entry counts as patient once it has waited this many times as long as those who gave up.
const PATIENT_AFTER: u32 = 2;

/// About how many of the latest clients that gave up the mean of their waits is taken over.
const MEAN_OVER: u32 = 8;

/// An empty queue keeps room for this many entries, and gives back the rest.
const KEPT_CAPACITY: usize = 256;

pub(super) struct WaitQueue<T> {
    /// In order of arrival.
    entries: VecDeque<(Arrival, T)>,
    arrivals: u64,
    /// How many more times the newest entry may go first. It never exceeds the number of entries.
    passes: usize,
    /// How long the clients that earned those passes had waited, on average.
    patience: Duration,
}

/// Finds an entry again, and says since when it has waited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Arrival {
    number: u64,
    pub at: Instant,
}

impl<T> Default for WaitQueue<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), arrivals: 0, passes: 0, patience: Duration::ZERO }
    }
}

impl<T> WaitQueue<T> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn push(&mut self, item: T, now: Instant) -> Arrival {
        self.arrivals += 1;
        let arrival = Arrival { number: self.arrivals, at: now };
        self.entries.push_back((arrival, item));
        arrival
    }

    /// Since when the oldest entry has waited.
    pub fn oldest(&self) -> Option<Instant> {
        self.entries.front().map(|(arrival, _)| arrival.at)
    }

    /// Takes the entry that is to be served next.
    pub fn pop(&mut self) -> Option<(Arrival, T)> {
        // The latest arrival stands in for the clock. While none come, the queue empties in any order.
        let oldest_wait = self.entries.back()?.0.at.saturating_duration_since(self.oldest()?);
        if self.passes > 0 && oldest_wait < self.patience * PATIENT_AFTER {
            self.passes -= 1;
            self.pop_newest()
        } else {
            self.take(0)
        }
    }

    pub fn pop_newest(&mut self) -> Option<(Arrival, T)> {
        self.take(self.len().checked_sub(1)?)
    }

    pub fn contains(&self, arrival: Arrival) -> bool {
        self.position(arrival).is_some()
    }

    /// Takes an entry out, if it still waits.
    pub fn remove(&mut self, arrival: Arrival) -> Option<T> {
        self.take(self.position(arrival)?).map(|(_, item)| item)
    }

    /// Learns that the client of an entry has given up. That counts even if the entry has left the
    /// queue, because a wait can use up so much of a client's patience that it leaves during its turn.
    pub fn record_give_up(&mut self, arrival: Arrival, now: Instant) {
        let waited = now.saturating_duration_since(arrival.at);
        self.patience = match self.passes {
            0 => waited,
            _ => (self.patience * (MEAN_OVER - 1) + waited) / MEAN_OVER,
        };
        self.passes = self.len().min(self.passes + PASSES_PER_GIVE_UP);
    }

    fn position(&self, arrival: Arrival) -> Option<usize> {
        self.entries.binary_search_by_key(&arrival.number, |(other, _)| other.number).ok()
    }

    fn take(&mut self, index: usize) -> Option<(Arrival, T)> {
        let entry = self.entries.remove(index)?;
        self.passes = self.passes.min(self.len());
        if self.entries.is_empty() {
            self.entries.shrink_to(KEPT_CAPACITY);
        }
        Some(entry)
    }
}

#[cfg(test)]
mod tests;
