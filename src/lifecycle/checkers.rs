//! The health checkers that poll readiness, and whether they have been told of a drain.
//!
//! A load balancer that checks an instance goes on sending to it until enough checks have failed.
//! The server sees those checks, so this is evidence where the gaps in the traffic are only a guess.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use super::rhythm::{POLLS, Rhythm};
use super::senders::{Address, Senders};

/// The most pollers that are tracked.
const CAPACITY: usize = 64;

/// The failed checks after which a checker counts as told. It is HAProxy's default, and an AWS ALB,
/// Caddy and Traefik need fewer.
const FAILURES: usize = 3;

/// How long a request that was sent before a checker's last failure may still take to arrive.
const IN_FLIGHT: Duration = Duration::from_millis(500);

/// The shortest silence that shows that a checker has stopped sending after fewer [`FAILURES`].
const CLEAR_SILENCE: Duration = Duration::from_secs(5);

pub(super) struct Checkers {
    /// The longest that a drain accepts requests.
    accept_limit: Duration,
    hasher: RandomState,
    /// The one that was heard from last is at the end.
    pollers: Vec<Poller>,
    pub senders: Senders,
    has_warned: bool,
}

/// Whoever polls readiness from one address under one name. With a rhythm, it is a checker.
struct Poller {
    /// A hash of its address and its `User-Agent`.
    id: u64,
    address: Address,
    /// The latest polls, in order. There is at least one.
    polls: Vec<Instant>,
    /// The last one that was found, so that one late check does not make it a stranger.
    rhythm: Option<Rhythm>,
    /// It had its rhythm before the drain, unlike a script that only watches the drain.
    was_regular_before: bool,
    /// The failed checks that each of its checkers needs.
    failures_needed: usize,
    /// The first polls that failed because of the drain.
    failures: Vec<Instant>,
}

/// What the health checks show in a drain.
#[derive(Clone, Debug, Default)]
pub(super) struct Evidence {
    pub checkers: Vec<Checker>,
    /// All recent requests came from checkers that are told, and none has come since.
    pub covers_all_traffic: bool,
}

/// A regular checker that had not gone silent when the drain began.
#[derive(Clone, Copy, Debug)]
pub(super) struct Checker {
    pub address: Address,
    pub interval: Duration,
    pub failures: usize,
    pub has_failed_enough: bool,
    /// When it counts as told, or else as gone, unless it checks or sends again before then.
    pub awaited_until: Instant,
}

impl Checkers {
    pub fn new(accept_limit: Duration) -> Self {
        let (hasher, senders) = (RandomState::new(), Senders::default());
        Self { accept_limit, hasher, pollers: Vec::new(), senders, has_warned: false }
    }

    /// Records a poll, and whether it `fails` because of the drain. Returns the interval of the first
    /// checker that proves too slow for a drain, once.
    pub fn record(
        &mut self,
        address: Address,
        user_agent: &[u8],
        fails: bool,
        now: Instant,
    ) -> Option<Duration> {
        // Kubernetes takes a deleted pod out of routing without waiting for a probe.
        if user_agent.starts_with(b"kube-probe/") {
            return None;
        }
        let id = self.hasher.hash_one((address, user_agent));
        let known = self.pollers.iter().position(|poller| poller.id == id);
        let known = known.map(|index| self.pollers.remove(index));
        let mut poller = known.unwrap_or_else(|| Poller::new(id, address, user_agent));
        poller.record(fails, now);
        let slow = poller.rhythm.map(|it| it.interval).filter(|it| *it > self.accept_limit);

        if self.pollers.len() == CAPACITY {
            // Passers-by must not push a real checker out.
            let idle = self.pollers.iter().position(|poller| !poller.is_checking_at(now));
            self.pollers.remove(idle.unwrap_or(0));
        }
        self.pollers.push(poller);
        slow.filter(|_| !fails && !std::mem::replace(&mut self.has_warned, true))
    }

    /// Whether a regular checker is at work, or one that is too new to have shown its rhythm may be.
    pub fn may_be_checked(&self, now: Instant) -> bool {
        let is_new = |poller: &Poller| poller.last_poll() + CLEAR_SILENCE > now;
        self.pollers.iter().any(|poller| poller.is_checking_at(now) || is_new(poller))
    }

    /// How many checkers check so rarely that a drain can end between two of their checks.
    pub fn too_slow(&self, now: Instant) -> usize {
        let is_slow = |rhythm: Rhythm| rhythm.interval > self.accept_limit;
        let checking = self.pollers.iter().filter(|poller| poller.is_checking_at(now));
        checking.filter(|poller| poller.rhythm.is_some_and(is_slow)).count()
    }

