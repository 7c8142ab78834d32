//! A WebSocket on a connection: bytes go to the callback's inbox, and the app's feed goes to the client.
//!
//! ```text
//!   Open ── the drain's time ──▶ LastReads ──▶ Finishing ── the feed has ended ──▶ CloseSent
//!     └───────── the input has ended ──────────────┘
//! ```
//!
//! The feed also ends, in any phase, when the app closes the socket or the client falls too far behind.
//!
//! Back-pressure is one chain. Nothing is read while messages wait for the callback, and the callback
//! gets no message while its earlier replies wait for the client.

use std::task::Waker;
use std::time::{Duration, Instant};

use super::closing::{LINGER_AFTER_ANSWER, LINGER_AFTER_REFUSAL};
use super::output::Output;
use super::parts::ConnectionParts;
use super::step::{self, Step, Stop, Transition};
use crate::app::websocket::{LOW_BACKLOG, Sender, code};
use crate::app::{Feed, FeedOutput};
use crate::http1::Pace;
use crate::lifecycle::WorkKind;
use crate::proto::websocket::{Failure, InputEnd, Wait};
use crate::server::context::Context;
use crate::server::exchange::{Inbox, SocketExchange, StreamSchedule, Summary, Upgraded};
use crate::server::job::TurnEnd;
use crate::server::job::{Outcome, SMALL_BODY, Turn};

/// How long a socket that is being closed waits for a client that makes no progress.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(2);

/// About the most that is still read from a client that never pauses, once its socket is to close.
const LAST_BYTES: usize = 1 << 20;

/// While the budget is overdrawn, a read takes no more than fits in a connection's allowance.
const SMALL_READ: usize = 1 << 10;

pub(in crate::server) struct WebSocket {
    exchange: SocketExchange,
    inbox: Box<Inbox>,
    feed: Feed,
    sender: Sender,
    waker: Waker,
    output: Output,
    schedule: StreamSchedule,
    phase: Phase,
    has_announced_drain: bool,
    /// How much of the feed was there when the callback last returned, and has yet to be taken.
    unsent_replies: usize,
    /// The client's progress, while a socket that is being closed waits for it.
    closing_pace: Option<Pace>,
    /// The client's progress since the last Ping, if the kernel still held earlier bytes then.
    ping_pace: Option<Pace>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Open,
    /// What has reached the host is read, up to about a total of `until` bytes.
    LastReads {
        until: u64,
        has_caught_up: bool,
    },
    /// Nothing is read. The messages that were are handled, and then the feed is ended.
    Finishing,
    /// Messages that have crossed the Close frame are still handled, though they can't be answered.
    CloseSent,
}

impl WebSocket {
    pub(super) fn new(upgraded: Upgraded, output: Output) -> Self {
        let Upgraded { exchange, inbox, feed, sender, waker, schedule } = upgraded;
        Self {
            exchange,
            inbox,
            unsent_replies: feed.backlog(),
            feed,
            sender,
            waker,
            output,
            schedule,
            phase: Phase::Open,
            has_announced_drain: false,
            closing_pace: None,
            ping_pace: None,
        }
    }

    pub(super) fn step(
        &mut self,
        parts: &mut ConnectionParts,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) -> Step {
        let now = turn.now();
        let ends_at = self.follow_drain(context, now);
        let has_more_output = self.write(parts, context, now);
        let input = self.read(parts, context, now);
        self.inbox.force_charge(context);

        if self.unsent_replies <= LOW_BACKLOG {
            self.inbox.start_callback(context, turn);
        }
        // This comes first, so that a client can't put off its deadlines by never pausing.
        let is_ending = ends_at.is_some_and(|at| now >= at);
        let client_deadline = match self.await_client(is_ending, parts, context, now) {
            Step::Break(Stop::EndTurn(TurnEnd::Wait(deadline))) => deadline,
            end => return end,
        };
        if turn.has_inline_job() {
            // The callback is about to run, and a turn follows it.
            self.feed.forget_waker();
            return step::wait(None);
        }
        let can_write =
            self.output.is_empty() && (has_more_output || self.inbox.socket.has_control_frames());
        match input {
            Step::Break(Stop::EndTurn(TurnEnd::Wait(_))) if can_write => Step::Continue(()),
            _ => input.map_break(|stop| {
                stop.no_later_than(client_deadline).no_later_than(ends_at.filter(|_| !is_ending))
            }),
        }
    }

