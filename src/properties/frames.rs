//! A second writer and reader of the frames of HTTP/2 (RFC 9113 §4.1), which shares no code with h2.

use super::tape::Tape;

pub(crate) mod kind {
    pub const DATA: u8 = 0;
    pub const HEADERS: u8 = 1;
    pub const RST_STREAM: u8 = 3;
    pub const SETTINGS: u8 = 4;
    pub const PING: u8 = 6;
    pub const GOAWAY: u8 = 7;
    pub const WINDOW_UPDATE: u8 = 8;
    pub const CONTINUATION: u8 = 9;
}

pub(crate) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub(crate) const ACK: u8 = 1;
pub(crate) const END_STREAM: u8 = 1;
pub(crate) const END_HEADERS: u8 = 4;

#[derive(Clone, Debug)]
pub(crate) struct Frame {
    pub kind: u8,
    pub flags: u8,
    pub id: u32,
    pub payload: Vec<u8>,
}

impl Frame {
    pub fn new(kind: u8, flags: u8, id: u32, payload: impl Into<Vec<u8>>) -> Self {
        Self { kind, flags, id, payload: payload.into() }
    }

    pub fn join(frames: &[Self]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for Self { kind, flags, id, payload } in frames {
            let [_, high, middle, low] = (payload.len() as u32).to_be_bytes();
            bytes.extend([high, middle, low, *kind, *flags]);
            bytes.extend(id.to_be_bytes());
            bytes.extend(payload);
        }
        bytes
    }

    /// Panics unless `bytes` are whole frames.
    pub fn split(mut bytes: &[u8]) -> Vec<Self> {
        let mut frames = Vec::new();
        while let Some((&[high, middle, low, kind, flags, ref id @ ..], rest)) =
            bytes.split_first_chunk::<9>()
        {
            let payload;
            (payload, bytes) = rest.split_at(u32::from_be_bytes([0, high, middle, low]) as usize);
            frames.push(Self::new(kind, flags, u32::from_be_bytes(*id), payload));
        }
        assert!(bytes.is_empty(), "the last frame is cut");
        frames
    }
}

/// Literal fields that are not indexed (RFC 7541 §6.2.2). No text may be over 126 bytes.
pub(crate) fn encode(fields: &[(&str, &str)]) -> Vec<u8> {
    let mut block = Vec::new();
    for (name, value) in fields {
        block.push(0);
        for text in [name, value] {
            block.push(text.len() as u8);
            block.extend(text.bytes());
        }
    }
    block
}

/// Perhaps damages `frames`, in ways that keep each one whole. Returns whether they are as they were.
pub(super) fn damage(frames: &mut Vec<Frame>, tape: &mut Tape) -> bool {
    let edits = tape.several(5, |tape| {
        let at = tape.below(frames.len());
        match tape.below(7) {
            0 => frames[at].flags ^= 1 << tape.below(6),
            1 => frames[at].id = tape.below(12) as u32,
            2 => _ = tape.damage(&mut frames[at].payload),
            3 => frames.insert(tape.below(frames.len() + 1), frames[at].clone()),
            4 => frames[at..].rotate_left(1),
            5 => frames[at].payload.extend(encode(&[odd_field(tape)])),
            _ => frames.insert(at, any_frame(tape)),
        }
    });
    edits.is_empty()
}

fn odd_field(tape: &mut Tape) -> (&'static str, &'static str) {
    let names =
        ["host", "cookie", "content-length", "transfer-encoding", "expect", ":path", "a\"", ""];
    (tape.pick(&names), tape.pick(&["", "1", " a ", "chunked", "100-continue", "a\r\nb: c", "é"]))
}

/// Its payload often has the length that its type needs.
fn any_frame(tape: &mut Tape) -> Frame {
    let length = tape.pick(&[4, 8, 6, 5, 0]);
    let payload = Vec::from_iter((0..length).map(|_| tape.pick(&[0, 0, 0, 1, 4, 0x7f, 0xff])));
    Frame::new(tape.below(11) as u8, tape.pick(&[0, 1, 4, 5]), tape.pick(&[0, 1, 3, 0, 2]), payload)
}