    /// What is known so far in the drain that began at `start`.
    pub fn evidence(&self, start: Instant) -> Evidence {
        let mut checkers = Vec::new();
        // Each address that has a checker who is told, and when its last request may arrive.
        let mut told = Vec::new();
        for poller in self.pollers.iter().filter(|poller| poller.is_checking_at(start)) {
            let Some(rhythm) = poller.rhythm else { continue };
            let silent_at = poller.silent_at(rhythm);
            let stops_at = poller.stops_sending_at(rhythm, &self.senders);
            let stops_at = stops_at.filter(|at| *at <= silent_at);
            told.extend(
                stops_at.filter(|_| poller.was_regular_before).map(|at| (poller.address, at)),
            );
            let failures = poller.failures.len() / rhythm.checkers;
            checkers.push(Checker {
                address: poller.address,
                interval: rhythm.interval,
                failures,
                has_failed_enough: failures >= poller.failures_needed,
                // The listener stays a little longer, to see whether the requests really stop.
                awaited_until: stops_at.map_or(silent_at, |at| at + IN_FLIGHT),
            });
        }
        let is_told = |sender, last| told.iter().any(|(it, at)| *it == sender && last <= *at);
        let covers_all_traffic = !told.is_empty() && self.senders.all(start, is_told);
        Evidence { checkers, covers_all_traffic }
    }
}

impl Poller {
    fn new(id: u64, address: Address, user_agent: &[u8]) -> Self {
        Self {
            id,
            address,
            polls: Vec::new(),
            rhythm: None,
            was_regular_before: false,
            // A failed check has the header on which Envoy takes a host out at once.
            failures_needed: if user_agent == b"Envoy/HC" { 1 } else { FAILURES },
            failures: Vec::new(),
        }
    }

    fn record(&mut self, fails: bool, now: Instant) {
        // Threads report slightly out of order.
        let now = self.polls.last().map_or(now, |last| now.max(*last));
        if self.polls.len() == POLLS {
            self.polls.remove(0);
        }
        self.polls.push(now);
        self.rhythm = Rhythm::of(&self.polls).or(self.rhythm);
        if !fails {
            self.was_regular_before = self.rhythm.is_some();
        } else if self.failures.len() < POLLS {
            self.failures.push(now);
        }
    }

    fn last_poll(&self) -> Instant {
        self.polls[self.polls.len() - 1]
    }

    /// When its next check is overdue.
    fn silent_at(&self, rhythm: Rhythm) -> Instant {
        self.last_poll() + rhythm.interval * 5 / 4 + Duration::from_secs(1)
    }

    fn is_checking_at(&self, time: Instant) -> bool {
        self.rhythm.is_some_and(|rhythm| time < self.silent_at(rhythm))
    }

    /// When it has surely stopped sending: after enough failed checks, or after one and a silence
    /// that is long for its traffic.
    fn stops_sending_at(&self, rhythm: Rhythm, senders: &Senders) -> Option<Instant> {
        let failure = |number: usize| self.failures.get(number * rhythm.checkers - 1).copied();
        let first = failure(1)?;
        let by_count = failure(self.failures_needed).map(|last| last + IN_FLIGHT);
        let by_silence = senders.pace_of(self.address).map(|(last_request, long_silence)| {
            // Traffic that had already paused before the failure shows that much less by its silence.
            let pause = first.saturating_duration_since(last_request);
            first.max(last_request) + CLEAR_SILENCE.max(long_silence).max(pause * 10)
        });
        by_count.into_iter().chain(by_silence).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The intervals that are reported for polls by these agents at these seconds.
    fn reported(polls: impl IntoIterator<Item = (&'static str, u64)>) -> Vec<u64> {
        let (start, mut checkers) = (Instant::now(), Checkers::new(Duration::from_secs(22)));
        let record = |(agent, at): (&str, u64)| {
            checkers.record(None, agent.as_bytes(), false, start + Duration::from_secs(at))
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
        assert_eq!(reported([0, 41, 300, 390].map(|at| ("curl/8", at))), [0; 0]);
    }

    #[test]
    fn clients_that_vary_their_name_take_bounded_memory_and_push_no_checker_out() {
        let (start, mut checkers) = (Instant::now(), Checkers::new(Duration::ZERO));
        let now = start + Duration::from_secs(4);
        for second in [0, 2, 4] {
            checkers.record(None, b"", false, start + Duration::from_secs(second));
        }
        for number in 0..1000_u32 {
            checkers.record(None, &number.to_be_bytes(), false, now);
        }
        assert_eq!((checkers.pollers.len(), checkers.evidence(now).checkers.len()), (CAPACITY, 1));
    }
}
