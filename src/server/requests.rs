//! `/requests`: what is running, queued and held. It shows a route's pattern, and never a path, a query
//! or a header, since those may hold credentials.

use std::fmt::Write;
use std::net::SocketAddr;
use std::time::Instant;

use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{Method, StatusCode};

use super::caller;
use super::frontend::Frontend;
use crate::app::{Error, Request, Response, Result};
use crate::config::Secret;
use crate::lifecycle::{Lifecycle, WorkKind};

struct Row<'a> {
    state: &'static str,
    method: Option<&'a str>,
    route: Option<&'a str>,
    age_seconds: f64,
    peer: Option<SocketAddr>,
}

struct HoldRow {
    name: String,
    age_seconds: f64,
}

/// Lists the oldest first. Only a trusted caller sees the addresses of clients.
pub(super) fn page(
    request: &Request,
    token: Option<&Secret>,
    app: &Frontend,
    life: &Lifecycle,
) -> Result<Response> {
    let is_trusted = caller::is_trusted(request, token);
    if token.is_some() && !is_trusted {
        let message =
            "/requests takes a call from another host only with LAMEDUCK_TOKEN as a bearer token";
        let error = Error::new(StatusCode::UNAUTHORIZED, message);
        return Err(error.with_header(WWW_AUTHENTICATE, "Bearer"));
    }
    let wants_json = match request.optional_query::<String>("format")?.as_deref() {
        None => request.header(ACCEPT).is_some_and(|types| types.contains("application/json")),
        Some("json") => true,
        Some("text") => false,
        Some(_) => {
            return Err(Error::new(StatusCode::BAD_REQUEST, "`format` must be text or json"));
        }
    };
    let (mut summaries, mut holds) = (app.summaries(), life.holds_with_start());
    summaries.sort_by_key(|summary| summary.since);
    holds.sort_by_key(|(_, since)| *since);

    let now = Instant::now();
    let age = |since| now.saturating_duration_since(since).as_secs_f64();
    let rows = summaries.iter().filter_map(|summary| {
        Some(Row {
            state: state(summary.kind)?,
            method: summary.method.as_ref().map(Method::as_str),
            route: app.pattern(summary),
            age_seconds: age(summary.since),
            peer: summary.peer.filter(|_| is_trusted),
        })
    });
    let holds = holds.into_iter().map(|(name, since)| HoldRow { name, age_seconds: age(since) });
    let response = match wants_json {
        true => Response::text(json(rows, holds)).with_header(CONTENT_TYPE, "application/json")?,
        false => Response::text(table(rows, holds)),
    };
    response.with_header(CACHE_CONTROL, "no-store")
}

fn state(kind: WorkKind) -> Option<&'static str> {
    match kind {
        WorkKind::Running => Some("running"),
        WorkKind::Queued => Some("queued"),
        WorkKind::Receiving => Some("receiving"),
        WorkKind::Sending => Some("sending"),
        WorkKind::EndlessStream => Some("streaming"),
        WorkKind::Idle => None,
    }
}

fn table<'a>(rows: impl Iterator<Item = Row<'a>>, holds: impl Iterator<Item = HoldRow>) -> String {
    let mut text = format!("{:<9} {:>9}  {:<21}  REQUEST\n", "STATE", "AGE", "PEER");
    for Row { state, method, route, age_seconds, peer } in rows {
        let peer = peer.map_or_else(|| "-".into(), |peer| peer.to_string());
        let (method, route) = (method.unwrap_or("-"), route.unwrap_or("-").escape_debug());
        let _ = writeln!(text, "{state:<9} {age_seconds:>8.3}s  {peer:<21}  {method} {route}");
    }
    for HoldRow { name, age_seconds } in holds {
        let _ = writeln!(
            text,
            "{:<9} {age_seconds:>8.3}s  {:<21}  {}",
            "held",
            "-",
            name.escape_debug()
        );
    }
    text
}

/// The default build has no room for a JSON library, and this page has one fixed shape.
fn json<'a>(rows: impl Iterator<Item = Row<'a>>, holds: impl Iterator<Item = HoldRow>) -> String {
    let rows = rows.map(|row| {
        format!(
            r#"{{"state":"{}","method":{},"route":{},"age_seconds":{:.3},"peer":{}}}"#,
            row.state,
            json_string(row.method),
            json_string(row.route),
            row.age_seconds,
            json_string(row.peer.map(|peer| peer.to_string()).as_deref()),
        )
    });
    let holds = holds.map(|hold| {
        format!(
            r#"{{"name":{},"age_seconds":{:.3}}}"#,
            json_string(Some(&hold.name)),
            hold.age_seconds
        )
    });
    let (rows, holds) = (Vec::from_iter(rows).join(","), Vec::from_iter(holds).join(","));
    format!("{{\"requests\":[{rows}],\"holds\":[{holds}]}}\n")
}

/// RFC 8259 §7.
fn json_string(text: Option<&str>) -> String {
    let Some(text) = text else { return "null".into() };
    let escape = |character| match character {
        '"' | '\\' | '\0'..='\x1f' => format!("\\u{:04x}", u32::from(character)),
        _ => character.to_string(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escape)))
}
