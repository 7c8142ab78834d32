//! Finds a load balancer that checks readiness so rarely that a drain ends before it has noticed.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::{Duration, Instant};

/// The most checkers that are tracked. The one that was heard from longest ago makes room.
const CAPACITY: usize = 64;

pub(super) struct Checkers {
    /// The longest that a drain accepts requests.
    accept_limit: Duration,
    hasher: RandomState,
    checkers: Vec<Checker>,
    has_reported: bool,
}

struct Checker {
    /// A hash of its address and its `User-Agent`.
    id: u64,
    last_poll: Instant,
    last_interval: Option<Duration>,
}

impl Checkers {
    pub fn new(accept_limit: Duration) -> Self {
        Self { accept_limit, hasher: RandomState::new(), checkers: Vec::new(), has_reported: false }
    }

    /// Records a poll. Returns the interval of the first checker that proves too slow, once.
    pub fn record(
        &mut self,
        peer: Option<IpAddr>,
        user_agent: &[u8],
        now: Instant,
    ) -> Option<Duration> {
        // Kubernetes takes a deleted pod out of routing without waiting for a probe.
        if self.has_reported || user_agent.starts_with(b"kube-probe/") {
            return None;
        }
        let id = self.hasher.hash_one((peer, user_agent));
        let known = self.checkers.iter().position(|checker| checker.id == id);
        let known = known.map(|index| self.checkers.remove(index));
        if self.checkers.len() == CAPACITY {
            self.checkers.remove(0);
        }
        let interval =
            known.as_ref().map(|checker| now.saturating_duration_since(checker.last_poll));
        self.checkers.push(Checker { id, last_poll: now, last_interval: interval });

        // Two intervals that agree tell a timer from a person with curl.
        let (interval, earlier) = (interval?, known?.last_interval?);
        let is_regular = interval.abs_diff(earlier) <= interval / 5;
        self.has_reported = is_regular && interval.min(earlier) > self.accept_limit;
        self.has_reported.then_some(interval)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The intervals that are reported for polls by these agents at these seconds.
    fn reported(polls: impl IntoIterator<Item = (&'static str, u64)>) -> Vec<u64> {
        let (start, mut checkers) = (Instant::now(), Checkers::new(Duration::from_secs(22)));
        let record = |(agent, at): (&str, u64)| {
            checkers.record(None, agent.as_bytes(), start + Duration::from_secs(at))
        };
        polls.into_iter().filter_map(record).map(|interval| interval.as_secs()).collect()
    }

    #[test]
    fn a_slow_checker_is_reported_once_even_beside_a_quick_one() {
        let polls = (0..200).map(|at| (if at % 30 == 0 { "slow" } else { "quick" }, at));
        assert_eq!(reported(polls), [30]);
    }

    #[test]
    fn the_kubelet_a_quick_checker_and_a_person_are_not_reported() {
        assert_eq!(reported([0, 30, 60, 90].map(|at| ("kube-probe/1.33", at))), [0; 0]);
        assert_eq!(reported([0, 10, 20, 30].map(|at| ("Go-http-client/1.1", at))), [0; 0]);
        assert_eq!(reported([0, 40, 300, 390].map(|at| ("curl/8", at))), [0; 0]);
    }

    #[test]
    fn clients_that_vary_their_name_take_bounded_memory() {
        let mut checkers = Checkers::new(Duration::ZERO);
        for number in 0..1000_u32 {
            checkers.record(None, &number.to_be_bytes(), Instant::now());
        }
        assert_eq!(checkers.checkers.len(), CAPACITY);
    }
}
