//! A client of server-sent events that reconnects as a browser's `EventSource` does.

use std::io::{self, BufReader, Cursor, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use http::HeaderValue;
use socket2::{SockRef, TcpKeepalive};
use sse_core::{SseDecoder, SseEvent};

use super::body::BodyCheck;
use super::http1::{self, Head};
use super::target::Target;
use super::transport::Transport;
use crate::record::{Fault, Persistence};

/// How often a reader of a silent stream looks whether the load has stopped.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A browser waits for seconds before it reconnects, by when a short drill would be over.
const DEFAULT_RETRY: Duration = Duration::from_millis(100);
const MAX_RETRY: Duration = Duration::from_secs(1);

/// Sends the request, and reads the head of a response that a browser would accept as a stream.
pub fn open(input: &mut BufReader<&mut Transport>, target: &Target) -> Result<Head, Fault> {
    let head = http1::send(input, target, Persistence::KeepAlive)?;
    match head.status {
        200 if head.is_event_stream => Ok(head),
        200..300 => Err(Fault::NotAStream),
        status => Err(Fault::Status(status)),
    }
}

/// What a subscriber remembers from one connection to the next.
#[derive(Debug)]
pub struct Subscription {
    decoder: SseDecoder,
    ids: IdSequence,
    /// How long to wait before reconnecting.
    pub retry: Duration,
}

/// A stream whose head has been read.
#[derive(Debug)]
pub struct Stream {
    transport: Transport,
    head: Head,
    /// The bytes of the body that arrived with the head.
    buffered: Vec<u8>,
}

impl Subscription {
    pub fn new() -> Self {
        Self { decoder: SseDecoder::new(), ids: IdSequence::default(), retry: DEFAULT_RETRY }
    }

    /// Asks for the events that follow the last one received.
    pub fn open(&mut self, mut transport: Transport, target: &Target) -> Result<Stream, Fault> {
        // A host that has vanished sends no reset until something is sent to it.
        let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(1));
        SockRef::from(transport.socket()).set_tcp_keepalive(&keepalive)?;

        self.decoder.reconnect();
        let mut target = target.clone();
        if let Some(Ok(id)) = self.decoder.last_event_id().map(|id| HeaderValue::from_str(id)) {
            target.headers.insert("last-event-id", id);
        }
        let mut input = BufReader::new(&mut transport);
        let head = open(&mut input, &target)?;
        let buffered = input.buffer().to_vec();
        Ok(Stream { transport, head, buffered })
    }

    /// Reads events until the stream ends or `is_stopped`, and calls `on_gap` for each gap in
    /// their ids. Returns whether the response was ended properly, between two events.
    pub fn follow(
        &mut self,
        stream: Stream,
        is_stopped: &dyn Fn() -> bool,
        on_gap: &dyn Fn(),
        body: &mut BodyCheck,
    ) -> bool {
        let rest = UntilStopped { transport: stream.transport, is_stopped };
        let mut input = BufReader::new(Cursor::new(stream.buffered).chain(rest));
        let mut output = EventSink { subscription: self, on_gap, body };
        let is_whole = http1::read_body(&mut input, &stream.head, &mut output).is_ok();
        // If a blank line would complete an event now, the stream ended inside that event. A copy
        // of the decoder is asked, so that the event's id is not taken as received.
        let unfinished = self.decoder.clone().next(&mut &b"\n\n"[..]);
        is_whole && !matches!(unfinished, Some(Ok(SseEvent::Message(_))))
    }
}

/// Reads with no deadline, and fails once the load has stopped.
struct UntilStopped<'a> {
    transport: Transport,
    is_stopped: &'a dyn Fn() -> bool,
}

impl Read for UntilStopped<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !(self.is_stopped)() {
            self.transport.set_deadline(Instant::now() + POLL_INTERVAL)?;
            match self.transport.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => return read,
            }
        }
        Err(ErrorKind::ConnectionAborted.into())
    }
}

/// Decodes the body that is written to it.
struct EventSink<'a, 'b> {
    subscription: &'a mut Subscription,
    on_gap: &'a dyn Fn(),
    body: &'a mut BodyCheck<'b>,
}

impl Write for EventSink<'_, '_> {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len();
        self.body.add(bytes);
        let Subscription { decoder, ids, retry } = &mut *self.subscription;
        while let Some(event) = decoder.next(&mut bytes) {
            match event {
                Ok(SseEvent::Retry(millis)) => {
                    *retry = Duration::from_millis(millis.into()).clamp(DEFAULT_RETRY, MAX_RETRY);
                }
                Ok(SseEvent::Message(message)) => {
                    let id = message.last_event_id.and_then(|id| id.parse().ok());
                    if id.is_some_and(|id| ids.is_after_gap(id)) {
                        (self.on_gap)();
                    }
                }
                // The decoder skips an event that is too large, and its id with it.
                Err(_) => ids.last = None,
            }
        }
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Finds lost events in a stream whose ids count up by one. Other ids, such as timestamps, say
/// nothing of what lay between them.
#[derive(Debug, Default)]
struct IdSequence {
    last: Option<u64>,
    /// Whether the first increase was by one.
    counts_by_one: Option<bool>,
}

impl IdSequence {
    fn is_after_gap(&mut self, id: u64) -> bool {
        match self.last.replace(id).map(|last| id.saturating_sub(last)) {
            None | Some(0) => false,
            Some(increase) => *self.counts_by_one.get_or_insert(increase == 1) && increase > 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_gap_in_ids_that_count_by_one_is_a_loss() {
        let gaps = |ids: &[u64]| {
            let mut sequence = IdSequence::default();
            ids.iter().filter(|id| sequence.is_after_gap(**id)).count()
        };
        assert_eq!(gaps(&[7, 8, 10, 11]), 1);
        assert_eq!(gaps(&[7, 7, 8, 9, 1, 2]), 0);
        assert_eq!(gaps(&[1000, 1100, 1101, 1200]), 0);
    }
}
