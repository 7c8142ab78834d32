//! How long a drain keeps serving.
//!
//! 1. It stays until each regular health checker has been told, or has gone silent.
//! 2. If all recent traffic came from checkers that are now told, nobody else is sending, and the
//!    shortest silence is enough.
//! 3. Otherwise nothing tells it that the load balancers have stopped. It waits for a silence that is
//!    long for its traffic, or until the limit if that does not fit.
//!
//! The rule works out, from the evidence so far, when that will be if nothing else comes. The
//! settings are numbers in it: `DRAIN_MIN` is its floor, `DRAIN_QUIET` its shortest silence and
//! `DRAIN_MAX` its cap.

use std::time::{Duration, Instant};

use super::checkers::{Checker, Evidence};
use super::traffic::Traffic;
use crate::config::Timing;

/// Traffic counts as flowing for this long after a request.
const FLOWING: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Rule<'a> {
    pub timing: Timing,
    /// When the drain began.
    pub start: Instant,
    /// When `DRAIN_MIN` is over. It counts from the end of the announcements.
    pub floor: Instant,
    pub traffic: Traffic,
    pub evidence: &'a Evidence,
    /// When a request was last seen to be under way.
    pub last_busy: Option<Instant>,
}

impl Rule<'_> {
    /// A `DRAIN_QUIET` of zero says that no load balancer is worth waiting for.
    pub fn waits_for_traffic(&self) -> bool {
        !self.timing.quiet.is_zero()
    }

    /// When the load balancers count as having stopped, unless another request or check comes.
    pub fn caught_up_at(&self) -> Instant {
        let mut at = self.floor;
        if self.waits_for_traffic() {
            at = at.max(self.checkers_told_at()).max(self.silence_end().min(self.traffic_limit()));
        }
        at.min(self.accept_limit())
    }

    /// When a client that reconnects should reach another instance. Running requests and a long
    /// quiet period put this off only until half time, to leave time for the endings.
    pub fn end_streams_at(&self) -> Instant {
        let flows_until = self.traffic.last_arrival.unwrap_or(self.start) + FLOWING;
        let routed_until = flows_until.max(self.floor).max(self.checkers_told_at());
        self.caught_up_at().min(routed_until.max(self.start + self.timing.half_time))
    }

    /// When the listeners close whatever the traffic. Only a checker that has yet to be told puts
    /// this off beyond the limit for traffic, since it is sure to send more.
    pub fn accept_limit(&self) -> Instant {
        let latest = self.start + self.timing.accept_limit();
        self.checkers_told_at().min(latest).max(self.traffic_limit())
    }

    /// When only the time that a request needs is left.
    pub fn work_limit(&self) -> Instant {
        self.start + self.timing.work_limit(self.time_needed())
    }

    /// The end of the wait for traffic, which is never later than that.
    pub fn traffic_limit(&self) -> Instant {
        self.start + self.timing.traffic_limit(self.time_needed())
    }

    /// The time that nearly all recent requests have needed, with a quarter to spare.
    fn time_needed(&self) -> Duration {
        self.traffic.time_needed * 5 / 4
    }

    /// The checkers that have neither been told nor gone silent by `now`.
    pub fn untold(&self, now: Instant) -> impl Iterator<Item = &Checker> {
        let all = self.evidence.checkers.iter();
        all.filter(move |checker| !checker.has_failed_enough && now < checker.awaited_until)
    }

    /// Whether requests have probably not stopped: the silence until `now` is like the gaps between
    /// the requests that came after `DRAIN_MIN`.
    pub fn is_still_arriving(&self, now: Instant) -> bool {
        let Traffic { first_arrival: Some(first), last_arrival: Some(last), .. } = self.traffic
        else {
            return false;
        };
        let usual_gap = self.traffic.longest_gap_in_drain.max(first - self.start);
        let silence = now.saturating_duration_since(last);
        let is_late = last > self.start + self.timing.min && !self.evidence.covers_all_traffic;
        silence < FLOWING.min(self.timing.quiet) || (is_late && silence < usual_gap * 5 / 4)
    }

    /// When the traffic has been silent for long enough. A client that waits for a response sends
    /// nothing, so that time is no silence.
    pub fn silence_end(&self) -> Instant {
        let last_under_way = self.traffic.last_end.max(self.last_busy);
        self.traffic.last_arrival.max(last_under_way).unwrap_or(self.start) + self.quiet_period()
    }

    pub fn quiet_period(&self) -> Duration {
        if self.evidence.covers_all_traffic {
            return self.timing.quiet;
        }
        // The longer requests have kept coming in the drain, the longer the silence has to be.
        let lag = self.traffic.last_arrival.map_or(Duration::ZERO, |last| last - self.start);
        self.timing.quiet.max(self.traffic.long_silence()).max(lag / 2)
    }

    fn checkers_told_at(&self) -> Instant {
        let times = self.evidence.checkers.iter().map(|checker| checker.awaited_until);
        times.fold(self.start, Instant::max)
    }
}
