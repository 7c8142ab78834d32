//! A socket and a listener in memory. The server gets one end, and its caller plays the kernel and
//! the client at the other. Nothing here knows time: bytes move when the caller moves them.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Read};
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::{Arc, Mutex, Weak};
use std::task::Waker;

use super::listener::{Accepted, Listen, ListenerRole};
use super::socket::Socket;
use super::transport::Readiness;
use crate::sync::lock;

/// The server's end of a connection.
struct MemorySocket(Arc<Pair>);

/// The other end.
pub(crate) struct Remote(Arc<Pair>);

struct Pair {
    descriptor: RawFd,
    /// The most that the server can have written and not had acknowledged.
    send_buffer: usize,
    /// Woken whenever the server has read, written or closed.
    waker: Waker,
    /// No other lock is taken under it.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    input: VecDeque<u8>,
    output: VecDeque<u8>,
    unacknowledged: usize,
    progress: Progress,
    has_input_ended: bool,
    resets_on_close: bool,
    /// A write has found the buffer full, so room in it is an event.
    awaits_room: bool,
    has_event: bool,
}

/// What the server has done with its end so far.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    pub read: usize,
    pub written: usize,
    /// Nothing follows what has been written.
    pub has_output_ended: bool,
    pub is_closed: bool,
    /// Either end has reset the connection. Output that had not been taken is lost.
    pub is_reset: bool,
}

impl State {
    fn reset(&mut self) {
        self.progress.is_reset = true;
        self.output.clear();
        self.unacknowledged = 0;
    }
}

impl Remote {
    /// Returns both ends of a new connection. `descriptor` only names it in events.
    pub fn pair(descriptor: RawFd, send_buffer: usize, waker: Waker) -> (Arc<dyn Socket>, Self) {
        let pair = Arc::new(Pair { descriptor, send_buffer, waker, state: Mutex::default() });
        (Arc::new(MemorySocket(pair.clone())), Self(pair))
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.descriptor
    }

    /// Gives the server bytes to read. As in TCP, a socket that is closed answers with a reset.
    pub fn send(&self, bytes: &[u8]) {
        let mut state = lock(&self.0.state);
        if state.progress.is_closed {
            state.reset();
        } else {
            state.input.extend(bytes);
            state.has_event = true;
        }
    }

    pub fn close_write(&self) {
        let mut state = lock(&self.0.state);
        (state.has_input_ended, state.has_event) = (true, true);
    }

    pub fn reset(&self) {
        let mut state = lock(&self.0.state);
        state.reset();
        state.has_event = true;
    }

    /// Takes at most `most` bytes of output. They fill the send buffer until they are acknowledged.
    pub fn take(&self, most: usize) -> Vec<u8> {
        let output = &mut lock(&self.0.state).output;
        if output.len() <= most {
            return std::mem::take(output).into();
        }
        let taken = output.make_contiguous()[..most].to_vec();
        output.drain(..most);
        taken
    }

    pub fn acknowledge(&self, bytes: usize) {
        let mut state = lock(&self.0.state);
        state.unacknowledged = state.unacknowledged.saturating_sub(bytes);
        state.has_event |= bytes > 0 && std::mem::take(&mut state.awaits_room);
    }

    pub fn progress(&self) -> Progress {
        lock(&self.0.state).progress
    }

    /// What an edge-triggered poller would report now, if anything has changed since the last call.
    pub fn take_event(&self) -> Option<Readiness> {
        let mut state = lock(&self.0.state);
        let Progress { is_closed, is_reset, .. } = state.progress;
        let read_closed = state.has_input_ended || is_reset;
        (std::mem::take(&mut state.has_event) && !is_closed).then(|| Readiness {
            readable: read_closed || !state.input.is_empty(),
            writable: state.unacknowledged < self.0.send_buffer,
            read_closed,
            failed: is_reset,
        })
    }
}

