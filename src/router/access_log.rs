//! One log line for each request.

use std::time::Instant;

use http::header::USER_AGENT;
use log::Level;

use super::middleware::Next;
use crate::logging;
use crate::message::{Request, Response, Result};

/// A body in memory up to this size is sent at once, so its line need not wait for the end, which
/// would cost a second trip to a worker.
const SMALL_BODY: usize = 64 << 10;

/// Middleware that logs a line for each request, at level info with the target `lameduck::access`.
///
/// ```text
/// 192.0.2.7 GET "/orders/7" 200 1.250ms "curl/8.5.0"
/// 192.0.2.7 GET "/export" 200 991.041ms "curl/8.5.0" aborted after 81920 bytes
/// ```
///
/// The address is [`Request::client_ip`]. The query is left out, because tokens travel there. The
/// client's text is quoted and escaped, so it can't forge a line.
///
/// A body that is streamed or over 64 KiB is logged when it ends, and the time includes sending it.
///
/// # Errors
///
/// None of its own: the result is what [`Router::wrap`](crate::Router::wrap) takes.
pub fn access_log(request: &mut Request, next: Next<'_>) -> Result<Response> {
    let start = Instant::now();
    let response = next.run(request);
    if !logging::is_enabled(Level::Info) {
        return Ok(response);
    }
    let client = request.client_ip().map_or_else(|| "-".into(), |ip| ip.to_string());
    let (method, path, status) = (request.method(), request.path(), response.status().as_u16());
    let before_time = format!("{client} {method} {path:?} {status}");
    let agent = format!("{:?}", request.header(USER_AGENT).unwrap_or("-"));
    let log = move |outcome: &str| {
        let millis = start.elapsed().as_secs_f64() * 1e3;
        let line = format!("{before_time} {millis:.3}ms {agent}{outcome}");
        logging::log_directly(Level::Info, "lameduck::access", line);
    };
    if response.body().is_some_and(|body| body.len() <= SMALL_BODY) {
        log("");
        return Ok(response);
    }
    Ok(response.on_end(move |ending| {
        if ending.is_complete() {
            log("");
        } else {
            log(&format!(" aborted after {} bytes", ending.body_bytes()));
        }
    }))
}
