//! Listening sockets, TCP or Unix.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use socket2::{Domain, Socket, Type};

use super::descriptors;
use super::passage::{Inlet, Outlet, Past};
use super::socket::{self, KernelSocket};
use super::socket_file::SocketFile;
use crate::config::{Address, readable_error};
use crate::sync::lock;

/// About the most that the kernel takes for a client beyond what it can send. It would otherwise hold
/// megabytes for each one that does not read. Bytes in flight don't count, so no fast link is slowed.
#[cfg(target_os = "linux")]
const MOST_UNSENT: u32 = 256 << 10;

/// Room for a burst of connections. The kernel caps it at `net.core.somaxconn`.
const BACKLOG: i32 = 4096;

/// What a listener is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ListenerRole {
    /// The app's routes, and the probes.
    App,
    /// The probes, `/offline`, `/requests` and `/metrics`.
    Admin,
    /// A protocol of the program's own.
    Other,
}

impl ListenerRole {
    /// What to do if such a listener can't have its address.
    fn advice(self) -> &'static str {
        match self {
            Self::App => "set LAMEDUCK_ADDR to another address",
            Self::Admin => "set LAMEDUCK_ADMIN_ADDR to another address",
            Self::Other => {
                "choose another address, or bind it before any server if systemd holds it"
            }
        }
    }
}

/// What a server needs of a listening socket. The simulation has one in memory.
pub(crate) trait Listen: Send {
    fn descriptor(&self) -> RawFd;

    fn role(&self) -> ListenerRole;

    /// Whether another process will accept from this socket after this one. If so, a drain stops
    /// accepting at once and leaves the queue alone. A reload changes the answer, so ask each time.
    fn is_shared(&self) -> bool;

    /// Whether to accept nothing until the lifecycle is Ready. Clients then wait in the socket's
    /// queue, or are served by the predecessor.
    fn waits_until_ready(&self) -> bool;

    /// It gives `WouldBlock` if no connection is waiting, and `UnexpectedEof` if none can come any more.
    fn accept(&self) -> io::Result<Accepted>;

    /// Lets no more connections into the queue, if that can be done without losing those in it.
    fn refuse_more(&self) {}
}

pub(crate) struct Accepted {
    pub socket: Arc<dyn socket::Socket>,
    /// A peer on a Unix socket has no address.
    pub peer: Option<SocketAddr>,
    /// Set if an earlier process has handed the connection over.
    pub past: Option<Past>,
}

/// A non-blocking listening socket.
///
/// Dropping it closes this process's descriptor and never shuts the socket down, which would stop
/// it for every process that shares it. Remove it from its poller first: epoll goes on reporting a
/// socket for as long as any process holds it.
#[derive(Clone, Debug)]
pub(crate) struct Listener(Arc<Open>);

#[derive(Debug)]
struct Open {
    socket: Socket,
    role: ListenerRole,
    address: Address,
    /// Set before the drain that reads it begins, and the lifecycle's lock orders the two.
    is_shared: AtomicBool,
    waits_until_ready: bool,
    /// The file to remove on closing, unless the socket is shared by then.
    file: Option<SocketFile>,
    outlet: Arc<Outlet>,
    /// The receiving ends of passages, until a server takes them. No other lock is taken under it.
    inlets: Mutex<Vec<Socket>>,
}

impl Listener {
    /// Makes a new socket. `mode` is for the file of a Unix socket.
    pub fn bind(address: &Address, role: ListenerRole, mode: Option<u32>) -> io::Result<Self> {
        let bind = || {
            let (socket, file) = match address {
                Address::Port(port) => (bind_every_address(*port)?, None),
                Address::Tcp(addr) => (bind_tcp(*addr)?, None),
                Address::Unix(path) => {
                    let (socket, file) = SocketFile::bind(path, mode)?;
                    (socket, Some(file))
                }
            };
            socket.listen(BACKLOG)?;
            Self::new(socket, role, false, file)
        };
        bind().map_err(|error| {
            let advice = role.advice();
            readable_error(error.kind(), format!("can't listen on {address}: {error}; {advice}"))
        })
    }

    /// Takes a socket that the program has made, and that no successor will share.
    pub fn from_own(socket: Socket, role: ListenerRole) -> io::Result<Self> {
        // The standard library listens with a backlog of 128.
        socket.listen(BACKLOG)?;
        Self::new(socket, role, false, None)
    }

    /// Takes a socket that another process holds too, and leaves its backlog as that one set it.
    /// With `owns_file`, a Unix socket's file is removed if the socket is no longer shared by the end.
    pub fn from_shared(socket: Socket, role: ListenerRole, owns_file: bool) -> io::Result<Self> {
        let file = match local_address(&socket)? {
            Address::Unix(path) if owns_file => SocketFile::existing(&path).ok(),
            _ => None,
        };
        Self::new(socket, role, true, file)
    }

