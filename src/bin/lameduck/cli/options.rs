//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, ValueEnum, value_parser};
use fundu::{CustomDurationParser, SYSTEMD_TIME_UNITS};
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::uri::PathAndQuery;
use http::{HeaderName, HeaderValue, Method, Uri};

const EXAMPLES: &str = "\
Examples:
  lameduck drill -- target/release/shop
  lameduck drill --tune -- sh -c 'exec gunicorn app:app --bind 127.0.0.1:$PORT'
  lameduck drill --url http://10.96.0.12/ --during ./deploy.sh

Exit status: 0 if no request failed, 1 if some did, 2 if the drill could not run or could not
reach its rate.";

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

    /// What happens to the replicas; separate several with commas [default: all]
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

    /// The method [default: GET, or POST with --body]
    #[arg(long, help_heading = "Load", value_parser = method)]
    method: Option<Method>,

    /// The path and query [default: /, or that of --url]
    #[arg(long, help_heading = "Load", value_parser = path)]
    path: Option<PathAndQuery>,

    /// A header; may be repeated
    #[arg(long = "header", short = 'H', help_heading = "Load", value_name = "NAME: VALUE")]
    #[arg(value_parser = header)]
    pub headers: Vec<(HeaderName, HeaderValue)>,

    /// The body
    #[arg(long, help_heading = "Load", value_name = "TEXT")]
    pub body: Option<String>,

    /// How long a request may take
    #[arg(long, help_heading = "Load", default_value = "10s", value_parser = positive_duration)]
    pub timeout: Duration,

    /// How many replicas serve at the start
    #[arg(long, help_heading = "Platform", default_value_t = 3)]
    #[arg(value_parser = value_parser!(u8).range(1..))]
    pub replicas: u8,

    /// How late the load balancer learns that a replica was removed
    #[arg(long, help_heading = "Platform", default_value = "2s", value_parser = duration)]
    pub lag: Duration,

    /// The time from a replica's removal to SIGKILL
    #[arg(long, help_heading = "Platform", default_value = "30s", value_parser = duration)]
    pub grace: Duration,

    /// The readiness route. A replica without it is ready once it answers
    #[arg(long, help_heading = "Platform", value_name = "PATH", default_value = "/readyz")]
    #[arg(value_parser = path)]
    pub ready_path: PathAndQuery,

    /// How long a replica may take to become ready
    #[arg(long, help_heading = "Platform", value_name = "TIMEOUT", default_value = "30s")]
    #[arg(value_parser = positive_duration)]
    pub ready_timeout: Duration,

    /// A shell command to run before SIGTERM, with the replica's variables
    #[arg(long, help_heading = "Platform", value_name = "COMMAND")]
    #[arg(value_parser = script)]
    pub pre_stop: Option<String>,

    /// A shell command to run after each scenario, which fails if accepted work was lost
    #[arg(long, help_heading = "Platform", value_name = "COMMAND")]
    #[arg(value_parser = script)]
    pub verify: Option<String>,

    /// Load this http:// address, and start no replicas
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

const LOCAL_ONLY: [&str; 8] = [
    "command",
    "scenarios",
    "tune",
    "replicas",
    "grace",
    "ready_path",
    "ready_timeout",
    "pre_stop",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    /// Replace each replica, once its successor is ready
    Rolling,
    /// Remove all replicas but one, at once
    ScaleDown,
    /// Remove half of the replicas, and only then start their successors
    NodeDrain,
    /// SIGKILL one replica. Reports the loss; only --verify can fail it
    Evict,
}

impl Scenario {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rolling => "rolling",
            Self::ScaleDown => "scale-down",
            Self::NodeDrain => "node-drain",
            Self::Evict => "evict",
        }
    }
}

impl Options {
    pub fn scenarios(&self) -> &[Scenario] {
        match self.scenarios.as_slice() {
            [] if self.tune => &[Scenario::Rolling],
            [] => Scenario::value_variants(),
            chosen => chosen,
        }
    }

    pub fn method(&self) -> Method {
        match (&self.method, &self.body) {
            (Some(method), _) => method.clone(),
            (None, Some(_)) => Method::POST,
            (None, None) => Method::GET,
        }
    }

    pub fn path(&self) -> String {
        let of_url = self.url.as_ref().and_then(Uri::path_and_query);
        let path = self.path.as_ref().or(of_url);
        path.map_or("/".into(), ToString::to_string)
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    const DAY: Duration = Duration::from_secs(24 * 60 * 60);
    CustomDurationParser::builder()
        .time_units(&SYSTEMD_TIME_UNITS)
        .allow_time_unit_delimiter()
        .parse_multiple(None)
        .build()
        .parse(&text.trim().to_lowercase())
        .ok()
        .and_then(|parsed| Duration::try_from(parsed).ok())
        .filter(|parsed| *parsed <= DAY)
        .ok_or("write a duration of at most a day, such as 2s or 500ms")
}

fn positive_duration(text: &str) -> Result<Duration, &'static str> {
    match duration(text)? {
        Duration::ZERO => Err("write a duration above zero, such as 10s"),
        positive => Ok(positive),
    }
}

/// An unset variable in `--verify "$CHECK"` must not pass for a check that succeeded.
fn script(text: &str) -> Result<String, &'static str> {
    (!text.trim().is_empty()).then(|| text.into()).ok_or("write a shell command")
}

fn method(text: &str) -> Result<Method, &'static str> {
    let name = text.trim().to_uppercase();
    name.parse().or(Err("write a method, such as POST"))
}

fn path(text: &str) -> Result<PathAndQuery, &'static str> {
    let path = text.parse().ok().filter(|_| text.starts_with('/'));
    path.ok_or("write a percent-encoded path that starts with /, such as /search?q=a%20b")
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let (name, value) = text
        .split_once(':')
        .and_then(|(name, value)| name.trim().parse().ok().zip(value.trim().parse().ok()))
        .ok_or("write one header, such as 'Content-Type: application/json'")?;
    if [CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name) {
        return Err("the drill frames its own requests; leave this header out");
    }
    Ok((name, value))
}

fn url(text: &str) -> Result<Uri, &'static str> {
    let url: Uri = text.trim().parse().unwrap_or_default();
    let (Some("http"), Some(authority)) = (url.scheme_str(), url.authority()) else {
        return Err("write a plain HTTP address, such as http://10.96.0.12:8080/");
    };
    if authority.as_str().contains('@') {
        return Err("pass credentials with --header 'Authorization: …'");
    }
    if authority.port().is_none() && authority.as_str() != authority.host() {
        return Err("write a port from 1 to 65535");
    }
    Ok(url)
}
