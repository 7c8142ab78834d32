//! Every public item of version 0.1.0, with its signature. This file is frozen: if it no longer
//! compiles, so might a user's program. A later release gets a file of its own.
//!
//! A generic function is called from one that has only the released bounds, so that a stricter
//! bound is an error.
#![allow(dead_code, reason = "these functions need only compile")]
#![allow(clippy::type_complexity, reason = "signatures are spelled out")]

use std::borrow::Cow;
use std::fmt::{Debug, Display};
use std::fs::File;
use std::hash::Hash;
use std::io::{self, Read};
use std::net::{SocketAddr, TcpListener};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::process::Termination;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lameduck::http::header::AsHeaderName;
use lameduck::http::{
    self, Extensions, HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, Version,
};
use lameduck::testing::{Client, Drain};
use lameduck::{
    Config, Error, EventSender, Gate, Hold, Lifecycle, Next, Probe, Report, Request, Response,
    Result, Router, Server, State, Watchdog,
};

/// Compiles only if each of the types meets the bounds.
macro_rules! implements {
    ($($type:ty),+ => $($bounds:tt)+) => {
        const _: fn() = || {
            fn check<T: $($bounds)+>() {}
            $(check::<$type>();)+
        };
    };
}

implements!(Config, Probe, Report, State, EventSender, Lifecycle => Clone);
implements!(Config, Probe, Report, State, EventSender => UnwindSafe + RefUnwindSafe);
implements!(
    Config, Probe, Report, State, EventSender, Lifecycle, Gate, Hold, Watchdog, Error, Request,
    Next<'static>, Router, Server, Client, Drain => Send + Sync + Unpin + Debug + 'static
);
implements!(Response => Send + Unpin + Debug + 'static);
implements!(Config, Report, Router => Default);
implements!(Probe, State => Copy + Eq);
implements!(State => Ord + Hash);
implements!(Report => Display + Termination);
implements!(Error => Display);
#[cfg(not(feature = "metrics"))]
implements!(Lifecycle, Gate, Hold, Watchdog, Drain => UnwindSafe + RefUnwindSafe);

/// An `impl Trait` shows its auto traits to the caller, so they are released too.
fn shareable<T: Send + Sync + Unpin>(value: T) -> T {
    value
}

const _: fn(Router) -> io::Result<Report> = lameduck::run;
const _: fn(&mut Request, Next<'_>) -> Result<Response> = lameduck::access_log;

// The `http` that is re-exported is version 1, which a user may also depend on directly.
const _: fn(::http::Method) -> Method = |method| method;

const _: fn(Result<u8>) -> std::result::Result<u8, Error> = |result| result;
const _: fn(Result<u8, u16>) -> std::result::Result<u8, u16> = |result| result;

const _: fn() -> io::Result<Config> = Config::from_env;
const _: fn(Config, Duration) -> Config = Config::grace;
const _: fn(Config, Duration) -> Config = Config::drain_min;
const _: fn(Config, Duration) -> Config = Config::drain_quiet;
const _: fn(Config, Duration) -> Config = Config::drain_max;
const _: fn(Config, Duration) -> Config = Config::drain_idle;
const _: fn(Config, Duration) -> Config = Config::header_timeout;
const _: fn(Config, Duration) -> Config = Config::stall_timeout;
const _: fn(Config, Duration) -> Config = Config::idle_timeout;
const _: fn(Config, Duration) -> Config = Config::pool_watchdog;
const _: fn(Config, usize) -> Config = Config::workers;
const _: fn(Config, usize) -> Config = Config::loops;
const _: fn(Config, usize) -> Config = Config::max_queued;
const _: fn(Config, usize) -> Config = Config::max_connections;
const _: fn(Config, usize) -> Config = Config::max_body;
const _: fn(Config, usize) -> Config = Config::max_buffered;

fn config<A: Into<SocketAddr>, S: Into<String>, I: IntoIterator<Item = S>>() {
    let _: fn(Config, A) -> Config = Config::addr;
    let _: fn(Config, A) -> Config = Config::admin_addr;
    let _: fn(Config, S) -> Config = Config::token;
    let _: fn(Config, Probe, I) -> Config = Config::probe_paths;
}

const _: fn(&Config) -> Lifecycle = Lifecycle::new;
const _: fn(&Lifecycle) -> State = Lifecycle::state;
const _: fn(&Lifecycle) = Lifecycle::ready;
const _: fn(&Lifecycle) = Lifecycle::drain;
const _: fn(&Lifecycle) -> Report = Lifecycle::wait;
const _: fn(&Lifecycle, Duration) -> bool = Lifecycle::sleep;
const _: fn(&Lifecycle) -> Option<Instant> = Lifecycle::deadline;
const _: fn(&Lifecycle) -> io::Result<()> = Lifecycle::drain_on_signals;
const _: fn(&Gate) = Gate::open;
const _: fn(&Watchdog) = Watchdog::beat;

fn lifecycle<S: Into<String>, D: Display, H: FnOnce(Instant) -> Result<()> + Send + 'static>() {
    let _: fn(&Lifecycle, S) -> Gate = Lifecycle::gate;
    let _: fn(&Lifecycle, S, Duration) -> Watchdog = Lifecycle::watchdog;
    let _: fn(&Lifecycle, S) -> Hold = Lifecycle::hold;
    let _: fn(&Lifecycle, S) -> Option<Hold> = Lifecycle::claim;
    let _: fn(&Lifecycle, S, H) = Lifecycle::on_drain;
    let _: fn(&Lifecycle, S, H) = Lifecycle::on_stop;
    let _: fn(&Lifecycle, S) = Lifecycle::note;
    let _: fn(&Gate, D) = Gate::shut;
}

const _: fn(&Report) -> bool = Report::is_clean;
const _: fn(&Report) -> Option<Duration> = Report::last_request;
const _: fn(&Report) -> Option<&str> = |report| shareable(Report::abandoned(report)).next();
const _: fn(&Report) -> Option<&str> = |report| shareable(Report::notes(report)).next();
const _: fn(&Report) -> Option<(&'static str, Duration)> =
    |report| shareable(Report::steps(report)).next();

fn error<S: Into<String>, E: Into<Box<dyn std::error::Error + Send + Sync>>>() {
    let _: fn(StatusCode, S) -> Error = Error::new;
    let _: fn(E) -> Error = Error::from;
}

const _: fn(&EventSender, &str) -> io::Result<()> = EventSender::send;
const _: fn(&EventSender, &str, &str) -> io::Result<()> = EventSender::send_named;
const _: fn(&EventSender, &str, &str, &str) -> io::Result<()> = EventSender::send_with_id;
const _: fn(&EventSender) -> bool = EventSender::is_open;

const _: fn(&Request) -> &Method = Request::method;
const _: fn(&Request) -> &Uri = Request::uri;
const _: fn(&Request) -> &str = Request::path;
const _: fn(&Request) -> Version = Request::version;
const _: fn(&Request) -> &HeaderMap = Request::headers;
const _: fn(&Request) -> Result<&[u8]> = Request::bytes;
const _: fn(&Request) -> Result<&str> = Request::text;
const _: fn(&Request) -> Option<&str> = Request::route;
const _: fn(&Request) -> &Extensions = Request::extensions;
const _: fn(&mut Request) -> &mut Extensions = Request::extensions_mut;
const _: fn(&Request) -> Option<SocketAddr> = Request::peer_addr;
const _: fn(&Request) -> Option<SocketAddr> = Request::local_addr;
const _: fn(&Request) -> bool = Request::client_left;
const _: fn(&Request) -> Option<Instant> = Request::deadline;
const _: fn(&mut Request) -> Box<dyn Read + '_> = |req| Box::new(shareable(Request::body(req)));

fn request<T: FromStr<Err: Display>, N: AsHeaderName, S: Send + Sync + 'static>() {
    let _: fn(&Request, &str) -> Result<T> = Request::param::<T>;
    let _: fn(&Request, &str) -> Result<T> = Request::query::<T>;
    let _: fn(&Request, &str) -> Result<Option<T>> = Request::optional_query::<T>;
    let _: fn(&Request, &str) -> Result<T> = Request::form::<T>;
    let _: fn(&Request, &str) -> Result<Option<T>> = Request::optional_form::<T>;
    let _: fn(&Request, N) -> Option<&str> = Request::header;
    let _: fn(&Request) -> Result<Arc<S>> = Request::state::<S>;
}

const _: fn(StatusCode) -> Response = Response::new;
const _: fn(File) -> Result<Response> = Response::file;
const _: fn() -> (EventSender, Response) = Response::events;
const _: fn(Response, StatusCode) -> Response = Response::with_status;
const _: fn(&Response) -> StatusCode = Response::status;
const _: fn(&Response) -> &HeaderMap = Response::headers;
const _: fn(&mut Response) -> &mut HeaderMap = Response::headers_mut;
const _: fn(&Response) -> Option<&[u8]> = Response::body;

fn response<T, B, R, N, V>()
where
    T: Into<Cow<'static, str>>,
    B: Into<Cow<'static, [u8]>>,
    R: Read + Send + 'static,
    N: TryInto<HeaderName, Error: Into<http::Error>>,
    V: TryInto<HeaderValue, Error: Into<http::Error>>,
{
    let _: fn(T) -> Response = Response::text;
    let _: fn(B) -> Response = Response::bytes;
    let _: fn(R) -> Response = Response::reader;
    let _: fn(Response, N, V) -> Result<Response> = Response::with_header;
}

const _: fn() -> Router = Router::new;
const _: fn(Router, &str, Router) -> Router = Router::nest;

fn router<'a, H, M, S>(_: Next<'a>)
where
    H: Fn(&mut Request) -> Result<Response> + Send + Sync + 'static,
    M: Fn(&mut Request, Next<'_>) -> Result<Response> + Send + Sync + 'static,
    S: Send + Sync + 'static,
{
    let _: fn(Router, &str, H) -> Router = Router::get::<H>;
    let _: fn(Router, &str, H) -> Router = Router::post::<H>;
    let _: fn(Router, &str, H) -> Router = Router::put::<H>;
    let _: fn(Router, &str, H) -> Router = Router::patch::<H>;
    let _: fn(Router, &str, H) -> Router = Router::delete::<H>;
    let _: fn(Router, Method, &str, H) -> Router = Router::route::<H>;
    let _: fn(Router, Method, &str, u64, H) -> Router = Router::upload::<H>;
    let _: fn(Router, H) -> Router = Router::fallback::<H>;
    let _: fn(Router, M) -> Router = Router::wrap::<M>;
    let _: fn(Router, S) -> Router = Router::state::<S>;
    let _: fn(Next<'a>, &mut Request) -> Response = Next::run;
}

fn next_is_covariant<'short, 'long: 'short>(next: Next<'long>) -> Next<'short> {
    next
}

