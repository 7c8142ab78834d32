//! lameduck with the handlers that need a backend, which the testbed has no client for.

use std::io;

use lameduck::{Report, Response, Router};
use peers::backends::{self, JSON};
use peers::routes::HELLO;

fn main() -> io::Result<Report> {
    let app = Router::new()
        .get("/", |_| Ok(Response::text(HELLO)))
        .get("/redis", |_| Ok(Response::bytes(backends::redis().map_err(io::Error::other)?)))
        .get("/postgres", |_| {
            let json = backends::postgres().map_err(io::Error::other)?;
            Response::bytes(json).with_header("content-type", JSON)
        });
    lameduck::run(app)
}
