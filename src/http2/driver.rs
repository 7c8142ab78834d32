//! Joins the codec to the connection and to its streams.
//!
//! Each step moves every stream on, and then lets h2 read and write. There are at most a hundred
//! streams, and looking at all of them costs less than a waker for each would.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::{Duration, Instant};

use bytes::Bytes;
use h2::Reason;

use super::codec::{Codec, Event, NewStream};
use super::frame_tracker::PartialHead;
use super::go_away::{GoAway, preface_deadline};
use super::limits::MAX_STREAMS;
use super::lingering::LingeringStreams;
use super::stream::{Siblings, Stream};
use crate::connection::rejections::NO_MEMORY;
use crate::connection::{
    CLOSE, CONTINUE, Context, JobId, LINGER_AFTER_ANSWER, Link, Outcome, Output, Protocol,
    Schedule, Step, Summary, TIME_FOR_HEAD, Timer, WAIT, YIELD,
};
use crate::lifecycle::WorkKind;
use crate::os::Transport;
use crate::runtime::Next;

/// A client is told to go away once it has reset this many more streams than it has had answered.
const MAX_EXCESS_RESETS: usize = 1000;

/// While the budget is overdrawn, a connection may hold only so many small requests.
const STREAMS_WHEN_OVERDRAWN: usize = 8;

/// h2 stops counting a stream whose response it has buffered, or that the client has then reset. While
/// the socket is full such streams pile up here, and at this many the client is no longer read from.
const STREAMS_WHEN_FULL: usize = 2 * MAX_STREAMS;

/// About what a stream takes here and in h2, apart from the bytes of its request and response.
const STREAM_SIZE: usize = 1 << 10;

const ODD_REQUEST: &str = ". A target that is not UTF-8 or a control character in a header does this, \
    and closes the whole connection, so have a proxy speak HTTP/1.1 to the server";
const TURNED_AWAY: &str = "an HTTP/2 request was turned away before it was routed: it was malformed, \
    as with an unescaped `\"` in its target, or over the limit on streams or on a head's size";

pub(super) struct Http2 {
    codec: Codec,
    output: Output,
    /// In the order in which they began, which is that of their exchanges' ids.
    streams: Vec<Stream>,
    /// The stream at which a pass over them was broken off for an inline job.
    resume_at: Option<usize>,
    /// The memory of the streams, as of the last whole pass.
    streams_memory: usize,
    siblings: Siblings,
    lingering: LingeringStreams,
    has_had_stream: bool,
    /// When the last stream ended, or the connection began. No other frame renews it.
    idle_since: Instant,
    go_away: Option<GoAway>,
    /// The client may have yet to acknowledge a response other than a subscription.
    owes_response: bool,
    /// The schedule of the last subscription that a shutdown has ended.
    last_ended: Option<Schedule>,
    /// The client had acknowledged every response before the first GOAWAY, and has asked for none since.
    owes_nothing: bool,
    /// The server has closed without waiting for the client, and only the last GOAWAY is left to send.
    has_given_up: bool,
}

impl Protocol for Http2 {
    fn step(&mut self, context: &mut Context) -> Step {
        // On a slow link, this may be the only moment at which the output is ever empty.
        if self.resume_at.is_none()
            && !self.output.is_empty()
            && context.try_flush(&mut self.output)
        {
            self.end_finished_streams(true, context);
        }
        let was_socket_full = !self.output.is_empty();
        let was_resumed = self.advance_streams(was_socket_full, context)?;

        let has_read = self.read(context)?;
        self.go_away_if_retiring(context);
        let has_polled = self.has_work();
        if has_polled {
            self.poll(!was_socket_full, context);
        }
        let is_flushed = !was_socket_full && context.try_flush(&mut self.output);
        let has_ended_streams = self.end_finished_streams(is_flushed, context);
        self.streams_memory = self.streams.iter().map(Stream::memory).sum();

        if !is_flushed && context.await_delivery() == CLOSE {
            return CLOSE;
        }
        self.lingering.advance(context);
        self.check_timeouts(context);
        let is_readable = context.transport().is_readable();
        if has_read && is_readable {
            // A buffer full of small frames is as much work as one turn should be.
            YIELD
        } else if ((has_polled || has_ended_streams || was_resumed) && !self.streams.is_empty())
            || self.has_work()
            || (self.codec.wants_input() && is_readable)
        {
            CONTINUE
        } else if self.codec.is_closed() && is_flushed {
            self.close(context)
        } else {
            WAIT
        }
    }

