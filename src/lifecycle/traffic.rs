//! What is known of the traffic: the last ten minutes in outline, and the drain in detail.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::slow_requests::SlowRequests;

/// Before a drain, requests that come within this time of the last recorded one count as that one.
const RESOLUTION: Duration = Duration::from_millis(10);

const MINUTES: u64 = 10;

/// How long the traffic is remembered.
pub(super) const MEMORY: Duration = Duration::from_secs(MINUTES * 60);

/// In random traffic, a silence of this many mean gaps comes once in e¹⁰, about 22,000, gaps.
const MEAN_GAPS: u32 = 10;

/// Lets one arrival in each [`RESOLUTION`] through for a sender. Each event loop has its own, so that
/// a request writes nothing that loops share.
#[derive(Default)]
pub(crate) struct ArrivalFilter {
    /// Senders are spread over these by their address, so that a busy one seldom hides another.
    closed_until: [Option<Instant>; 16],
}

impl ArrivalFilter {
    #[inline]
    pub(super) fn passes(&mut self, peer: Option<IpAddr>, now: Instant) -> bool {
        let last_byte = match peer {
            Some(IpAddr::V4(address)) => address.octets()[3],
            Some(IpAddr::V6(address)) => address.octets()[15],
            None => 0,
        };
        let until = &mut self.closed_until[usize::from(last_byte) % self.closed_until.len()];
        let passes = until.is_none_or(|until| now >= until);
        if passes {
            *until = Some(now + RESOLUTION);
        }
        passes
    }
}

/// The evidence from which a drain decides how long to keep serving.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Traffic {
    /// The requests that came during the drain.
    pub requests: u32,
    pub first_arrival: Option<Instant>,
    pub last_arrival: Option<Instant>,
    /// When a request last ended during the drain.
    pub last_end: Option<Instant>,
    /// The longest time between two requests of the drain.
    pub longest_gap_in_drain: Duration,
    /// The mean time between requests in the ten minutes before the drain.
    pub mean_gap_before: Duration,
    /// The longest time between two requests, before or during the drain.
    pub longest_gap: Duration,
    /// The time that nearly all requests have needed, before or during the drain.
    pub time_needed: Duration,
}

impl Traffic {
    /// A silence that this traffic would hardly leave if it were still flowing.
    pub fn long_silence(&self) -> Duration {
        (self.mean_gap_before.max(self.mean_gap_in_drain()) * MEAN_GAPS).max(self.longest_gap * 2)
    }

    fn mean_gap_in_drain(&self) -> Duration {
        let span = self.first_arrival.zip(self.last_arrival).map(|(first, last)| last - first);
        span.and_then(|span| span.checked_div(self.requests - 1)).unwrap_or_default()
    }
}

/// Remembers the traffic in constant memory.
#[derive(Debug)]
pub(super) struct History {
    origin: Instant,
    /// A ring, indexed by the number of the minute since `origin`.
    minutes: [Minute; MINUTES as usize + 1],
    last_arrival: Option<Instant>,
    /// Begun from `minutes` at the start of the drain.
    drain: Option<DrainHistory>,
}

#[derive(Debug, Default)]
struct DrainHistory {
    traffic: Traffic,
    /// Those within [`RESOLUTION`] of each other count as one, which can only raise the time needed.
    requests_before: u32,
    slow_requests: SlowRequests,
}

#[derive(Clone, Copy, Debug, Default)]
struct Minute {
    number: u64,
    /// The gaps that ended in this minute: how many, their sum, and the longest.
    gaps: u32,
    total_gap: Duration,
    longest_gap: Duration,
    slow_requests: SlowRequests,
}

impl History {
    pub fn new(origin: Instant) -> Self {
        Self { origin, minutes: Default::default(), last_arrival: None, drain: None }
    }

