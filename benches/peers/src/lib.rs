//! What the peers share: their settings, the work behind each route, and hyper's accept loop.

pub mod backends;
pub mod hyper_server;
pub mod routes;
mod settings;

pub use settings::{Settings, mode, path};
