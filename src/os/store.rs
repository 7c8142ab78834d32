//! systemd's descriptor store, in which idle connections wait through a restart.
//!
//! What is stored is the receiving end of a passage, with the connections inside it. So systemd holds
//! no copy of a connection, and the next process takes them as it would in a reload.

use std::io::{self, IoSlice, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use socket2::Socket;

use super::listener::Listener;
use super::{inherited, passage, sys};

/// The name of a stored passage is this, and the inode of its listener.
const PREFIX: &str = "lameduck-connections-";

/// It is in the binary of each release that empties the store, and only its first byte is 0x7f.
pub(super) const MARK_OF_A_READER: &[u8] = b"\x7flameduck takes connections from the store";

/// How long systemd has to show that it keeps what it is sent.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

fn name(listener: &Listener) -> io::Result<String> {
    Ok(format!("{PREFIX}{}", sys::inode(listener)?))
}

/// The line that has systemd close what it has stored under `name`.
fn removal(name: &str) -> String {
    format!("FDSTOREREMOVE=1\nFDNAME={name}")
}

/// A passage into the store, for the connections of one listener.
pub(super) struct Deposit {
    /// Connected to systemd.
    notify: Socket,
    name: String,
    sender: Socket,
}

impl Deposit {
    /// Gives `None` if the unit has no store. systemd then closes what it is sent.
    pub fn open(notify: Socket, listener: &Listener) -> io::Result<Option<Self>> {
        let name = name(listener)?;
        let sender = store_passage(&notify, &name)?;
        // systemd closes this descriptor once it has dealt with the earlier messages.
        let (mut ours, theirs) = UnixStream::pair()?;
        sys::send_with(&notify, IoSlice::new(b"BARRIER=1"), &[theirs.as_fd()])?;
        drop(theirs);
        ours.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        let is_kept = ours.read_to_end(&mut Vec::new()).is_ok() && passage::is_open(&sender);
        Ok(is_kept.then_some(Self { notify, name, sender }))
    }

    /// From here on, the listener's connections go into the store when it stops accepting.
    pub fn connect(self, listener: &Listener) -> io::Result<()> {
        let Self { notify, name, sender } = self;
        notify.set_nonblocking(true)?;
        listener.outlet().connect(sender, Some(Box::new(move || store_passage(&notify, &name))));
        Ok(())
    }

    pub fn withdraw(self) -> io::Result<()> {
        self.notify.send(removal(&self.name).as_bytes()).map(drop)
    }
}

/// Stores one end of a new passage, and returns the end that sends.
fn store_passage(notify: &Socket, name: &str) -> io::Result<Socket> {
    let (sender, receiver) = passage::open()?;
    // Unless told not to poll it, systemd would drop it when this process exits.
    let lines = format!("FDSTORE=1\nFDPOLL=0\nFDNAME={name}");
    sys::send_with(notify, IoSlice::new(lines.as_bytes()), &[receiver.as_fd()])?;
    Ok(sender)
}

/// The passages that the last process left in the store.
#[derive(Debug, Default)]
pub(super) struct Stored {
    /// Each with its name, until a listener has been given it.
    passages: Vec<(String, Option<Socket>)>,
}

impl Stored {
    /// Only the first call in a process finds them.
    pub fn take() -> Self {
        let passages = inherited::take_named(PREFIX).into_iter();
        Self { passages: passages.map(|(name, receiver)| (name, Some(receiver))).collect() }
    }

    pub fn give_to(&mut self, listener: &Listener) {
        let wanted = name(listener).ok();
        let own = self.passages.iter_mut().filter(|(name, _)| Some(name) == wanted.as_ref());
        own.filter_map(|(_, receiver)| receiver.take()).for_each(|it| listener.add_inlet(it));
    }

    /// Returns the notifications that empty the store. The connections that no listener has been given
    /// are then closed. Until this process is Ready they stay, for the next one should it crash.
    pub fn into_removals(self) -> Vec<String> {
        let mut removals = Vec::from_iter(self.passages.iter().map(|(name, _)| removal(name)));
        removals.sort_unstable();
        removals.dedup();
        removals
    }
}
