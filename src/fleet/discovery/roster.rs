//! Which providers there are, which are isolated, and whose turn it is. No I/O and no clock.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// A connection can fail for a passing reason, so this is shorter than the time for a provider
/// that says that it is leaving.
const UNREACHABLE_FOR: Duration = Duration::from_secs(10);

/// Why a provider is isolated. When all are, those with an earlier variant are picked first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::fleet) enum Isolation {
    /// Its channel says that a gate is shut. This lasts until it is lifted, and never expires.
    Unready,
    /// It said that it is leaving. It may well be serving still.
    Leaving,
    /// It took no connection, or its channel broke.
    Unreachable,
}

impl Isolation {
    pub const ALL: [Self; 3] = [Self::Unready, Self::Leaving, Self::Unreachable];
}

#[derive(Debug)]
pub(super) struct Roster {
    /// Sorted, so that a refresh doesn't reshuffle the turns.
    listed: Vec<SocketAddr>,
    listed_at: Option<Instant>,
    /// Kept apart from the list, because a stale copy of a registry can list a provider again.
    isolated_at: HashMap<(SocketAddr, Isolation), Instant>,
    isolation_time: Duration,
    turn: usize,
}

impl Roster {
    pub fn new(isolation_time: Duration, first_turn: usize) -> Self {
        Self {
            listed: Vec::new(),
            listed_at: None,
            isolated_at: HashMap::new(),
            isolation_time,
            turn: first_turn,
        }
    }

    pub fn listed(&self) -> &[SocketAddr] {
        &self.listed
    }

    /// A registry that has just restarted lists nobody, so an empty list is believed only once
    /// the last one is older than the isolation time.
    pub fn replace(&mut self, mut addrs: Vec<SocketAddr>, now: Instant) {
        let is_recent = |at: Instant| now.duration_since(at) < self.isolation_time;
        self.isolated_at.retain(|(_, reason), at| *reason == Isolation::Unready || is_recent(*at));
        if addrs.is_empty() && self.listed_at.is_some_and(is_recent) {
            return;
        }
        addrs.sort_unstable();
        addrs.dedup();
        self.listed = addrs;
        self.listed_at = Some(now);
    }

    /// True if the provider was available until now. An address that is not listed is ignored,
    /// which bounds what notices can make this hold.
    pub fn isolate(&mut self, addr: SocketAddr, reason: Isolation, now: Instant) -> bool {
        if self.listed.binary_search(&addr).is_err() {
            return false;
        }
        let was_available = self.worst_isolation(addr, now).is_none();
        self.isolated_at.insert((addr, reason), now);
        was_available
    }

    /// If the provider is isolated, keeps it so for the full isolation time from `now`.
    pub fn extend_isolation(&mut self, addr: SocketAddr, now: Instant) {
        if self.worst_isolation(addr, now).is_some() {
            self.isolated_at.insert((addr, Isolation::Leaving), now);
        }
    }

    /// Ends the provider's isolation for each of `reasons`.
    pub fn lift(&mut self, addr: SocketAddr, reasons: &[Isolation]) {
        for &reason in reasons {
            self.isolated_at.remove(&(addr, reason));
        }
    }

    pub fn available(&self, now: Instant) -> Vec<SocketAddr> {
        let listed = self.listed.iter().copied();
        listed.filter(|&addr| self.worst_isolation(addr, now).is_none()).collect()
    }

    /// The next provider in turn that is available, or else the next of the best isolated ones.
    pub fn pick(&mut self, except: &[SocketAddr], now: Instant) -> Option<SocketAddr> {
        let first = self.turn.checked_rem(self.listed.len())?;
        let mut in_turn = (first..self.listed.len())
            .chain(0..first)
            .filter(|&index| !except.contains(&self.listed[index]));
        let isolation = |&index: &usize| self.worst_isolation(self.listed[index], now);
        let last_resorts = in_turn.clone();
        let index = in_turn
            .find(|index| isolation(index).is_none())
            .or_else(|| last_resorts.min_by_key(isolation))?;
        self.turn = index + 1;
        Some(self.listed[index])
    }

