//! `/metrics`, the dashboard and the spans of a drain.

mod dashboard;
mod jaeger;
mod metrics;
mod notices;
mod program;
mod recorder;
mod spans;
#[allow(dead_code, reason = "the fleet's tests use the rest")]
#[path = "../fleet/standins/mod.rs"]
mod standins;
