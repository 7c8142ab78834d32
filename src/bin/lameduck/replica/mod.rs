//! The copies of the server, and the other processes that the drill starts.

mod instance;
mod launch;
mod output;
mod ports;
mod probe;
mod process;
mod procfs;
mod reload;
mod routing;

pub use instance::Replica;
pub use ports::Ports;
pub use process::Process;
pub use routing::Routing;
