//! One log line for each request.

use std::time::Instant;

use super::middleware::Next;
use crate::message::{Request, Response, Result};

/// Middleware that logs a line for each request, at level info with the target `lameduck::access`.
///
/// ```text
/// 192.0.2.7 GET "/orders/7" 200 1.250ms "curl/8.5.0"
/// ```
///
/// The query is left out, because tokens travel there. The client's text is quoted and escaped, so
/// it can't forge a line. The time is the handler's, without that of sending the response.
///
/// # Errors
///
/// None: the result is what [`Router::wrap`](crate::Router::wrap) takes.
pub fn access_log(request: &mut Request, next: Next<'_>) -> Result<Response> {
    let start = Instant::now();
    let response = next.run(request);
    log::info!(
        target: "lameduck::access",
        "{} {} {:?} {} {:.3}ms {:?}",
        request.peer_addr().map_or_else(|| "-".into(), |peer| peer.ip().to_string()),
        request.method(),
        request.path(),
        response.status().as_u16(),
        start.elapsed().as_secs_f64() * 1e3,
        request.header(http::header::USER_AGENT).unwrap_or("-"),
    );
    Ok(response)
}
