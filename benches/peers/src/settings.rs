use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::str::FromStr;
use std::{env, io};

use socket2::{Domain, Socket, Type};

/// The same backlog as lameduck's.
const BACKLOG: i32 = 4096;

/// A peer's settings, each read from `PEER_` and its name in capitals.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub addr: SocketAddr,
    /// Threads that serve requests.
    pub threads: usize,
    /// The size of the pool for handlers that block, or of that of an async driver.
    pub workers: usize,
    pub nodelay: bool,
    /// hyper and axum: a runtime and a listener for each thread, and so no work stealing.
    pub sharded: bool,
    /// hyper and axum: answer a pipelined batch with one write.
    pub pipeline_flush: bool,
    /// hyper and axum: write head and body as a vector instead of copying them together.
    pub writev: bool,
    /// axum: the bytes that a file or a WebSocket is read in at a time.
    pub read_size: usize,
}

impl Settings {
    pub fn from_env() -> io::Result<Self> {
        Ok(Self {
            addr: var("PEER_ADDR", ([127, 0, 0, 1], 8080).into())?,
            threads: var("PEER_THREADS", 1)?,
            workers: var("PEER_WORKERS", 256)?,
            nodelay: var("PEER_NODELAY", true)?,
            sharded: var("PEER_SHARDED", false)?,
            pipeline_flush: var("PEER_PIPELINE_FLUSH", false)?,
            writev: var("PEER_WRITEV", true)?,
            read_size: var("PEER_READ_SIZE", 4096)?,
        })
    }

    /// Accepted sockets inherit `TCP_NODELAY` from the listener, which saves a call on each.
    pub fn listen(&self) -> io::Result<TcpListener> {
        let socket = Socket::new(Domain::for_address(self.addr), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_reuse_port(self.sharded)?;
        socket.set_tcp_nodelay(self.nodelay)?;
        socket.bind(&self.addr.into())?;
        socket.listen(BACKLOG)?;
        Ok(socket.into())
    }
}

/// The program's one argument, which chooses what it serves. It is empty for the usual routes.
pub fn mode() -> String {
    env::args().nth(1).unwrap_or_default()
}

/// A path from a variable that must be set.
pub fn path(name: &str) -> io::Result<PathBuf> {
    env::var_os(name).map(PathBuf::from).ok_or_else(|| io::Error::other(format!("set {name}")))
}

fn var<T: FromStr<Err: std::fmt::Display>>(name: &str, default: T) -> io::Result<T> {
    let Ok(text) = env::var(name) else {
        return Ok(default);
    };
    text.parse().map_err(|error| io::Error::other(format!("{name}={text:?}: {error}")))
}