    fn deliver(&mut self, id: JobId, outcome: Outcome, context: &mut Context) {
        if let Ok(index) = self.streams.binary_search_by_key(&id, Stream::id) {
            self.streams_memory += self.streams[index].deliver(outcome, context);
        }
    }

    fn end(mut self: Box<Self>, context: &mut Context) {
        for stream in self.streams.drain(..) {
            stream.end(false, &mut self.siblings, context);
        }
    }

    fn memory(&self) -> usize {
        // The first stream is free, so that a body as large as the budget fits while it is alone.
        let overhead = STREAM_SIZE * self.streams.len().saturating_sub(1);
        self.output.capacity() + self.codec.buffered() + self.streams_memory + overhead
    }

    fn list_work(&self, link: &Link, list: &mut Vec<Summary>) {
        list.extend(self.streams.iter().map(Stream::summary));
        if let Some(head) = self.codec.partial_head() {
            list.push(link.summary(WorkKind::Receiving, head.since));
        } else if self.streams.is_empty() {
            list.push(match self.has_had_stream && !self.owes_nothing {
                true => link.summary_between_requests(!self.is_all_written(), self.idle_since),
                false => link.summary(WorkKind::Idle, self.idle_since),
            });
        }
    }

    fn evictable_since(&self, _: &Link) -> Option<Instant> {
        let since = self.codec.partial_head().map_or(self.idle_since, |head| head.since);
        // Otherwise a few clients could take all the room that is kept for probes.
        let has_no_work = self.streams.iter().all(Stream::is_unwanted_answer);
        (has_no_work && self.is_all_written()).then_some(since + TIME_FOR_HEAD)
    }

    /// The last GOAWAY tells the client that a request which it is sending just now has not been handled.
    fn say_goodbye(&mut self, transport: &mut Transport) {
        self.give_up(Reason::NO_ERROR);
        self.codec.poll(Some(self.output.buffer()), self.idle_since, drop);
        self.output.flush(transport);
    }
}

impl Http2 {
    /// `unread` is what has already been read from the transport, from the start of the preface.
    pub fn new(unread: Bytes, now: Instant) -> Self {
        let mut codec = Codec::new();
        codec.receive(unread);
        Self {
            codec,
            output: Output::default(),
            streams: Vec::new(),
            resume_at: None,
            streams_memory: 0,
            siblings: Siblings::default(),
            lingering: LingeringStreams::default(),
            has_had_stream: false,
            idle_since: now,
            go_away: None,
            owes_response: false,
            last_ended: None,
            owes_nothing: false,
            has_given_up: false,
        }
    }

    fn has_work(&self) -> bool {
        let may_write = self.output.is_empty();
        self.codec.has_work(may_write) && (may_write || self.streams.len() < STREAMS_WHEN_FULL)
    }

    /// Call this once the last frame has been written.
    fn close(&self, context: &mut Context) -> Step {
        if self.has_given_up && self.owes_nothing {
            // This client may be dead, and a drain must not wait for it to acknowledge a GOAWAY.
            context.transport().close_layer();
            return CLOSE;
        }
        // The client may still send frames about the responses that it is reading.
        context.linger(LINGER_AFTER_ANSWER)
    }

