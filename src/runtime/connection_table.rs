//! The connections of one event loop, their timers, and which of them are due for a turn.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use mio::Token;
use slab::Slab;

/// Keys are reused, so the bits of a token above its key hold a generation. Without one, a late event
/// or output would reach the wrong client.
const KEY_BITS: u32 = 24;

/// A timer that is further away than this is never moved to a later time. If it fires too early, the
/// connection sets it again, which costs less than moving it for each request.
const DISTANT: Duration = Duration::from_secs(30);

pub(super) struct ConnectionTable<C> {
    entries: Slab<Entry<C>>,
    generation: usize,
    timers: BTreeSet<(Instant, usize)>,
    due: VecDeque<Token>,
}

struct Entry<C> {
    token: Token,
    timer: Option<Instant>,
    is_due: bool,
    /// Boxed so that the slab stays small, since it never shrinks.
    connection: Box<C>,
}

fn key(token: Token) -> usize {
    token.0 & ((1 << KEY_BITS) - 1)
}

impl<C> Default for ConnectionTable<C> {
    fn default() -> Self {
        Self { entries: Slab::new(), generation: 0, timers: BTreeSet::new(), due: VecDeque::new() }
    }
}

impl<C> ConnectionTable<C> {
    /// Adds a connection, which is due for its first turn.
    pub fn insert(&mut self, connection: Box<C>) -> Token {
        self.generation = self.generation.wrapping_add(1);
        // The highest bit is left clear, because the tokens of wakers and listeners have it set.
        let token =
            Token((self.generation << KEY_BITS | self.entries.vacant_key()) & usize::MAX >> 1);
        self.entries.insert(Entry { token, timer: None, is_due: true, connection });
        self.due.push_back(token);
        token
    }

    pub fn remove(&mut self, token: Token) -> Option<Box<C>> {
        self.entry(token)?;
        self.replace_timer(key(token), None);
        Some(self.entries.remove(key(token)).connection)
    }

    fn entry(&mut self, token: Token) -> Option<&mut Entry<C>> {
        self.entries.get_mut(key(token)).filter(|entry| entry.token == token)
    }

    pub fn get(&mut self, token: Token) -> Option<&mut C> {
        self.entry(token).map(|entry| &mut *entry.connection)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Token, &C)> {
        self.entries.iter().map(|(_, entry)| (entry.token, &*entry.connection))
    }

    /// Makes a connection due for a turn, and returns it unless it has closed.
    pub fn schedule(&mut self, token: Token) -> Option<&mut C> {
        let entry = self.entries.get_mut(key(token)).filter(|entry| entry.token == token)?;
        if !std::mem::replace(&mut entry.is_due, true) {
            self.due.push_back(token);
        }
        Some(&mut entry.connection)
    }

    pub fn schedule_all(&mut self) {
        for (_, entry) in &mut self.entries {
            if !std::mem::replace(&mut entry.is_due, true) {
                self.due.push_back(entry.token);
            }
        }
    }

    pub fn schedule_expired(&mut self, now: Instant) {
        while let Some(&(_, key)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.replace_timer(key, None);
            self.schedule(self.entries[key].token);
        }
    }

    pub fn due_count(&self) -> usize {
        self.due.len()
    }

    /// Takes the connection that has been due the longest. It may have closed since.
    pub fn pop_due(&mut self) -> Option<Token> {
        let token = self.due.pop_front()?;
        if let Some(entry) = self.entry(token) {
            entry.is_due = false;
        }
        Some(token)
    }

    pub fn first_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Makes sure that a connection gets a turn at `deadline`. It may also get one earlier.
    pub fn set_timer(&mut self, token: Token, deadline: Instant, now: Instant) {
        let Some(entry) = self.entry(token) else { return };
        let must_move = entry.timer.is_none_or(|timer| {
            deadline < timer || (timer < now + DISTANT && deadline > timer + DISTANT)
        });
        if must_move {
            self.replace_timer(key(token), Some(deadline));
        }
    }

    fn replace_timer(&mut self, key: usize, timer: Option<Instant>) {
        if let Some(old) = std::mem::replace(&mut self.entries[key].timer, timer) {
            self.timers.remove(&(old, key));
        }
        self.timers.extend(timer.map(|at| (at, key)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_token_of_a_closed_connection_does_not_reach_the_one_in_its_place() {
        let mut table = ConnectionTable::default();
        let old = table.insert(Box::new("old"));
        table.remove(old);
        let new = table.insert(Box::new("new"));
        assert_eq!(key(old), key(new));
        assert_eq!(table.schedule(old), None);
        assert_eq!(table.get(new), Some(&mut "new"));
    }

    #[test]
    fn a_timer_never_fires_after_the_deadline_that_was_set_last() {
        let (mut table, now) = (ConnectionTable::default(), Instant::now());
        let token = table.insert(Box::new(()));
        for seconds in [10, 620, 621, 60, 622, 2] {
            let deadline = now + Duration::from_secs(seconds);
            table.set_timer(token, deadline, now);
            assert!(table.first_timer().unwrap() <= deadline);
        }
        table.pop_due();
        table.schedule_expired(now + Duration::from_secs(2));
        assert_eq!((table.pop_due(), table.first_timer()), (Some(token), None));
    }
}
