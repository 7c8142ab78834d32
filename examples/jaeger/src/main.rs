//! A service that sends the traces of its requests and of its drain to Jaeger. With `UPSTREAM` it is
//! a gateway too, and its span for a GoAway joins the trace of the provider that left.

mod telemetry;
mod zipkin;

use std::env;
use std::error::Error;
use std::net::SocketAddr;

use lameduck::fleet::{Balancer, GoAway, Source};
use lameduck::{Config, Lifecycle, Report, Request, Response, Router, Server, http, trace};
use telemetry::TraceContext;

fn main() -> Result<Report, Box<dyn Error>> {
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("info"));
    let tracer = telemetry::install()?;
    let config = Config::from_env()?;
    let life = Lifecycle::new(&config);
    life.traceparent_from(telemetry::traceparent);
    life.drain_on_signals()?;
    let server = Server::bind(&config, &life)?;

    life.on_stop("goodbye", |_| {
        log::info!("this is where pools and brokers close");
        Ok(())
    });
    let mut app = Router::new()
        .post("/", |req| Ok(Response::bytes(req.bytes()?.to_vec())))
        .get("/stock/{item}", |_| Ok(Response::text("in stock")))
        .with(|route| route.wrap(trace::requests_with(TraceContext)));
    if let Some(upstream) = setting("UPSTREAM") {
        let advice = format!("UPSTREAM={upstream:?} is not an address; write 127.0.0.1:8081");
        let upstream = upstream.parse().map_err(|_| advice)?;
        app = app.nest("/", relay(upstream, server.local_addr().port())?);
    }
    server.serve(app)?;

    let report = life.wait();
    // Not in an `on_stop` hook: that hook's own span and the root are still open then.
    if let Err(error) = tracer.shutdown_with_timeout(zipkin::TIMEOUT) {
        log::warn!("the last spans may be lost: {error}");
    }
    Ok(report)
}

/// Routes that call `upstream`, which will then send its GoAway to `own_port`.
fn relay(upstream: SocketAddr, own_port: u16) -> std::io::Result<Router> {
    let goaway = GoAway::new(own_port)?;
    let balancer = Balancer::builder(Source::fixed([upstream])).goaway(&goaway).start()?;
    let routes = Router::new()
        .post("/goaway", move |req| goaway.receive(req))
        .with(|route| route.wrap(telemetry::join_trace))
        .post("/relay", |req| call(req, &http::Request::post("/").body(req.bytes()?)?))
        .get("/shop/{item}", |req| {
            let path = req.path().replacen("/shop/", "/stock/", 1);
            call(req, &http::Request::get(path).body(&[][..])?)
        })
        .with(|route| route.wrap(trace::requests_with(TraceContext)));
    Ok(routes.state(balancer))
}

/// The balancer passes the request's trace on by itself.
fn call(req: &Request, call: &http::Request<&[u8]>) -> lameduck::Result<Response> {
    let answer = req.state::<Balancer>()?.send(call)?;
    let status = answer.status();
    Ok(Response::reader(answer.into_body()).with_status(status))
}

/// Empty means unset, as it does for the `LAMEDUCK_*` settings.
fn setting(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
