//! Drives the sequence and the rule in virtual time, against models of traffic.

mod retirement;
mod serving_time;
mod steps;
mod uneven_traffic;
mod world;
