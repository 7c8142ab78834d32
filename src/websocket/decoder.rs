//! Turns bytes into messages.
//!
//! tungstenite keeps its buffers for as long as its context lives, and reserves whatever length a
//! frame declares. So it is given only whole frames, and each message gets a context of its own.
//! Memory then follows the bytes that came, and an idle socket has none.

use std::io::{self, Cursor, Read, Write};

use bytes::Bytes;
use tungstenite::Utf8Bytes;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::OpCode;
use tungstenite::protocol::{Role, WebSocketConfig, WebSocketContext};

use super::callback::Event;
use super::failure::Failure;

/// RFC 6455 §5.5.
const LONGEST_CONTROL_PAYLOAD: u64 = 125;

/// How much of a fragment tungstenite copies at once.
const FRAGMENT_READ_SIZE: usize = 1 << 10;

/// About what a message takes apart from its payload.
const MESSAGE_OVERHEAD: usize = 96;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Message {
    Text(Utf8Bytes),
    Binary(Bytes),
}

pub(super) enum Decoded {
    Message(Message),
    Ping(Bytes),
    Close(Option<u16>),
    /// A Pong, or a fragment that is not the last.
    Nothing,
}

pub(super) struct Decoder {
    /// The most bytes that a message may have.
    limit: u64,
    input: Vec<u8>,
    /// How much of `input` has been decoded.
    position: usize,
    /// How many bytes the first frame of `input` lacks, if that is known.
    missing: usize,
    fragments: Option<Box<Fragments>>,
}

/// A message whose last fragment has yet to come.
struct Fragments {
    context: WebSocketContext,
    length: usize,
    longest: usize,
}

impl Message {
    pub fn event(&self) -> Event<'_> {
        match self {
            Self::Text(text) => Event::Text(text),
            Self::Binary(data) => Event::Binary(data),
        }
    }

    pub fn memory(&self) -> usize {
        match self {
            Self::Text(text) => text.len() + MESSAGE_OVERHEAD,
            Self::Binary(data) => data.len() + MESSAGE_OVERHEAD,
        }
    }
}

impl Decoder {
    pub fn new(limit: u64) -> Self {
        Self { limit, input: Vec::new(), position: 0, missing: 0, fragments: None }
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        self.missing = self.missing.saturating_sub(bytes.len());
        if self.input.capacity() - self.input.len() < bytes.len() {
            // The buffer doubles, but not beyond the end of the frame.
            self.input.reserve_exact(bytes.len() + self.missing.min(self.input.len()));
        }
        self.input.extend_from_slice(bytes);
    }

    /// Decodes the next frame, if all of it has come.
    pub fn next(&mut self) -> Result<Option<Decoded>, Failure> {
        let mut cursor = Cursor::new(&self.input[self.position..]);
        let Some((header, length)) = FrameHeader::parse(&mut cursor)? else {
            self.free_decoded_input();
            return Ok(None);
        };
        let is_control = matches!(header.opcode, OpCode::Control(_));
        let earlier = self.fragments.as_ref().map_or(0, |fragments| fragments.length as u64);
        if is_control && length > LONGEST_CONTROL_PAYLOAD {
            return Err(Failure::LONG_CONTROL_FRAME);
        } else if !is_control && length > self.limit - earlier {
            return Err(Failure::TOO_LARGE);
        }
        let length = usize::try_from(length).map_err(|_| Failure::TOO_LARGE)?;
        let (head, rest) = cursor.get_ref().split_at(cursor.position() as usize);
        let Some(payload) = rest.get(..length) else {
            self.missing = length - rest.len();
            self.free_decoded_input();
            return Ok(None);
        };
        self.position += head.len() + length;

        let mut frame = OneFrame(head.chain(payload));
        if is_control || (header.is_final && self.fragments.is_none()) {
            return frame.decode(&mut new_context(head.len() + length)).map(Some);
        }
        let fragments = self.fragments.get_or_insert_with(|| {
            Box::new(Fragments { context: new_context(FRAGMENT_READ_SIZE), length: 0, longest: 0 })
        });
        fragments.length += length;
        fragments.longest = fragments.longest.max(length);
        let decoded = frame.decode(&mut fragments.context)?;
        if header.is_final {
            self.fragments = None;
        }
        Ok(Some(decoded))
    }

    fn free_decoded_input(&mut self) {
        if self.position > 0 {
            self.input = self.input[std::mem::take(&mut self.position)..].to_vec();
        }
    }

    /// Gives up whatever has not been decoded.
    pub fn clear(&mut self) {
        *self = Self::new(self.limit);
    }

    pub fn is_empty(&self) -> bool {
        self.position == self.input.len() && self.fragments.is_none()
    }

    /// The memory that the client's bytes take. It may be too high, since tungstenite's buffers double.
    pub fn memory(&self) -> usize {
        let fragments = self.fragments.as_ref();
        self.input.capacity() + fragments.map_or(0, |it| 2 * (it.length + it.longest))
    }
}

fn new_context(read_size: usize) -> WebSocketContext {
    let config = WebSocketConfig::default().max_frame_size(None).max_message_size(None);
    WebSocketContext::new(Role::Server, Some(config.read_buffer_size(read_size)))
}

/// The stream that tungstenite reads a frame from. The header and the payload come in separate reads,
/// or it would move the payload to a larger buffer.
struct OneFrame<'a>(io::Chain<&'a [u8], &'a [u8]>);

impl OneFrame<'_> {
    fn decode(&mut self, context: &mut WebSocketContext) -> Result<Decoded, Failure> {
        use tungstenite::Message::{Binary, Close, Frame, Ping, Pong, Text};

        match context.read(self) {
            Ok(Text(text)) => Ok(Decoded::Message(Message::Text(text))),
            Ok(Binary(data)) => Ok(Decoded::Message(Message::Binary(data))),
            Ok(Ping(data)) => Ok(Decoded::Ping(data)),
            Ok(Close(frame)) => Ok(Decoded::Close(frame.map(|frame| frame.code.into()))),
            // The only error of I/O is that the frame has been read to its end.
            Ok(Pong(_) | Frame(_)) | Err(tungstenite::Error::Io(_)) => Ok(Decoded::Nothing),
            Err(error) => Err(error.into()),
        }
    }
}

impl Read for OneFrame<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            length => Ok(length),
        }
    }
}

/// A context that has read a control frame is dropped before it would answer, so nothing is written.
impl Write for OneFrame<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
