//! Leaving a fleet: registries, GoAway, the channel and the balancer.

mod balancer;
mod client;
mod common;
mod contract;
#[allow(dead_code, reason = "only the benchmark uses all of it")]
#[path = "../../benches/scale_in/fleet/mod.rs"]
mod fleet;
mod goaway;
mod offline;
mod programs;
mod registration;
mod registries;
mod scale_in;
