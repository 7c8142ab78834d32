//! The server's own reasons to refuse a request.

use std::error::Error as StdError;
use std::fmt;

use http::StatusCode;

/// The server's own refusal of a request. The cause never quotes the client, so it is safe to log
/// and to use as a metric's label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rejection {
    pub status: StatusCode,
    pub cause: &'static str,
}

impl Rejection {
    pub const fn new(status: StatusCode, cause: &'static str) -> Self {
        Self { status, cause }
    }

    pub const fn malformed(cause: &'static str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub const fn unavailable(cause: &'static str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.cause)
    }
}

impl StdError for Rejection {}
