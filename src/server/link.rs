//! The socket of one connection, and what other threads may know of it.

use std::borrow::Cow;
use std::io::{self, IoSlice, Read};
use std::net::{Shutdown, SocketAddr};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Wake;
use std::time::{Duration, Instant};

use mio::Token;
use mio::event::Event;
use mio::net::TcpStream;
use socket2::SockRef;

use super::listener::Door;
use super::slots::Slots;
use super::sys;
use crate::lifecycle::Lifecycle;
use crate::proto::Pace;
use crate::sync::lock;

pub(super) struct Link {
    pub stream: TcpStream,
    pub door: Door,
    pub slots: Arc<Slots>,
    pub token: Token,
    peer: SocketAddr,
    life: Lifecycle,
    /// An edge comes once, and maybe while a thread owns the connection: so it is recorded here.
    readable: AtomicBool,
    /// These two stick, since no further edge follows them.
    read_closed: AtomicBool,
    broken: AtomicBool,
    /// Whether a request or a response is in the hands of its session.
    pub under_way: AtomicBool,
    /// See [`Self::set_unframed`].
    unframed: AtomicBool,
    outbox: Mutex<Outbox>,
}

/// What is still to be written. It keeps no buffer once it is empty.
#[derive(Default)]
pub(super) struct Outbox {
    pub bytes: Vec<u8>,
    /// A large body, which follows `bytes` without being copied there.
    pub tail: Cow<'static, [u8]>,
    /// How much of the two has been written.
    offset: usize,
    written: u64,
    pace: Option<Pace>,
}

/// A connection that has been accepted.
pub(super) struct Accepted {
    pub stream: TcpStream,
    pub peer: SocketAddr,
    pub door: Door,
}

impl Link {
    pub fn new(accepted: Accepted, slots: Arc<Slots>, token: Token, life: Lifecycle) -> Self {
        let Accepted { stream, peer, door } = accepted;
        let (readable, read_closed, broken, under_way, unframed, outbox) = Default::default();
        Self {
            stream,
            door,
            slots,
            token,
            peer,
            life,
            readable,
            read_closed,
            broken,
            under_way,
            unframed,
            outbox,
        }
    }

    pub fn record(&self, event: &Event) {
        if event.is_readable() {
            self.readable.store(true, Release);
        }
        if event.is_read_closed() {
            self.read_closed.store(true, Release);
        }
        if event.is_error() {
            self.mark_broken();
        }
    }

    /// Whether a read may give something.
    pub fn is_readable(&self) -> bool {
        self.readable.load(Acquire) || self.is_read_closed()
    }

    /// Whether closing now would lose something. A small response leaves its connection idle as
    /// soon as it is in the outbox, and may stay there or in the kernel. A FIN alone is no loss.
    pub fn is_unfinished(&self) -> bool {
        self.under_way.load(Relaxed) || !self.outbox().bytes.is_empty() || self.unacknowledged() > 1
    }

    pub fn is_read_closed(&self) -> bool {
        self.read_closed.load(Acquire)
    }

    /// Whether nothing can reach the client any more.
    pub fn is_broken(&self) -> bool {
        self.broken.load(Acquire)
    }

    pub fn mark_broken(&self) {
        self.broken.store(true, Release);
    }

    /// Reads what has come, if anything has. An empty result is the end of the input.
    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        self.readable.swap(false, Acquire);
        let length = match (&self.stream).read(buffer) {
            Ok(length) => length,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return None,
            Err(_) => {
                self.mark_broken();
                0
            }
        };
        // A short read has emptied the socket, which saves asking again.
        if length == buffer.len() {
            self.readable.store(true, Relaxed);
        }
        Some(&buffer[..length])
    }

    pub fn has_unread_input(&self) -> bool {
        self.stream.peek(&mut [0]).is_ok_and(|length| length > 0)
    }

    pub fn outbox(&self) -> MutexGuard<'_, Outbox> {
        lock(&self.outbox)
    }

    /// Writes what the socket takes. Returns whether nothing is left to write.
    pub fn flush(&self) -> bool {
        let outbox = &mut *self.outbox();
        if outbox.bytes.is_empty() {
            return true;
        }
        while outbox.offset < outbox.bytes.len() + outbox.tail.len() {
            let mut parts = &mut [IoSlice::new(&outbox.bytes), IoSlice::new(&outbox.tail)][..];
            IoSlice::advance_slices(&mut parts, outbox.offset);
            // A host program need not ignore SIGPIPE.
            let socket = SockRef::from(&self.stream);
            let sent = match outbox.tail.is_empty() {
                true => socket.send_with_flags(&parts[0], libc::MSG_NOSIGNAL),
                false => socket.send_vectored_with_flags(parts, libc::MSG_NOSIGNAL),
            };
            match sent {
                Ok(length) => {
                    outbox.offset += length;
                    outbox.written += length as u64;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
                Err(_) => {
                    self.mark_broken();
                    break;
                }
            }
        }
        *outbox = Outbox { written: outbox.written, ..Outbox::default() };
        true
    }

    pub fn unacknowledged(&self) -> u64 {
        sys::unacknowledged(&self.stream)
    }

    /// When a client that is being waited for will count as stalled, or `None` if it does now.
    /// Progress is what it has acknowledged: the kernel takes megabytes that nobody reads.
    pub fn delivery_deadline(&self, timeout: Duration, now: Instant) -> Option<Instant> {
        let outbox = &mut *self.outbox();
        let delivered = outbox.written.saturating_sub(self.unacknowledged());
        outbox.pace.get_or_insert(Pace::new(delivered, now)).deadline(delivered, timeout, now)
    }

    pub fn shut(&self, how: Shutdown) {
        if self.stream.shutdown(how).is_err() {
            self.mark_broken();
        }
    }

    /// Says whether a body is being sent that only the close ends. Until it is whole, any close has
    /// to be a reset, even that of a process that is killed, or a part would pass for all of it.
    pub fn set_unframed(&self, unframed: bool) {
        if self.unframed.swap(unframed, Relaxed) != unframed {
            let _ = SockRef::from(&self.stream).set_linger(unframed.then_some(Duration::ZERO));
        }
    }

    /// Ends the connection under whichever thread owns it.
    pub fn sever(&self) {
        self.mark_broken();
        self.shut(if self.unframed.load(Relaxed) { Shutdown::Read } else { Shutdown::Both });
    }

    /// Makes the close a reset, which also frees what the kernel holds for the client.
    pub fn reset_on_close(&self) {
        let _ = SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
        self.mark_broken();
    }
}

impl Link {
    pub fn addr(&self) -> SocketAddr {
        canonical(self.peer)
    }

    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.stream.local_addr().ok().map(canonical)
    }

    pub fn left(&self) -> bool {
        self.is_read_closed() || self.is_broken()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.life.deadline()
    }
}

/// A listener on `[::]` shows its IPv4 clients as `::ffff:a.b.c.d`.
fn canonical(mut addr: SocketAddr) -> SocketAddr {
    addr.set_ip(addr.ip().to_canonical());
    addr
}

impl Wake for Link {
    fn wake(self: Arc<Self>) {
        self.slots.poke(self.token);
    }
}