    /// Moves each stream on. One that starts an inline job ends the turn, and the next turn goes on
    /// from that stream, so that the responses of a batch share a write. Returns whether this one did.
    fn advance_streams(
        &mut self,
        is_socket_full: bool,
        context: &mut Context,
    ) -> ControlFlow<Next, bool> {
        let first = self.resume_at.take();
        if first.is_none() {
            // h2 forgets a stream as soon as it is reset, but its handler runs on.
            let admitted = self.streams.iter().filter(|stream| stream.is_admitted()).count();
            self.siblings.room = MAX_STREAMS.saturating_sub(admitted + context.leftovers());
            self.siblings.is_socket_full = is_socket_full;
            self.siblings.may_have_resets = self.codec.take_may_have_resets();
            self.siblings.received.streams = self.streams.len() as u32;
            self.siblings.sent.streams = self.streams.len() as u32;
        }
        for (index, stream) in self.streams.iter_mut().enumerate().skip(first.unwrap_or(0)) {
            stream.advance(&mut self.siblings, context);
            if context.has_inline_job() {
                self.resume_at = Some(index);
                return Break(Next::Wait);
            }
        }
        Continue(first.is_some())
    }

    /// Reads once, if h2 has room. Returns whether that brought bytes.
    fn read(&mut self, context: &mut Context) -> ControlFlow<Next, bool> {
        if !(self.codec.wants_input() && context.transport().is_readable()) {
            return Continue(false);
        }
        match context.read() {
            None => Continue(false),
            // A client that can send no WINDOW_UPDATE has gone, even if it has only half-closed.
            Some([]) => {
                if self.streams.is_empty() && self.output.is_empty() {
                    context.linger(Duration::ZERO)?;
                }
                Break(Next::Close)
            }
            Some(bytes) => {
                self.codec.receive(Bytes::copy_from_slice(bytes));
                Continue(true)
            }
        }
    }

    /// Lets h2 read and write, and begins the streams that it finds.
    fn poll(&mut self, may_write: bool, context: &mut Context) {
        let Self { codec, output, streams, .. } = self;
        let (site, now) = (context.site, context.now());
        let refuses_streams = self.go_away.is_some_and(|it| it.refuses_streams(site, now));
        codec.poll(may_write.then(|| output.buffer()), now, |event| match event {
            // This tells the client that it may send the request again (RFC 9113 §8.7).
            Event::Stream(NewStream { mut responder, .. }) if refuses_streams => {
                responder.reset(Reason::REFUSED_STREAM);
            }
            Event::Stream(new) => {
                let has_too_many =
                    streams.len() >= STREAMS_WHEN_OVERDRAWN && site.budget.is_overdrawn(0);
                if streams.is_empty() {
                    // Most often there is only one, and a small allocation is the quicker kind.
                    streams.reserve_exact(1);
                }
                streams.push(Stream::begin(new, has_too_many.then_some(NO_MEMORY), context));
                // The connection must not end by an earlier stream's schedule under this one.
                context.set_subscription(None);
            }
            Event::Failed(error) => {
                let cause = "a client broke the rules of HTTP/2";
                let hint =
                    if error.reason() == Some(Reason::PROTOCOL_ERROR) { ODD_REQUEST } else { "" };
                site.warnings.warn(cause, format_args!("{}: {error}{hint}", context.client()), now);
            }
        });
        if self.codec.take_has_turned_away() {
            context.warn(TURNED_AWAY, "from ");
        }
        self.has_had_stream |= !self.streams.is_empty();
        self.owes_nothing &= self.streams.is_empty();
    }