    fn new(
        socket: Socket,
        role: ListenerRole,
        is_shared: bool,
        file: Option<SocketFile>,
    ) -> io::Result<Self> {
        let address = local_address(&socket)?;
        socket.set_nonblocking(true)?;
        if address.tcp().is_some() {
            // Accepted sockets inherit these, which saves system calls for each.
            socket.set_tcp_nodelay(true)?;
            // Some sandboxes lack this option, and the server works without it.
            #[cfg(target_os = "linux")]
            let _ = socket.set_tcp_notsent_lowat(MOST_UNSENT);
        }
        Ok(Self(Arc::new(Open {
            socket,
            role,
            address,
            is_shared: AtomicBool::new(is_shared),
            waits_until_ready: is_shared,
            file,
            outlet: Arc::default(),
            inlets: Mutex::default(),
        })))
    }

    /// Where it listens, with the port that it got if it asked for port 0.
    pub fn address(&self) -> &Address {
        &self.0.address
    }

    /// A handle for a reload, which does not keep the socket open.
    pub fn handle(&self) -> ListenerHandle {
        ListenerHandle(Arc::downgrade(&self.0))
    }

    /// Where its connections go in a deploy.
    pub(super) fn outlet(&self) -> &Outlet {
        &self.0.outlet
    }

    /// Adds the receiving end of a passage, by which an earlier process sends its connections.
    pub(super) fn add_inlet(&self, receiver: Socket) {
        lock(&self.0.inlets).push(receiver);
    }

    /// Where the connections of earlier processes arrive. Dropping one closes what is in it.
    pub fn take_inlets(&self) -> Vec<Box<dyn Listen>> {
        let Open { role, outlet, inlets, .. } = &*self.0;
        let inlet = |receiver| Box::new(Inlet::new(receiver, *role, outlet.clone())) as _;
        lock(inlets).drain(..).map(inlet).collect()
    }

    /// Says whether another process will accept from this socket after this one.
    pub fn set_shared(&self, is_shared: bool) {
        self.0.is_shared.store(is_shared, Ordering::Relaxed);
    }
}

impl Listen for Listener {
    fn descriptor(&self) -> RawFd {
        self.0.socket.as_raw_fd()
    }

    fn role(&self) -> ListenerRole {
        self.0.role
    }

    fn is_shared(&self) -> bool {
        self.0.is_shared.load(Ordering::Relaxed)
    }

    fn waits_until_ready(&self) -> bool {
        self.0.waits_until_ready
    }

    /// The connection is non-blocking, and is closed on `exec`.
    fn accept(&self) -> io::Result<Accepted> {
        #[cfg(any(target_os = "linux", target_os = "android"))]
        let accepted = self.0.socket.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC);
        #[cfg(not(any(target_os = "linux", target_os = "android")))]
        let accepted = (self.0.socket.accept())
            .and_then(|(socket, peer)| socket.set_nonblocking(true).map(|()| (socket, peer)));
        let (socket, peer) = match accepted {
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) && descriptors::raise() => {
                return self.accept();
            }
            accepted => accepted?,
        };
        descriptors::opened(socket.as_raw_fd());
        let peer = peer.as_socket();
        let socket = KernelSocket { socket, is_tcp: peer.is_some(), outlet: self.0.outlet.clone() };
        Ok(Accepted { socket: Arc::new(socket), peer, past: None })
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.socket.as_fd()
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if let Some(file) = &self.file
            && !*self.is_shared.get_mut()
        {
            file.remove();
        }
    }
}

/// Refers to a [`Listener`] that an event loop owns.
#[derive(Clone, Debug)]
pub(crate) struct ListenerHandle(Weak<Open>);

impl ListenerHandle {
    /// The listener, unless it has been closed. It stays open until this is dropped too.
    pub fn upgrade(&self) -> Option<Listener> {
        self.0.upgrade().map(Listener)
    }
}

/// One socket for IPv6 and IPv4, or for IPv4 alone if the host can't make such a socket.
fn bind_every_address(port: u16) -> io::Result<Socket> {
    let both = bind_tcp((Ipv6Addr::UNSPECIFIED, port).into()).ok();
    both.filter(|socket| matches!(socket.only_v6(), Ok(false)))
        .map_or_else(|| bind_tcp((Ipv4Addr::UNSPECIFIED, port).into()), Ok)
}

fn bind_tcp(addr: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(addr), Type::STREAM, None)?;
    // A replacement must not have to wait out the TIME_WAIT of the connections before it.
    socket.set_reuse_address(true)?;
    if addr.is_ipv6() {
        // Not every system lets `[::]` take IPv4 too.
        let _ = socket.set_only_v6(false);
    }
    socket.bind(&addr.into())?;
    Ok(socket)
}

/// The address that `socket` is bound to. A name in Linux's abstract namespace starts with `@`.
pub(super) fn local_address(socket: &Socket) -> io::Result<Address> {
    let local = socket.local_addr()?;
    if let Some(addr) = local.as_socket() {
        Ok(Address::Tcp(addr))
    } else if let Some(path) = local.as_pathname() {
        Ok(Address::Unix(path.into()))
    } else if let Some(name) = local.as_abstract_namespace() {
        Ok(Address::Unix(format!("@{}", String::from_utf8_lossy(name)).into()))
    } else {
        Err(io::Error::other("it is neither a TCP socket nor a Unix socket"))
    }
}
