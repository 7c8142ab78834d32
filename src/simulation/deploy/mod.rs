//! One deploy: instances start, serve their clients, and are stopped one after another.
//!
//! A seed gives a [`Scenario`]. The `world` plays it, event by event, and leaves a [`Record`] of what
//! the clients, the network and the platform saw.

mod app;
mod balancers;
mod clients;
mod network;
mod platform;
mod reader;
mod record;
mod scenario;
mod settings;
mod world;

use std::time::Duration;

pub(super) use app::{PART, ROUTE_TIMEOUT, Route};
pub(super) use record::{Answer, Call, History, Outcome, Record, Source};
pub(super) use scenario::{Balancer, Reading, Scenario, Sending, Stop};
pub(super) use world::play;

/// The time since the instances were started.
pub(super) type Time = Duration;

pub(super) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The choices that a seed makes.
struct Dice(fastrand::Rng);

impl Dice {
    fn one_in(&mut self, cases: u32) -> bool {
        self.0.u32(..cases) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    /// One of `choices`, once in so many `cases`.
    fn maybe<T: Copy>(&mut self, cases: u32, choices: &[T]) -> Option<T> {
        self.one_in(cases).then(|| self.pick(choices))
    }

    /// Each order of magnitude between the two is equally likely.
    fn number(&mut self, least: usize, most: usize) -> usize {
        (least as f64 * ((most + 1) as f64 / least as f64).powf(self.0.f64())) as usize
    }

    /// The same for a time between so many milliseconds.
    fn time(&mut self, least: usize, most: usize) -> Duration {
        Duration::from_micros(self.number(least * 1000, most * 1000) as u64)
    }

    fn up_to(&mut self, most: Duration) -> Duration {
        Duration::from_micros(self.0.u64(..=most.as_micros() as u64))
    }

    /// The gap between two random arrivals.
    fn gap(&mut self, mean: Duration) -> Duration {
        mean.mul_f64(-(1.0 - self.0.f64()).ln())
    }
}
