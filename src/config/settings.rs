//! The settings as the user gave them. `None` means that one was not set.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::address::Address;
use super::platform::Platform;
use super::proxies::TrustedProxies;
use super::signal::ReloadSignal;

/// Longer durations are cut to this, which is still safe to add to an `Instant`.
pub(super) const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// The settings of a [`Server`](crate::Server) and its [`Lifecycle`](crate::Lifecycle).
///
/// Start from [`Config::from_env`] or [`Config::default`]. Defaults are adjusted to fit the
/// values that you set. `from_env` and `Server::bind` refuse values that contradict each other.
///
/// ```
/// # use std::time::Duration;
/// let config = lameduck::Config::from_env()?.workers(16).drain_min(Duration::from_secs(10));
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) addr: Address,
    /// Whether the user chose `addr`. If not, any inherited socket can take its place.
    pub(crate) addr_was_set: bool,
    pub(crate) admin_addr: Option<Address>,
    pub(crate) socket_mode: Option<u32>,
    pub(crate) platform: Platform,
    pub(crate) platform_is_detected: bool,
    pub(crate) reload_signal: Option<ReloadSignal>,
    /// Whether this came from `from_env`. A program that makes its settings in code keeps control
    /// of its process, so only then may a server change a limit of the process.
    pub(crate) is_from_env: bool,
    pub(crate) token: Option<Secret>,
    pub(crate) probes: Vec<(String, Probe)>,
    pub(crate) trusted_proxies: TrustedProxies,
    pub(crate) tls: TlsFiles,
    pub(crate) fleet: Fleet,
    pub(super) grace: Option<Duration>,
    pub(super) drain_min: Option<Duration>,
    pub(super) drain_quiet: Option<Duration>,
    pub(super) drain_max: Option<Duration>,
    pub(super) drain_idle: Option<Duration>,
    pub(super) workers: Option<usize>,
    pub(super) loops: Option<usize>,
    pub(super) max_queued: Option<usize>,
    pub(super) queue_timeout: Duration,
    pub(super) max_connections: Option<usize>,
    pub(super) max_connection_age: Option<Duration>,
    pub(super) max_body: Option<usize>,
    pub(super) max_buffered: Option<usize>,
    pub(super) timeouts: Timeouts,
    pub(super) pool_watchdog: Option<Duration>,
}

/// One of the three questions that an orchestrator asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Probe {
    /// "Should this process be restarted?", at `/livez`.
    Liveness,
    /// "Should this instance get requests?", at `/readyz`.
    Readiness,
    /// "Has this process finished starting?", at `/startupz`.
    Startup,
}

/// How long a connection may take at each point of a request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    pub header: Duration,
    pub stall: Duration,
    pub idle: Duration,
}

/// The PEM files that the feature `tls` reads.
#[derive(Clone, Debug, Default)]
pub(crate) struct TlsFiles {
    pub cert: Option<Secret<PemSource>>,
    pub key: Option<Secret<PemSource>>,
    pub client_ca: Option<Secret<PemSource>>,
}

#[derive(Clone)]
pub(crate) enum PemSource {
    File(PathBuf),
    Memory(Vec<u8>),
}

/// The settings that the feature `fleet` acts on.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fleet {
    pub goaway: bool,
    pub registry: Option<Secret>,
    pub service: Option<Secret>,
    pub advertise: Option<Secret>,
}

/// Text that stays out of `Debug` output. Every setting that is kept unparsed is one, because a
/// credential can be put into the wrong variable.
#[derive(Clone)]
pub(crate) struct Secret<T = String>(pub T);

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<withheld>")
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            addr: Address::Port(8080),
            addr_was_set: false,
            admin_addr: None,
            socket_mode: None,
            platform: Platform::None,
            platform_is_detected: false,
            reload_signal: None,
            is_from_env: false,
            token: None,
            probes: vec![
                ("/livez".into(), Probe::Liveness),
                ("/readyz".into(), Probe::Readiness),
                ("/startupz".into(), Probe::Startup),
            ],
            trusted_proxies: TrustedProxies::default(),
            tls: TlsFiles::default(),
            fleet: Fleet::default(),
            grace: None,
            drain_min: None,
            drain_quiet: None,
            drain_max: None,
            drain_idle: None,
            workers: None,
            loops: None,
            max_queued: None,
            queue_timeout: Duration::from_secs(60),
            max_connections: None,
            max_connection_age: None,
            max_body: None,
            max_buffered: None,
            timeouts: Timeouts {
                header: Duration::from_secs(10),
                stall: Duration::from_secs(30),
                // The load balancer must close first, and Google Cloud's waits for 600 s.
                idle: Duration::from_secs(620),
            },
            pool_watchdog: None,
        }
    }
}