const _: fn(&Config, &Lifecycle) -> io::Result<Server> = Server::bind;
const _: fn(TcpListener, &Config, &Lifecycle) -> io::Result<Server> = Server::from_listener;
const _: fn(&Server, Router) -> io::Result<()> = Server::serve;
const _: fn(&Server) -> SocketAddr = Server::local_addr;
const _: fn(&Server) -> Option<SocketAddr> = Server::admin_addr;

const _: fn(&Lifecycle) -> Drain = Drain::start;
const _: fn(&Drain) -> Vec<String> = Drain::holds;
const _: fn(Drain) -> Report = Drain::finish;
const _: fn(Drain) -> Report = Drain::cut;

fn client<B: Into<Vec<u8>>>() {
    let _: fn(Router) -> io::Result<Client> = Client::new;
    let _: fn(&Client, &str) -> http::Response<Vec<u8>> = Client::get;
    let _: fn(&Client, &str, B) -> http::Response<Vec<u8>> = Client::post;
    let _: fn(&Client, http::Request<B>) -> http::Response<Vec<u8>> = Client::send;
}

/// `State` is exhaustive, so a new variant would break a user's `match`.
const _: fn(State) = |state| match state {
    State::Starting | State::Ready | State::Draining | State::Stopped => {}
};

#[test]
fn variants_keep_their_order_and_their_numbers() {
    let states = [State::Starting, State::Ready, State::Draining, State::Stopped];
    assert!(states.is_sorted());
    assert_eq!(states.map(|state| state as u8), [0, 1, 2, 3]);
    let probes = [Probe::Liveness, Probe::Readiness, Probe::Startup];
    assert_eq!(probes.map(|probe| probe as u8), [0, 1, 2]);
}

