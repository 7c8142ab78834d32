//! The pages of the admin listener. They are ordinary routes, which its own worker runs, so a page that
//! is slow to build delays no probe.

#[cfg(feature = "metrics")]
mod metrics;
mod requests;
mod routes;

pub(super) use routes::routes;
