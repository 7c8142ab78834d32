//! The bytes that a connection has yet to write.
//!
//! An empty output keeps no buffer. Each thread keeps the last small one that was emptied, and uses it
//! for the next response, so steady traffic allocates nothing here.

use std::cell::Cell;
use std::io::IoSlice;

use bytes::Bytes;

use super::job::SMALL_BODY;
use crate::os::Transport;

/// Room for a usual head.
const INITIAL_CAPACITY: usize = 256;

/// A larger buffer goes back to the allocator.
const LARGEST_RECYCLED: usize = 32 << 10;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

#[derive(Default)]
pub(crate) struct Output {
    bytes: Vec<u8>,
    /// A large body, which follows `bytes` without being copied there.
    tail: Bytes,
    /// How much of the two has been written.
    written: usize,
}

impl Output {
    /// The buffer to append to. Nothing may be appended while there is a tail.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        if self.bytes.capacity() == 0 {
            self.bytes = SPARE.take();
            self.bytes.reserve(INITIAL_CAPACITY);
        }
        &mut self.bytes
    }

    /// Appends a body. A large one is not copied, and nothing may follow it until it has been written.
    pub(super) fn push(&mut self, body: Bytes) {
        match body.len() {
            ..=SMALL_BODY => self.buffer().extend_from_slice(&body),
            _ => self.tail = body,
        }
    }

    /// How many bytes are still to be written.
    pub fn len(&self) -> usize {
        self.bytes.len() + self.tail.len() - self.written
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory of the buffer. The tail is charged to its response.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// Writes what the transport takes. Returns whether nothing is left.
    pub fn flush(&mut self, transport: &mut Transport) -> bool {
        while !self.is_empty() {
            let mut both = [IoSlice::new(&self.bytes), IoSlice::new(&self.tail)];
            let mut parts = &mut both[..if self.tail.is_empty() { 1 } else { 2 }];
            IoSlice::advance_slices(&mut parts, self.written);
            let Some(length) = transport.write(parts) else {
                // A recycled buffer may be far larger than what a slow client now keeps in it.
                self.bytes.shrink_to(2 * self.bytes.len());
                return false;
            };
            self.written += length;
        }
        if !self.tail.is_empty() {
            self.tail = Bytes::new();
        }
        self.written = 0;
        let mut emptied = std::mem::take(&mut self.bytes);
        if (1..=LARGEST_RECYCLED).contains(&emptied.capacity()) {
            emptied.clear();
            SPARE.set(emptied);
        }
        true
    }
}
