//! Tells a page of this site from one of another. A browser lets any page open a WebSocket, and
//! sends the user's cookies with it (RFC 6455 §10.2).

use http::header::HOST;

use crate::app::{Origin, Request};

/// Whether `origin` names the host that the request was sent to. The scheme is not compared, because
/// a proxy may have ended TLS. A page can't set `X-Forwarded-Host`, so that needs no trusted proxy.
pub(super) fn is_own(origin: &Origin, request: &Request) -> bool {
    let forwarded = request.header("x-forwarded-host").and_then(|hosts| hosts.split(',').next());
    request.header(HOST).into_iter().chain(forwarded).any(|host| origin.is_at(host.trim()))
}
