//! A `tracing` span for each request, in its caller's trace. Needs the feature `tracing`.
//!
//! ```
//! let app = lameduck::Router::new().wrap(lameduck::trace::requests);
//! ```
//!
//! The span has the target `lameduck::request`, the name `GET /orders/{id}` in `otel.name`, and
//! OpenTelemetry's attributes for an HTTP server, without the query. It lasts until the response
//! has been sent. A 5xx marks it as failed, and so does a finite response that was cut.
//!
//! Its `request.id` is [`Request::id`](crate::Request::id). The handler and the response get that
//! as `X-Request-Id` too.

#[cfg(feature = "fleet")]
mod calls;
mod drain;
mod request;
mod spans;

pub(crate) use drain::DrainTrace;
pub use request::{Propagator, propagate, requests, requests_with};
