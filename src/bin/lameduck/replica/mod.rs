//! The copies of the server, and the other processes that the drill starts.

mod instance;
mod output;
mod ports;
mod process;

pub use instance::Replica;
pub use process::Process;
