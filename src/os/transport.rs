//! The byte stream of one connection: a socket, with an optional layer over it. It never blocks. Its
//! counts of progress are in the socket's bytes, so under TLS they count records.

use std::io::{self, IoSlice};
use std::os::fd::RawFd;
use std::sync::{Arc, Weak};

use super::passage::Past;
use super::socket::Socket;

/// What a poller has reported of a socket. It reports each change only once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Readiness {
    pub readable: bool,
    pub writable: bool,
    pub read_closed: bool,
    pub failed: bool,
}

/// It is owned by its connection. An error is not returned: it makes the transport broken.
pub(crate) struct Transport {
    wire: Wire,
    layer: Option<Box<dyn Layer>>,
    resets_on_close: bool,
    is_handed_over: bool,
}

/// A socket and what is known of it, as a layer sees it.
pub(crate) struct Wire {
    /// Shared only with a job that sends a file.
    socket: Arc<dyn Socket>,
    is_readable: bool,
    is_writable: bool,
    /// Never cleared, like `is_broken`: epoll reports a hang-up only once.
    pub is_read_closed: bool,
    pub is_broken: bool,
    /// How many bytes the kernel has taken.
    written: u64,
}

/// Encodes what is written to a socket and decodes what is read, as TLS does.
pub(crate) trait Layer: Send {
    /// Like [`Wire::read`].
    fn read(&mut self, buffer: &mut [u8], wire: &mut Wire) -> Option<usize>;