    /// Tells the app of a drain, and begins to close when that is due. Returns when it is.
    fn follow_drain(&mut self, context: &Context, now: Instant) -> Option<Instant> {
        let ends_at = self.schedule.ends_at(&context.app, now);
        if self.phase == Phase::Open {
            let is_draining = context.app.shutdown.must_close_after_response() || ends_at.is_some();
            if is_draining && !std::mem::replace(&mut self.has_announced_drain, true) {
                self.inbox.announce_drain();
            }
            if ends_at.is_some_and(|at| now >= at) {
                let until = self.inbox.socket.received() + LAST_BYTES as u64;
                self.phase = Phase::LastReads { until, has_caught_up: false };
            }
        }
        if !context.app.may_start_handler() {
            // The drain has been cut, so the client is told now or never.
            self.feed.end();
        }
        ends_at
    }

    /// Writes the control frames and one part of the feed. Returns whether there may be more.
    fn write(&mut self, parts: &mut ConnectionParts, context: &Context, now: Instant) -> bool {
        let mut has_more = false;
        if self.flush(parts, context) {
            self.append_control_frames();
            match self.feed.take_up_to(SMALL_BODY, &self.waker) {
                FeedOutput::Text(frames) => {
                    self.unsent_replies = self.unsent_replies.saturating_sub(frames.len());
                    self.output.buffer().extend_from_slice(&frames);
                    has_more = true;
                }
                FeedOutput::Empty => {}
                FeedOutput::Ended if self.phase == Phase::CloseSent => {}
                FeedOutput::Ended => self.send_close(parts, context, now),
                FeedOutput::Cut => parts.transport.abort(),
            }
            self.flush(parts, context);
        }
        has_more
    }

    fn append_control_frames(&mut self) {
        if self.inbox.socket.has_control_frames() && !self.feed.is_in_event() {
            self.output.buffer().append(&mut self.inbox.socket.take_control_frames());
        }
    }

    /// Returns whether the output is empty.
    fn flush(&mut self, parts: &mut ConnectionParts, context: &Context) -> bool {
        if !self.output.is_empty() && self.output.flush(&mut parts.transport) {
            parts.reset_delivery_pace();
            self.closing_pace = None;
        }
        context.app.budget.force_charge(&mut parts.charge, self.output.capacity());
        self.output.is_empty()
    }

    fn send_close(&mut self, parts: &ConnectionParts, context: &Context, now: Instant) {
        let warn = |code, cause| {
            context.app.warnings.warn(cause, format_args!("{code} to {}", parts.client), now);
            (code, cause)
        };
        let is_restart = self.phase == Phase::Finishing || !context.app.may_start_handler();
        let (code, reason) = match (self.sender.requested_close(), self.inbox.socket.input_end()) {
            (Some(requested), _) => requested,
            (None, Some(InputEnd::Failed(Failure { code, cause }))) => warn(code, cause),
            (None, Some(end)) => (end.code(), ""),
            (None, None) if is_restart => (code::RESTART, "the server is restarting"),
            (None, None) => warn(code::TRY_AGAIN_LATER, "a WebSocket client is too far behind"),
        };
        self.inbox.socket.close(code, reason);
        self.append_control_frames();
        (self.phase, self.unsent_replies) = (Phase::CloseSent, 0);
    }

