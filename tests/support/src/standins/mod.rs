//! Servers that stand in for what can't be installed, or that misbehave on demand.

pub mod consul;
pub mod eureka;
pub mod nacos;
pub mod stub;
