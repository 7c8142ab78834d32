//! A small synchronous HTTP server framework, built to lose no request during a deploy. Handlers are
//! plain functions that may block, and there is no async runtime.
//!
//! ```no_run
//! use lameduck::{Report, Response, Router};
//!
//! fn main() -> lameduck::Result<Report> {
//!     let app = Router::new().get("/hello/{name}", |req| {
//!         let name: String = req.param("name")?;
//!         Ok(Response::text(format!("Hello, {name}!")))
//!     });
//!     Ok(lameduck::run(app)?)
//! }
//! ```
//!
//! That program also answers the health probes `/livez`, `/readyz` and `/startupz`. On SIGTERM it
//! *drains*: it fails readiness, serves until load balancers have stopped sending to it, finishes its
//! requests, and exits.
//!
//! - An app is made of [`Router`], [`Request`], [`Response`] and [`Error`], and [`run`] serves it.
//! - [`Server`], [`Lifecycle`] and [`Config`] replace `run` when you need start-up work, background
//!   work or clean-up.
//! - [`Lifecycle::queue`] and [`BlockingListener`] bring a program's own threads and protocols into
//!   the drain.
//! - [`testing`] calls handlers without a socket, and steps through a drain.
//!
//! This is the API reference. The manual is in the crate's `docs` folder, and begins with
//! `guide.md`.
//!
//! The library logs through [`log`], and installs no logger. [`Logger`] is one that you can install.
//!
//! | Feature | Adds |
//! |---|---|
//! | `json` | `Request::json`, `Response::json` and `Router::problem_json` |
//! | `web` | Forms, uploads, cookies, static files, compression and CORS, in the module `web` |
//! | `websocket` | WebSockets, in the module `websocket` |
//! | `tls` | HTTPS on the app's listener, and client certificates |
//! | `http2` | HTTP/2, through ALPN or by prior knowledge |
//! | `metrics` | `/metrics` on the admin listener, and your own series in the module `metrics` |
//! | `tracing` | A trace of each drain, and a span for each request from the module `trace` |
//! | `fleet` | Registries, GoAway and a client-side load balancer, in the module `fleet` |
//! | `cli` | The program `lameduck drill` |

// The seams have parts that only a feature uses. It is the build with all of them that finds dead code.
#![cfg_attr(
    not(all(
        feature = "fleet",
        feature = "http2",
        feature = "metrics",
        feature = "tls",
        feature = "tracing",
        feature = "web",
        feature = "websocket"
    )),
    allow(dead_code, unused_assignments, unused_imports, unused_mut, unused_variables)
)]

#[cfg(not(unix))]
compile_error!("lameduck runs on Linux and other Unix systems");

mod app;
mod blocking;
mod config;
mod connection;
#[cfg(feature = "fleet")]
pub mod fleet;
mod http1;
#[cfg(feature = "http2")]
mod http2;
#[cfg(feature = "json")]
mod json;
mod lifecycle;
mod logging;
#[cfg(feature = "metrics")]
pub mod metrics;
mod os;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod properties;
mod run;
mod runtime;
mod server;
#[cfg(any(test, fuzzing))]
mod simulation;
mod sync;
pub mod testing;
#[cfg(feature = "tls")]
mod tls;
#[cfg(feature = "tracing")]
pub mod trace;
#[cfg(feature = "web")]
pub mod web;
#[cfg(feature = "websocket")]
pub mod websocket;

pub use app::{
    Ending, Error, EventSender, Next, Problem, Request, Response, Result, Router, WrappedError,
    access_log,
};
pub use blocking::{BlockingListener, BlockingStream};
/// The `Bytes` of the `bytes` crate, for [`Response::shared`].
#[doc(no_inline)]
pub use bytes::Bytes;
pub use config::{Config, Platform, Probe, ReloadSignal};
/// The `http` crate, whose methods, statuses, URIs and headers this one uses.
#[doc(no_inline)]
pub use http;
pub use lifecycle::{Gate, Hold, Lifecycle, QueueReceiver, QueueSender, Report, State, Watchdog};
pub use logging::Logger;
pub use run::run;
pub use server::Server;

/// Each feature, and whether this build has it. The crate's own tests build its examples to match.
#[doc(hidden)]
pub const FEATURES: &[(&str, bool)] = &[
    ("cli", cfg!(feature = "cli")),
    ("fleet", cfg!(feature = "fleet")),
    ("http2", cfg!(feature = "http2")),
    ("json", cfg!(feature = "json")),
    ("metrics", cfg!(feature = "metrics")),
    ("tls", cfg!(feature = "tls")),
    ("tracing", cfg!(feature = "tracing")),
    ("web", cfg!(feature = "web")),
    ("websocket", cfg!(feature = "websocket")),
];

/// Removes the `Content-Encoding` of a request's body.
#[cfg(feature = "web")]
const DECODE_BODY: app::DecodeBody = web::decode_body;
#[cfg(not(feature = "web"))]
const DECODE_BODY: app::DecodeBody = app::refuse_coding;

/// What the features of this build add to a server that listens at `local_addr`. That is `None` for
/// a listener with no IP address.
fn features(
    config: &Config,
    life: &Lifecycle,
    local_addr: Option<std::net::SocketAddr>,
    has_admin_listener: bool,
) -> std::io::Result<server::Features> {
    let mut features = server::Features::default();
    let mut certificate_expiry: Option<Box<dyn Fn() -> std::time::SystemTime + Send + Sync>> = None;
    #[cfg(feature = "fleet")]
    features.extensions.push(std::sync::Arc::new(fleet::Provider::new(config, local_addr)?));
    #[cfg(feature = "http2")]
    http2::attach(&mut features);
    #[cfg(feature = "tls")]
    if let Some(tls) = tls::attach(config, &mut features)? {
        certificate_expiry = Some(Box::new(move || tls.expires()));
    }
    // Without an admin listener nobody could read the counts, so none are kept.
    #[cfg(feature = "metrics")]
    if has_admin_listener {
        metrics::attach(config, life, certificate_expiry, &mut features);
    }
    Ok(features)
}

/// The observers of this build, for a new lifecycle.
fn observers() -> Vec<Box<dyn lifecycle::Observer>> {
    vec![
        Box::new(os::HostObserver::default()),
        #[cfg(feature = "metrics")]
        Box::new(metrics::LifecycleSeries::new()),
        #[cfg(feature = "tracing")]
        Box::new(trace::DrainTrace::default()),
    ]
}

/// The manual's code is compiled and run with the doctests, each page with the features that it needs.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}

    #[cfg(feature = "json")]
    #[doc = include_str!("../docs/guide.md")]
    mod guide {}

    #[cfg(feature = "web")]
    #[doc = include_str!("../docs/web.md")]
    mod web {}

    #[cfg(feature = "websocket")]
    #[doc = include_str!("../docs/streams.md")]
    mod streams {}

    #[doc = include_str!("../docs/embedding.md")]
    mod embedding {}

    #[cfg(feature = "fleet")]
    #[doc = include_str!("../docs/fleet.md")]
    mod fleet {}

    #[doc = include_str!("../docs/probes.md")]
    mod probes {}

    #[cfg(feature = "metrics")]
    #[doc = include_str!("../docs/observability.md")]
    mod observability {}
}
