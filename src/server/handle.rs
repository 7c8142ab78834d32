//! The public handle of a server.

use std::any::Any;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, io};

use super::extension::Extension;
use super::service::RunningServer;
use crate::app::Router;
use crate::config::{Address, Config};
use crate::lifecycle::Lifecycle;
use crate::logging;
use crate::os::{AppSocket, Host, Listen, ListenerRole};

/// What a listener with no IP address gives as its address.
const NO_IP_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

/// An HTTP server, on threads of its own. [`run`](crate::run) is the short way to have one.
///
/// ```no_run
/// use lameduck::{Config, Lifecycle, Report, Router, Server};
///
/// fn main() -> lameduck::Result<Report> {
///     let config = Config::from_env()?;
///     let life = Lifecycle::new(&config);
///     life.drain_on_signals()?;
///     let server = Server::bind(&config, &life)?; // Starting: probes are answered.
///     let app = Router::new(); // Warm up here.
///     server.serve(app)?; // Ready.
///     Ok(life.wait())
/// }
/// ```
///
/// Keep it until [`Lifecycle::wait`] has returned. Dropping it earlier stops it without waiting for
/// load balancers: it closes its listeners, blocks until the requests under way are finished or 80%
/// of the grace has passed, and ends its threads. The lifecycle goes on.
#[must_use = "keep this in a named variable until `Lifecycle::wait` returns; `let _ =` would stop the server at once"]
pub struct Server {
    running: Arc<RunningServer>,
    life: Lifecycle,
    local_addr: SocketAddr,
    admin_addr: Option<SocketAddr>,
    host: Arc<Host>,
}

impl Server {
    /// Listens on the addresses of `config`. From here on probes are answered, and other
    /// requests wait for [`serve`](Self::serve), within the limits of the queue.
    ///
    /// If systemd, supervisord or the old process of a [reload](Self::reload) has passed a socket for
    /// a listener, that is used instead, and its clients wait until the lifecycle is Ready.
    ///
    /// # Errors
    ///
    /// Settings contradict each other, an address is in use, or no thread can be started.
    pub fn bind(config: &Config, life: &Lifecycle) -> io::Result<Self> {
        Self::start(AppSocket::Configured, config, life)
    }

    /// Like [`bind`](Self::bind), on a listener that the program has made or inherited. It is made
    /// non-blocking, and gets `TCP_NODELAY` and a backlog of 4096. A drain closes only this handle.
    /// A socket that was passed in `LISTEN_FDS` counts as [shared](Self::from_shared_listener).
    ///
    /// A [reload](Self::reload) is refused while this listener is open, unless it has `SO_REUSEPORT`,
    /// because the new process could not make it again. Use `bind` if you need reloads.
    ///
    /// # Errors
    ///
    /// As for `bind`.
    pub fn from_listener(
        listener: TcpListener,
        config: &Config,
        life: &Lifecycle,
    ) -> io::Result<Self> {
        Self::start(AppSocket::Own(listener.into()), config, life)
    }

    /// Like [`from_listener`](Self::from_listener), on a socket that another process keeps open for
    /// this one's successor. Nothing is accepted until the lifecycle is Ready, a drain waits for no
    /// load balancer and leaves the queue to the successor, and the backlog stays as it is.
    ///
    /// # Errors
    ///
    /// As for `bind`.
    pub fn from_shared_listener(
        listener: TcpListener,
        config: &Config,
        life: &Lifecycle,
    ) -> io::Result<Self> {
        Self::start(AppSocket::Shared(listener.into()), config, life)
    }

