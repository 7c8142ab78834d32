//! Steps through a drain with no sleep.

use std::time::Instant;

use crate::lifecycle::{self, Cause, Lifecycle, Phase, Report};

/// A drain that skips the waits for routing, and stops before its clean-up until it is told to go on.
///
/// ```
/// use lameduck::{Config, Lifecycle, testing::Drain};
///
/// let life = Lifecycle::new(&Config::default());
/// let (closed, is_closed) = std::sync::mpsc::channel();
/// life.on_stop("database", move |_| Ok(closed.send(())?));
/// let job = life.claim("job");
///
/// let drain = Drain::start(&life);
/// assert!(life.claim("job").is_none());
/// assert_eq!(drain.holds(), ["job"]);
/// assert!(is_closed.try_recv().is_err());
///
/// drop(job);
/// assert!(drain.finish().is_clean());
/// assert!(is_closed.try_recv().is_ok());
/// ```
#[derive(Debug)]
#[must_use = "the drain goes no further until `finish` or `cut`"]
pub struct Drain {
    life: Lifecycle,
    driver: lifecycle::Drain,
}

impl Drain {
    /// Runs the drain until it would wait for unfinished work. When this returns,
    /// the `on_drain` hooks have run and claims are refused.
    ///
    /// # Panics
    ///
    /// If a drain has already begun.
    pub fn start(life: &Lifecycle) -> Self {
        let mut driver =
            life.begin_drain(Cause::Test, Instant::now()).expect("no drain has begun yet");
        driver.run_to(Phase::Finish);
        Self { life: life.clone(), driver }
    }

    /// The names of the holds that the drain still has to wait for, and a phrase such as
    /// ``2 items of the queue `jobs` `` for each queue.
    #[must_use]
    pub fn holds(&self) -> Vec<String> {
        self.life.holds_with_start().into_iter().map(|(name, _)| name).collect()
    }

    /// Waits for the holds as a real drain does, and then runs the `on_stop` hooks.
    pub fn finish(mut self) -> Report {
        self.driver.run_to(Phase::Stopped);
        self.life.wait()
    }

    /// Acts as if the grace had run out: abandons the holds, and runs the `on_stop` hooks.
    pub fn cut(self) -> Report {
        self.life.drain_because(Cause::Failure);
        self.finish()
    }
}
