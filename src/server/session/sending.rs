//! From a response to its last byte.

use std::borrow::Cow;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use super::{CHUNK, Next, Scratch, Session, Stage, Step, closing};
use crate::message::{Body, Feed, Reader, Response};
use crate::proto::{Circumstances, Encoder};
use crate::server::shared::{Phase, Shared};

/// Up to this size, bodies are copied behind their heads, and pipelined responses share a write.
const SMALL: usize = 16 << 10;

/// A quiet event stream sends a comment this often, which keeps proxies from closing it.
const HEARTBEAT: Duration = Duration::from_secs(15);

/// A body that is not in memory.
pub(super) struct Streaming {
    encoder: Encoder,
    source: Source,
}

enum Source {
    Reader(Reader),
    Events { feed: Feed, heartbeat: Instant, probed: bool },
}

impl Streaming {
    pub fn needs_worker(&self) -> bool {
        matches!(self.source, Source::Reader(_))
    }
}

/// The memory that a body holds for as long as its client is slow.
pub(super) fn weight(body: &Body) -> usize {
    match body {
        Body::Whole(Cow::Owned(body)) if body.len() > SMALL => body.capacity(),
        Body::Reader(..) | Body::File(_) | Body::Writer(_) => CHUNK,
        Body::Whole(_) | Body::Shared(_) | Body::Events(_) => 0,
    }
}

impl Session {
    /// Puts the head and any whole body in the outbox.
    pub(super) fn respond(&mut self, response: Response, server: &Shared, scratch: &mut Scratch) {
        let draining = server.is_leaving();
        if server.view.must_close_after_response() && !draining {
            self.http.close_after_response();
        }
        if draining && self.http.last_batch_is_open() {
            // What was pipelined behind this request is answered too.
            self.read_request(scratch);
        }
        self.parting = closing::parting(&self.http);

        let mut outbox = self.link.outbox();
        let copied = response.body.length().filter(|&length| length <= SMALL as u64).unwrap_or(0);
        outbox.bytes.reserve(256 + copied as usize);
        let circumstances = Circumstances { date: scratch.date(), draining };
        let mut encoder = self.http.respond(&response, circumstances, &mut outbox.bytes);
        let held = if encoder.is_full() { 0 } else { weight(&response.body) };
        let source = match response.body {
            Body::Whole(body) if body.len() > SMALL && !encoder.is_full() => {
                outbox.tail = body;
                None
            }
            Body::Whole(body) => {
                encoder.data(&body, &mut outbox.bytes);
                None
            }
            Body::Reader(reader, _) => {
                self.link.set_unframed(encoder == Encoder::UntilClose);
                Some(Source::Reader(reader))
            }
            Body::Shared(body) => {
                encoder.data(&body, &mut outbox.bytes);
                None
            }
            Body::File(file) => Some(Source::Reader(Reader::new(file))),
            Body::Writer(_) => unimplemented!("this server does not send a writer's body"),
            Body::Events(feed) => {
                Some(Source::Events { feed, heartbeat: Instant::now() + HEARTBEAT, probed: false })
            }
        };
        let shares_write =
            outbox.tail.is_empty() && outbox.bytes.len() < SMALL && !self.http.is_closed();
        drop(outbox);

        server.budget.force(&mut self.charge, held);
        self.stage = match source.filter(|_| !encoder.is_full()) {
            Some(source) => Stage::Streaming(Box::new(Streaming { encoder, source })),
            // It is written before anything waits: for input, for a worker or for a slow handler.
            None if shares_write => Stage::AwaitingHead,
            None => Stage::Flushing,
        };
    }

    /// Empties the outbox, or says how long to wait for the client to read.
    pub(super) fn flush(&mut self, server: &Shared) -> Step {
        if self.link.flush() {
            return Step::Continue(());
        }
        let outbox = self.link.outbox();
        let tail = if let Cow::Owned(tail) = &outbox.tail { tail.capacity() } else { 0 };
        let held = outbox.bytes.capacity() + tail + self.http.buffered();
        drop(outbox);
        server.budget.force(&mut self.charge, held);
        self.await_delivery(server, Instant::now())
            .map_or(Step::Break(Next::Yield), |deadline| Step::Break(Next::Wait(Some(deadline))))
    }

    /// When to give up on a client that has bytes to take. If that is now, it breaks the link.
    pub(super) fn await_delivery(&self, server: &Shared, now: Instant) -> Option<Instant> {
        let deadline = self.link.delivery_deadline(server.limits.timeouts.stall, now);
        if deadline.is_none() {
            server.log.warn("a client has stopped reading its response", self.link.addr(), now);
            self.link.reset_on_close();
        }
        deadline
    }

    pub(super) fn finish_response(&mut self, server: &Shared) -> Step {
        self.stage = Stage::Flushing;
        self.flush(server)?;
        server.budget.force(&mut self.charge, 0);
        match self.http.is_closed() {
            true => self.begin_closing(Some(self.parting), Instant::now()),
            false => self.proceed(Stage::AwaitingHead),
        }
    }

    pub(super) fn stream(&mut self, mut body: Box<Streaming>, server: &Shared) -> Step {
        if let Step::Break(next) = self.flush(server) {
            return self.pause(Stage::Streaming(body), next);
        }
        let Streaming { encoder, source: Source::Events { feed, heartbeat, probed } } = &mut *body
        else {
            return self.pause(Stage::Streaming(body), Next::Work);
        };
        server.budget.force(&mut self.charge, 0);
        if server.phase() >= Phase::Finishing {
            feed.end();
        }
        let Some(mut events) = feed.take(self.link.clone().into()) else {
            encoder.end(&mut self.link.outbox().bytes);
            return self.proceed(Stage::Flushing);
        };
        // Only a write tells a client that has gone from one that has closed its sending half.
        let probe = self.link.is_read_closed() && !std::mem::replace(probed, true);
        let now = Instant::now();
        if events.is_empty() && !probe && now < *heartbeat {
            let next = Next::Wait(Some(*heartbeat));
            return self.pause(Stage::Streaming(body), next);
        } else if events.is_empty() {
            events = b":\n\n".into();
        }
        *heartbeat = now + HEARTBEAT;
        encoder.data(&events, &mut self.link.outbox().bytes);
        self.proceed(Stage::Streaming(body))
    }

    /// Reads one part of the body, on a worker.
    pub(super) fn pull(
        &mut self,
        mut body: Box<Streaming>,
        server: &Shared,
        scratch: &mut Scratch,
    ) {
        let Streaming { encoder, source: Source::Reader(reader) } = &mut *body else { return };
        let read = match server.phase() {
            Phase::Open | Phase::Finishing => reader.read(&mut scratch.buffer),
            _ => Err(io::Error::other("the drain ran out of time")),
        };
        let outcome = read.and_then(|length| {
            let out = &mut self.link.outbox().bytes;
            encoder.data(&scratch.buffer[..length], out);
            match length == 0 || encoder.is_full() {
                true if !encoder.end(out) => Err(io::Error::other("it is shorter than it was")),
                ended => Ok(ended),
            }
        });
        match outcome {
            Ok(true) => self.stage = Stage::Flushing,
            Ok(false) => self.stage = Stage::Streaming(body),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                self.stage = Stage::Streaming(body)
            }
            Err(error) => {
                log::error!(
                    "a response was cut, as its body failed: {}",
                    error.to_string().escape_debug()
                );
                // A plain close is how such a body ends when it is whole.
                if *encoder == Encoder::UntilClose {
                    self.link.reset_on_close();
                }
                self.http.abort();
                self.stage = Stage::Flushing;
            }
        }
    }
}
