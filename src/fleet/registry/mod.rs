//! What a registry does, and the three that are built in.

mod api;
mod builtin;
mod consul;
mod endpoint;
mod eureka;
mod host;
mod nacos;
mod url;

pub use api::{Beat, Instance, Registry};
pub use builtin::registry;
