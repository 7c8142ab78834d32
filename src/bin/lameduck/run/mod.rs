//! Runs scenarios, and records them.

mod console;
mod deployment;
mod scenario;

pub use console::Console;
pub use scenario::{live, run_all};
