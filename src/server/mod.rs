//! Sockets, threads and time: the I/O around `proto`, attached to a `lifecycle`.
//!
//! Start with `dispatch`, which is what each thread does, and `session`, which is one connection.

mod acceptor;
mod budget;
mod builtin;
mod dispatch;
mod event_loop;
mod extension;
mod link;
mod listener;
#[cfg_attr(not(feature = "metrics"), path = "meter/off.rs")]
mod meter;
mod monitor;
mod pool;
mod session;
mod shared;
mod slots;
mod throttle;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, io};

use crate::config::{Config, invalid};
use crate::lifecycle::Lifecycle;
use crate::net::sys;
use crate::router::{Router, Table};
use event_loop::EventLoop;
pub(crate) use extension::Extension;
use listener::Door;
use shared::{Phase, Shared};

/// An HTTP server, on threads of its own. [`run`](crate::run) is the short way to have one.
///
/// ```no_run
/// use lameduck::{Config, Lifecycle, Report, Router, Server};
///
/// fn main() -> std::io::Result<Report> {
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
/// routers: it closes its listeners, blocks until the requests under way are finished or 80% of the
/// grace has passed, and ends its threads. The lifecycle goes on.
#[must_use = "a server stops when it is dropped"]
pub struct Server {
    shared: Arc<Shared>,
    local_addr: SocketAddr,
    admin_addr: Option<SocketAddr>,
    extensions: Vec<Box<dyn Extension>>,
}

impl Server {
    /// Listens on the addresses of `config`. From here on probes are answered, and the app's routes
    /// get 503 until [`serve`](Self::serve).
    ///
    /// # Errors
    ///
    /// Settings that contradict each other, an address that is in use, or no threads to be had.
    pub fn bind(config: &Config, life: &Lifecycle) -> io::Result<Self> {
        Self::from_listener(listener::bind(&config.addr, Door::Main)?, config, life)
    }

    /// Like [`bind`](Self::bind), on a listener that the program has made or inherited. It is made
    /// non-blocking, and gets `TCP_NODELAY` and a backlog of 4096. A drain closes only this handle.
    ///
    /// # Errors
    ///
    /// As for `bind`.
    pub fn from_listener(
        listener: TcpListener,
        config: &Config,
        life: &Lifecycle,
    ) -> io::Result<Self> {
        config.check()?;
        let descriptors = sys::descriptor_limit();
        sys::grow_descriptor_table(&listener, descriptors);
        let limits = config.limits(descriptors);
        let admin =
            config.admin_addr.as_ref().map(|addr| listener::bind(addr, Door::Admin)).transpose()?;
        let local_addr = listener.local_addr()?;
        let admin_addr = admin.as_ref().map(TcpListener::local_addr).transpose()?;
        let extensions = crate::extensions(config, Some(local_addr))?;

        let mut loops = (0..limits.loops).map(EventLoop::new).collect::<io::Result<Vec<_>>>()?;
        loops[0].listen(Door::Main, listener::adopt(listener)?)?;
        if let Some(admin) = admin {
            loops[0].listen(Door::Admin, listener::adopt(admin)?)?;
        }
        let shared = Shared::new(config, life, limits, loops);
        let started = shared.monitor.start(shared.clone()).and_then(|()| shared.pool.start());
        started.inspect_err(|_| shared.halt())?;

        crate::logging::info!("listening on http://{local_addr}");
        if let Some(addr) = admin_addr {
            crate::logging::info!("admin listener on http://{addr}");
        }
        if !life.attach(&shared.view, Arc::downgrade(&shared) as _) {
            // A signal came first. That is no error: `serve` does nothing, and `wait` returns.
            shared.halt();
        }
        Ok(Self { shared, local_addr, admin_addr, extensions })
    }

    /// Serves `app`, and returns at once. The lifecycle becomes Ready when every server that is
    /// bound to it has its routes. If a drain has begun during warm-up, it never does.
    ///
    /// # Errors
    ///
    /// A route that is malformed, conflicts with another or shadows a probe, named in the message;
    /// or a second call.
    pub fn serve(&self, app: Router) -> io::Result<()> {
        let Shared { life, builtins, routes, .. } = &*self.shared;
        let app = self.extensions.iter().fold(app, |app, extension| extension.wrap(app));
        let table = Table::new(app, &builtins.probe_paths())?;
        if life.is_draining() {
            return Ok(());
        }
        self.shared.meter.learn_routes(&table);
        routes.set(table).map_err(|_| invalid("this server already has its routes".into()))?;
        life.warmed_up(&self.shared.view);
        self.extensions.iter().try_for_each(|extension| extension.start(life))?;
        life.ready();
        Ok(())
    }

    /// The address that it listens on, with the port that it got if it asked for port 0.
    #[must_use]
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// The address of the admin listener, if there is one.
    #[must_use]
    pub fn admin_addr(&self) -> Option<SocketAddr> {
        self.admin_addr
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let server = &self.shared;
        if server.phase() == Phase::Halted {
            return;
        }
        crate::logging::info!(
            "the server on {} was dropped, and stops without a drain",
            self.local_addr
        );
        let now = Instant::now();
        for extension in &self.extensions {
            extension.stop(&server.life, server.life.deadline_from(now));
        }
        server.life.stop_service(&server.view, &**server);
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Server").field("local_addr", &self.local_addr))
            .field("admin_addr", &self.admin_addr)
            .finish_non_exhaustive()
    }
}
