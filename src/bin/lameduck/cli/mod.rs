//! The command line.

mod choices;
mod options;
mod tips;
mod values;

pub use choices::{Protocol, Scenario};
pub use options::{FAILED_CHECKS, Options};
pub use tips::{parse, tip_for_missing_program};
