//! `/metrics`, the alerts, the dashboard and the spans of a drain.

mod alerts;
mod dashboard;
mod jaeger;
mod metrics;
mod notices;
mod program;
mod recorder;
mod requests;
mod spans;
