//! `servers` tests the whole lifecycle with a stand-in for a server. The others test the pure
//! `Plan`, on the facts that `world` gives it. `simulation/traffic` tests the rule on a real server.

mod retirement;
mod servers;
mod serving_time;
mod steps;
mod world;