    /// Like [`Wire::write`]. After `None` it must be offered the same bytes again, because it may
    /// have sent some of them.
    fn write(&mut self, parts: &[IoSlice<'_>], wire: &mut Wire) -> Option<usize>;

    /// Tells the client that it has been sent everything, unless that is not so. Returns false while
    /// there is no room for that. What is read afterwards is no longer decoded.
    fn close(&mut self, wire: &mut Wire) -> bool;

    /// Says that what has been written is cut short.
    fn mark_truncated(&mut self);

    /// Whether it has decoded bytes that have not been read.
    fn has_unread(&self) -> bool;

    /// How many bytes have come that it can't decode yet.
    fn undecoded(&self) -> usize;

    /// How many encoded bytes wait for room in the socket.
    fn unsent(&self) -> usize;

    fn memory(&self) -> usize;
}

/// Lets another thread ask whether a transport has bytes that its client has not received.
pub(crate) struct DeliveryCheck {
    socket: Weak<dyn Socket>,
    unsent: u64,
}

impl DeliveryCheck {
    /// This makes a system call. A FIN alone does not count, since its loss loses no data.
    pub fn has_undelivered_data(&self) -> bool {
        self.unsent + self.socket.upgrade().map_or(0, |socket| socket.unacknowledged()) > 1
    }
}

impl Wire {
    /// Returns how much it has read, or `None` if nothing has come. 0 is the end of the input.
    pub fn read(&mut self, buffer: &mut [u8]) -> Option<usize> {
        self.is_readable = false;
        let length = match self.socket.read(buffer) {
            Ok(length) => length,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return None,
            Err(_) => {
                self.is_broken = true;
                0
            }
        };
        // A short read has emptied the socket, which saves asking again.
        self.is_readable = length == buffer.len();
        Some(length)
    }

    /// Writes as much of `parts` as there is room for, and returns how much that was. Returns `None`
    /// if there is no room, or if the socket is broken.
    pub fn write(&mut self, parts: &[IoSlice<'_>]) -> Option<usize> {
        match self.socket.write(parts) {
            Ok(length) => {
                self.written += length as u64;
                Some(length)
            }
            Err(error) => {
                self.is_broken |= error.kind() != io::ErrorKind::WouldBlock;
                None
            }
        }
    }
}

impl Transport {
    pub fn new(socket: Arc<dyn Socket>) -> Self {
        let wire = Wire {
            socket,
            // A request has often arrived by the time its connection is accepted.
            is_readable: true,
            is_writable: true,
            is_read_closed: false,
            is_broken: false,
            written: 0,
        };
        Self { wire, layer: None, resets_on_close: false, is_handed_over: false }
    }

    /// Sends all further reads and writes through `layer`, which may have read the client's close.
    pub fn add_layer(&mut self, layer: Box<dyn Layer>, is_read_closed: bool) {
        self.wire.is_read_closed |= is_read_closed;
        self.layer = Some(layer);
    }

    pub fn descriptor(&self) -> RawFd {
        self.wire.socket.descriptor()
    }

    pub fn record(&mut self, readiness: Readiness) {
        let wire = &mut self.wire;
        wire.is_readable |= readiness.readable;
        wire.is_writable |= readiness.writable;
        wire.is_read_closed |= readiness.read_closed;
        wire.is_broken |= readiness.failed;
    }

    /// Whether a read may give something, be it only the end of the input.
    pub fn is_readable(&self) -> bool {
        self.wire.is_readable || self.wire.is_read_closed || self.layer_has_unread()
    }

    /// Whether the client has closed its sending half. What it sent before may still be unread.
    pub fn is_read_closed(&self) -> bool {
        self.wire.is_read_closed
    }

    /// Whether nothing can reach the client any more.
    pub fn is_broken(&self) -> bool {
        self.wire.is_broken
    }

    /// Reads what has come, or returns `None` if nothing has. An empty slice is the end of the input.
    pub fn read<'a>(&mut self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let length = match &mut self.layer {
            Some(layer) => layer.read(buffer, &mut self.wire),
            None => self.wire.read(buffer),
        };
        Some(&buffer[..length?])
    }

    /// Asks the kernel, so it also sees input of which the poller has not yet told.
    pub fn has_unread_input(&self) -> bool {
        self.layer_has_unread() || self.wire.socket.has_input()
    }

    fn layer_has_unread(&self) -> bool {
        self.layer.as_ref().is_some_and(|layer| layer.has_unread())
    }

    /// How many bytes have come that can't be read yet, such as a part of a TLS record.
    pub fn undecoded(&self) -> usize {
        self.layer.as_ref().map_or(0, |layer| layer.undecoded())
    }

    /// Like [`Layer::write`].
    pub fn write(&mut self, parts: &[IoSlice<'_>]) -> Option<usize> {
        match &mut self.layer {
            Some(layer) => layer.write(parts, &mut self.wire),
            None => self.wire.write(parts),
        }
    }

    /// Whether the kernel can copy a file straight to the client.
    pub fn can_send_files(&self) -> bool {
        self.layer.is_none() && self.wire.socket.can_send_files()
    }

    /// The socket, for a job that sends a file.
    pub fn socket(&self) -> &Arc<dyn Socket> {
        &self.wire.socket
    }

    /// Says that such a job begins. Nothing else may be written until it has ended.
    pub fn lend_socket(&mut self) {
        self.wire.is_writable = false;
    }

    /// Whether it is worth lending the socket again.
    pub fn is_writable(&self) -> bool {
        self.wire.is_writable
    }

    /// Counts what the job has `written`. If it stopped because the socket `was_full`, only the poller
    /// can tell when there is room again, and it may have done so while the job ran.
    pub fn take_back_socket(&mut self, written: u64, was_full: bool) {
        self.wire.written += written;
        self.wire.is_writable |= !was_full;
    }

    /// The bytes that would be lost if the host's network went away now. A FIN counts as one.
    pub fn undelivered(&self) -> u64 {
        self.wire.socket.unacknowledged() + self.unsent()
    }

    pub fn delivery_check(&self) -> DeliveryCheck {
        DeliveryCheck { socket: Arc::downgrade(&self.wire.socket), unsent: self.unsent() }
    }

    fn unsent(&self) -> u64 {
        self.layer.as_ref().map_or(0, |layer| layer.unsent() as u64)
    }

    /// How many bytes the client has acknowledged in all. This is the measure of progress, because the
    /// kernel takes megabytes that nobody reads.
    pub fn delivered(&self) -> u64 {
        self.wire.written.saturating_sub(self.wire.socket.unacknowledged())
    }

    /// The memory that the layer holds.
    pub fn memory(&self) -> usize {
        self.layer.as_ref().map_or(0, |layer| layer.memory())
    }

    /// Like [`Layer::close`].
    pub fn close_layer(&mut self) -> bool {
        self.layer.as_mut().is_none_or(|layer| layer.close(&mut self.wire))
    }

    /// Says that what has been written is cut short, so the layer must not call it whole.
    pub fn mark_truncated(&mut self) {
        if let Some(layer) = &mut self.layer {
            layer.mark_truncated();
        }
    }

    /// Closes the sending half, so that the client sees the end of the stream. Under a layer that end
    /// counts as a cut, unless [`Self::close_layer`] came first.
    pub fn close_write(&mut self) {
        self.wire.is_broken |= self.wire.socket.close_write().is_err();
    }

    /// Chooses whether any close is a reset, even that of a process which is killed. A body that only
    /// the close ends needs this until it is whole, or a part would pass for all of it.
    pub fn set_reset_on_close(&mut self, resets: bool) {
        if std::mem::replace(&mut self.resets_on_close, resets) != resets {
            self.wire.socket.set_reset_on_close(resets);
        }
    }

    pub fn resets_on_close(&self) -> bool {
        self.resets_on_close
    }

    /// Whether another process can go on with this connection. It can't with the state of a layer.
    pub fn has_successor(&self) -> bool {
        self.layer.is_none() && self.wire.socket.has_successor()
    }

    /// Returns whether that process has been given the connection, which must then only be dropped.
    pub fn hand_over(&mut self, past: &Past) -> bool {
        self.is_handed_over = self.wire.socket.hand_over(past);
        self.is_handed_over
    }

    pub fn is_handed_over(&self) -> bool {
        self.is_handed_over
    }

    /// Gives up on the client. The close is a reset, which also frees what the kernel holds for it.
    pub fn abort(&mut self) {
        self.set_reset_on_close(true);
        self.wire.is_broken = true;
    }
}
