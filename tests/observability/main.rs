//! `/metrics`, the alerts, the dashboard and the spans of a drain.

mod alerts;
mod dashboard;
#[allow(dead_code, reason = "only the benchmark uses all of it")]
#[path = "../../benches/scale_in/fleet/mod.rs"]
mod fleet;
mod jaeger;
mod metrics;
mod notices;
mod program;
mod recorder;
mod requests;
mod spans;
