//! The ways in which a built-in route answers.

use http::header::ALLOW;
use http::{HeaderValue, StatusCode};

use crate::app::{Rejection, Response};

pub(in crate::server) enum BuiltinAnswer {
    Now(Response),
    /// With the drain's report, once the drain has finished the work under way.
    AfterDrain,
    /// With a stream of changes to readiness.
    Watch,
}

impl BuiltinAnswer {
    pub(super) fn method_not_allowed(allow: &'static str) -> Self {
        let cause = "this path does not take this method";
        let mut response = Rejection::new(StatusCode::METHOD_NOT_ALLOWED, cause).response();
        response.headers_mut().insert(ALLOW, HeaderValue::from_static(allow));
        Self::Now(response)
    }
}
