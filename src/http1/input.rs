//! The bytes that a connection has received and not yet parsed.
//!
//! An idle connection keeps no buffer. Each thread keeps the last small one that was freed, and uses
//! it for the next request of about that size, so steady traffic allocates nothing here.

use std::cell::Cell;

use bytes::{Buf, BytesMut};

/// Small buffers are rounded up to a multiple of this, so that similar requests can share one.
const GRANULE: usize = 128;

/// A larger buffer goes back to the allocator.
const LARGEST_RECYCLED: usize = 8 << 10;

thread_local! {
    static SPARE: Cell<Option<Input>> = const { Cell::new(None) };
}

#[derive(Debug, Default)]
pub(super) struct Input {
    pub bytes: BytesMut,
    /// The size of the allocation that `bytes` is a part of. One byte that is left keeps all of it.
    allocated: usize,
}

impl Input {
    pub fn allocated(&self) -> usize {
        self.allocated
    }

    pub fn append(&mut self, received: &[u8]) {
        let kept = self.bytes.len();
        if self.bytes.capacity() - kept < received.len() {
            // Doubling keeps a head that comes in small parts from being copied for each.
            let old = std::mem::replace(self, Self::with_room_for(kept + received.len().max(kept)));
            self.bytes.extend_from_slice(&old.bytes);
        }
        self.bytes.extend_from_slice(received);
    }

    fn with_room_for(length: usize) -> Self {
        let allocated = length.next_multiple_of(GRANULE);
        if let Some(mut spare) = SPARE.take()
            && (allocated..=2 * allocated).contains(&spare.allocated)
            // This fails while a request still refers to the buffer.
            && spare.bytes.try_reclaim(spare.allocated)
        {
            return spare;
        }
        Self { bytes: BytesMut::with_capacity(allocated), allocated }
    }

    /// Discards what is left, and gives up the buffer.
    #[inline]
    pub fn free(&mut self) {
        if self.allocated == 0 {
            return;
        }
        let mut freed = std::mem::take(self);
        if freed.allocated <= LARGEST_RECYCLED {
            freed.bytes.clear();
            SPARE.set(Some(freed));
        }
    }

    /// RFC 9112 §2.2: some clients send a CRLF after a body. A bare CR is not a blank line.
    #[inline]
    pub fn skip_blank_lines(&mut self) {
        while let [b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..] = &self.bytes[..] {
            self.bytes.advance(self.bytes.len() - rest.len());
        }
    }
}
