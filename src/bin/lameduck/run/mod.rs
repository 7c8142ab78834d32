//! Runs scenarios, and records them.

mod console;
mod deployment;
mod live;
mod scenario;

pub use console::Console;
pub use live::live;
pub use scenario::run_all;
