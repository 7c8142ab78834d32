//! A fleet that scales in under load, for the tests and for the benchmark.

mod consumer;
mod scenario;

pub use consumer::Mechanisms;
pub use scenario::{Outcome, Scenario};