impl MemorySocket {
    fn change<T>(&self, change: impl FnOnce(&mut State) -> io::Result<T>) -> io::Result<T> {
        let result = change(&mut lock(&self.0.state));
        result.inspect(|_| self.0.waker.wake_by_ref())
    }
}

impl Socket for MemorySocket {
    fn descriptor(&self) -> RawFd {
        self.0.descriptor
    }

    fn local_addr(&self) -> Option<SocketAddr> {
        None
    }

    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.change(|state| {
            if state.progress.is_reset {
                return Err(io::ErrorKind::ConnectionReset.into());
            } else if state.input.is_empty() && !state.has_input_ended {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            // A short read must mean that nothing is left.
            let length = buffer.len().min(state.input.len());
            state.input.read_exact(&mut buffer[..length])?;
            state.progress.read += length;
            Ok(length)
        })
    }

    fn has_input(&self) -> bool {
        !lock(&self.0.state).input.is_empty()
    }

    fn write(&self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.change(|state| {
            if state.progress.is_reset || state.progress.has_output_ended {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            let (room, mut length) = (self.0.send_buffer - state.unacknowledged, 0);
            for part in parts {
                let fits = part.len().min(room - length);
                state.output.extend(&part[..fits]);
                state.awaits_room |= fits < part.len();
                length += fits;
            }
            state.unacknowledged += length;
            state.progress.written += length;
            if room == 0 { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(length) }
        })
    }

    fn unacknowledged(&self) -> u64 {
        lock(&self.0.state).unacknowledged as u64
    }

    fn close_write(&self) -> io::Result<()> {
        self.change(|state| {
            state.progress.has_output_ended = true;
            if state.progress.is_reset { Err(io::ErrorKind::NotConnected.into()) } else { Ok(()) }
        })
    }

    fn set_reset_on_close(&self, resets: bool) {
        lock(&self.0.state).resets_on_close = resets;
    }

    fn was_reset(&self) -> bool {
        lock(&self.0.state).progress.is_reset
    }
}

/// As in TCP, a close with unread input is a reset.
impl Drop for MemorySocket {
    fn drop(&mut self) {
        let _ = self.change(|state| {
            if state.resets_on_close || !std::mem::take(&mut state.input).is_empty() {
                state.reset();
            }
            (state.progress.has_output_ended, state.progress.is_closed) = (true, true);
            Ok(())
        });
    }
}

/// The server's end of a listener for the app.
struct MemoryListener(Arc<Mutex<VecDeque<Accepted>>>);

/// The end through which clients connect.
pub(crate) struct Port(Weak<Mutex<VecDeque<Accepted>>>);

impl Port {
    /// The listener's name in events. No connection may have it.
    pub const DESCRIPTOR: RawFd = 0;

    pub fn open() -> (Box<dyn Listen>, Self) {
        let queue = Arc::default();
        let port = Self(Arc::downgrade(&queue));
        (Box::new(MemoryListener(queue)), port)
    }

    pub fn is_open(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// Puts a connection in the listener's queue, and returns the listener's event. Returns `None`
    /// if the connection is refused.
    pub fn connect(&self, accepted: Accepted) -> Option<Readiness> {
        lock(&*self.0.upgrade()?).push_back(accepted);
        Some(Readiness { readable: true, writable: false, read_closed: false, failed: false })
    }
}

impl Listen for MemoryListener {
    fn descriptor(&self) -> RawFd {
        Port::DESCRIPTOR
    }

    fn role(&self) -> ListenerRole {
        ListenerRole::App
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn waits_until_ready(&self) -> bool {
        false
    }

    fn accept(&self) -> io::Result<Accepted> {
        lock(&self.0).pop_front().ok_or(io::ErrorKind::WouldBlock.into())
    }
}

/// Closing a listener resets the connections in its queue.
impl Drop for MemoryListener {
    fn drop(&mut self) {
        lock(&self.0).iter().for_each(|accepted| accepted.socket.set_reset_on_close(true));
    }
}
