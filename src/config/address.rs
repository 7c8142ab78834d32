//! Where a listener listens.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

/// The address of a listener. It is displayed as it is written in a setting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    /// A port with no host: every address of this host, IPv4 and, where it has that, IPv6.
    Port(u16),
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    /// The IP address and port, unless this is a Unix socket.
    pub fn tcp(&self) -> Option<SocketAddr> {
        match self {
            Self::Port(port) => Some((Ipv4Addr::UNSPECIFIED, *port).into()),
            Self::Tcp(addr) => Some(*addr),
            Self::Unix(_) => None,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // A reload finds its predecessor's listener by this text, so it must never change.
            Self::Port(port) => write!(f, "0.0.0.0:{port}"),
            Self::Tcp(addr) => addr.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.to_string_lossy().escape_debug()),
        }
    }
}
