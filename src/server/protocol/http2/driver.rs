//! Joins the connection to the socket and to its streams.
//!
//! Each step moves every stream on, and then lets h2 read and write. There are at most a hundred
//! streams, and looking at all of them costs less than a waker for each would.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::{Duration, Instant};

use bytes::Bytes;
use h2::Reason;

use super::endless::EndlessStreams;
use super::go_away::{GoAway, preface_deadline};
use super::lingering::LingeringStreams;
use super::siblings::Siblings;
use super::stream::{Stream, earlier};
use crate::app::Peer;
use crate::lifecycle::WorkKind;
use crate::os::Transport;
use crate::proto::http2::{self, Event, MAX_STREAMS, NewStream, PartialHead};
use crate::server::admission::Charge;
use crate::server::context::Context;
use crate::server::exchange::{Exchange, Summary};
use crate::server::job::TurnEnd;
use crate::server::job::{ExchangeId, Turn};
use crate::server::protocol::closing::LINGER_AFTER_ANSWER;
use crate::server::protocol::http1::TIME_FOR_HEAD;
use crate::server::protocol::output::Output;
use crate::server::protocol::parts::ConnectionParts;
use crate::server::protocol::step::{self, Step, Stop, Transition};
use crate::server::rejections::NO_MEMORY;

/// A client is told to go away once it has reset this many more streams than it has had answered.
const MAX_EXCESS_RESETS: usize = 1000;

/// While the budget is overdrawn, a connection may hold only so many small requests.
const STREAMS_WHEN_OVERDRAWN: usize = 8;

/// h2 stops counting a stream whose response it has buffered, or that the client has then reset. While
/// the socket is full such streams pile up here, and at this many the client is no longer read from.
const STREAMS_WHEN_FULL: usize = 2 * MAX_STREAMS;

/// About what a stream takes here and in h2, apart from the bytes of its request and response.
const STREAM_SIZE: usize = 1 << 10;

pub(in crate::server) struct Http2 {
    http: http2::Connection,
    output: Output,
    /// In the order in which they began, which is that of their exchanges' ids.
    streams: Vec<Stream>,
    siblings: Siblings,
    endless: EndlessStreams,
    lingering: LingeringStreams,
    has_had_stream: bool,
    /// When the last stream ended, or the connection began. No other frame renews it.
    idle_since: Instant,
    go_away: Option<GoAway>,
    /// The client had acknowledged every response before the first GOAWAY, and has asked for none since.
    owes_nothing: bool,
    /// The server has closed without waiting for the client, and only the last GOAWAY is left to send.
    has_given_up: bool,
}

impl Http2 {
    /// `unread` is what has already been read from the transport, from the start of the preface.
    pub fn new(unread: Bytes, now: Instant) -> Box<Self> {
        let mut http = http2::Connection::new();
        http.receive(unread);
        Box::new(Self {
            http,
            output: Output::default(),
            streams: Vec::new(),
            siblings: Siblings::default(),
            endless: EndlessStreams::default(),
            lingering: LingeringStreams::default(),
            has_had_stream: false,
            idle_since: now,
            go_away: None,
            owes_nothing: false,
            has_given_up: false,
        })
    }

    pub fn step(
        &mut self,
        parts: &mut ConnectionParts,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) -> Step {
        let now = turn.now();
        // On a slow link, this may be the only moment at which the output is ever empty.
        if !self.output.is_empty() && self.flush(parts) {
            self.end_finished_streams(true, parts, context, turn);
        }
        let was_socket_full = !self.output.is_empty();
        self.siblings.is_socket_full = was_socket_full;
        let mut deadline = self.advance_streams(parts, context, turn);

        let has_read = self.read(parts, context)?;
        self.go_away_if_retiring(parts, context, now);
        let has_polled = self.has_work();
        if has_polled {
            self.poll(!was_socket_full, parts, context, now);
        }
        let is_flushed = !was_socket_full && self.flush(parts);
        let has_ended_streams = self.end_finished_streams(is_flushed, parts, context, turn);

        if !is_flushed {
            let Some(stalls_at) = parts.await_delivery(context, now) else { return step::close() };
            deadline = earlier(deadline, Some(stalls_at));
        }
        deadline = earlier(deadline, self.lingering.reset_expired(now));
        deadline = earlier(deadline, self.check_timeouts(parts, context, now));
        if has_read && parts.transport.is_readable() {
            // A buffer full of small frames is as much work as one turn should be.
            self.charge(parts, context);
            return Step::Break(Stop::EndTurn(TurnEnd::Yield));
        }
        if ((has_polled || has_ended_streams) && !self.streams.is_empty())
            || self.has_work()
            || (self.http.wants_input() && parts.transport.is_readable())
        {
            return Step::Continue(());
        }
        if self.http.is_closed() && is_flushed {
            return self.close(parts);
        }
        if !turn.has_inline_job() {
            self.charge(parts, context);
        }
        step::wait(deadline)
    }

