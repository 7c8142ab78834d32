//! The way by which connections pass from one process to the next.
//!
//! A passage belongs to one listener. It is a pair of Unix sockets, and each message on it is one
//! connection with its [`Past`]. The old process has the [`Outlet`], and the new one accepts from the
//! [`Inlet`] as from a listener. In a reload, the new process makes the passage and sends the old one
//! its end. In a restart, the old process makes it, and systemd's store keeps the other end.
//!
//! A connection is always in one place: the old process, the passage, or the new process. One that
//! can't be sent stays where it is. When the inlet has gone, the kernel closes what was in the passage.

use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use super::listener::{Accepted, Listen, ListenerRole};
use super::socket::KernelSocket;
use super::{descriptors, sys};
use crate::sync::lock;

/// The longest message. No release may send a longer one, or have room for less.
const LONGEST_MESSAGE: usize = 96 << 10;

/// Linux grants twice `net.core.wmem_max` at most, which by default holds about 500 connections.
const CAPACITY: usize = 4 << 20;

/// What a connection between two requests takes along to the next process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Past {
    pub age: Duration,
    /// How long it has waited for its next request.
    pub idle: Duration,
    pub has_been_answered: bool,
    /// What has been read of the requests that follow.
    pub unparsed: Vec<u8>,
}

impl Past {
    /// `SENT AGE IDLE ANSWERED`, a line break, and the unparsed bytes. The times are in microseconds,
    /// and `SENT` is on the monotonic clock. A later version may add fields to the line.
    fn encode(&self, now: Duration) -> Vec<u8> {
        let [sent, age, idle] = [now, self.age, self.idle].map(|time| time.as_micros());
        let line = format!("{sent} {age} {idle} {}\n", u8::from(self.has_been_answered));
        [line.as_bytes(), &self.unparsed].concat()
    }

    /// The time in the passage counts as idle time.
    fn decode(message: &[u8], now: Duration) -> Option<Self> {
        let end = message.iter().position(|&byte| byte == b'\n')?;
        let mut fields = str::from_utf8(&message[..end]).ok()?.split(' ');
        let mut time = || fields.next()?.parse().ok().map(Duration::from_micros);
        let waited = now.saturating_sub(time()?);
        Some(Self {
            age: time()? + waited,
            idle: time()? + waited,
            has_been_answered: fields.next()? == "1",
            unparsed: message[end + 1..].to_vec(),
        })
    }
}

/// Makes a passage, and returns the end that sends and the end that receives.
pub(super) fn open() -> io::Result<(Socket, Socket)> {
    let (sender, receiver) = Socket::pair(Domain::UNIX, Type::from(libc::SOCK_SEQPACKET), None)?;
    sender.set_send_buffer_size(CAPACITY)?;
    sender.set_nonblocking(true)?;
    receiver.set_nonblocking(true)?;
    Ok((sender, receiver))
}

/// Whether the receiving end of this passage is still open.
pub(super) fn is_open(sender: &Socket) -> bool {
    sender.peek(&mut [MaybeUninit::uninit()]).is_err_and(|it| it.kind() == ErrorKind::WouldBlock)
}

/// Opens a further passage without blocking, and returns the end that sends.
pub(super) type Overflow = Box<dyn Fn() -> io::Result<Socket> + Send>;

/// Where the connections of one listener leave this process. It leads nowhere until a deploy.
///
/// Its lock is taken under that of an event loop, and no other is taken under it.
#[derive(Default)]
pub(super) struct Outlet(Mutex<Option<(Socket, Option<Overflow>)>>);

impl Outlet {
    /// A passage that nobody reads yet needs an `overflow` for when it is full.
    pub fn connect(&self, sender: Socket, overflow: Option<Overflow>) {
        *lock(&self.0) = Some((sender, overflow));
    }

    pub fn disconnect(&self) {
        *lock(&self.0) = None;
    }

    pub fn is_open(&self) -> bool {
        lock(&self.0).as_ref().is_some_and(|(sender, _)| is_open(sender))
    }

    /// Returns whether the connection has gone. The caller must then neither use it nor shut it down.
    pub fn send(&self, connection: BorrowedFd<'_>, past: &Past) -> bool {
        let message = past.encode(sys::monotonic_time());
        let Some((sender, overflow)) = &mut *lock(&self.0) else { return false };
        let send = |sender: &Socket| sys::send_with(sender, IoSlice::new(&message), &[connection]);
        message.len() <= LONGEST_MESSAGE
            && match (send(sender), overflow) {
                (Err(error), Some(overflow)) if error.kind() == ErrorKind::WouldBlock => {
                    overflow().map(|next| *sender = next).and_then(|()| send(sender)).is_ok()
                }
                (sent, _) => sent.is_ok(),
            }
    }
}

