//! Listening sockets.

use std::io;
use std::net::TcpListener;

use mio::Token;
use socket2::{Domain, SockRef, Socket, Type};

use crate::config::{Address, refusal};

/// Room for a burst of connections. The kernel caps it at `net.core.somaxconn`.
const BACKLOG: i32 = 4096;

/// Which listener a connection came through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Door {
    Main,
    Admin,
}

impl Door {
    pub fn token(self) -> Token {
        Token(usize::MAX - 1 - self as usize)
    }
}

pub(super) fn bind(addr: &Address, door: Door) -> io::Result<TcpListener> {
    let addr = addr.tcp().ok_or(io::ErrorKind::Unsupported)?;
    let bind = || {
        let socket = Socket::new(Domain::for_address(addr), Type::STREAM, None)?;
        // A replacement must not have to wait out the TIME_WAIT of the connections before it.
        socket.set_reuse_address(true)?;
        if addr.is_ipv6() {
            // Not every system lets `[::]` take IPv4 too.
            let _ = socket.set_only_v6(false);
        }
        socket.bind(&addr.into())?;
        socket.listen(BACKLOG)?;
        Ok(socket.into())
    };
    let setting = if door == Door::Main { "LAMEDUCK_ADDR" } else { "LAMEDUCK_ADMIN_ADDR" };
    bind().map_err(|error: io::Error| {
        refusal(
            error.kind(),
            format!("can't listen on {addr}: {error}; set {setting} to another address"),
        )
    })
}

/// Readies a listener, ours or the host's, for an event loop.
pub(super) fn adopt(listener: TcpListener) -> io::Result<mio::net::TcpListener> {
    listener.set_nonblocking(true)?;
    // Accepted sockets inherit this, which saves a system call for each.
    SockRef::from(&listener).set_tcp_nodelay(true)?;
    // The standard library listens with a backlog of 128.
    SockRef::from(&listener).listen(BACKLOG)?;
    Ok(mio::net::TcpListener::from_std(listener))
}
