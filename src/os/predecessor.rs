//! The new process's side of a reload.

use std::env;
use std::io::{Read, Write};
use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use socket2::Socket;

use super::handover::{self, Descriptor, GIVE_UP, Offer, OfferedListener, Owner};
use crate::config::HANDOVER_VARIABLE;
use crate::os::sys;

/// The old process answers at once, unless it has been paused.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// The process that started this one in a reload.
#[derive(Debug)]
pub(super) struct Predecessor {
    channel: UnixStream,
    offered: Vec<(OfferedListener, Socket)>,
    adopted: Vec<RawFd>,
}

impl Predecessor {
    /// Only the first call in a process finds it.
    pub fn find() -> Option<Self> {
        let offer = Offer::decode(&env::var(HANDOVER_VARIABLE).ok()?)?;
        let take = |Descriptor { fd, inode }| sys::take_passed(fd, inode);
        let channel = take(offer.channel)?.into();
        let offered = (offer.listeners.into_iter())
            .filter_map(|listener| take(listener.descriptor).map(|fd| (listener, fd.into())));
        Some(Self { channel, offered: offered.collect(), adopted: Vec::new() })
    }

    /// Takes the listeners that the old process had for the same purpose.
    pub fn adopt(&mut self, purpose: &str) -> Vec<(Socket, Owner)> {
        let mut sockets = Vec::new();
        for (listener, socket) in self.offered.extract_if(.., |(old, _)| old.purpose == purpose) {
            self.adopted.push(listener.descriptor.fd);
            sockets.push((socket, listener.owner));
        }
        sockets
    }

    /// Says that this process is Ready, and returns whether it takes over. It does if the old one has
    /// died or does not answer, since then nothing else serves.
    pub fn report_ready(self) -> bool {
        let Self { mut channel, offered, adopted } = self;
        drop(offered);
        let mut answer = [0];
        let _ = channel.set_read_timeout(Some(ANSWER_TIMEOUT));
        let _ = channel.write_all(handover::encode_ready(&adopted).as_bytes());
        !(channel.read_exact(&mut answer).is_ok() && answer == [GIVE_UP])
    }
}
