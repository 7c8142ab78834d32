//! `servers` tests the whole lifecycle with a stand-in for a server. The others test the `Plan` in
//! virtual time, against the models of traffic in `world`.

mod checkers;
mod retirement;
mod servers;
mod serving_time;
mod steps;
mod uneven_traffic;
mod world;