impl Config {
    /// `LAMEDUCK_ADDR`: where to listen. The default is port 8080 of every address, IPv4 and IPv6.
    pub fn addr(mut self, addr: impl Into<SocketAddr>) -> Self {
        self.addr = Address::Tcp(addr.into());
        self.addr_was_set = true;
        self
    }

    /// `LAMEDUCK_ADMIN_ADDR`: a second listener for probes, `/offline`, `/requests` and `/metrics`,
    /// which stays open until the end. Off by default.
    pub fn admin_addr(mut self, addr: impl Into<SocketAddr>) -> Self {
        self.admin_addr = Some(Address::Tcp(addr.into()));
        self
    }

    /// `LAMEDUCK_ADDR=unix:PATH`: listens on a Unix socket in place of TCP.
    pub fn unix_addr(mut self, path: impl Into<PathBuf>) -> Self {
        self.addr = Address::Unix(path.into());
        self.addr_was_set = true;
        self
    }

    /// `LAMEDUCK_ADMIN_ADDR=unix:PATH`: puts the admin listener on a Unix socket.
    pub fn admin_unix_addr(mut self, path: impl Into<PathBuf>) -> Self {
        self.admin_addr = Some(Address::Unix(path.into()));
        self
    }

    /// `LAMEDUCK_SOCKET_MODE`: the permissions of a Unix socket's file, such as `0o660`. By default
    /// they follow from the umask.
    pub fn socket_mode(mut self, mode: u32) -> Self {
        self.socket_mode = Some(mode);
        self
    }

    /// `LAMEDUCK_PLATFORM`: what runs this process. [`from_env`](Self::from_env) detects it, and
    /// [`default`](Self::default) has [`Platform::None`].
    pub fn platform(mut self, platform: Platform) -> Self {
        self.platform = platform;
        self.platform_is_detected = false;
        self
    }

    /// `LAMEDUCK_RELOAD_SIGNAL`: the signal that hands the listeners to a new process of this
    /// program. Off by default, though SIGHUP reloads anyway under systemd with `Type=notify`. Any
    /// other supervisor would lose track of the process, so there this stops the start-up.
    pub fn reload_signal(mut self, signal: ReloadSignal) -> Self {
        self.reload_signal = Some(signal);
        self
    }

