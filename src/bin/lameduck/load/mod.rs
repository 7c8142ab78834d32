//! The load, and the load balancer that it goes through.

mod balancer;
mod clients;
mod generator;
mod schedule;
mod traffic;

pub use balancer::LoadBalancer;
pub use generator::{Load, raise_descriptor_limit};
pub use traffic::Traffic;
