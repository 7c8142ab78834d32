//! The options, and their defaults.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser, value_parser};
use http::uri::PathAndQuery;
use http::{HeaderName, HeaderValue, Method, Uri};

use super::choices::{Protocol, Scenario};
use super::values::{
    NamedSignal, duration, header, method, path, positive_duration, positive_wait, round_trip,
    script, signal, statuses, url, wait,
};

/// With `--health-interval`, this many failed checks in a row take a replica out of routing.
pub const FAILED_CHECKS: u32 = 2;

const DEFAULT_LAG: Duration = Duration::from_secs(2);

const EXAMPLES: &str = "\
Examples:
  lameduck drill -- target/release/shop
  lameduck drill --tune -- sh -c 'exec gunicorn app:app --bind 127.0.0.1:$PORT'
  lameduck drill --scenario socket-restart -- target/release/shop
  lameduck drill --url http://10.96.0.12/ --during ./deploy.sh

Exit status: 0 if no request failed, 1 if some did, 2 if the drill could not run or could not
keep up.";

/// Tools for servers that must lose no request when they are deployed.
#[derive(Debug, Parser)]
#[command(version)]
pub enum Cli {
    /// Deploy any HTTP server under load, and count the requests that it loses
    #[command(after_help = EXAMPLES)]
    Drill(Options),
}

#[derive(Debug, Clone, Args)]
pub struct Options {
    /// The server. Each replica is given PORT, LAMEDUCK_ADDR and LAMEDUCK_ADMIN_ADDR
    #[arg(last = true, required_unless_present_any = ["url", "during"])]
    pub command: Vec<String>,

    /// What happens to the replicas; separate several with commas [default: the first four]
    #[arg(long = "scenario", value_name = "NAME", value_delimiter = ',', ignore_case = true)]
    pub scenarios: Vec<Scenario>,

    /// Find the shortest delay before shutdown with which no request fails
    #[arg(long, conflicts_with = "pre_stop")]
    pub tune: bool,

    /// Print one JSON object in place of the text
    #[arg(long)]
    pub json: bool,

    /// Write an HTML page that charts each replica
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,

    /// Requests a second: half on new connections, half on kept-alive ones
    #[arg(long, help_heading = "Load", default_value_t = 200)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub rate: u32,

    /// How many kept-alive connections there are [default: a tenth of --rate, and 64 at most]
    #[arg(long, help_heading = "Load", value_name = "COUNT")]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    connections: Option<u16>,

    /// Delay the load by half of this each way, so that a request can cross a close
    #[arg(long, help_heading = "Load", value_name = "DURATION", value_parser = round_trip)]
    pub round_trip: Option<Duration>,

    /// Send short bursts at --rate, with random gaps of up to this long between them
    #[arg(long, help_heading = "Load", value_name = "DURATION", value_parser = positive_wait)]
    pub gaps: Option<Duration>,

    /// The protocol [default: http1, or websocket for a ws:// address]
    #[arg(long, help_heading = "Load", ignore_case = true)]
    protocol: Option<Protocol>,

    /// Use TLS, and trust the certificates in this PEM file
    #[arg(long, help_heading = "Load", value_name = "FILE")]
    pub cacert: Option<PathBuf>,

    /// The statuses that pass, such as 200,201 or 2xx [default: any below 400]
    #[arg(long, help_heading = "Load", value_name = "STATUS", value_delimiter = ',')]
    #[arg(value_parser = statuses)]
    pub expect_status: Vec<RangeInclusive<u16>>,

    /// Text that each body must contain, such as the last words of a finite stream
    #[arg(long, help_heading = "Load", value_name = "TEXT")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub expect_body: Option<String>,

    /// The method [default: GET, or POST with --body]
    #[arg(long, short = 'X', help_heading = "Load", value_parser = method)]
    method: Option<Method>,

    /// The path and query [default: /, or that of --url]
    #[arg(long, help_heading = "Load", value_parser = path)]
    path: Option<PathAndQuery>,

    /// A header; may be repeated
    #[arg(long = "header", short = 'H', help_heading = "Load", value_name = "NAME: VALUE")]
    #[arg(value_parser = header)]
    pub headers: Vec<(HeaderName, HeaderValue)>,

    /// The body, or the WebSocket message
    #[arg(long, help_heading = "Load", value_name = "TEXT")]
    pub body: Option<String>,

    /// How long a request may take
    #[arg(long, help_heading = "Load", default_value = "10s", value_parser = positive_duration)]
    pub timeout: Duration,

    /// How many replicas serve at the start
    #[arg(long, help_heading = "Platform", default_value_t = 3)]
    #[arg(value_parser = value_parser!(u8).range(1..))]
    pub replicas: u8,

    /// How late the load balancer learns that a replica was removed [default: 2s, or 0 with
    /// --health-interval]
    #[arg(long, help_heading = "Platform", value_parser = wait)]
    lag: Option<Duration>,

    /// Check readiness this often, and let the load balancer learn of a removal only from two
    /// failed checks
    #[arg(long, help_heading = "Platform", value_name = "DURATION", value_parser = positive_wait)]
    pub health_interval: Option<Duration>,

    /// The signal that stops a replica
    #[arg(long, help_heading = "Platform", value_name = "SIGNAL", default_value = "SIGTERM")]
    #[arg(value_parser = signal)]
    pub stop_signal: NamedSignal,

    /// The signal of the reload scenario
    #[arg(long, help_heading = "Platform", value_name = "SIGNAL", default_value = "SIGHUP")]
    #[arg(value_parser = signal)]
    pub reload_signal: NamedSignal,