    fn worst_isolation(&self, addr: SocketAddr, now: Instant) -> Option<Isolation> {
        let holds = |reason, duration| {
            let since = self.isolated_at.get(&(addr, reason))?;
            (now.duration_since(*since) < duration).then_some(reason)
        };
        holds(Isolation::Unreachable, UNREACHABLE_FOR.min(self.isolation_time))
            .or_else(|| holds(Isolation::Leaving, self.isolation_time))
            .or_else(|| holds(Isolation::Unready, Duration::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ISOLATION: Duration = Duration::from_secs(150);

    fn addr(port: u16) -> SocketAddr {
        ([10, 0, 0, 1], port).into()
    }

    fn roster_of_three() -> (Roster, Instant) {
        let (mut roster, now) = (Roster::new(ISOLATION, 0), Instant::now());
        roster.replace([3, 1, 2, 1].map(addr).into(), now);
        (roster, now)
    }

    fn four_picks(roster: &mut Roster, now: Instant) -> [u16; 4] {
        [(); 4].map(|()| roster.pick(&[], now).unwrap().port())
    }

    #[test]
    fn available_providers_share_the_turns_evenly() {
        let (mut roster, now) = roster_of_three();
        assert_eq!(four_picks(&mut roster, now), [1, 2, 3, 1]);
        roster.isolate(addr(2), Isolation::Leaving, now);
        assert_eq!(four_picks(&mut roster, now), [3, 1, 3, 1]);
    }

    #[test]
    fn isolation_expires_and_sooner_after_a_failed_connection() {
        let (mut roster, now) = roster_of_three();
        roster.isolate(addr(1), Isolation::Leaving, now);
        roster.isolate(addr(1), Isolation::Unreachable, now);
        roster.isolate(addr(2), Isolation::Unreachable, now);
        assert_eq!(roster.available(now), [addr(3)]);
        assert_eq!(roster.available(now + UNREACHABLE_FOR), [2, 3].map(addr));
        assert_eq!(roster.available(now + ISOLATION), [1, 2, 3].map(addr));
    }

    #[test]
    fn a_successor_that_is_still_starting_stays_isolated() {
        let (mut roster, now) = roster_of_three();
        roster.isolate(addr(1), Isolation::Unreachable, now);
        [1, 2].into_iter().for_each(|port| roster.extend_isolation(addr(port), now));
        assert_eq!(roster.available(now + UNREACHABLE_FOR), [2, 3].map(addr));
        roster.lift(addr(1), &Isolation::ALL);
        assert_eq!(roster.available(now), [1, 2, 3].map(addr));
    }

    #[test]
    fn isolation_outlasts_being_unlisted_and_listed_again() {
        let (mut roster, now) = roster_of_three();
        roster.isolate(addr(1), Isolation::Leaving, now);
        roster.replace(vec![addr(2)], now);
        roster.replace(vec![addr(1), addr(2)], now);
        assert_eq!(roster.available(now), [addr(2)]);
    }

    #[test]
    fn with_all_isolated_those_that_may_still_serve_are_picked() {
        let (mut roster, now) = roster_of_three();
        roster.isolate(addr(1), Isolation::Unreachable, now);
        roster.isolate(addr(2), Isolation::Leaving, now);
        roster.isolate(addr(3), Isolation::Leaving, now);
        assert_eq!(four_picks(&mut roster, now), [2, 3, 2, 3]);
        assert_eq!(roster.pick(&[addr(2), addr(3)], now), Some(addr(1)));
        assert_eq!(roster.pick(&[1, 2, 3].map(addr), now), None);
    }

    #[test]
    fn an_unready_provider_stays_isolated_and_is_the_first_last_resort() {
        let (mut roster, start) = roster_of_three();
        roster.isolate(addr(1), Isolation::Unready, start);
        let now = start + ISOLATION * 2;
        roster.replace([1, 2].map(addr).into(), now);
        assert_eq!(roster.available(now), [addr(2)]);
        roster.isolate(addr(2), Isolation::Leaving, now);
        assert_eq!(four_picks(&mut roster, now), [1; 4]);
        roster.lift(addr(1), &[Isolation::Unready]);
        assert_eq!(roster.available(now), [addr(1)]);
    }

    #[test]
    fn an_address_that_is_not_listed_is_not_stored() {
        let (mut roster, now) = roster_of_three();
        assert!(!roster.isolate(addr(9), Isolation::Leaving, now));
        assert!(roster.isolated_at.is_empty());
    }

    #[test]
    fn an_empty_list_is_believed_only_when_it_lasts() {
        let (mut roster, now) = roster_of_three();
        roster.replace(Vec::new(), now + ISOLATION / 2);
        assert_eq!(roster.listed().len(), 3);
        roster.replace(Vec::new(), now + ISOLATION);
        assert_eq!(roster.pick(&[], now + ISOLATION), None);
    }
}