    /// `LAMEDUCK_GRACE`: the platform's time between SIGTERM and SIGKILL. The default is that of the
    /// [`Platform`], or else 30 s.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.grace = Some(grace);
        self
    }

    /// `LAMEDUCK_DRAIN_MIN`: how long a drain keeps serving at least. The default is 5 s.
    pub fn drain_min(mut self, min: Duration) -> Self {
        self.drain_min = Some(min);
        self
    }

    /// `LAMEDUCK_DRAIN_QUIET`: the shortest silence that shows that load balancers have caught up.
    /// Sparse traffic needs a longer one. The default is 1 s, and zero means no wait for traffic or
    /// health checkers.
    pub fn drain_quiet(mut self, quiet: Duration) -> Self {
        self.drain_quiet = Some(quiet);
        self
    }

    /// `LAMEDUCK_DRAIN_MAX`: when a drain stops accepting at the latest. By default only the grace
    /// limits that.
    pub fn drain_max(mut self, max: Duration) -> Self {
        self.drain_max = Some(max);
        self
    }

    /// `LAMEDUCK_DRAIN_IDLE`: how long a connection must have been idle before a drain closes it.
    /// The default is 2 s.
    pub fn drain_idle(mut self, idle: Duration) -> Self {
        self.drain_idle = Some(idle);
        self
    }

    /// `LAMEDUCK_WORKERS`: the most handlers running at once. By default one route can have 256,
    /// and up to 256 more are kept for the other routes. Threads start on demand.
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = Some(workers);
        self
    }

    /// `LAMEDUCK_LOOPS`: the number of event loops. The default is the number of CPUs that the
    /// process may use.
    pub fn loops(mut self, loops: usize) -> Self {
        self.loops = Some(loops);
        self
    }

    /// `LAMEDUCK_MAX_QUEUED`: the most requests waiting for a worker or for a route's concurrency
    /// limit. By default 1,024 may wait for each route, and more if they start within 3 s.
    pub fn max_queued(mut self, requests: usize) -> Self {
        self.max_queued = Some(requests);
        self
    }

    /// `LAMEDUCK_QUEUE_TIMEOUT`: the longest that a request waits for a worker. The default is 60 s.
    pub fn queue_timeout(mut self, timeout: Duration) -> Self {
        self.queue_timeout = timeout;
        self
    }

    /// `LAMEDUCK_MAX_CONNECTIONS`: the most open connections. The default is three quarters of the
    /// descriptor limit, which the servers of one process share equally.
    pub fn max_connections(mut self, connections: usize) -> Self {
        self.max_connections = Some(connections);
        self
    }

    /// `LAMEDUCK_MAX_CONNECTION_AGE`: retires a connection after about this long, so that new
    /// instances get their share of the clients. Off by default.
    pub fn max_connection_age(mut self, age: Duration) -> Self {
        self.max_connection_age = Some(age);
        self
    }

    /// `LAMEDUCK_MAX_BODY`: the largest request body that is gathered for a handler. The default is
    /// 2 MiB.
    pub fn max_body(mut self, bytes: usize) -> Self {
        self.max_body = Some(bytes);
        self
    }

    /// `LAMEDUCK_MAX_BUFFERED`: the most memory that all requests and unread responses together may
    /// take. The default is 256 MiB, or a quarter of the cgroup's memory limit if that is less.
    pub fn max_buffered(mut self, bytes: usize) -> Self {
        self.max_buffered = Some(bytes);
        self
    }

    /// `LAMEDUCK_HEADER_TIMEOUT`: the time to send a whole request head. The default is 10 s.
    pub fn header_timeout(mut self, timeout: Duration) -> Self {
        self.timeouts.header = timeout;
        self
    }

    /// `LAMEDUCK_STALL_TIMEOUT`: how long a body may barely move, either way. The default is 30 s.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.timeouts.stall = timeout;
        self
    }

    /// `LAMEDUCK_IDLE_TIMEOUT`: how long a connection may wait between requests. The default is
    /// 620 s.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.timeouts.idle = timeout;
        self
    }

    /// `LAMEDUCK_TOKEN`: opens `/offline` to other hosts that send it as a bearer token. Space
    /// around it, such as a file's last line break, is removed. An empty token counts as unset.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token =
            Some(Secret(token.into().trim().to_owned())).filter(|token| !token.0.is_empty());
        self
    }

    /// `LAMEDUCK_TRUSTED_PROXIES`: the peers whose [`client_ip_header`](Self::client_ip_header) is
    /// believed. Each is an address, a range, or `unix` for every peer on a Unix socket. There are
    /// none by default. `Server::bind` refuses an entry that it can't read.
    ///
    /// ```
    /// let config = lameduck::Config::default().trusted_proxies(["10.0.0.0/8", "::1", "unix"]);
    /// ```
    pub fn trusted_proxies(mut self, proxies: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.trusted_proxies.set_peers(proxies);
        self
    }

    /// `LAMEDUCK_CLIENT_IP_HEADER`: the one header in which the trusted proxies name the client. It
    /// is `X-Forwarded-For` by default, and can be `Forwarded`, `X-Real-IP`, `CF-Connecting-IP` or
    /// `Fly-Client-IP`. `Server::bind` refuses any other.
    pub fn client_ip_header(mut self, name: &str) -> Self {
        self.trusted_proxies.set_header(name);
        self
    }

    /// Sets the paths at which `probe` is answered. Name its default path too in order to keep it.
    ///
    /// ```
    /// use lameduck::{Config, Probe};
    /// let config = Config::default().probe_paths(Probe::Liveness, ["/livez", "/healthz"]);
    /// ```
    pub fn probe_paths(
        mut self,
        probe: Probe,
        paths: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        self.probes.retain(|(_, other)| *other != probe);
        self.probes.extend(paths.into_iter().map(|path| (path.into(), probe)));
        self
    }

    /// Fails liveness while every worker is busy and none has finished for `timeout`. Off by
    /// default, because handlers that all wait on a dead database look the same as a deadlock.
    pub fn pool_watchdog(mut self, timeout: Duration) -> Self {
        self.pool_watchdog = Some(timeout);
        self
    }
}
