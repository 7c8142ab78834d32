//! The tasks of one event loop, their timers, and which of them are due for a turn.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use mio::Token;
use slab::Slab;

/// Keys are reused, so the bits of a token above its key hold a generation. Without one, a late event
/// or output would reach the wrong client.
const KEY_BITS: u32 = 24;

/// A timer that is further away than this is never moved to a later time. If it fires too early, the
/// task sets it again, which costs less than moving it for each request.
const DISTANT: Duration = Duration::from_secs(30);

pub(super) struct TaskTable<T, Output> {
    entries: Slab<Entry<T>>,
    generation: usize,
    timers: BTreeSet<(Instant, usize)>,
    /// The turns to give. A task is here at most once without an output, and once for each output.
    due: VecDeque<(Token, Option<Box<Output>>)>,
}

struct Entry<T> {
    token: Token,
    /// Once it has fired it is no longer in `timers`, but it stays here until the next turn.
    timer: Option<Instant>,
    is_due: bool,
    /// Boxed so that the slab stays small, since it never shrinks.
    task: Box<T>,
}

fn key(token: Token) -> usize {
    token.0 & ((1 << KEY_BITS) - 1)
}

impl<T, Output> Default for TaskTable<T, Output> {
    fn default() -> Self {
        Self { entries: Slab::new(), generation: 0, timers: BTreeSet::new(), due: VecDeque::new() }
    }
}

impl<T, Output> TaskTable<T, Output> {
    /// Adds a task, which is due for its first turn.
    pub fn insert(&mut self, task: Box<T>) -> Token {
        self.generation = self.generation.wrapping_add(1);
        // The highest bit is left clear, because the tokens of wakers and listeners have it set.
        let token =
            Token((self.generation << KEY_BITS | self.entries.vacant_key()) & usize::MAX >> 1);
        self.entries.insert(Entry { token, timer: None, is_due: true, task });
        self.due.push_back((token, None));
        token
    }

    pub fn remove(&mut self, token: Token) -> Option<Box<T>> {
        self.entry(token)?;
        self.replace_timer(key(token), None);
        Some(self.entries.remove(key(token)).task)
    }

    fn entry(&mut self, token: Token) -> Option<&mut Entry<T>> {
        self.entries.get_mut(key(token)).filter(|entry| entry.token == token)
    }

    pub fn get(&mut self, token: Token) -> Option<&mut T> {
        self.entry(token).map(|entry| &mut *entry.task)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Token, &T)> {
        self.entries.iter().map(|(_, entry)| (entry.token, &*entry.task))
    }

    /// Makes a task due for a turn, and returns it unless it has closed.
    pub fn schedule(&mut self, token: Token) -> Option<&mut T> {
        let entry = self.entries.get_mut(key(token)).filter(|entry| entry.token == token)?;
        if !std::mem::replace(&mut entry.is_due, true) {
            self.due.push_back((token, None));
        }
        Some(&mut entry.task)
    }

    pub fn schedule_output(&mut self, token: Token, output: Box<Output>) {
        self.due.push_back((token, Some(output)));
    }

    pub fn schedule_all(&mut self) {
        for (_, entry) in &mut self.entries {
            if !std::mem::replace(&mut entry.is_due, true) {
                self.due.push_back((entry.token, None));
            }
        }
    }

    pub fn schedule_expired(&mut self, now: Instant) {
        while let Some(&(_, key)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.timers.pop_first();
            self.schedule(self.entries[key].token);
        }
    }

    pub fn due_count(&self) -> usize {
        self.due.len()
    }

    /// Takes the turn that has been due the longest. Its task may have closed since.
    pub fn pop_due(&mut self) -> Option<(Token, Option<Output>)> {
        let (token, output) = self.due.pop_front()?;
        if output.is_none()
            && let Some(entry) = self.entry(token)
        {
            entry.is_due = false;
        }
        Some((token, output.map(|output| *output)))
    }

    /// Returns whether a task's timer has expired, whether or not that is why it gets a turn.
    pub fn clear_timer_if_expired(&mut self, token: Token, now: Instant) -> bool {
        let has_expired = self.entry(token).and_then(|it| it.timer).is_some_and(|at| at <= now);
        if has_expired {
            self.replace_timer(key(token), None);
        }
        has_expired
    }

    pub fn first_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Makes sure that a task gets a turn at `deadline`. It may also get one earlier.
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
    fn the_token_of_a_closed_task_does_not_reach_the_one_in_its_place() {
        let mut table = TaskTable::<_, ()>::default();
        let old = table.insert(Box::new("old"));
        table.remove(old);
        let new = table.insert(Box::new("new"));
        assert_eq!(key(old), key(new));
        assert_eq!(table.schedule(old), None);
        assert_eq!(table.get(new), Some(&mut "new"));
    }

    #[test]
    fn a_timer_never_fires_after_the_deadline_that_was_set_last() {
        let (mut table, now) = (TaskTable::<_, ()>::default(), Instant::now());
        let token = table.insert(Box::new(()));
        for seconds in [10, 620, 621, 60, 622, 2] {
            let deadline = now + Duration::from_secs(seconds);
            table.set_timer(token, deadline, now);
            assert!(table.first_timer().unwrap() <= deadline);
        }
        table.pop_due();
        table.schedule_expired(now + Duration::from_secs(2));
        assert_eq!((table.pop_due(), table.first_timer()), (Some((token, None)), None));
    }
}