    /// The time from a replica's removal to SIGKILL
    #[arg(long, help_heading = "Platform", default_value = "30s", value_parser = duration)]
    pub grace: Duration,

    /// The readiness route. A replica without it is ready once it answers [default: /readyz]
    #[arg(long, help_heading = "Platform", value_name = "PATH", value_parser = path)]
    pub ready_path: Option<PathAndQuery>,

    /// How long a replica may take to become ready
    #[arg(long, help_heading = "Platform", value_name = "TIMEOUT", default_value = "30s")]
    #[arg(value_parser = positive_duration)]
    pub ready_timeout: Duration,

    /// A shell command to run before the stop signal, with the replica's variables
    #[arg(long, help_heading = "Platform", value_name = "COMMAND")]
    #[arg(value_parser = script)]
    pub pre_stop: Option<String>,

    /// A shell command to run after each scenario, which fails if accepted work was lost
    #[arg(long, help_heading = "Platform", value_name = "COMMAND")]
    #[arg(value_parser = script)]
    pub verify: Option<String>,

    /// Load this address, and start no replicas
    #[arg(long, help_heading = "A real deployment", value_parser = url, requires = "during")]
    #[arg(conflicts_with_all = LOCAL_ONLY)]
    pub url: Option<Uri>,

    /// A shell command that deploys; the load goes on until --lag after it ends
    #[arg(long, help_heading = "A real deployment", value_name = "COMMAND", requires = "url")]
    #[arg(conflicts_with_all = LOCAL_ONLY)]
    #[arg(value_parser = script)]
    pub during: Option<String>,

    /// More variables for the replicas, in a trial of `--tune`.
    #[arg(skip)]
    pub settings: Vec<(&'static str, String)>,
}

const LOCAL_ONLY: [&str; 11] = [
    "command",
    "scenarios",
    "tune",
    "replicas",
    "grace",
    "ready_path",
    "ready_timeout",
    "pre_stop",
    "health_interval",
    "stop_signal",
    "reload_signal",
];

impl Options {
    pub fn scenarios(&self) -> &[Scenario] {
        match self.scenarios.as_slice() {
            [] if self.tune => &[Scenario::Rolling],
            [] => &Scenario::DEFAULTS,
            chosen => chosen,
        }
    }

    /// By default there are enough to reach every replica, and few enough that all stay in use.
    pub fn connections(&self) -> usize {
        let default = (self.rate as usize / 10).min(64).max(self.replicas.max(2).into());
        self.connections.map_or(default, usize::from)
    }

    pub fn method(&self) -> Method {
        match (&self.method, &self.body) {
            (Some(method), _) => method.clone(),
            (None, Some(_)) if self.protocol() != Protocol::Websocket => Method::POST,
            (None, _) => Method::GET,
        }
    }

    pub fn path(&self) -> String {
        let of_url = self.url.as_ref().and_then(Uri::path_and_query);
        let path = self.path.as_ref().or(of_url);
        path.map_or("/".into(), ToString::to_string)
    }

    pub fn ready_path(&self) -> &str {
        self.ready_path.as_ref().map_or("/readyz", PathAndQuery::as_str)
    }

    pub fn protocol(&self) -> Protocol {
        self.protocol.unwrap_or(match self.scheme() {
            Some("ws" | "wss") => Protocol::Websocket,
            _ => Protocol::Http1,
        })
    }

    pub fn uses_tls(&self) -> bool {
        self.cacert.is_some() || matches!(self.scheme(), Some("https" | "wss"))
    }

    pub fn lag(&self) -> Duration {
        self.lag.unwrap_or(match self.health_interval {
            Some(_) => Duration::ZERO,
            None => DEFAULT_LAG,
        })
    }

    /// The longest that the load balancer sends to a replica which fails readiness when removed.
    pub fn routing_delay(&self) -> Duration {
        self.health_interval.unwrap_or_default() * FAILED_CHECKS + self.lag()
    }

    /// Whether a response with this status is a success.
    pub fn accepts(&self, status: u16) -> bool {
        match self.expect_status.as_slice() {
            [] => status < 400,
            expected => expected.iter().any(|range| range.contains(&status)),
        }
    }

    /// Refuses combinations in which an option would have no effect.
    pub fn check(&self) -> Result<(), String> {
        let cannot_be_tuned =
            |scenario: &&Scenario| **scenario == Scenario::Evict || scenario.is_on_one_host();
        if let Some(scenario) = self.scenarios().iter().find(cannot_be_tuned).filter(|_| self.tune)
        {
            let name = scenario.name();
            return Err(format!(
                "no delay helps in {name}; leave {name} out of --scenario to --tune"
            ));
        }
        // A request on a new connection needs one for the handshake, and one for itself.
        if self.round_trip.is_some_and(|round_trip| 2 * round_trip >= self.timeout) {
            return Err(
                "no request could be answered within --timeout; shorten --round-trip".into()
            );
        }
        if self.cacert.is_some() && matches!(self.scheme(), Some("http" | "ws")) {
            return Err("--cacert needs TLS; write https:// or wss:// in --url".into());
        }
        if self.protocol().is_stream() && !self.expect_status.is_empty() {
            return Err("a stream has only one good status; leave --expect-status out".into());
        }
        let has_no_body = self.protocol() == Protocol::Websocket || self.method() == Method::HEAD;
        if has_no_body && self.expect_body.is_some() {
            return Err("HEAD and a WebSocket get no body; leave --expect-body out".into());
        }
        if self.protocol() == Protocol::Websocket && self.method() != Method::GET {
            return Err("a WebSocket is opened with GET; leave --method out".into());
        }
        Ok(())
    }

    fn scheme(&self) -> Option<&str> {
        self.url.as_ref()?.scheme_str()
    }
}
