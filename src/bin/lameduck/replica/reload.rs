//! Tells when a reload is over, from the processes that come and go. It does no I/O.
//!
//! A server either replaces its workers, as nginx and gunicorn do, or starts a successor and exits.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::record::Event;

/// If the same processes are running this long after the signal, none will be replaced.
const REACTION_TIME: Duration = Duration::from_secs(3);

/// Listing the processes costs too much to do on every turn of the drill's loop.
const LISTING_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Reload {
    old: BTreeSet<u32>,
    began: Instant,
    grace: Duration,
    last_listing: Instant,
    /// Whether the latest check of readiness passed.
    pub is_ready: bool,
}

impl Reload {
    pub fn new(old: BTreeSet<u32>, began: Instant, grace: Duration) -> Self {
        Self { old, began, grace, last_listing: began, is_ready: true }
    }

    pub fn needs_listing(&self, now: Instant) -> bool {
        now >= self.last_listing + LISTING_INTERVAL
    }

    /// Whether every process has gone, on a system that can list them.
    pub fn left_nothing(&self, running: &BTreeSet<u32>) -> bool {
        running.is_empty() && !self.old.is_empty()
    }

    /// How the reload ended, if it has.
    pub fn outcome(&mut self, running: &BTreeSet<u32>, now: Instant) -> Option<Event> {
        self.last_listing = now;
        let elapsed = now - self.began;
        if *running == self.old {
            let event = if self.is_ready { Event::ReloadUnseen } else { Event::ReloadStopped };
            (elapsed >= REACTION_TIME).then_some(event)
        } else if !running.is_subset(&self.old) && running.len() <= self.old.len() {
            Some(Event::Reloaded)
        } else {
            (elapsed >= self.grace).then_some(Event::ReloadOverdue)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reload_is_over_when_the_old_workers_have_made_way() {
        let began = Instant::now();
        let outcome = |running: &[u32], seconds| {
            Reload::new([1, 2, 3].into(), began, Duration::from_secs(30))
                .outcome(&running.iter().copied().collect(), began + Duration::from_secs(seconds))
        };
        assert_eq!(outcome(&[1, 2, 3], 1), None);
        assert_eq!(outcome(&[1, 2, 3], 3), Some(Event::ReloadUnseen));
        assert_eq!(outcome(&[1], 5), None);
        assert_eq!(outcome(&[1, 3, 4, 5], 5), None);
        assert_eq!(outcome(&[1, 4, 5], 5), Some(Event::Reloaded));
        assert_eq!(outcome(&[1, 3, 4, 5], 30), Some(Event::ReloadOverdue));
    }
}
