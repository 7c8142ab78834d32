//! Logs what clients can cause, without letting them flood the log.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::logging;
use crate::sync::lock;

/// Each cause is logged at most once in this time.
const INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Warnings {
    /// No other lock is taken under this one.
    causes: Mutex<HashMap<&'static str, LastWarning>>,
}

struct LastWarning {
    at: Instant,
    suppressed_since: u64,
}

impl Warnings {
    /// Logs a warning, unless one with this cause was logged lately.
    pub fn warn(&self, cause: &'static str, detail: impl Display, now: Instant) {
        let mut causes = lock(&self.causes);
        if let Some(last) = causes.get_mut(cause).filter(|last| now < last.at + INTERVAL) {
            last.suppressed_since += 1;
            return;
        }
        let last = causes.insert(cause, LastWarning { at: now, suppressed_since: 0 });
        drop(causes);
        match last.map_or(0, |last| last.suppressed_since) {
            0 => logging::warn!("{cause} ({detail})"),
            count => logging::warn!("{cause} ({detail}; {count} more since the last such line)"),
        }
    }
}
