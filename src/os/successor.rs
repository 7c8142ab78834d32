//! The new process of a reload, as the old one sees it.
//!
//! Under systemd it is started through a launcher, which is a process that only waits for it. systemd
//! checks once, on `MAINPID`, whether the new main process is its own child. If not, a later stop
//! does not wait for that process, and SIGKILL follows SIGTERM at once. So the launcher is killed just
//! before, which makes systemd the parent.

use std::io::{self, IoSlice, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use super::handover::{
    Descriptor, GIVE_UP, Offer, OfferedListener, RELOAD_AGAIN, Ready, TAKE_OVER,
};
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
    /// The descriptors that came with `received`.
    senders: Vec<OwnedFd>,
}

/// How far a successor has come.
pub(super) enum Progress {
    Starting,
    Ready(Ready),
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
        Ok(Self {
            child,
            id: u32::from_ne_bytes(id),
            channel,
            received: Vec::new(),
            senders: Vec::new(),
        })
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// Checks on it, which takes up to [`POLL_INTERVAL`].
    pub fn poll(&mut self) -> Progress {
        let mut buffer = [0; 256];
        match sys::receive_with(&self.channel, &mut buffer) {
            // It has closed its end, and is probably about to exit.
            Ok((0, _)) => thread::sleep(POLL_INTERVAL),
            Ok((length, senders)) => {
                self.received.extend(&buffer[..length]);
                self.senders.extend(senders);
            }
            Err(_) => {}
        }
        match self.child.try_wait() {
            Ok(Some(status)) => Progress::Exited(status.to_string()),
            // The program has reaped it, or ignores SIGCHLD.
            Err(error) => Progress::Exited(error.to_string()),
            Ok(None) => Ready::decode(&self.received).map_or(Progress::Starting, Progress::Ready),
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
    pub fn release(&self) {
        self.say(TAKE_OVER);
    }

    /// The sending ends of the passages that it has named.
    pub fn take_senders(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.senders)
    }

    /// Asks it to reload in its turn. Returns false if it is too old to be asked, or has gone.
    pub fn ask_to_reload(&self) -> bool {
        Ready::decode(&self.received).is_some_and(|it| it.takes_requests) && self.say(RELOAD_AGAIN)
    }

    fn say(&self, message: u8) -> bool {
        sys::send_with(&self.channel, IoSlice::new(&[message]), &[]).is_ok()
    }

    /// Ends it with SIGTERM, or with SIGKILL if it stays. One that has become Ready may have accepted
    /// requests, and gets until `deadline` to finish them.
    pub fn end(mut self, deadline: Instant) {
        self.say(GIVE_UP);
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
