//! Tells whether a request's head has begun to arrive, which h2 keeps to itself. It reads only the
//! length, type and flags of each frame (RFC 9113 §4.1), and leaves all checks to h2.

use std::time::Instant;

const PREFACE_LENGTH: usize = 24;
const FRAME_HEADER_LENGTH: usize = 9;
const HEADERS: u8 = 0x1;
const CONTINUATION: u8 = 0x9;
const END_HEADERS: u8 = 0x4;

pub(super) struct HeadTracker {
    header: [u8; FRAME_HEADER_LENGTH],
    /// How much of `header` has come.
    filled: usize,
    /// What is still to come of the current frame's payload, or of the preface.
    payload_left: usize,
    /// The current frame is the last of a head.
    ends_head: bool,
    pub partial: Option<PartialHead>,
}

/// A head that is not yet whole. Until it is, the client can send nothing else on the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PartialHead {
    pub since: Instant,
    /// The declared length of its frames so far.
    pub bytes: usize,
}

impl HeadTracker {
    pub fn new() -> Self {
        Self {
            header: [0; FRAME_HEADER_LENGTH],
            filled: 0,
            payload_left: PREFACE_LENGTH,
            ends_head: false,
            partial: None,
        }
    }

    pub fn receive(&mut self, mut bytes: &[u8], now: Instant) {
        loop {
            let skipped = self.payload_left.min(bytes.len());
            self.payload_left -= skipped;
            bytes = &bytes[skipped..];
            if self.payload_left == 0 && std::mem::take(&mut self.ends_head) {
                self.partial = None;
            }
            if bytes.is_empty() {
                return;
            }
            let copied = bytes.len().min(FRAME_HEADER_LENGTH - self.filled);
            self.header[self.filled..][..copied].copy_from_slice(&bytes[..copied]);
            self.filled += copied;
            bytes = &bytes[copied..];
            if self.filled == FRAME_HEADER_LENGTH {
                self.begin_frame(now);
            }
        }
    }

    fn begin_frame(&mut self, now: Instant) {
        let [high, middle, low, kind, flags, ..] = self.header;
        self.filled = 0;
        self.payload_left = u32::from_be_bytes([0, high, middle, low]) as usize;
        if matches!(kind, HEADERS | CONTINUATION) {
            let head = self.partial.get_or_insert(PartialHead { since: now, bytes: 0 });
            head.bytes = head.bytes.saturating_add(self.payload_left);
            self.ends_head = flags & END_HEADERS != 0;
        }
    }
}
