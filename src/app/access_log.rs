//! One log line for each request.

use std::time::Instant;

use http::header::USER_AGENT;
use log::Level;

use super::middleware::Next;
use crate::app::{Request, Response, Result};
use crate::logging;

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
/// The line is logged when the response has ended, and says what the client was sent. So the time
/// includes sending the body, and a handler that outlasts its route's timeout is logged as a 504.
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
    let asked = format!("{client} {} {:?}", request.method(), request.path());
    let agent = format!("{:?}", request.header(USER_AGENT).unwrap_or("-"));
    let (own_status, deadline) = (response.status(), request.deadline());
    Ok(response.on_end(move |ending| {
        let (mut end, mut outcome) = (Instant::now(), String::new());
        if ending.replacement().is_some() {
            // The client had its answer by the deadline, however long the handler ran on.
            end = deadline.map_or(end, |deadline| deadline.min(end));
        } else if !ending.is_complete() {
            outcome = format!(" aborted after {} bytes", ending.body_bytes());
        }
        let status = ending.replacement().unwrap_or(own_status).as_u16();
        let millis = end.saturating_duration_since(start).as_secs_f64() * 1e3;
        let line = format!("{asked} {status} {millis:.3}ms {agent}{outcome}");
        logging::log_directly(Level::Info, "lameduck::access", line);
    }))
}