    pub fn arrived(&mut self, now: Instant) {
        let gap = self.take_gap(now);
        if let Some(DrainHistory { traffic, .. }) = &mut self.drain {
            let gap = gap.unwrap_or_default();
            if traffic.requests > 0 {
                traffic.longest_gap_in_drain = traffic.longest_gap_in_drain.max(gap);
            }
            traffic.requests = traffic.requests.saturating_add(1);
            traffic.first_arrival = Some(traffic.first_arrival.map_or(now, |first| first.min(now)));
            traffic.last_arrival = traffic.last_arrival.max(Some(now));
            traffic.longest_gap = traffic.longest_gap.max(gap);
        } else if let Some(gap) = gap {
            let minute = self.minute(now);
            minute.gaps += 1;
            minute.total_gap += gap;
            minute.longest_gap = minute.longest_gap.max(gap);
        }
    }

    pub fn ended(&mut self, now: Instant, took: Duration) {
        if let Some(drain) = &mut self.drain {
            drain.traffic.last_end = drain.traffic.last_end.max(Some(now));
            drain.slow_requests.record(took);
        } else {
            self.minute(now).slow_requests.record(took);
        }
    }

    /// Sums up the last ten minutes. From here on, each request is counted.
    pub fn begin_drain(&mut self, now: Instant) {
        let oldest = self.minute_number(now).saturating_sub(MINUTES);
        let (mut drain, mut total_gap) = (DrainHistory::default(), Duration::ZERO);
        for minute in self.minutes.iter().filter(|minute| minute.number >= oldest) {
            total_gap += minute.total_gap;
            drain.requests_before += minute.gaps;
            drain.traffic.longest_gap = drain.traffic.longest_gap.max(minute.longest_gap);
            drain.slow_requests.add(&minute.slow_requests);
        }
        drain.traffic.mean_gap_before =
            total_gap.checked_div(drain.requests_before).unwrap_or_default();
        self.drain = Some(drain);
    }

    /// The latest request, before or during the drain.
    pub fn last_arrival(&self) -> Option<Instant> {
        self.last_arrival
    }

    /// The traffic so far, or none at all before a drain.
    pub fn traffic(&self) -> Traffic {
        let Some(DrainHistory { traffic, requests_before, slow_requests }) = &self.drain else {
            return Traffic::default();
        };
        let requests = requests_before.saturating_add(traffic.requests);
        Traffic { time_needed: slow_requests.time_needed(requests), ..*traffic }
    }

    /// Records an arrival, and returns the time since the one before if that is still remembered.
    /// Threads report slightly out of order, which gives a gap of zero.
    fn take_gap(&mut self, now: Instant) -> Option<Duration> {
        let gap = self.last_arrival.map(|last| now.saturating_duration_since(last));
        self.last_arrival = self.last_arrival.max(Some(now));
        gap.filter(|gap| *gap < MEMORY)
    }

    fn minute_number(&self, now: Instant) -> u64 {
        now.saturating_duration_since(self.origin).as_secs() / 60
    }

    fn minute(&mut self, now: Instant) -> &mut Minute {
        let number = self.minute_number(now);
        let minute = &mut self.minutes[(number % (MINUTES + 1)) as usize];
        if minute.number < number {
            *minute = Minute { number, ..Minute::default() };
        }
        minute
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_gap_and_slow_requests_are_remembered_for_ten_minutes() {
        for (until, longest_gap, time_needed) in [(600, 30, 7), (700, 1, 0)] {
            let origin = Instant::now();
            let at = |seconds| origin + Duration::from_secs(seconds);
            let mut history = History::new(origin);
            history.arrived(at(0));
            (0..10).for_each(|_| history.ended(at(7), Duration::from_secs(7)));
            (30..until).for_each(|second| history.arrived(at(second)));

            history.begin_drain(at(until));
            let traffic = history.traffic();
            assert_eq!(traffic.longest_gap.as_secs(), longest_gap);
            assert_eq!(traffic.time_needed.as_secs(), time_needed);
            assert_eq!(traffic.mean_gap_before.as_secs(), 1);
        }
    }
}