    /// Decodes what has come, and reads once if the callback is ready for more.
    fn read(&mut self, parts: &mut ConnectionParts, context: &mut Context, now: Instant) -> Step {
        let needs_input = self.inbox.decode();
        let has_input_ended = self.inbox.socket.input_end().is_some();
        if self.phase != Phase::CloseSent
            && (has_input_ended || self.has_read_enough(parts, context))
        {
            self.phase = Phase::Finishing;
        }
        if self.phase == Phase::Finishing {
            let is_decoded = needs_input || has_input_ended;
            if is_decoded && self.inbox.is_idle() && self.sender.is_open() {
                self.feed.end();
                return Step::Continue(());
            }
            return step::wait(None);
        }
        if !needs_input || self.inbox.has_notices() {
            self.inbox.socket.stop_clock();
            return step::wait(None);
        }
        if !self.inbox.socket.is_between_messages() && !self.inbox.try_charge(context) {
            self.inbox.socket.end_input(InputEnd::Failed(Failure::NO_MEMORY));
            return Step::Continue(());
        }
        // A message may have come since the last poll.
        let must_look = matches!(self.phase, Phase::LastReads { has_caught_up: false, .. });
        if must_look || parts.transport.is_readable() {
            let has_read = self.read_once(parts, context);
            if let Phase::LastReads { has_caught_up, .. } = &mut self.phase {
                *has_caught_up |= !has_read || !parts.transport.is_readable();
            }
            if has_read || must_look {
                self.inbox.decode();
                // One read can hold ten thousand frames, so the other connections go next.
                return match parts.transport.is_readable() {
                    true => Step::Break(Stop::EndTurn(TurnEnd::Yield)),
                    false => Step::Continue(()),
                };
            }
        }
        self.await_input(parts, context, now)
    }

    /// Whether the last reads are over. They never stop in the middle of a large message.
    fn has_read_enough(&self, parts: &ConnectionParts, context: &Context) -> bool {
        let Phase::LastReads { until, has_caught_up } = self.phase else { return false };
        let socket = &self.inbox.socket;
        (has_caught_up && socket.is_between_messages() && parts.transport.undecrypted() == 0)
            || (socket.received() >= until && socket.memory() <= context.read_buffer.len())
    }

    /// Returns whether that brought bytes, or the end of the input.
    fn read_once(&mut self, parts: &mut ConnectionParts, context: &mut Context) -> bool {
        let buffer = match context.app.budget.is_overdrawn(0) {
            true => &mut context.read_buffer[..SMALL_READ],
            false => &mut context.read_buffer,
        };
        parts.transport.read(buffer).map(|bytes| self.inbox.socket.receive(bytes)).is_some()
    }

    fn await_input(
        &mut self,
        parts: &mut ConnectionParts,
        context: &Context,
        now: Instant,
    ) -> Step {
        let (socket, stall) = (&mut self.inbox.socket, context.admission.timeouts.stall);
        // A Ping would be stuck behind the output, and `await_client` watches such a client.
        let is_behind = !self.output.is_empty() && socket.is_between_messages();
        if is_behind || self.phase == Phase::CloseSent {
            socket.stop_clock();
            return step::wait(None);
        }
        let is_open = self.phase == Phase::Open;
        let timeout = if is_open { stall } else { stall.min(CLOSING_TIMEOUT) };
        match socket.wait(parts.transport.undecrypted(), timeout, now) {
            Wait::Until(deadline) => return step::wait(Some(deadline)),
            Wait::ForPong(deadline) => {
                let is_queued = parts.transport.undelivered() > 0;
                self.ping_pace = is_queued.then(|| Pace::new(parts.transport.delivered(), now));
                return step::wait(Some(deadline));
            }
            Wait::Stalled if is_open => socket.end_input(InputEnd::Failed(Failure::STALLED)),
            Wait::Stalled => self.phase = Phase::Finishing,
            Wait::Dead => {
                let delivered = parts.transport.delivered();
                let pace = self.ping_pace.take();
                if pace.is_some_and(|mut pace| pace.deadline(delivered, timeout, now).is_some()) {
                    // The client is taking the messages before the Ping, and may not have reached it.
                    socket.stop_clock();
                } else {
                    let cause = "a WebSocket client answers no Ping";
                    context.app.warnings.warn(cause, &parts.client, now);
                    parts.transport.abort();
                }
            }
        }
        Step::Continue(())
    }

