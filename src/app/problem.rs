//! Turns errors and the server's refusals into responses, in the app's format.

use std::sync::Arc;

use http::header::{RETRY_AFTER, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode};

use super::body::Body;
use super::error::{Error, Result};
use super::rejection::Rejection;
use super::request::Request;
use super::response::Response;
use crate::logging;
use crate::sync::catch_panic;

/// What a client may be told of an error. See [`Router::format_errors`](crate::Router::format_errors).
#[derive(Clone, Copy, Debug)]
pub struct Problem<'a> {
    status: StatusCode,
    message: &'a str,
    field: Option<&'a str>,
    request: Option<&'a Request>,
}

impl<'a> Problem<'a> {
    pub(crate) fn of_error(error: &'a Error, request: &'a Request) -> Self {
        let (status, message) = error.for_client();
        Self { status, message, field: error.field(), request: Some(request) }
    }

    pub(crate) fn of_refusal(rejection: Rejection, request: Option<&'a Request>) -> Self {
        Self { status: rejection.status, message: rejection.cause, field: None, request }
    }

    /// The status of the response.
    #[must_use]
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// The message for the client. It never holds a private cause. It may quote the client, so escape
    /// it before it goes into a page.
    #[must_use]
    pub fn message(&self) -> &'a str {
        self.message
    }

    /// The name of the parameter or field at fault, if there is one.
    #[must_use]
    pub fn field(&self) -> Option<&'a str> {
        self.field
    }

    /// The request, unless its head could not be read, as with a 431. If the server has refused the
    /// request, this has no body and no extensions.
    #[must_use]
    pub fn request(&self) -> Option<&'a Request> {
        self.request
    }

    /// The response when the app has no formatter, or when that fails.
    pub(crate) fn plain_response(&self) -> Response {
        let mut response = Response::text(format!("{}\n", self.message)).with_status(self.status);
        // The message may quote the client, so a browser must never guess that it is HTML.
        response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(RETRY_AFTER, 1.into());
        }
        response
    }
}

impl Rejection {
    pub fn response(self) -> Response {
        Problem::of_refusal(self, None).plain_response()
    }
}

type Format = dyn Fn(&Problem<'_>) -> Result<Response> + Send + Sync;

/// Makes the bodies of an app's errors.
#[derive(Clone)]
pub(crate) struct Formatter {
    pub format: Arc<Format>,
    /// False for the library's own, which an event loop may therefore call.
    pub may_block: bool,
}

impl Formatter {
    /// The body and the headers for `problem`, to be given to [`Response::with_body_of`]. They hold
    /// none of the app's code. An error or a panic of the formatter is returned as its text.
    pub fn format(&self, problem: &Problem<'_>) -> Result<Response, String> {
        let copy = |mut formatted: Response| {
            let body = formatted.body().ok_or("gave a body that is not in memory")?.to_vec();
            let mut copy = Response::new(problem.status);
            copy.body = Body::Whole(body.into());
            *copy.headers_mut() = std::mem::take(formatted.headers_mut());
            if let Some(request) = problem.request {
                copy.add_request_id(request);
            }
            Ok(copy)
        };
        catch_panic(|| copy((self.format)(problem).map_err(|error| format!("failed: {error}"))?))?
    }
}

/// The response for an error of a handler or of middleware.
pub(super) fn respond(error: &Error, request: &Request, formatter: Option<&Formatter>) -> Response {
    let problem = Problem::of_error(error, request);
    let mut response = problem.plain_response();
    match formatter.map(|formatter| formatter.format(&problem)) {
        Some(Ok(formatted)) => response = response.with_body_of(formatted),
        Some(Err(fault)) => logging::error!("the formatter of errors {}", fault.escape_debug()),
        None => {}
    }
    response.headers_mut().extend(error.headers().clone());
    response
}