    fn has_work(&self) -> bool {
        let may_write = self.output.is_empty();
        self.http.has_work(may_write) && (may_write || self.streams.len() < STREAMS_WHEN_FULL)
    }

    /// Call this once the last frame has been written.
    fn close(&self, parts: &mut ConnectionParts) -> Step {
        if self.has_given_up && self.owes_nothing {
            // This client may be dead, and a drain must not wait for it to acknowledge a GOAWAY.
            parts.transport.send_close_notify();
            return step::close();
        }
        // The client may still send frames about the responses that it is reading.
        Step::Break(Stop::Switch(Transition::Closing { linger_timeout: LINGER_AFTER_ANSWER }))
    }

    fn advance_streams(
        &mut self,
        parts: &mut ConnectionParts,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) -> Option<Instant> {
        // h2 forgets a stream as soon as it is reset, but its handler runs on.
        let admitted = self.streams.iter().filter(|stream| stream.is_admitted()).count();
        self.siblings.room = MAX_STREAMS.saturating_sub(admitted + parts.ended.len());
        self.siblings.may_have_resets = self.http.take_may_have_resets();
        self.siblings.received.streams = self.streams.len() as u32;
        self.siblings.sent.streams = self.streams.len() as u32;
        let advance =
            |stream: &mut Stream| stream.advance(&mut self.siblings, parts, context, turn);
        self.streams.iter_mut().filter_map(advance).min()
    }

    /// Reads once, if h2 has room. Returns whether that brought bytes.
    fn read(
        &mut self,
        parts: &mut ConnectionParts,
        context: &mut Context,
    ) -> ControlFlow<Stop, bool> {
        if !(self.http.wants_input() && parts.transport.is_readable()) {
            return Continue(false);
        }
        match parts.transport.read(&mut context.read_buffer) {
            None => Continue(false),
            // A client that can send no WINDOW_UPDATE has gone, even if it has only half-closed.
            Some([]) if self.streams.is_empty() && self.output.is_empty() => {
                Break(Stop::Switch(Transition::Closing { linger_timeout: Duration::ZERO }))
            }
            Some([]) => Break(Stop::EndTurn(TurnEnd::Close)),
            Some(bytes) => {
                self.http.receive(Bytes::copy_from_slice(bytes));
                Continue(true)
            }
        }
    }

    /// Lets h2 read and write, and begins the streams that it finds.
    fn poll(
        &mut self,
        may_write: bool,
        parts: &mut ConnectionParts,
        context: &mut Context,
        now: Instant,
    ) {
        let Self { http, output, streams, .. } = self;
        let refuses_streams = self.go_away.is_some_and(|it| it.refuses_streams(&context.app, now));
        http.poll(may_write.then(|| output.buffer()), now, |event| match event {
            // This tells the client that it may send the request again (RFC 9113 §8.7).
            Event::Stream(NewStream { mut responder, .. }) if refuses_streams => {
                responder.reset(Reason::REFUSED_STREAM);
            }
            Event::Stream(new) => {
                let has_too_many =
                    streams.len() >= STREAMS_WHEN_OVERDRAWN && context.app.budget.is_overdrawn(0);
                let refusal = has_too_many.then_some(NO_MEMORY);
                if streams.is_empty() {
                    // Most often there is only one, and a small allocation is the quicker kind.
                    streams.reserve_exact(1);
                }
                streams.push(Stream::begin(new, refusal, parts, context, now));
                // The connection must not end by an earlier stream's schedule under this one.
                parts.endless = None;
            }
            Event::Failed(error) => {
                let cause = "a client broke the rules of HTTP/2";
                context.app.warnings.warn(cause, format_args!("{}: {error}", parts.client), now);
            }
        });
        self.has_had_stream |= !self.streams.is_empty();
        self.owes_nothing &= self.streams.is_empty();
    }

