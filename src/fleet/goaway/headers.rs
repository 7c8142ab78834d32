//! The names of GoAway's headers.

use http::HeaderName;

/// The port on which a consumer receives notices.
pub(super) const PORT: HeaderName = HeaderName::from_static("goaway-port");
/// A consumer's secret, which a notice must repeat.
pub(super) const KEY: HeaderName = HeaderName::from_static("goaway-key");
pub(super) const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
