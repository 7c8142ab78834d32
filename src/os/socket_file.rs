//! The file of a Unix socket: making it, replacing a stale one, and removing it.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use socket2::{Domain, SockAddr, Socket, Type};

/// A socket file that this process, or one that it succeeded, has made.
#[derive(Debug)]
pub(super) struct SocketFile {
    /// Absolute, since the program may change its directory.
    path: PathBuf,
    /// The device and the inode, which tell this file from a later one at the same path.
    identity: (u64, u64),
}

impl SocketFile {
    /// Binds a new socket to `path`. It does not listen yet, so no client can connect before the
    /// file has its `mode`.
    pub fn bind(path: &Path, mode: Option<u32>) -> io::Result<(Socket, Self)> {
        let address = SockAddr::unix(path)?;
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        match socket.bind(&address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                remove_if_stale(path, &address)?;
                socket.bind(&address)?;
            }
            bound => bound?,
        }
        let file = Self::existing(path)?;
        if let Some(mode) = mode {
            fs::set_permissions(path, Permissions::from_mode(mode))
                .inspect_err(|_| file.remove())?;
        }
        Ok((socket, file))
    }

    /// The file that is at `path` now.
    pub fn existing(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path::absolute(path)?, identity: identity(path)? })
    }

    /// Removes the file, unless another has taken its place.
    pub fn remove(&self) {
        if identity(&self.path).is_ok_and(|identity| identity == self.identity) {
            // If this fails, the next process finds the file stale and replaces it.
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino()))
}

/// Removes a socket file that a killed process has left behind. Fails for any other file.
fn remove_if_stale(path: &Path, address: &SockAddr) -> io::Result<()> {
    let in_use = |reason| Err(io::Error::new(ErrorKind::AddrInUse, reason));
    if !fs::symlink_metadata(path)?.file_type().is_socket() {
        return in_use("a file that is not a socket is there");
    }
    let probe = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    // A blocking `connect` would wait for as long as a live socket's queue is full.
    probe.set_nonblocking(true)?;
    match probe.connect(address) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
        _ => in_use("another process is listening there"),
    }
}
