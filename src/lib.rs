//! A small synchronous HTTP/1.1 server that loses no request when it is deployed.
//!
//! ```no_run
//! use lameduck::{Report, Response, Router};
//!
//! fn main() -> lameduck::Result<Report> {
//!     let app = Router::new().get("/hello/{name}", |req| {
//!         Ok(Response::text(format!("Hello, {}!", req.param::<String>("name")?)))
//!     });
//!     Ok(lameduck::run(app)?)
//! }
//! ```
//!
//! That program answers `/livez`, `/readyz` and `/startupz`. On SIGTERM it fails readiness, serves
//! until routers have stopped sending to it, finishes what is under way, and exits.
//!
//! - [`Router`], [`Request`], [`Response`] and [`Error`] are what an app is made of.
//! - [`Server`], [`Lifecycle`] and [`Config`] are for warm-up, clean-up and embedding.
//! - [`testing`] calls handlers and steps through a drain.
//!
//! The library logs through [`log`], and installs no logger.
//!
//! | Feature | Adds |
//! |---|---|
//! | `json` | `Request::json` and `Response::json` |
//! | `fleet` | Registries, GoAway and the consumer's balancer, in `fleet` |
//! | `metrics` | `/metrics` on the admin listener, and an app's own series, in `metrics` |
//! | `tracing` | A trace of each drain, and a span for each request, in `trace` |
//! | `web` | Forms, uploads, cookies, static files, compression and CORS, in `web` |
//! | `tls` | HTTPS on the app's listener, and client certificates |
//! | `websocket` | WebSockets, in `websocket` |
//! | `http2` | HTTP/2, through ALPN or by prior knowledge |
//! | `cli` | The program `lameduck drill` |

#[cfg(not(unix))]
compile_error!("lameduck runs on Linux and other Unix systems");

mod config;
#[cfg(feature = "fleet")]
pub mod fleet;
mod host;
mod lifecycle;
mod logging;
mod message;
#[cfg(feature = "metrics")]
pub mod metrics;
mod net;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod properties;
mod proto;
mod router;
mod run;
mod runtime;
mod server;
mod sync;
pub mod testing;
#[cfg(feature = "tracing")]
pub mod trace;
#[cfg(feature = "web")]
pub mod web;
#[cfg(feature = "websocket")]
pub mod websocket;

/// The `Bytes` of the `bytes` crate, for [`Response::shared`].
#[doc(no_inline)]
pub use bytes::Bytes;
pub use config::{Config, Platform, Probe, ReloadSignal};
/// The `http` crate, whose methods, statuses, URIs and headers this one uses.
#[doc(no_inline)]
pub use http;
pub use lifecycle::{Gate, Hold, Lifecycle, Report, State, Watchdog};
pub use message::{Ending, Error, EventSender, Request, Response, Result, WrappedError};
pub use router::{Next, Router, access_log};
pub use run::run;
pub use server::Server;

/// The extensions of this build, for a server that listens at `local_addr`. That is `None` for a
/// listener with no IP address.
#[cfg_attr(not(feature = "fleet"), expect(unused_variables))]
fn extensions(
    config: &Config,
    local_addr: Option<std::net::SocketAddr>,
) -> std::io::Result<Vec<Box<dyn server::Extension>>> {
    Ok(vec![
        #[cfg(feature = "fleet")]
        Box::new(fleet::Provider::new(config, local_addr)?),
    ])
}

#[cfg(all(doctest, feature = "fleet"))]
#[doc = include_str!("../docs/fleet.md")]
mod fleet_manual {}

#[cfg(all(doctest, feature = "json", feature = "web"))]
#[doc = include_str!("../docs/guide.md")]
mod guide {}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/probes.md")]
#[doc = include_str!("../docs/settings.md")]
#[doc = include_str!("../docs/shutdown.md")]
mod manual {}

#[cfg(all(doctest, feature = "metrics"))]
#[doc = include_str!("../docs/observability.md")]
mod observability_manual {}
