//! Runs a handler inside its middleware.

use std::sync::Arc;

use http::HeaderMap;

use crate::message::{Error, Request, Response, Result};
use crate::sync::contain;

pub(super) type Handler = Arc<dyn Fn(&mut Request) -> Result<Response> + Send + Sync>;
pub(super) type Middleware = Arc<dyn Fn(&mut Request, Next<'_>) -> Result<Response> + Send + Sync>;
pub(super) type RefusalHook = Arc<dyn Fn(&Request, &mut HeaderMap) + Send + Sync>;

/// The rest of the chain, as [middleware](crate::Router::wrap) sees it.
pub struct Next<'a> {
    pub(super) middleware: &'a [Middleware],
    pub(super) handler: &'a Handler,
}

impl Next<'_> {
    /// Runs it. An error or a panic has already become its response, so that middleware sees what
    /// the client will.
    pub fn run(self, request: &mut Request) -> Response {
        // An error is the user's value, so showing and dropping it are contained too.
        let outcome = contain(|| {
            let result = match self.middleware {
                [first, middleware @ ..] => first(request, Next { middleware, ..self }),
                [] => (self.handler)(request),
            };
            result.and_then(only_final).unwrap_or_else(|error| answer(request, &error))
        });
        outcome.unwrap_or_else(|panic| answer(request, &panic.into()))
    }
}

/// After a 1xx the client would wait for ever, or take the next response for this one.
fn only_final(response: Response) -> Result<Response> {
    match response.status() {
        status if status.is_informational() => Err(format!("{status} is no final status").into()),
        _ => Ok(response),
    }
}

fn answer(request: &Request, error: &Error) -> Response {
    let response = error.response();
    if error.is_for_log() {
        let (method, path) = (request.method(), request.path());
        log::error!("{method} {path}: {}", error.to_string().escape_debug());
    }
    only_final(response).unwrap_or_else(|error| answer(request, &error))
}

impl std::fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}