    /// Waits for the client to take the output, or to answer the Close frame.
    fn await_client(
        &mut self,
        is_ending: bool,
        parts: &mut ConnectionParts,
        context: &Context,
        now: Instant,
    ) -> Step {
        let is_blocked = !self.output.is_empty();
        match (is_blocked, self.phase, self.inbox.socket.input_end()) {
            (true, ..) if !is_ending => return step::wait(parts.await_delivery(context, now)),
            (true, ..) | (false, Phase::CloseSent, None) => {}
            (false, Phase::CloseSent, Some(InputEnd::Failed(_))) => {
                return self.finish(LINGER_AFTER_REFUSAL, parts, context, now);
            }
            (false, Phase::CloseSent, Some(_)) => {
                return self.finish(Duration::ZERO, parts, context, now);
            }
            (false, ..) => return step::wait(None),
        }
        let delivered = parts.transport.delivered();
        let pace = self.closing_pace.get_or_insert(Pace::new(delivered, now));
        match pace.deadline(delivered, CLOSING_TIMEOUT, now) {
            Some(deadline) => step::wait(Some(deadline)),
            None if is_blocked => {
                parts.transport.abort();
                Step::Continue(())
            }
            None => self.finish(LINGER_AFTER_ANSWER, parts, context, now),
        }
    }

    fn finish(
        &self,
        linger_timeout: Duration,
        parts: &mut ConnectionParts,
        context: &Context,
        now: Instant,
    ) -> Step {
        // So the connection does not count as a request while it lingers, and a drain cuts that short.
        parts.begin_endless_stream(StreamSchedule::spread_out(context), now);
        Step::Break(Stop::Switch(Transition::Closing { linger_timeout }))
    }

    /// Ends the socket. The messages that have reached the host are still handled.
    pub(super) fn abandon(
        mut self,
        parts: &mut ConnectionParts,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) {
        let until = self.inbox.socket.received() + LAST_BYTES as u64;
        while self.inbox.socket.input_end().is_none() && self.inbox.try_charge(context) {
            let before = self.inbox.socket.received();
            self.read_once(parts, context);
            if !(before + 1..until).contains(&self.inbox.socket.received()) {
                break;
            }
        }
        let Self { exchange, mut inbox, feed, .. } = self;
        drop(feed);
        inbox.socket.close(code::LOST, "");
        inbox.socket.take_control_frames();
        inbox.socket.receive(&[]);
        let exchange = exchange.restore(inbox, &parts.client, context);
        parts.end_exchange(exchange, context, turn);
    }

    /// Takes the outcome of the callback's job. The connection has no other job while it is open.
    pub fn deliver(&mut self, outcome: Outcome) {
        let Outcome::CalledBack(job) = outcome else {
            unreachable!("earlier exchanges have ended")
        };
        self.inbox.job_ended(job);
        self.unsent_replies = self.feed.backlog();
    }

    /// Lists the socket, which is never counted as lost, and its callback, which may be.
    pub(super) fn summarize(&self, parts: &ConnectionParts, list: &mut Vec<Summary>) {
        let socket = || self.exchange.summary(&parts.client);
        list.push(socket());
        if let Some((kind, since)) = self.inbox.work() {
            list.push(Summary { kind, since, ..socket() });
        } else if self.inbox.has_notices() {
            // They wait for the client to take the replies to earlier ones.
            list.push(Summary { kind: WorkKind::Queued, ..socket() });
        }
    }
}
