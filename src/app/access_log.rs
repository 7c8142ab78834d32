//! One log line for each request.

use std::time::Instant;

use http::header::USER_AGENT;
use log::Level;

use super::middleware::Next;
use crate::app::{Request, Response, Result};
use crate::logging;
use crate::logging::FieldValue::{Count, Flag, Number, Text};

/// Middleware that logs a line for each request, at level info with the target `lameduck::access`.
///
/// ```text
/// 192.0.2.7 GET "/orders/7" 200 1.250ms "curl/8.5.0" id=4be1…
/// 192.0.2.7 GET "/export" 200 991.041ms "curl/8.5.0" id=07c9… aborted after 81920 bytes
/// ```
///
/// The address is [`Request::client_ip`]. The query is left out, because tokens travel there. The
/// client's text is quoted and escaped, so it can't forge a line.
///
/// The id is [`Request::id`], and the response gets it as `X-Request-Id`.
///
/// The record has these key-values, for a logger that writes fields: `method`, `path`, `status`,
/// `duration_ms`, `bytes`, `aborted` and `request_id`, and if they are known `client_ip`, `route` and
/// `user_agent`.
///
/// The line is logged when the response has ended, and says what the client was sent. So the time
/// includes sending the body, and a handler that outlasts its route's timeout is logged as a 504.
///
/// # Errors
///
/// None of its own: the result is what [`Router::wrap`](crate::Router::wrap) takes.
pub fn access_log(request: &mut Request, next: Next<'_>) -> Result<Response> {
    let start = Instant::now();
    let mut response = next.run(request);
    response.add_request_id(request);
    if !logging::is_enabled(Level::Info) {
        return Ok(response);
    }
    let client = request.client_ip().map(|ip| ip.to_string());
    let (method, path, agent) = (request.method(), request.path(), request.header(USER_AGENT));
    let before_status = format!("{} {method} {path:?}", client.as_deref().unwrap_or("-"));
    let after_time = format!("{:?} id={}", agent.unwrap_or("-"), request.id());
    let texts = [
        ("client_ip", client.as_deref()),
        ("method", Some(method.as_str())),
        ("path", Some(path)),
        ("route", request.route()),
        ("user_agent", agent),
        ("request_id", Some(request.id())),
    ];
    let mut fields =
        Vec::from_iter(texts.into_iter().filter_map(|(key, text)| Some((key, Text(text?.into())))));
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
        let millis = end.saturating_duration_since(start).as_micros() as f64 / 1e3;
        fields.extend([
            ("status", Count(status.into())),
            ("duration_ms", Number(millis)),
            ("bytes", Count(ending.body_bytes())),
            ("aborted", Flag(!outcome.is_empty())),
        ]);
        let line = format!("{before_status} {status} {millis:.3}ms {after_time}{outcome}");
        logging::log_directly(Level::Info, "lameduck::access", line, fields);
    }))
}
