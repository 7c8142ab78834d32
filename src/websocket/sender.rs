//! Queues messages for one client. They are framed here, so that many clients can share one frame.

use std::io::Cursor;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{fmt, io};

use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};

use super::{burst, code};
use crate::app::{Burst, Feed, FeedSender};
use crate::logging;

/// With no more than this waiting for it, a client counts as keeping up.
pub(crate) const LOW_BACKLOG: usize = 64 << 10;

/// A control frame holds 125 bytes, and the code takes two of them.
const LONGEST_REASON: usize = 123;

/// The header of an unmasked frame.
const LONGEST_HEADER: usize = 10;

/// Sends messages to one client. It can be cloned and kept anywhere, and dropping it closes nothing.
///
/// When one thread sends the same message to many clients in a row, they share one copy of it.
#[derive(Clone)]
pub struct Sender(Arc<Shared>);

struct Shared {
    feed: FeedSender,
    /// The code and the reason with which the app has closed the socket.
    close: OnceLock<(u16, Box<str>)>,
    /// The handler that has accepted the socket. Nothing that it sends can leave before it returns.
    handler: Burst,
    /// It guards no other data, so `Relaxed` is enough.
    has_opened: AtomicBool,
}

impl Sender {
    pub(super) fn new() -> (Self, Feed) {
        let (sender, feed) = Feed::with_sender();
        let shared = Shared {
            feed: sender,
            close: OnceLock::new(),
            handler: burst::of_handler(),
            has_opened: AtomicBool::new(false),
        };
        (Self(Arc::new(shared)), feed)
    }

    pub(super) fn mark_opened(&self) {
        self.0.has_opened.store(true, Relaxed);
    }

    /// Queues a text message. It never blocks.
    ///
    /// # Errors
    ///
    /// The socket is closing or has closed. So that no message is silently skipped, a client that
    /// falls 1 MiB behind is closed with code 1013, or sooner while the server is short of memory.
    /// What one call of a callback sends, or the handler before the socket opens, is not counted.
    pub fn send(&self, text: &str) -> io::Result<()> {
        self.push(Data::Text, text.as_bytes())
    }

    /// Queues a binary message. It never blocks.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send).
    pub fn send_binary(&self, data: &[u8]) -> io::Result<()> {
        self.push(Data::Binary, data)
    }

    /// Blocks until the client has nearly caught up. Call it between messages to send a lot at the
    /// client's pace. Returns false if the socket closes or `timeout` passes first.
    ///
    /// Nothing is sent before the handler has returned, so do not wait there.
    #[must_use]
    pub fn wait_for_room(&self, timeout: Duration) -> bool {
        self.0.feed.wait_for_backlog(LOW_BACKLOG, Instant::now().checked_add(timeout))
    }

    /// Closes the socket after the messages that are queued. The callback gets no further message.
    ///
    /// Use 1000 for a normal end, and 4000 to 4999 for the app's own reasons. A code that may not
    /// be sent is logged and becomes 1011. The reason is cut to 123 bytes.
    pub fn close(&self, mut code: u16, reason: &str) {
        if !CloseCode::from(code).is_allowed() {
            logging::error!("a WebSocket can't be closed with code {code}; try 1000 or 4000-4999");
            code = code::INTERNAL_ERROR;
        }
        let fitting = (0..=LONGEST_REASON).rev().find_map(|length| reason.get(..length));
        self.0.close.get_or_init(|| (code, fitting.unwrap_or_default().into()));
        self.0.feed.end();
    }

    /// Whether messages can still be sent.
    #[must_use]
    pub fn is_open(&self) -> bool {
        self.0.feed.is_open()
    }

    fn push(&self, kind: Data, payload: &[u8]) -> io::Result<()> {
        let mut header = Cursor::new([0; LONGEST_HEADER]);
        FrameHeader { opcode: OpCode::Data(kind), ..FrameHeader::default() }
            .format(payload.len() as u64, &mut header)
            .map_err(io::Error::other)?;
        let header = &header.get_ref()[..header.position() as usize];
        let is_handler = !self.0.has_opened.load(Relaxed) && self.0.handler == burst::of_handler();
        let burst = if is_handler { Some(self.0.handler) } else { burst::current() };
        self.0.feed.push([header, payload].into_iter(), burst)
    }

    /// The code and the reason, if the app has closed the socket.
    pub(crate) fn requested_close(&self) -> Option<(u16, &str)> {
        self.0.close.get().map(|(code, reason)| (*code, &**reason))
    }

    pub(crate) fn is_behind(&self) -> bool {
        self.0.feed.backlog() > LOW_BACKLOG
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("open", &self.is_open()).finish()
    }
}
