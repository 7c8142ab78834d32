//! What an app can count on: routes, input, streams, embedding, and the tools to test it.

mod bodies;
mod embedding;
mod error_format;
mod errors;
mod handlers;
mod input;
#[cfg(feature = "json")]
mod json;
mod listeners;
mod logging;
#[cfg(target_os = "linux")]
mod process;
mod proxies;
mod queues;
mod routing;
mod streaming;
mod testing;

use std::net::SocketAddr;

use lameduck::{Request, Response, Result, Router};
use support::{App, Client, Reply};

fn serve(routes: Router) -> App {
    App::start(support::config(), routes)
}

/// A handler that answers with `text`.
fn says(text: &'static str) -> impl Fn(&mut Request) -> Result<Response> + Send + Sync {
    move |_| Ok(Response::text(text))
}

/// Sends one request, such as `"PUT /x"`, on a connection of its own.
#[track_caller]
fn send(addr: SocketAddr, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Reply {
    let (body, mut client) = (body.as_ref(), Client::connect(addr));
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let length = body.len();
    let head =
        format!("{line} HTTP/1.1\r\nHost: test\r\n{headers}Content-Length: {length}\r\n\r\n");
    client.send(head).unwrap().send(body).unwrap().reply().unwrap()
}

#[track_caller]
fn assert_refused(reply: &Reply, status: u16, naming: &str) {
    assert_eq!(reply.status, status, "{}", reply.text());
    assert!(reply.text().contains(naming), "{:?} does not name {naming:?}", reply.text());
}