    /// Returns whether there were any.
    fn end_finished_streams(&mut self, is_flushed: bool, context: &mut Context) -> bool {
        let (before, now) = (self.streams.len(), context.now());
        let had_work = self.codec.has_work(true);
        for stream in self.streams.extract_if(.., |stream| stream.is_over(is_flushed)) {
            match stream.schedule() {
                None => self.owes_response = true,
                Some(mut schedule) => {
                    self.last_ended =
                        schedule.has_ended(context).then_some(schedule).or(self.last_ended);
                }
            }
            if let Some((responder, body)) = stream.end(is_flushed, &mut self.siblings, context) {
                self.lingering.add(responder, body, now);
            }
        }
        if before > 0 && self.streams.is_empty() {
            self.streams = Vec::new();
            self.idle_since = now;
            context.set_subscription(self.last_ended.take().filter(|_| !self.owes_response));
            if !had_work && self.lingering.is_empty() {
                self.codec.skip_poll();
            }
        } else if self.owes_response && self.streams.iter().any(|it| it.schedule().is_some()) {
            self.owes_response = context.transport().undelivered() > 0;
        }
        self.streams.len() < before
    }

    /// A connection gets to send one request first, as over HTTP/1.1. Otherwise a client that waits for
    /// the server's settings would reconnect again and again, for as long as a drain keeps serving.
    fn go_away_if_retiring(&mut self, context: &mut Context) {
        if self.go_away.is_some() || !self.has_had_stream {
            return;
        }
        let resets_too_often = self.siblings.excess_resets > MAX_EXCESS_RESETS;
        if resets_too_often {
            context.warn("a client has reset too many HTTP/2 streams", "");
        }
        if resets_too_often
            || self.siblings.was_asked_to_close
            || context.is_surplus()
            || context.is_retiring()
        {
            self.send_first_go_away(context);
        }
    }

    fn send_first_go_away(&mut self, context: &mut Context) {
        self.owes_nothing = self.streams.is_empty()
            && self.is_all_written()
            && context.transport().undelivered() == 0;
        self.codec.go_away();
        self.go_away = Some(GoAway { sent_at: context.now() });
    }

    fn is_all_written(&self) -> bool {
        self.output.is_empty() && !self.codec.is_blocked()
    }

    fn give_up(&mut self, reason: Reason) {
        self.codec.close(reason);
        self.has_given_up = true;
    }

    /// Acts on the connection's own timeouts. While the output is not empty, the server may be the one
    /// that is not reading, and the client has its clock already.
    fn check_timeouts(&mut self, context: &mut Context) {
        if self.has_given_up || self.codec.is_closed() || !self.is_all_written() {
            return;
        }
        match self.codec.partial_head() {
            Some(head) => self.check_head(head, context),
            None if self.streams.is_empty() => self.check_idle(context),
            None => {}
        }
    }

    fn check_head(&mut self, head: PartialHead, context: &mut Context) {
        // Closing cuts the other streams, so an ordinary head is no reason for it while there are any.
        let may_refuse = self.streams.is_empty() || head.is_continued;
        let cause =
            if context.is_past(Timer::Head, head.since + context.site.limits.timeouts.header) {
                "the request head took too long to arrive"
            } else if may_refuse && !context.may_hold(self.memory()) {
                NO_MEMORY.cause
            } else {
                return;
            };
        // There is no stream yet on which to answer.
        context.warn(cause, "GOAWAY to ");
        self.give_up(Reason::ENHANCE_YOUR_CALM);
    }

    fn check_idle(&mut self, context: &mut Context) {
        let (site, since) = (context.site, self.idle_since);
        let timeouts = &site.limits.timeouts;
        let timeout = if self.has_had_stream { timeouts.idle } else { timeouts.header };
        let drain_deadline = match self.go_away {
            None if self.codec.is_open() => site.idle_deadline(since),
            None => preface_deadline(since, site),
            Some(go_away) => go_away.gives_up_at(since, site),
        };
        let is_over = (self.go_away.is_none() && context.is_past(Timer::Idle, since + timeout))
            || drain_deadline.is_some_and(|at| context.is_past(Timer::Drain, at));
        match is_over {
            false => {}
            true if self.go_away.is_none() && self.codec.is_open() => {
                self.send_first_go_away(context)
            }
            true => self.give_up(Reason::NO_ERROR),
        }
    }
}
