//! Leaving a fleet: registries, GoAway, the channel and the balancer.

mod balancer;
mod client;
mod common;
mod contract;
mod goaway;
mod offline;
mod programs;
mod registration;
mod registries;
mod scale_in;
