//! How long a drain keeps serving.
//!
//! Nothing tells a process that the load balancers have stopped sending to it. It can only wait for
//! a silence that is long for its traffic. The rule works out, from the traffic so far, when that
//! will be if nothing else comes.
//!
//! The settings are numbers in this one rule: `DRAIN_MIN` is its floor, `DRAIN_QUIET` its shortest
//! silence and `DRAIN_MAX` its cap.

use std::time::{Duration, Instant};

use super::traffic::Traffic;
use crate::config::Timing;

/// In random traffic, a silence of this many mean gaps comes once in e¹⁰, about 22,000, gaps.
const MEAN_GAPS: u32 = 10;

/// Traffic counts as flowing for this long after a request.
const FLOWING: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Rule {
    pub timing: Timing,
    /// When the drain began.
    pub start: Instant,
    /// When `DRAIN_MIN` is over. It counts from the end of the announcements.
    pub floor: Instant,
    pub traffic: Traffic,
    /// When a request was last seen to be under way.
    pub last_busy: Option<Instant>,
}

impl Rule {
    /// A `DRAIN_QUIET` of zero says that no traffic is worth waiting for.
    pub fn waits_for_traffic(&self) -> bool {
        !self.timing.quiet.is_zero()
    }

    /// When the load balancers count as having stopped, unless another request comes.
    pub fn caught_up_at(&self) -> Instant {
        if !self.waits_for_traffic() {
            return self.floor.min(self.accept_limit());
        }
        let silence_start = self.silence_start();
        let mut silence_end = silence_start + self.quiet_period();
        if !self.has_late_traffic() {
            // Nothing shows that a load balancer is late, so a longer wait would be a guess.
            silence_end = silence_end.min(self.guess_limit(silence_start));
        }
        silence_end.max(self.floor).min(self.accept_limit())
    }

    /// When a client that reconnects should reach another instance. Running requests and a long
    /// quiet period put this off only until the limit for a guess, to leave time for the endings.
    pub fn end_streams_at(&self) -> Instant {
        let last_arrival = self.traffic.last_arrival.unwrap_or(self.start);
        self.caught_up_at().min(self.guess_limit(last_arrival).max(self.floor))
    }

    /// When the listeners close whatever the traffic: only the time that nearly all recent requests
    /// have needed is left, with a quarter to spare.
    pub fn accept_limit(&self) -> Instant {
        self.start + self.timing.traffic_limit(self.traffic.time_needed * 5 / 4)
    }

    /// Whether requests have probably not stopped: the silence until `now` is like the gaps between
    /// the requests that came late.
    pub fn is_still_arriving(&self, now: Instant) -> bool {
        let Traffic { first_arrival: Some(first), last_arrival: Some(last), .. } = self.traffic
        else {
            return false;
        };
        let usual_gap = self.traffic.longest_gap_in_drain.max(first - self.start);
        let silence = now.saturating_duration_since(last);
        silence < FLOWING.min(self.timing.quiet)
            || (self.has_late_traffic() && silence < usual_gap * 5 / 4)
    }

    fn has_late_traffic(&self) -> bool {
        self.traffic.last_arrival > Some(self.start + self.timing.min)
    }

    /// The latest that the drain waits while nothing shows that a load balancer is late. It is never
    /// within [`FLOWING`] of the last request.
    fn guess_limit(&self, last_request: Instant) -> Instant {
        (self.start + self.timing.guess_limit).max(last_request + FLOWING)
    }

    /// A client that waits for a response sends nothing, so that time is no silence.
    fn silence_start(&self) -> Instant {
        let last_under_way = self.traffic.last_end.max(self.last_busy);
        self.traffic.last_arrival.max(last_under_way).unwrap_or(self.start)
    }

    fn quiet_period(&self) -> Duration {
        let traffic = &self.traffic;
        // The longer requests have kept coming in the drain, the longer the silence has to be.
        let lag = traffic.last_arrival.map_or(Duration::ZERO, |last| last - self.start);
        (self.timing.quiet)
            .max(traffic.mean_gap_in_drain() * MEAN_GAPS)
            .max(traffic.mean_gap_before * MEAN_GAPS)
            .max(traffic.longest_gap * 2)
            .max(lag / 2)
    }
}
