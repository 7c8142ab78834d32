//! Runs a handler inside its middleware, and turns errors and panics into responses.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use http::{HeaderMap, Method, StatusCode};
use log::Level;

use super::problem::{self, Formatter};
use crate::app::{Error, Request, Response, Result};
use crate::logging;
use crate::logging::FieldValue::{Count, Text};
use crate::sync::catch_panic;

pub(super) type Handler = Arc<dyn Fn(&mut Request) -> Result<Response> + Send + Sync>;
pub(super) type Middleware = Arc<dyn Fn(&mut Request, Next<'_>) -> Result<Response> + Send + Sync>;
pub(super) type RefusalHook = Arc<dyn Fn(&Request, &mut HeaderMap) + Send + Sync>;

/// Gives the response for an error of one type, and `None` for an error of any other.
pub(super) type Catcher =
    Arc<dyn Fn(&(dyn StdError + 'static)) -> Option<Result<Response>> + Send + Sync>;

/// The rest of the chain, as [middleware](crate::Router::wrap) sees it.
pub struct Next<'a> {
    pub(super) middleware: &'a [Middleware],
    pub(super) handler: &'a Handler,
    /// The outermost router's come first.
    pub(super) catchers: &'a [Catcher],
    pub(super) formatter: Option<&'a Formatter>,
}

impl Next<'_> {
    /// Runs the remaining middleware and the handler. An error or a panic has already become its
    /// response, so middleware sees what the client will see.
    pub fn run(self, request: &mut Request) -> Response {
        // Showing and dropping an error run the user's code too, so they are contained as well.
        let outcome = catch_panic(|| {
            let result = match self.middleware {
                [first, middleware @ ..] => first(request, Next { middleware, ..self }),
                [] => (self.handler)(request),
            };
            match result {
                Ok(response) if !response.status().is_informational() => response,
                unusual => self.settle(request, unusual),
            }
        });
        let response = outcome.unwrap_or_else(|panic| self.answer(request, &panic.into()));
        if response.status().is_server_error() && !request.has_logged_failure {
            log_error(request, response.status(), &"the app gave this status");
        }
        // `EventSource` can only GET, so no client resumes a stream that answers another method.
        if request.method() != Method::GET {
            response.make_events_finite();
        }
        response
    }

    fn settle(&self, request: &mut Request, result: Result<Response>) -> Response {
        let result = result.or_else(|error| self.catch(request, error));
        result.and_then(require_final_status).unwrap_or_else(|it| self.answer(request, &it))
    }

    /// Offers the error, and then each of its causes, to the catchers, innermost router first.
    fn catch(&self, request: &mut Request, error: Error) -> Result<Response> {
        let offer = |cause| self.catchers.iter().rev().find_map(|catcher| catcher(cause));
        let Some(caught) = error.causes().find_map(offer) else { return Err(error) };
        match caught {
            Ok(response) if response.status().is_server_error() => {
                log_error(request, response.status(), &error);
                Ok(response)
            }
            Err(chosen) if chosen.status().is_server_error() => Err(chosen.because_of(error)),
            caught => caught,
        }
    }

    fn answer(&self, request: &mut Request, error: &Error) -> Response {
        if error.is_worth_logging() {
            log_error(request, error.status(), error);
        }
        require_final_status(problem::respond(error, request, self.formatter))
            .unwrap_or_else(|error| self.answer(request, &error))
    }
}

/// After a 1xx the client would wait for ever, or take the next response for this one.
fn require_final_status(response: Response) -> Result<Response> {
    match response.status() {
        status if status.is_informational() && !response.is_upgrade() => {
            Err(format!("{status} is no final status").into())
        }
        _ => Ok(response),
    }
}

/// It calls the logger on this thread, so that the line keeps the request's context and its place
/// among the handler's own lines.
fn log_error(request: &mut Request, status: StatusCode, error: &dyn fmt::Display) {
    let level = if status.is_server_error() { Level::Error } else { Level::Info };
    if logging::is_enabled(level) {
        let (method, path, id) = (request.method(), request.path(), request.id());
        let (status, error) = (status.as_u16(), error.to_string());
        let text = format!("{method} {path}: {} ({status}, id={id})", error.escape_debug());
        let fields = vec![("status", Count(status.into())), ("request_id", Text(id.into()))];
        logging::log_directly(level, module_path!(), text, fields);
    }
    request.has_logged_failure |= status.is_server_error();
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}
