//! Turns errors and rejections into responses.

use http::header::{RETRY_AFTER, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode};

use super::error::Error;
use super::rejection::Rejection;
use super::response::Response;

impl Error {
    pub(crate) fn response(&self) -> Response {
        let (status, message) = self.for_client();
        let mut response = explain(status, message);
        response.headers_mut().extend(self.headers().clone());
        response
    }
}

impl Rejection {
    pub fn response(self) -> Response {
        explain(self.status, self.cause)
    }
}

fn explain(status: StatusCode, message: &str) -> Response {
    let mut response = Response::text(format!("{message}\n")).with_status(status);
    // The message may quote the client, so a browser must never treat it as HTML.
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if status == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(RETRY_AFTER, 1.into());
    }
    response
}