#[cfg(feature = "json")]
fn json<T: serde::de::DeserializeOwned, S: serde::Serialize + ?Sized>() {
    let _: fn(&Request) -> Result<T> = Request::json::<T>;
    let _: fn(&S) -> Result<Response> = Response::json::<S>;
}

#[cfg(all(feature = "fleet", feature = "tracing"))]
fn tracing<F: Fn() -> Option<String> + Send + Sync + 'static>() {
    let _: fn(&Lifecycle, F) = Lifecycle::traceparent_from;
}

#[cfg(feature = "metrics")]
mod metrics {
    use lameduck::metrics::{Counter, Gauge, Histogram, Metrics};

    use super::*;

    implements!(Metrics, Counter, Gauge, Histogram => Send + Sync + Unpin + Debug + 'static);
    implements!(Counter, Gauge, Histogram => Clone + UnwindSafe + RefUnwindSafe);

    const _: fn(&Lifecycle) -> &Metrics = Lifecycle::metrics;
    const _: fn(&Metrics, &str, &str, &[(&str, &str)]) -> io::Result<Counter> = Metrics::counter;
    const _: fn(&Metrics, &str, &str, &[(&str, &str)]) -> io::Result<Gauge> = Metrics::gauge;
    const _: fn(&Metrics, &str, &str, &[(&str, &str)], &[f64]) -> io::Result<Histogram> =
        Metrics::histogram;
    const _: fn(&Counter, u64) = Counter::add;
    const _: fn(&Gauge, f64) = Gauge::set;
    const _: fn(&Gauge, f64) = Gauge::add;
    const _: fn(&Histogram, f64) = Histogram::observe;
}

#[cfg(feature = "fleet")]
mod fleet {
    use lameduck::fleet::{
        self, Balancer, BalancerBuilder, Beat, GoAway, Instance, Registry, Source,
    };

