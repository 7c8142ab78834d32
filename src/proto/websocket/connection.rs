//! One WebSocket's state: what has come, the control frames that are due, and its timeouts.

use std::time::{Duration, Instant};

use bytes::Bytes;
use tungstenite::protocol::CloseFrame;
use tungstenite::protocol::frame::Frame;

use super::decoder::{Decoded, Decoder, Message};
use super::failure::Failure;
use crate::app::websocket::code;
use crate::http1::Pace;

/// A silent client is pinged after this long, which also keeps proxies from closing the connection.
const PING_AFTER: Duration = Duration::from_secs(20);

/// Decoding pauses while this much waits to be sent, so a client can't pile up Pongs.
const MOST_CONTROL_BYTES: usize = 2 << 10;

pub(crate) struct Connection {
    decoder: Decoder,
    /// How many bytes have been received in all.
    received: u64,
    /// No more bytes will be received. Those in the decoder are still decoded.
    is_read_closed: bool,
    end: Option<InputEnd>,
    /// Control frames that wait to be sent.
    control: Vec<u8>,
    is_write_closed: bool,
    clock: Clock,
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

/// A clock starts at the first wait, so time that the server took is never held against the client.
#[derive(Clone, Copy)]
enum Clock {
    Stopped,
    SilentSince(Instant),
    PingedAt(Instant),
    Receiving(Pace),
}

/// What to do when more input is needed and none has come.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    Until(Instant),
    /// A Ping has just been queued, and its answer is due at this time.
    ForPong(Instant),
    /// A message has begun to arrive, and has stopped.
    Stalled,
    /// A Ping has had no answer.
    Dead,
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

impl Connection {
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
            clock: Clock::Stopped,
        }
    }

    /// Takes bytes from the client. An empty slice means that its input has ended.
    pub fn receive(&mut self, bytes: &[u8]) {
        self.is_read_closed |= bytes.is_empty();
        self.received += bytes.len() as u64;
        if self.end.is_none() {
            self.decoder.receive(bytes);
        }
        if !matches!(self.clock, Clock::Receiving(_)) {
            self.stop_clock();
        }
    }

    /// Returns the next message, and answers the Pings before it. After `None`, either the input has
    /// ended, or `is_congested`, or more input is needed.
    pub fn next_message(&mut self) -> Option<Message> {
        while self.end.is_none() && !self.is_congested() {
            match self.decoder.next() {
                Ok(Some(Decoded::Message(message))) => {
                    self.stop_clock();
                    return Some(message);
                }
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

    /// Decides how long to wait for input, and queues a Ping when one is due. The client has `timeout`
    /// to answer that, or to go on with a message. `on_the_way` is what the transport has and can't
    /// pass on yet, such as a part of a TLS record.
    pub fn wait(&mut self, on_the_way: usize, timeout: Duration, now: Instant) -> Wait {
        let moved = self.received + on_the_way as u64;
        let ping_after = PING_AFTER.min(timeout);
        self.clock = match (self.clock, self.is_between_messages() && on_the_way == 0) {
            (Clock::Receiving(pace), false) => Clock::Receiving(pace),
            (_, false) => Clock::Receiving(Pace::new(moved, now)),
            (Clock::Stopped | Clock::Receiving(_), true) => Clock::SilentSince(now),
            (Clock::SilentSince(since), true) if now >= since + ping_after => {
                self.queue(Frame::ping(Bytes::new()));
                self.clock = Clock::PingedAt(now);
                return Wait::ForPong(now + timeout);
            }
            (running, true) => running,
        };
        match &mut self.clock {
            Clock::Receiving(pace) => {
                pace.deadline(moved, timeout, now).map_or(Wait::Stalled, Wait::Until)
            }
            Clock::SilentSince(since) => Wait::Until(*since + ping_after),
            Clock::PingedAt(at) if now < *at + timeout => Wait::Until(*at + timeout),
            Clock::PingedAt(_) | Clock::Stopped => Wait::Dead,
        }
    }

    /// Says that the server is not waiting for input, so the time until its next wait does not count.
    pub fn stop_clock(&mut self) {
        self.clock = Clock::Stopped;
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
