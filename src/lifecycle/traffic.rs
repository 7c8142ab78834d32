//! What is known of the traffic: the last ten minutes in outline, and the drain in detail.

use std::time::{Duration, Instant};

/// Before a drain, requests that come within this time of the last recorded one count as that one.
pub(super) const RESOLUTION: Duration = Duration::from_millis(10);

const MINUTES: u64 = 10;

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
    /// The longest that a request has taken, before or during the drain.
    pub longest_request: Duration,
}

impl Traffic {
    pub fn mean_gap_in_drain(&self) -> Duration {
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
    /// Begun from `minutes` when it is first needed in a drain.
    drain: Option<Traffic>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Minute {
    number: u64,
    /// The gaps that ended in this minute: how many, their sum, and the longest.
    gaps: u32,
    total_gap: Duration,
    longest_gap: Duration,
    longest_request: Duration,
}

impl History {
    pub fn new(origin: Instant) -> Self {
        Self { origin, minutes: Default::default(), last_arrival: None, drain: None }
    }

    pub fn arrived_before_drain(&mut self, now: Instant) {
        if let Some(gap) = self.take_gap(now) {
            let minute = self.minute(now);
            minute.gaps += 1;
            minute.total_gap += gap;
            minute.longest_gap = minute.longest_gap.max(gap);
        }
    }

    pub fn ended_before_drain(&mut self, now: Instant, took: Duration) {
        let minute = self.minute(now);
        minute.longest_request = minute.longest_request.max(took);
    }

    pub fn arrived_in_drain(&mut self, now: Instant) {
        let gap = self.take_gap(now).unwrap_or_default();
        let traffic = self.drain(now);
        if traffic.requests > 0 {
            traffic.longest_gap_in_drain = traffic.longest_gap_in_drain.max(gap);
        }
        traffic.requests = traffic.requests.saturating_add(1);
        traffic.first_arrival = Some(traffic.first_arrival.map_or(now, |first| first.min(now)));
        traffic.last_arrival = traffic.last_arrival.max(Some(now));
        traffic.longest_gap = traffic.longest_gap.max(gap);
    }

    pub fn ended_in_drain(&mut self, now: Instant, took: Duration) {
        let traffic = self.drain(now);
        traffic.last_end = traffic.last_end.max(Some(now));
        traffic.longest_request = traffic.longest_request.max(took);
    }

    /// The traffic so far. Call this only once a drain has begun.
    pub fn drain(&mut self, now: Instant) -> &mut Traffic {
        let oldest = self.minute_number(now).saturating_sub(MINUTES);
        let recent = self.minutes.iter().filter(|minute| minute.number >= oldest);
        self.drain.get_or_insert_with(|| {
            let mut traffic = Traffic::default();
            let (mut gaps, mut total_gap) = (0, Duration::ZERO);
            for minute in recent {
                gaps += minute.gaps;
                total_gap += minute.total_gap;
                traffic.longest_gap = traffic.longest_gap.max(minute.longest_gap);
                traffic.longest_request = traffic.longest_request.max(minute.longest_request);
            }
            traffic.mean_gap_before = total_gap.checked_div(gaps).unwrap_or_default();
            traffic
        })
    }

    /// Records an arrival, and returns the time since the one before if that is still remembered.
    /// Threads report slightly out of order, which gives a gap of zero.
    fn take_gap(&mut self, now: Instant) -> Option<Duration> {
        let gap = self.last_arrival.map(|last| now.saturating_duration_since(last));
        self.last_arrival = self.last_arrival.max(Some(now));
        gap.filter(|gap| gap.as_secs() < MINUTES * 60)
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
    fn a_long_gap_and_a_slow_request_are_remembered_for_ten_minutes() {
        for (until, longest_gap, longest_request) in [(600, 30, 7), (700, 1, 0)] {
            let origin = Instant::now();
            let at = |seconds| origin + Duration::from_secs(seconds);
            let mut history = History::new(origin);
            history.arrived_before_drain(at(0));
            history.ended_before_drain(at(7), Duration::from_secs(7));
            (30..until).for_each(|second| history.arrived_before_drain(at(second)));

            let traffic = history.drain(at(until));
            assert_eq!(traffic.longest_gap.as_secs(), longest_gap);
            assert_eq!(traffic.longest_request.as_secs(), longest_request);
            assert_eq!(traffic.mean_gap_before.as_secs(), 1);
        }
    }
}
