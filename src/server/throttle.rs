//! Logs what clients can cause, without letting them flood the log.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::sync::lock;

const INTERVAL: Duration = Duration::from_secs(10);

/// For each cause: when it was last logged, and how often it has come since.
#[derive(Default)]
pub(super) struct Throttle(Mutex<HashMap<&'static str, (Instant, u64)>>);

impl Throttle {
    /// Logs a warning, unless one with this cause was logged lately.
    pub fn warn(&self, cause: &'static str, detail: impl Display, now: Instant) {
        let mut causes = lock(&self.0);
        if let Some((_, unlogged)) = causes.get_mut(cause).filter(|(at, _)| now < *at + INTERVAL) {
            *unlogged += 1;
            return;
        }
        let before = causes.insert(cause, (now, 0));
        drop(causes);
        match before {
            Some((_, unlogged @ 1..)) => {
                crate::logging::warn!(
                    "{cause} ({detail}; {unlogged} more since the last such line)"
                );
            }
            _ => crate::logging::warn!("{cause} ({detail})"),
        }
    }
}
