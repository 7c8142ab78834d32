//! The load, and the load balancer that it goes through.

mod balancer;
mod generator;

pub use balancer::LoadBalancer;
pub use generator::{Load, raise_descriptor_limit};
