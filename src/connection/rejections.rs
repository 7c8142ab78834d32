//! The server's reasons to refuse a request that is well formed. Each 503 means that no handler had
//! any effect, so the client may send the request again.

use http::StatusCode;

use crate::app::Rejection;

pub(crate) const STARTING: Rejection = Rejection::unavailable("the server is starting");
pub(crate) const STOPPING: Rejection =
    Rejection::unavailable("the server is stopping, and this request was not handled");
pub(crate) const QUEUE_FULL: Rejection =
    Rejection::unavailable("too many requests are waiting for a worker");
pub(crate) const QUEUE_TIMED_OUT: Rejection =
    Rejection::unavailable("the request waited too long for a worker, and was not handled");
pub(crate) const CLIENT_GAVE_UP: Rejection = Rejection::unavailable(
    "the client closed while its request waited for a worker, so it was not handled",
);
pub(crate) const ROUTE_FULL: Rejection =
    Rejection::unavailable("too many requests are waiting for this route");
pub(crate) const TOO_MANY_CONNECTIONS: Rejection =
    Rejection::unavailable("too many connections are open");
pub(crate) const TOO_MANY_WATCHERS: Rejection =
    Rejection::unavailable("half of the connections are watching readiness already");
pub(crate) const NO_MEMORY: Rejection =
    Rejection::unavailable("too many bodies are being held in memory");

pub(crate) const BODY_STALLED: Rejection =
    Rejection::new(StatusCode::REQUEST_TIMEOUT, "the request body has stalled");

/// This is no 503, because the handler has begun and may still have its effect.
pub(crate) const HANDLER_TIMED_OUT: Rejection =
    Rejection::new(StatusCode::GATEWAY_TIMEOUT, "the handler did not finish within its timeout");