impl std::fmt::Debug for Outlet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Outlet").finish_non_exhaustive()
    }
}

/// Where the connections of one listener arrive from an earlier process.
pub(super) struct Inlet {
    receiver: Socket,
    role: ListenerRole,
    /// That of the listener, by which these connections leave in their turn.
    outlet: Arc<Outlet>,
    buffer: std::cell::RefCell<Vec<u8>>,
}

impl Inlet {
    pub fn new(receiver: Socket, role: ListenerRole, outlet: Arc<Outlet>) -> Self {
        Self { receiver, role, outlet, buffer: vec![0; LONGEST_MESSAGE].into() }
    }
}

impl Listen for Inlet {
    fn descriptor(&self) -> RawFd {
        self.receiver.as_raw_fd()
    }

    fn role(&self) -> ListenerRole {
        self.role
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn waits_until_ready(&self) -> bool {
        true
    }

    fn accept(&self) -> io::Result<Accepted> {
        // With no descriptor free, the kernel would close the connection in place of giving it.
        let take_a_descriptor = || self.receiver.as_fd().try_clone_to_owned().map(drop);
        take_a_descriptor()
            .or_else(|error| if descriptors::raise() { Ok(()) } else { Err(error) })?;
        let mut buffer = self.buffer.borrow_mut();
        let (length, mut received) = sys::receive_with(&self.receiver, &mut buffer)?;
        if length == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let past = Past::decode(&buffer[..length], sys::monotonic_time());
        let Some((descriptor, past)) = received.pop().zip(past) else {
            return Err(io::Error::from_raw_os_error(libc::ECONNABORTED));
        };
        descriptors::opened(descriptor.as_raw_fd());
        let socket = Socket::from(descriptor);
        // This fails if the client has reset the connection meanwhile.
        let peer = socket.peer_addr().map_err(|_| io::Error::from_raw_os_error(libc::ECONNABORTED));
        let peer = peer?.as_socket();
        let socket = KernelSocket { socket, is_tcp: peer.is_some(), outlet: self.outlet.clone() };
        Ok(Accepted { socket: Arc::new(socket), peer, past: Some(past) })
    }

    /// What has been sent can still be received.
    fn refuse_more(&self) {
        let _ = self.receiver.shutdown(Shutdown::Both);
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use super::*;

    fn passage() -> (Outlet, Inlet) {
        let ((sender, receiver), outlet) = (open().unwrap(), Outlet::default());
        outlet.connect(sender, None);
        (outlet, Inlet::new(receiver, ListenerRole::App, Arc::default()))
    }

    #[test]
    fn the_format_stays_readable_by_other_versions() {
        let past = |age, idle| Past {
            age: Duration::from_micros(age),
            idle: Duration::from_micros(idle),
            has_been_answered: true,
            unparsed: b"GET /\n".into(),
        };
        assert_eq!(past(30, 20).encode(Duration::from_micros(100)), b"100 30 20 1\nGET /\n");
        let decoded = Past::decode(b"100 30 20 1 later\nGET /\n", Duration::from_micros(105));
        assert_eq!(decoded, Some(past(35, 25)));
    }

    #[test]
    fn an_inlet_that_refuses_more_still_gives_what_was_sent() {
        let ((outlet, inlet), (mut client, server)) = (passage(), UnixStream::pair().unwrap());
        assert!(outlet.is_open() && outlet.send(server.as_fd(), &Past::default()));
        inlet.refuse_more();
        assert!(!outlet.is_open() && !outlet.send(server.as_fd(), &Past::default()));
        drop(server);
        client.write_all(b"a").unwrap();
        assert_eq!(inlet.accept().unwrap().socket.read(&mut [0; 2]).unwrap(), 1);
        assert_eq!(inlet.accept().err().unwrap().kind(), ErrorKind::UnexpectedEof);
    }

    #[test]
    fn what_is_in_the_passage_is_closed_when_the_inlet_goes() {
        let ((outlet, inlet), (mut client, server)) = (passage(), UnixStream::pair().unwrap());
        assert!(outlet.send(server.as_fd(), &Past::default()));
        drop((server, inlet));
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
        assert!(!outlet.is_open());
    }
}