    /// Returns whether nothing is left in the output.
    fn flush(&mut self, parts: &mut ConnectionParts) -> bool {
        let is_flushed = self.output.flush(&mut parts.transport);
        if is_flushed {
            parts.reset_delivery_pace();
        }
        is_flushed
    }

    /// Returns whether there were any.
    fn end_finished_streams(
        &mut self,
        is_flushed: bool,
        parts: &mut ConnectionParts,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) -> bool {
        let (before, now) = (self.streams.len(), turn.now());
        let had_work = self.http.has_work(true);
        for stream in self.streams.extract_if(.., |stream| stream.is_over(is_flushed)) {
            self.endless.stream_ended(stream.schedule, context, now);
            if let Some(responder) =
                stream.end(is_flushed, &mut self.siblings, parts, context, turn)
            {
                self.lingering.add(responder, now);
            }
        }
        if before > 0 && self.streams.is_empty() {
            self.streams = Vec::new();
            self.idle_since = now;
            self.endless.hand_over_schedule(parts, now);
            if !had_work && self.lingering.is_empty() {
                self.http.skip_poll();
            }
        }
        self.streams.len() < before
    }

    /// A connection gets to send one request first, as over HTTP/1.1. Otherwise a client that waits for
    /// the server's settings would reconnect again and again, for as long as a drain keeps serving.
    fn go_away_if_retiring(&mut self, parts: &ConnectionParts, context: &Context, now: Instant) {
        if self.go_away.is_some() || !self.has_had_stream {
            return;
        }
        let resets_too_often = self.siblings.excess_resets > MAX_EXCESS_RESETS;
        if resets_too_often {
            let cause = "a client has reset too many HTTP/2 streams";
            context.app.warnings.warn(cause, &parts.client, now);
        }
        if resets_too_often
            || self.siblings.was_asked_to_close
            || parts.is_surplus()
            || parts.is_retiring(context, now)
        {
            self.send_first_go_away(parts, now);
        }
    }

    fn send_first_go_away(&mut self, parts: &ConnectionParts, now: Instant) {
        self.owes_nothing =
            self.streams.is_empty() && self.is_all_written() && parts.transport.undelivered() == 0;
        self.http.go_away();
        self.go_away = Some(GoAway { sent_at: now });
    }

    fn is_all_written(&self) -> bool {
        self.output.is_empty() && !self.http.is_blocked()
    }

    fn give_up(&mut self, reason: Reason) {
        self.http.close(reason);
        self.has_given_up = true;
    }

    /// Acts on the connection's own timeouts, and returns the next one.
    fn check_timeouts(
        &mut self,
        parts: &mut ConnectionParts,
        context: &Context,
        now: Instant,
    ) -> Option<Instant> {
        if self.has_given_up || self.http.is_closed() {
            return None;
        }
        let has_endless = self.streams.iter().any(|stream| stream.schedule.is_some());
        let peer_check = self.endless.check_peer(has_endless, parts, context, now);
        if !self.is_all_written() {
            // The server may be the one that is not reading, and the client has its clock already.
            return peer_check;
        }
        let own = match self.http.partial_head() {
            Some(head) => self.check_head(head, parts, context, now),
            None if self.streams.is_empty() => self.check_idle(parts, context, now),
            None => None,
        };
        earlier(own, peer_check)
    }