    fn start(socket: AppSocket, config: &Config, life: &Lifecycle) -> io::Result<Self> {
        config.check()?;
        let host = Host::of(life, config)?;
        let listeners = host.listen(config, socket)?;
        let addresses: Vec<_> =
            listeners.iter().map(|it| (it.role(), it.address().clone())).collect();
        let first = |role| {
            addresses.iter().find(|(other, _)| *other == role).map(|(_, address)| address.tcp())
        };
        let (local_addr, admin_addr) =
            (first(ListenerRole::App).flatten(), first(ListenerRole::Admin).flatten());
        let has_admin = first(ListenerRole::Admin).is_some();
        let features = crate::features(config, life, local_addr, has_admin)?;

        let running = Arc::new(RunningServer::start(listeners, features, config, life)?);
        logging::info!("settings: {}", config.summary(&running.app.site.limits));
        for (role, address) in &addresses {
            let scheme = match (address, role) {
                (Address::Tcp(_), ListenerRole::App) if config.tls.cert.is_some() => "https://",
                (Address::Tcp(_), _) => "http://",
                _ => "",
            };
            match role {
                ListenerRole::Admin => logging::info!("admin listener on {scheme}{address}"),
                _ => logging::info!("listening on {scheme}{address}"),
            }
        }
        if !life.attach(&running.shutdown, Arc::downgrade(&running) as _) {
            // A signal came first. That is no error: `serve` does nothing, and `wait` returns.
            running.stop();
        }
        let local_addr = local_addr.unwrap_or(NO_IP_ADDRESS);
        Ok(Self { running, life: life.clone(), local_addr, admin_addr, host })
    }

    /// Serves `app`, and returns at once. The lifecycle becomes Ready when every server that is
    /// bound to it has its routes. If a drain has begun during warm-up, it never does.
    ///
    /// # Errors
    ///
    /// A route that is malformed, conflicts with another or shadows a probe, named in the message;
    /// or a second call.
    pub fn serve(&self, app: Router) -> io::Result<()> {
        let app = self.running.extensions.iter().fold(app, |app, extension| extension.wrap(app));
        let routes = self.running.check_routes(app)?;
        if self.life.is_draining() {
            return Ok(());
        }
        self.running.set_routes(routes)?;
        self.host.report_from_now_on();
        self.life.warmed_up(&self.running.shutdown);
        self.running.extensions.iter().try_for_each(|extension| extension.start(&self.life))?;
        self.life.ready();
        Ok(())
    }

    /// Starts this program again, and hands it the listeners and plain HTTP/1 connections of every
    /// server of the lifecycle, as [`Config::reload_signal`] does. The new process gets each listener
    /// from [`bind`](Self::bind) with the same address. It must bind all of its servers before it
    /// becomes Ready.
    ///
    /// This blocks until the new process is Ready, and returns its id. The lifecycle's drain has then
    /// begun, with no failed readiness and no announcement: call [`Lifecycle::wait`], and exit.
    ///
    /// # Errors
    ///
    /// The new process could not be started, crashed, or was not Ready within the grace; another
    /// reload is under way; the lifecycle is not Ready; a listener is
    /// [the program's own](Self::from_listener); or this is process 1. Nothing has changed.
    pub fn reload(&self) -> io::Result<u32> {
        self.host.reload()
    }

    /// The address that it listens on, with the port that it got if it asked for port 0. On a Unix
    /// socket it is `0.0.0.0:0`, and of several inherited sockets it is that of the first.
    #[must_use]
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// The address of the admin listener, if there is one on TCP.
    #[must_use]
    pub fn admin_addr(&self) -> Option<SocketAddr> {
        self.admin_addr
    }

    /// The extension of type `T`, if this server has one.
    pub(crate) fn extension<T: Extension>(&self) -> Option<&T> {
        let mut all = self.running.extensions.iter().map(|extension| &**extension as &dyn Any);
        all.find_map(<dyn Any>::downcast_ref)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.running.has_stopped() {
            return;
        }
        logging::info!("the server on {} was dropped, and stops without a drain", self.local_addr);
        let deadline = self.life.deadline_from(Instant::now());
        for extension in &self.running.extensions {
            extension.stop(&self.life, deadline);
        }
        self.life.stop_service(&self.running.shutdown);
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Server").field("local_addr", &self.local_addr))
            .field("admin_addr", &self.admin_addr)
            .finish_non_exhaustive()
    }
}
