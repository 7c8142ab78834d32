//! Tells where frames end and whether a request's head has begun to arrive, which h2 keeps to itself.
//! It reads only the header of each frame (RFC 9113 §4.1), and leaves all checks to h2.

use std::time::Instant;

use super::limits::{FRAMES_PER_POLL, MAX_HEADER_LIST};

const PREFACE_LENGTH: usize = 24;
const FRAME_HEADER_LENGTH: usize = 9;
const HEADERS: u8 = 0x1;
const CONTINUATION: u8 = 0x9;
const END_HEADERS: u8 = 0x4;

/// RFC 9113 §6.5.2: each field counts for this much of a header list, beyond its name and value.
const FIELD_OVERHEAD: usize = 32;

/// About what a decoded field takes in a `HeaderMap`.
const DECODED_FIELD_SIZE: usize = 72;

pub(super) struct FrameTracker {
    header: [u8; FRAME_HEADER_LENGTH],
    /// How much of `header` has come.
    filled: usize,
    /// What is still to come of the current frame's payload, or of the preface.
    payload_left: usize,
    /// The current frame is the last of a head.
    ends_head: bool,
    pub partial: Option<PartialHead>,
    last_stream: u32,
    /// How many streams the client has opened. Trailers open none.
    pub streams_opened: u64,
}

/// A head that is not yet whole. Until it is, the client can send nothing else on the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PartialHead {
    pub since: Instant,
    /// The declared length of its frames so far.
    bytes: usize,
    /// It has more than one frame. Clients do that only for a head of over 16 KiB.
    pub is_continued: bool,
}

impl PartialHead {
    /// The most memory that it may take. h2 decodes each frame as it comes, and one byte of a frame
    /// can stand for a whole field.
    pub fn memory(self) -> usize {
        let fields = self.bytes.min(MAX_HEADER_LIST / FIELD_OVERHEAD);
        let decoded = if self.is_continued { fields * DECODED_FIELD_SIZE } else { 0 };
        self.bytes.min(MAX_HEADER_LIST) + decoded
    }
}

impl FrameTracker {
    pub fn new() -> Self {
        Self {
            header: [0; FRAME_HEADER_LENGTH],
            filled: 0,
            payload_left: PREFACE_LENGTH,
            ends_head: false,
            partial: None,
            last_stream: 0,
            streams_opened: 0,
        }
    }

    /// Follows as many frames of `input` as h2 may have in one poll, and returns their length.
    pub fn take_batch(&mut self, input: &[u8], now: Instant) -> usize {
        let (mut bytes, mut frames) = (input, 0);
        loop {
            let skipped = self.payload_left.min(bytes.len());
            self.payload_left -= skipped;
            bytes = &bytes[skipped..];
            if self.payload_left == 0 && std::mem::take(&mut self.ends_head) {
                self.partial = None;
            }
            if bytes.is_empty() || frames == FRAMES_PER_POLL {
                return input.len() - bytes.len();
            }
            let copied = bytes.len().min(FRAME_HEADER_LENGTH - self.filled);
            self.header[self.filled..][..copied].copy_from_slice(&bytes[..copied]);
            self.filled += copied;
            bytes = &bytes[copied..];
            if self.filled == FRAME_HEADER_LENGTH {
                self.begin_frame(now);
                frames += 1;
            }
        }
    }

    fn begin_frame(&mut self, now: Instant) {
        let [high, middle, low, kind, flags, stream @ ..] = self.header;
        let stream = u32::from_be_bytes(stream) & (u32::MAX >> 1);
        if kind == HEADERS && stream > self.last_stream {
            self.last_stream = stream;
            self.streams_opened += 1;
        }
        self.filled = 0;
        self.payload_left = u32::from_be_bytes([0, high, middle, low]) as usize;
        if matches!(kind, HEADERS | CONTINUATION) {
            let new = PartialHead { since: now, bytes: 0, is_continued: false };
            let head = self.partial.get_or_insert(new);
            head.bytes = head.bytes.saturating_add(self.payload_left);
            self.ends_head = flags & END_HEADERS != 0;
            head.is_continued |= !self.ends_head;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_ends_with_a_whole_frame_however_small_the_frames_are() {
        let one_byte_of_data = [0, 0, 1, 0, 0, 0, 0, 0, 1, b'x'];
        let input = [vec![0; PREFACE_LENGTH], one_byte_of_data.repeat(1000)].concat();
        let length = FrameTracker::new().take_batch(&input, Instant::now());
        assert_eq!(length, PREFACE_LENGTH + FRAMES_PER_POLL * one_byte_of_data.len());
    }
}