    fn check_head(
        &mut self,
        head: PartialHead,
        parts: &mut ConnectionParts,
        context: &Context,
        now: Instant,
    ) -> Option<Instant> {
        let deadline = head.since + context.admission.timeouts.header;
        // Closing cuts the other streams, so an ordinary head is no reason for it while there are any.
        let may_refuse = self.streams.is_empty() || head.is_continued;
        let cause = if now >= deadline {
            "the request head took too long to arrive"
        } else if may_refuse && !parts.try_charge(self.held(), context) {
            NO_MEMORY.cause
        } else {
            return Some(deadline);
        };
        // There is no stream yet on which to answer.
        context.app.warnings.warn(cause, format_args!("GOAWAY to {}", parts.client), now);
        self.give_up(Reason::ENHANCE_YOUR_CALM);
        None
    }

    fn check_idle(
        &mut self,
        parts: &ConnectionParts,
        context: &Context,
        now: Instant,
    ) -> Option<Instant> {
        let timeouts = &context.admission.timeouts;
        let timeout = if self.has_had_stream { timeouts.idle } else { timeouts.header };
        let times_out_at = self.idle_since + timeout;
        let deadline = match self.go_away {
            None if self.http.is_open() => {
                earlier(context.app.idle_deadline(self.idle_since), Some(times_out_at))
            }
            None => earlier(preface_deadline(self.idle_since, &context.app), Some(times_out_at)),
            Some(go_away) => go_away.gives_up_at(self.idle_since, &context.app),
        };
        if deadline.is_none_or(|deadline| now < deadline) {
            return deadline;
        }
        if self.go_away.is_none() && self.http.is_open() {
            self.send_first_go_away(parts, now);
        } else {
            self.give_up(Reason::NO_ERROR);
        }
        None
    }

    /// Charges the connection for what it holds while it waits.
    fn charge(&self, parts: &mut ConnectionParts, context: &Context) {
        context.app.budget.force_charge(&mut parts.charge, self.held());
    }

    fn held(&self) -> usize {
        let of_streams: usize = self.streams.iter().map(Stream::uncharged).sum();
        // The first stream is free, so that a body as large as the budget fits while it is alone.
        let overhead = STREAM_SIZE * self.streams.len().saturating_sub(1);
        self.output.capacity() + self.http.buffered() + of_streams + overhead
    }

    /// Sends the last GOAWAY, if the socket has room, on a connection that is about to be dropped. It
    /// tells the client that a request which it is sending just now has not been handled.
    pub fn send_last_go_away(&mut self, transport: &mut Transport) {
        self.give_up(Reason::NO_ERROR);
        self.http.poll(Some(self.output.buffer()), self.idle_since, drop);
        self.output.flush(transport);
    }

    pub fn abandon(
        &mut self,
        parts: &mut ConnectionParts,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) {
        for stream in self.streams.drain(..) {
            stream.end(false, &mut self.siblings, parts, context, turn);
        }
        parts.charge = Charge::default();
    }

    pub fn exchange(&mut self, id: ExchangeId) -> Option<&mut Exchange> {
        let index = self.streams.binary_search_by_key(&id.0, |stream| stream.exchange.id().0);
        Some(&mut self.streams[index.ok()?].exchange)
    }

    pub fn summarize(&self, parts: &ConnectionParts, list: &mut Vec<Summary>) {
        list.extend(self.streams.iter().map(Stream::summary));
        if let Some(head) = self.http.partial_head() {
            list.push(Summary::without_request(
                WorkKind::Receiving,
                head.since,
                parts.client.addr(),
            ));
        } else if self.streams.is_empty() {
            list.push(match self.has_had_stream && !self.owes_nothing {
                true => parts.summary_between_requests(!self.is_all_written(), self.idle_since),
                false => {
                    Summary::without_request(WorkKind::Idle, self.idle_since, parts.client.addr())
                }
            });
        }
    }

    pub fn evictable_since(&self) -> Option<Instant> {
        let since = self.http.partial_head().map_or(self.idle_since, |head| head.since);
        // Otherwise a few clients could take all the room that is kept for probes.
        let has_no_work = self.streams.iter().all(Stream::is_unwanted_answer);
        (has_no_work && self.is_all_written()).then_some(since + TIME_FOR_HEAD)
    }
}
