//! Turns one WebSocket's bytes into messages, and keeps the control frames that are due. The app's
//! messages are framed when they are queued, so only control frames are written here.

use bytes::Bytes;
use tungstenite::protocol::CloseFrame;
use tungstenite::protocol::frame::Frame;

use super::code;
use super::decoder::{Decoded, Decoder, Message};
use super::failure::Failure;

/// Decoding pauses while this much waits to be sent, so a client can't pile up Pongs.
const MOST_CONTROL_BYTES: usize = 2 << 10;

pub(crate) struct Codec {
    decoder: Decoder,
    /// How many bytes have been received in all.
    received: u64,
    /// No more bytes will be received. Those in the decoder are still decoded.
    is_read_closed: bool,
    end: Option<InputEnd>,
    /// Control frames that wait to be sent.
    control: Vec<u8>,
    is_write_closed: bool,
}

/// Why no further message will come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InputEnd {
    /// The client has sent a Close frame, perhaps with a code.
    Closed(Option<u16>),
    Failed(Failure),
    /// The input has ended with no Close frame.
    Lost,
}

impl InputEnd {
    /// The code that the app is told.
    pub fn code(self) -> u16 {
        match self {
            Self::Closed(code) => code.unwrap_or(code::NO_CODE),
            Self::Failed(failure) => failure.code,
            Self::Lost => code::LOST,
        }
    }
}

impl Codec {
    /// A message may have `limit` bytes. `unread` is what came behind the handshake.
    pub fn new(limit: u64, unread: &[u8]) -> Self {
        let mut decoder = Decoder::new(limit);
        decoder.receive(unread);
        Self {
            decoder,
            received: 0,
            is_read_closed: false,
            end: None,
            control: Vec::new(),
            is_write_closed: false,
        }
    }

    /// Takes bytes from the client. An empty slice means that its input has ended.
    pub fn receive(&mut self, bytes: &[u8]) {
        self.is_read_closed |= bytes.is_empty();
        self.received += bytes.len() as u64;
        if self.end.is_none() {
            self.decoder.receive(bytes);
        }
    }

    /// Returns the next message, and answers the Pings before it. After `None`, either the input has
    /// ended, or `is_congested`, or more input is needed.
    pub fn next_message(&mut self) -> Option<Message> {
        while self.end.is_none() && !self.is_congested() {
            match self.decoder.next() {
                Ok(Some(Decoded::Message(message))) => return Some(message),
                Ok(Some(Decoded::Ping(data))) => self.queue(Frame::pong(data)),
                Ok(Some(Decoded::Close(code))) => self.end_input(InputEnd::Closed(code)),
                Ok(Some(Decoded::Nothing)) => {}
                Ok(None) if self.is_read_closed => self.end_input(InputEnd::Lost),
                Ok(None) => break,
                Err(failure) => self.end_input(InputEnd::Failed(failure)),
            }
        }
        None
    }

    /// Decodes nothing further.
    pub fn end_input(&mut self, end: InputEnd) {
        self.end.get_or_insert(end);
        self.decoder.clear();
    }

    pub fn input_end(&self) -> Option<InputEnd> {
        self.end
    }

    /// Whether decoding waits for the control frames to be taken.
    pub fn is_congested(&self) -> bool {
        self.control.len() >= MOST_CONTROL_BYTES
    }

    /// Whether every byte that came has been decoded, and no message is half-way.
    pub fn is_between_messages(&self) -> bool {
        self.decoder.is_empty()
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn memory(&self) -> usize {
        self.decoder.memory() + self.control.capacity()
    }

    pub fn ping(&mut self) {
        self.queue(Frame::ping(Bytes::new()));
    }

    /// Queues the Close frame, which is the last. `NO_CODE` and `LOST` are not codes that can be sent:
    /// the first gives an empty frame, and the second none.
    pub fn close(&mut self, code: u16, reason: &str) {
        let content = CloseFrame { code: code.into(), reason: reason.into() };
        match code {
            code::LOST => {}
            code::NO_CODE => self.queue(Frame::close(None)),
            _ => self.queue(Frame::close(Some(content))),
        }
        self.is_write_closed = true;
    }

    fn queue(&mut self, frame: Frame) {
        if !self.is_write_closed {
            let _infallible = frame.format(&mut self.control);
        }
    }

    pub fn has_control_frames(&self) -> bool {
        !self.control.is_empty()
    }

    /// Takes the control frames. They may be sent only between two of the app's messages.
    pub fn take_control_frames(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.control)
    }
}
