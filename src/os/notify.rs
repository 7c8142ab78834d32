//! The socket on which systemd takes notifications, as `sd_notify(3)` describes it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;
use std::{env, io};

use socket2::{Domain, SockAddr, Socket, Type};

/// A send waits while systemd's queue is full, which must not hold up a drain.
const SEND_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct NotifySocket {
    /// Not connected, since systemd makes its socket anew when it is itself restarted.
    socket: Socket,
    address: SockAddr,
}

impl NotifySocket {
    /// The socket that `NOTIFY_SOCKET` names, if that is set.
    pub fn from_env() -> io::Result<Option<Self>> {
        let Some(name) = env::var_os("NOTIFY_SOCKET") else { return Ok(None) };
        let address = match name.as_bytes() {
            [] => return Ok(None),
            [b'/', ..] => SockAddr::unix(&name)?,
            // A name in Linux's abstract namespace, which starts with a zero byte.
            [b'@', rest @ ..] => SockAddr::unix(OsStr::from_bytes(&[&[0], rest].concat()))?,
            _ => return Err(io::Error::other(format!("{name:?} is not a Unix socket's address"))),
        };
        let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
        socket.set_write_timeout(Some(SEND_TIMEOUT))?;
        Ok(Some(Self { socket, address }))
    }

    /// A socket that can send descriptors too, for a short time.
    pub fn connect(&self) -> io::Result<Socket> {
        let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
        socket.set_write_timeout(Some(SEND_TIMEOUT))?;
        socket.connect(&self.address)?;
        Ok(socket)
    }

    /// Sends lines of the form `NAME=value`, which systemd acts on together.
    pub fn send(&self, lines: &str) -> io::Result<()> {
        self.socket.send_to(lines.as_bytes(), &self.address).map(drop)
    }
}