    use super::*;

    implements!(Balancer, GoAway, Beat, Instance => Send + Sync + Unpin + Clone + Debug + 'static);
    implements!(BalancerBuilder, Source => Send + Unpin + Debug + 'static);
    implements!(GoAway, Beat, Instance => UnwindSafe + RefUnwindSafe);
    implements!(Beat, Instance => Eq);
    implements!(Beat => Copy);
    implements!(Box<dyn Registry> => Send + Sync);

    const _: fn(&Lifecycle, Arc<dyn Registry>, Instance) -> io::Result<()> = fleet::register;
    const _: fn(&str) -> io::Result<Arc<dyn Registry>> = fleet::registry;

    const _: fn(Config, bool) -> Config = Config::goaway;

    fn config<S: Into<String>>() {
        let _: fn(Config, S) -> Config = Config::registry;
        let _: fn(Config, S) -> Config = Config::service;
        let _: fn(Config, S) -> Config = Config::advertise;
    }

    const _: fn(Source) -> BalancerBuilder = Balancer::builder;
    const _: fn(&Balancer) -> io::Result<SocketAddr> = Balancer::pick;
    const _: fn(&Balancer) -> &HeaderMap = Balancer::headers;
    const _: fn(&Balancer, SocketAddr, &HeaderMap) = Balancer::observe;
    const _: fn(&Balancer, SocketAddr) = Balancer::unreachable;
    const _: fn(&Balancer) -> Vec<SocketAddr> = Balancer::available;

    /// The response borrows neither the balancer nor the request.
    fn send<B: AsRef<[u8]>>(balancer: Balancer, request: http::Request<B>) -> io::Result<Response> {
        let response: io::Result<http::Response<_>> = Balancer::send::<B>(&balancer, &request);
        Ok(Response::reader(shareable(response?.into_body())))
    }

    const _: fn(BalancerBuilder, &GoAway) -> BalancerBuilder = BalancerBuilder::goaway;
    const _: fn(BalancerBuilder, bool) -> BalancerBuilder = BalancerBuilder::channels;
    const _: fn(BalancerBuilder, Duration) -> BalancerBuilder = BalancerBuilder::refresh;
    const _: fn(BalancerBuilder, Duration) -> BalancerBuilder = BalancerBuilder::isolation;
    const _: fn(BalancerBuilder, Duration) -> BalancerBuilder = BalancerBuilder::timeout;
    const _: fn(BalancerBuilder, usize) -> BalancerBuilder = BalancerBuilder::retries;
    const _: fn(BalancerBuilder) -> io::Result<Balancer> = BalancerBuilder::start;

    const _: fn(u16) -> io::Result<GoAway> = GoAway::new;
    const _: fn(&GoAway, &Request) -> Result<Response> = GoAway::receive;
    const _: fn(&Instance) -> &str = Instance::service;
    const _: fn(&Instance) -> SocketAddr = Instance::addr;

    fn constructors<S: Into<String>, I: IntoIterator<Item = SocketAddr>>() {
        let _: fn(Arc<dyn Registry>, S) -> Source = Source::registry;
        let _: fn(S, u16) -> Source = Source::dns;
        let _: fn(I) -> Source = Source::fixed;
        let _: fn(S, SocketAddr) -> Instance = Instance::new;
    }

    /// Has only the required methods, so a new required method or supertrait is an error.
    struct Outside;

    impl Registry for Outside {
        fn register(&self, _: &Instance) -> io::Result<()> {
            Ok(())
        }

        fn beat(&self, _: &Instance) -> io::Result<Beat> {
            Ok(Beat::Renewed)
        }

        fn deregister(&self, _: &Instance) -> io::Result<()> {
            Ok(())
        }

        fn list(&self, _: &str) -> io::Result<Vec<SocketAddr>> {
            Ok(Vec::new())
        }
    }

    const _: fn(&Outside) -> Duration = Registry::beat_interval;

    #[test]
    fn beats_keep_their_numbers() {
        assert_eq!([Beat::Renewed as u8, Beat::Forgotten as u8], [0, 1]);
    }
}
