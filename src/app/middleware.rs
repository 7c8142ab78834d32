//! Runs a handler inside its middleware, and turns errors and panics into responses.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use http::{HeaderMap, Method};

use crate::app::{Error, Request, Response, Result};
use crate::logging;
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
            let result = result.or_else(|error| catch(self.catchers, request, error));
            result.and_then(require_final_status).unwrap_or_else(|error| answer(request, &error))
        });
        let response = outcome.unwrap_or_else(|panic| answer(request, &panic.into()));
        // `EventSource` can only GET, so no client resumes a stream that answers another method.
        if request.method() != Method::GET {
            response.make_events_finite();
        }
        response
    }
}

/// Offers the error, and then each of its causes, to the catchers, innermost router first.
fn catch(catchers: &[Catcher], request: &Request, error: Error) -> Result<Response> {
    let offer = |cause| catchers.iter().rev().find_map(|catcher| catcher(cause));
    let Some(caught) = error.causes().find_map(offer) else { return Err(error) };
    if caught.as_ref().map_or_else(Error::status, Response::status).is_server_error() {
        log_error(request, &error);
    }
    caught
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

fn answer(request: &Request, error: &Error) -> Response {
    if error.is_internal() {
        log_error(request, error);
    }
    require_final_status(error.response()).unwrap_or_else(|error| answer(request, &error))
}

fn log_error(request: &Request, error: &Error) {
    let (method, path) = (request.method(), request.path());
    logging::error_in_handler!("{method} {path}: {}", error.to_string().escape_debug());
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}
