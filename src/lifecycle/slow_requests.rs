//! Counts slow requests by how long they took, in constant memory.

use std::time::Duration;

/// A quicker request is not counted. A drain always leaves about this much time.
pub(super) const SLOW: Duration = Duration::from_millis(200);

/// One request in this many may take longer than [`SlowRequests::time_needed`].
const OUTLIERS_ONE_IN: u32 = 100;

/// Each bucket covers times twice as long as the one before, and the last has no upper bound.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SlowRequests([Bucket; 12]);

#[derive(Clone, Copy, Debug, Default)]
struct Bucket {
    count: u32,
    longest: Duration,
}

impl Bucket {
    fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.longest = self.longest.max(other.longest);
    }
}

impl SlowRequests {
    pub fn record(&mut self, took: Duration) {
        if let Some(doublings) = (took.as_millis() / SLOW.as_millis()).checked_ilog2() {
            let index = (doublings as usize).min(self.0.len() - 1);
            self.0[index].add(Bucket { count: 1, longest: took });
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(bucket, other)| bucket.add(other));
    }

    /// A time that was enough for 99% of all `requests`, or zero if that many were quick.
    ///
    /// A drain stops accepting this long before it abandons work. If the longest request counted, one
    /// slow download would have it refuse every quick request for seconds.
    pub fn time_needed(&self, requests: u32) -> Duration {
        let mut slower = 0_u32;
        let slowest_usual = self.0.iter().rev().find(|bucket| {
            slower = slower.saturating_add(bucket.count);
            slower > requests / OUTLIERS_ONE_IN
        });
        slowest_usual.map_or(Duration::ZERO, |bucket| bucket.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slowest_request_in_a_hundred_does_not_count() {
        let mut slow = SlowRequests::default();
        for millis in [199, 900, 1000, 6000, u64::MAX] {
            slow.record(Duration::from_millis(millis));
        }
        let needed = [99, 100, 200, 399, 400].map(|all| slow.time_needed(all).as_millis());
        assert_eq!(needed, [u64::MAX.into(), 6000, 1000, 1000, 0]);
    }
}
