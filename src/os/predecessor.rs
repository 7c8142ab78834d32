//! The new process's side of a reload.

use std::env;
use std::io::{self, IoSlice, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use socket2::Socket;

use super::handover::{Descriptor, GIVE_UP, Offer, OfferedListener, Owner, RELOAD_AGAIN, Ready};
use super::listener::Listener;
use super::passage;
use crate::config::HANDOVER_VARIABLE;
use crate::os::sys;

/// The old process answers at once, unless it has been paused.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// The process that started this one in a reload.
#[derive(Debug)]
pub(super) struct Predecessor {
    channel: UnixStream,
    offered: Vec<(OfferedListener, Socket)>,
    adopted: Vec<Descriptor>,
    /// The inode of a listener, and the end by which the old process is to send its connections.
    passages: Vec<(u64, Socket)>,
}

impl Predecessor {
    /// Only the first call in a process finds it.
    pub fn find() -> Option<Self> {
        let offer = Offer::decode(&env::var(HANDOVER_VARIABLE).ok()?)?;
        let take = |Descriptor { fd, inode }| sys::take_passed(fd, inode);
        let channel = take(offer.channel)?.into();
        let offered = (offer.listeners.into_iter())
            .filter_map(|listener| take(listener.descriptor).map(|fd| (listener, fd.into())));
        Some(Self {
            channel,
            offered: offered.collect(),
            adopted: Vec::new(),
            passages: Vec::new(),
        })
    }

    /// Takes the listeners that the old process had for the same purpose.
    pub fn adopt(&mut self, purpose: &str) -> Vec<(Socket, Owner)> {
        let mut sockets = Vec::new();
        for (listener, socket) in self.offered.extract_if(.., |(old, _)| old.purpose == purpose) {
            self.adopted.push(listener.descriptor);
            sockets.push((socket, listener.owner));
        }
        sockets
    }

    /// Opens a passage for the old process's connections to `listener`, if that was adopted.
    pub fn invite_connections(&mut self, listener: &Listener) -> io::Result<()> {
        let inode = sys::inode(listener)?;
        if self.adopted.iter().any(|adopted| adopted.inode == inode)
            && self.passages.len() < sys::MOST_IN_A_MESSAGE
        {
            let (sender, receiver) = passage::open()?;
            listener.add_inlet(receiver);
            self.passages.push((inode, sender));
        }
        Ok(())
    }

    /// Says that this process is Ready, and returns `None` unless it takes over. It does if the old one
    /// has died or does not answer, since then nothing else serves.
    pub fn report_ready(self) -> Option<Requests> {
        let Self { mut channel, offered, adopted, passages } = self;
        drop(offered);
        let ready = Ready {
            adopted: adopted.iter().map(|descriptor| descriptor.fd).collect(),
            passages: passages.iter().map(|(inode, _)| *inode).collect(),
            takes_requests: true,
        };
        let senders = Vec::from_iter(passages.iter().map(|(_, sender)| sender.as_fd()));
        let send = |line: String, senders| {
            sys::send_with(&channel, IoSlice::new(line.as_bytes()), senders)
        };
        // Linux limits the descriptors that one user has on their way. A reload can do without them.
        let _ = send(ready.encode(), &senders)
            .or_else(|_| send(Ready { passages: Vec::new(), ..ready }.encode(), &[]));
        let mut answer = [0];
        let _ = channel.set_read_timeout(Some(ANSWER_TIMEOUT));
        let is_refused = channel.read_exact(&mut answer).is_ok() && answer == [GIVE_UP];
        (!is_refused).then_some(Requests(channel))
    }
}

/// The requests for a reload that reach the old process after it has started this one.
pub(super) struct Requests(UnixStream);

impl Requests {
    /// Calls `reload` for each, until the old process has exited.
    pub fn for_each(mut self, reload: impl Fn()) {
        let _ = self.0.set_read_timeout(None);
        let mut message = [0];
        while self.0.read_exact(&mut message).is_ok() {
            if message == [RELOAD_AGAIN] {
                reload();
            }
        }
    }
}
