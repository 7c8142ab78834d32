//! The command line.

mod options;

pub use options::{Cli, Options, Scenario};
