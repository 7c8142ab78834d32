//! The listener, as the program uses it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, io};

use super::service::BlockingService;
use super::stream::BlockingStream;
use crate::config::{Address, Config, invalid, parse_address};
use crate::lifecycle::{Lifecycle, Service, State};
use crate::logging::info;
use crate::os::{Host, descriptors};

/// A listener for a protocol of your own, on TCP or a Unix socket. It takes part in drains, reloads
/// and systemd's socket units as a [`Server`](crate::Server) does.
///
/// ```no_run
/// use std::{io, thread};
///
/// use lameduck::{BlockingListener, Config, Lifecycle, Report};
///
/// fn main() -> io::Result<Report> {
///     let config = Config::from_env()?;
///     let life = Lifecycle::new(&config);
///     life.drain_on_signals()?;
///     let listener = BlockingListener::bind("echo", "127.0.0.1:7000", &config, &life)?;
///     life.ready(); // In a program with a server, `Server::serve` does this.
///     while let Some(stream) = listener.accept() {
///         thread::spawn(move || io::copy(&mut &stream, &mut &stream));
///     }
///     Ok(life.wait())
/// }
/// ```
#[must_use = "keep this and call `accept` on it; `let _ =` would close the listener at once"]
pub struct BlockingListener {
    service: Arc<BlockingService>,
    address: Address,
    life: Lifecycle,
    host: Arc<Host>,
}

impl BlockingListener {
    /// Listens on `addr`, which is written like `LAMEDUCK_ADDR`: `127.0.0.1:7000` or
    /// `unix:/run/app.sock`. The log and the [`Report`](crate::Report) call the listener `name`.
    ///
    /// It takes the socket that the old process of a reload had under the same name and address, or
    /// those from systemd that have this `FileDescriptorName` or this address. Bind it before any
    /// server, because a server with no address set takes unnamed sockets.
    ///
    /// # Errors
    ///
    /// The address is malformed or in use, or the name is `app` or `admin`. Or the lifecycle is
    /// already Ready, by which time the old process of a reload has stopped offering its listeners.
    pub fn bind(name: &str, addr: &str, config: &Config, life: &Lifecycle) -> io::Result<Self> {
        config.check()?;
        let refusal = |reason: &str| invalid(format!("can't bind the listener {name:?}: {reason}"));
        let address = parse_address(addr.trim())
            .map_err(|expected| refusal(&format!("what it was given is not {expected}")))?;
        if ["app", "admin"].iter().any(|taken| name.eq_ignore_ascii_case(taken)) {
            return Err(refusal("that name is for a server's sockets; choose another"));
        } else if life.state() == State::Ready {
            return Err(refusal(
                "the lifecycle is already Ready, so no reload could pass it on; bind it before \
                 `Server::serve` or `Lifecycle::ready`",
            ));
        }

        let host = Host::of(life, config)?;
        let listeners = host.listen_as(name, &address, config)?;
        listeners.iter().for_each(|it| info!("listener {name:?} on {}", it.address()));
        let address = listeners[0].address().clone();
        let limits = config.limits(descriptors::prepare(&listeners[0], config.is_from_env), None);
        let (view, timing) = (life.new_view(), config.timing());
        let service =
            Arc::new(BlockingService::new(name, listeners, view, timing, limits.connections)?);
        if life.attach(&service.shutdown, Arc::downgrade(&service) as _) {
            life.warmed_up(&service.shutdown);
        } else {
            // A signal came first. That is no error: `accept` gives `None`, and `wait` returns.
            service.close(Instant::now());
        }
        Ok(Self { service, address, life: life.clone(), host })
    }

    /// Blocks until the lifecycle is Ready and a client has connected. It goes on through a drain for
    /// as long as traffic does. It gives `None` once the drain has stopped accepting, and every
    /// connection that was in the kernel's queue has been given out or left to a successor.
    ///
    /// At `LAMEDUCK_MAX_CONNECTIONS`, or out of descriptors, it logs a warning and waits for room.
    #[must_use = "a stream closes when it is dropped"]
    pub fn accept(&self) -> Option<BlockingStream> {
        self.life.wait_for(State::Ready);
        if self.service.shutdown.has_been_ready() {
            self.host.report_from_now_on();
        }
        Some(BlockingStream::new(self.service.next_connection()?, self.service.clone()))
    }

    /// The address that it listens on, with the port that it got if it asked for port 0. A Unix
    /// socket has none.
    #[must_use]
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.address.tcp()
    }
}

/// The streams that it has given out stay open, and a drain still waits for them.
impl Drop for BlockingListener {
    fn drop(&mut self) {
        self.service.refuse_all(|refused| {
            let name = &self.service.name;
            self.life.abandon(format!("{refused} of the clients of `{name}`, which was dropped"));
        });
    }
}

impl fmt::Debug for BlockingListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BlockingListener").field(&self.service.name).field(&self.address).finish()
    }
}
