//! The new process of a reload, as the old one sees it.
//!
//! Under systemd it is started through a launcher, which is a process that only waits for it. systemd
//! checks once, on `MAINPID`, whether the new main process is its own child. If not, a later stop
//! does not wait for that process, and SIGKILL follows SIGTERM at once. So the launcher is killed just
//! before, which makes systemd the parent.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use super::handover::{self, Descriptor, GIVE_UP, Offer, OfferedListener, TAKE_OVER};
use crate::config::HANDOVER_VARIABLE;
use crate::os::sys;

/// How often the child is checked. Only SIGCHLD would tell of its exit, and that is the program's.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The time that a child gets between SIGTERM and SIGKILL if it has never served.
const TIME_TO_EXIT: Duration = Duration::from_secs(2);

pub(super) struct Successor {
    /// The successor, or its launcher.
    child: Child,
    id: u32,
    channel: UnixStream,
    received: Vec<u8>,
}

/// How far a successor has come.
pub(super) enum Progress {
    Starting,
    /// It is Ready, and accepts from the listeners with these descriptors.
    Ready(Vec<RawFd>),
    /// It has exited, for this reason.
    Exited(String),
}

/// How `socket` appears in an offer.
pub(super) fn describe(socket: impl AsFd) -> io::Result<Descriptor> {
    Ok(Descriptor { fd: socket.as_fd().as_raw_fd(), inode: sys::inode(socket)? })
}

impl Successor {
    /// The caller keeps `listeners` open until this returns.
    pub fn start(
        mut command: Command,
        listeners: Vec<OfferedListener>,
        uses_launcher: bool,
    ) -> io::Result<Self> {
        let (mut channel, childs_end) = UnixStream::pair()?;
        channel.set_read_timeout(Some(POLL_INTERVAL))?;
        let offer = Offer { channel: describe(&childs_end)?, listeners };
        let fds = offer.listeners.iter().map(|listener| listener.descriptor.fd);
        sys::pass_on(&mut command, fds.chain([offer.channel.fd]).collect());
        if uses_launcher {
            sys::run_in_grandchild(&mut command, offer.channel.fd);
        }
        let child = command.env(HANDOVER_VARIABLE, offer.encode()).spawn()?;
        let mut id = child.id().to_ne_bytes();
        if uses_launcher {
            // This was written before `exec`, which `spawn` has waited for.
            channel.read_exact(&mut id)?;
        }
        Ok(Self { child, id: u32::from_ne_bytes(id), channel, received: Vec::new() })
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// Checks on it, which takes up to [`POLL_INTERVAL`].
    pub fn poll(&mut self) -> Progress {
        let mut buffer = [0; 256];
        match self.channel.read(&mut buffer) {
            // It has closed its end, and is probably about to exit.
            Ok(0) => thread::sleep(POLL_INTERVAL),
            Ok(length) => self.received.extend(&buffer[..length]),
            Err(_) => {}
        }
        match self.child.try_wait() {
            Ok(Some(status)) => Progress::Exited(status.to_string()),
            // The program has reaped it, or ignores SIGCHLD.
            Err(error) => Progress::Exited(error.to_string()),
            Ok(None) => {
                handover::decode_ready(&self.received).map_or(Progress::Starting, Progress::Ready)
            }
        }
    }

    /// Ends its launcher, if it has one, so that systemd adopts it.
    pub fn detach(&mut self) {
        if self.child.id() != self.id {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }

    /// Leaves the listeners to it.
    pub fn release(mut self) {
        let _ = self.channel.write_all(&[TAKE_OVER]);
    }

    /// Ends it with SIGTERM, or with SIGKILL if it stays. One that has become Ready may have accepted
    /// requests, and gets until `deadline` to finish them.
    pub fn end(mut self, deadline: Instant) {
        let _ = self.channel.write_all(&[GIVE_UP]);
        self.signal(libc::SIGTERM);
        let early_deadline = deadline.min(Instant::now() + TIME_TO_EXIT);
        loop {
            let kill_at = match self.poll() {
                Progress::Exited(_) => return,
                Progress::Starting => early_deadline,
                Progress::Ready(_) => deadline,
            };
            if Instant::now() >= kill_at {
                self.signal(libc::SIGKILL);
                let _ = self.child.wait();
                return;
            }
        }
    }

    fn signal(&mut self, signal: libc::c_int) {
        // Once it has ended, its id may be another process's.
        if let Ok(None) = self.child.try_wait() {
            sys::send_signal(self.id, signal);
        }
    }
}
