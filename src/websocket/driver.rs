//! A WebSocket on a connection: bytes go to the callback's inbox, and the app's feed goes to the client.
//!
//! ```text
//!   Open ── the drain's time ──▶ LastReads ──▶ Finishing ── the feed has ended ──▶ CloseSent
//!     └───────── the input has ended ──────────────┘
//! ```
//!
//! The feed also ends, in any state, when the app closes the socket or the client falls too far behind.
//!
//! Back-pressure is one chain. Nothing is read while messages wait for the callback, and the callback
//! gets no message while its earlier replies wait for the client.

use std::task::Waker;
use std::time::{Duration, Instant};

use super::callback::Callback;
use super::code;
use super::codec::{Codec, InputEnd};
use super::failure::Failure;
use super::inbox::Inbox;
use super::sender::{LOW_BACKLOG, Sender};
use crate::app::{Feed, FeedOutput};
use crate::connection::{
    CLOSE, CONTINUE, Context, JobId, LINGER_AFTER_ANSWER, LINGER_AFTER_REFUSAL, Leftover, Link,
    Outcome, Output, Protocol, SMALL_BODY, Schedule, Step, Summary, Timer, Upgraded, WAIT, YIELD,
};

/// A silent client is pinged after this long, which also keeps proxies from closing the connection.
const PING_AFTER: Duration = Duration::from_secs(20);

/// How long a socket that is being closed waits for a client that makes no progress.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(2);

/// About the most that is still read from a client that never pauses, once its socket is to close.
const LAST_BYTES: u64 = 1 << 20;

/// A message that has more than this counts as large. The last reads never stop in the middle of one.
const LARGE_MESSAGE: usize = 64 << 10;

/// While the budget is overdrawn, a read takes no more than fits in a connection's allowance.
const SMALL_READ: usize = 1 << 10;

pub(super) struct WebSocket {
    inbox: Inbox,
    feed: Feed,
    sender: Sender,
    waker: Waker,
    output: Output,
    schedule: Schedule,
    state: SocketState,
    has_announced_drain: bool,
    /// How much of the feed was there when the callback last returned, and has yet to be taken.
    unsent_replies: usize,
    /// While a Ping is unanswered: how many bytes the client has to take before it sees that Ping.
    ping_at: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum SocketState {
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

impl Protocol for WebSocket {
    fn step(&mut self, context: &mut Context) -> Step {
        let is_ending = self.follow_drain(context);
        let has_more_output = self.write(context);
        let input = self.read(context);
        if self.unsent_replies <= LOW_BACKLOG {
            self.inbox.start_callback(context);
        }
        // This comes first, so that a client can't put off its deadlines by never pausing.
        match self.await_client(is_ending, context) {
            WAIT => {}
            end => return end,
        }
        if context.has_inline_job() {
            // The callback is about to run, and a turn follows it.
            self.feed.forget_waker();
            return WAIT;
        }
        let can_write =
            self.output.is_empty() && (has_more_output || self.inbox.codec.has_control_frames());
        if input == WAIT && can_write { CONTINUE } else { input }
    }

    fn deliver(&mut self, _: JobId, outcome: Outcome, _: &mut Context) {
        self.inbox.job_ended(outcome);
        self.unsent_replies = self.feed.backlog();
    }

    /// The messages that have reached the host are still handled.
    fn end(mut self: Box<Self>, context: &mut Context) {
        let until = self.inbox.codec.received() + LAST_BYTES;
        while self.inbox.codec.input_end().is_none() && context.may_hold(self.memory()) {
            let before = self.inbox.codec.received();
            self.read_once(context);
            if !(before + 1..until).contains(&self.inbox.codec.received()) {
                break;
            }
        }
        let Self { mut inbox, feed, .. } = *self;
        drop(feed);
        inbox.codec.close(code::LOST, "");
        inbox.codec.take_control_frames();
        inbox.codec.receive(&[]);
        context.finish_later(Box::new(inbox));
    }

    fn memory(&self) -> usize {
        self.inbox.memory() + self.output.capacity()
    }

    fn list_work(&self, _: &Link, list: &mut Vec<Summary>) {
        list.push(self.inbox.describe_socket());
        list.extend(self.inbox.describe_callback());
    }

    fn evictable_since(&self, _: &Link) -> Option<Instant> {
        None
    }
}

impl WebSocket {
    pub fn new(upgraded: Upgraded, callback: Callback, feed: Feed, context: &Context) -> Self {
        let Upgraded { remains, output, unread, body_limit } = upgraded;
        context.site.subscribers.add(&feed);
        callback.sender().mark_opened();
        Self {
            sender: callback.sender().clone(),
            inbox: Inbox::new(Codec::new(body_limit, &unread), remains, callback),
            unsent_replies: feed.backlog(),
            feed,
            waker: context.waker(),
            output,
            schedule: Schedule::spread_out(context.site),
            state: SocketState::Open,
            has_announced_drain: false,
            ping_at: None,
        }
    }

    /// Tells the app of a drain, and begins to close when that is due. Returns whether it is.
    fn follow_drain(&mut self, context: &mut Context) -> bool {
        let (is_ending, site) = (self.schedule.has_ended(context), context.site);
        if self.state == SocketState::Open {
            let is_draining = site.shutdown.must_close_after_response() || is_ending;
            if is_draining && !std::mem::replace(&mut self.has_announced_drain, true) {
                self.inbox.announce_drain();
            }
            if is_ending {
                let until = self.inbox.codec.received() + LAST_BYTES;
                self.state = SocketState::LastReads { until, has_caught_up: false };
            }
        }
        if !site.may_start_handler() {
            // The drain has been cut, so the client is told now or never.
            self.feed.end();
        }
        is_ending
    }

    /// Writes the control frames and one part of the feed. Returns whether there may be more.
    fn write(&mut self, context: &mut Context) -> bool {
        let mut has_more = false;
        if self.flush(context) {
            self.append_control_frames();
            match self.feed.take_up_to(SMALL_BODY, &self.waker) {
                FeedOutput::Text(frames) => {
                    self.unsent_replies = self.unsent_replies.saturating_sub(frames.len());
                    self.output.buffer().extend_from_slice(&frames);
                    has_more = true;
                }
                FeedOutput::Empty => {}
                FeedOutput::Ended if self.state == SocketState::CloseSent => {}
                FeedOutput::Ended => self.send_close(context),
                FeedOutput::Cut => context.transport().abort(),
            }
            self.flush(context);
        }
        has_more
    }

    fn append_control_frames(&mut self) {
        if self.inbox.codec.has_control_frames() && !self.feed.is_in_event() {
            self.output.buffer().append(&mut self.inbox.codec.take_control_frames());
        }
    }

    /// Returns whether the output is empty.
    fn flush(&mut self, context: &mut Context) -> bool {
        if !self.output.is_empty() && context.try_flush(&mut self.output) {
            context.stop_timer(Timer::Linger);
        }
        self.output.is_empty()
    }

    fn send_close(&mut self, context: &Context) {
        let warn = |code, cause| {
            context.warn(cause, format_args!("{code} to "));
            (code, cause)
        };
        let is_restart = self.state == SocketState::Finishing || !context.site.may_start_handler();
        let (code, reason) = match (self.sender.requested_close(), self.inbox.codec.input_end()) {
            (Some(requested), _) => requested,
            (None, Some(InputEnd::Failed(Failure { code, cause }))) => warn(code, cause),
            (None, Some(end)) => (end.code(), ""),
            (None, None) if is_restart => (code::RESTART, "the server is restarting"),
            (None, None) => warn(code::TRY_AGAIN_LATER, "a WebSocket client is too far behind"),
        };
        self.inbox.codec.close(code, reason);
        self.append_control_frames();
        (self.state, self.unsent_replies) = (SocketState::CloseSent, 0);
    }

    /// Decodes what has come, and reads once if the callback is ready for more.
    fn read(&mut self, context: &mut Context) -> Step {
        let needs_input = self.inbox.decode();
        let has_input_ended = self.inbox.codec.input_end().is_some();
        if self.state != SocketState::CloseSent
            && (has_input_ended || self.has_read_enough(context))
        {
            self.state = SocketState::Finishing;
        }
        if self.state == SocketState::Finishing {
            let is_decoded = needs_input || has_input_ended;
            if is_decoded && self.inbox.is_idle() && self.sender.is_open() {
                self.feed.end();
                return CONTINUE;
            }
            return WAIT;
        }
        if !needs_input || self.inbox.has_notices() {
            return WAIT;
        }
        // A message may have come since the last poll.
        let must_look = matches!(self.state, SocketState::LastReads { has_caught_up: false, .. });
        if must_look || context.transport().is_readable() {
            let has_read = self.read_once(context);
            let has_more = context.transport().is_readable();
            if let SocketState::LastReads { has_caught_up, .. } = &mut self.state {
                *has_caught_up |= !has_read || !has_more;
            }
            if has_read || must_look {
                self.decode_input(context);
                // One read can hold ten thousand frames, so the other connections go next.
                return if has_more { YIELD } else { CONTINUE };
            }
        }
        self.await_input(context)
    }

    /// Decodes what has just been read. Whole messages are kept, but a part of one has to fit in the budget.
    fn decode_input(&mut self, context: &mut Context) {
        self.inbox.decode();
        if self.inbox.has_notices() {
            context.stop_timer(Timer::Body);
        } else if !self.inbox.codec.is_between_messages() && !context.may_hold(self.memory()) {
            self.inbox.codec.end_input(InputEnd::Failed(Failure::NO_MEMORY));
        }
    }

    /// Whether the last reads are over.
    fn has_read_enough(&self, context: &mut Context) -> bool {
        let SocketState::LastReads { until, has_caught_up } = self.state else { return false };
        let codec = &self.inbox.codec;
        (has_caught_up && codec.is_between_messages() && context.transport().undecoded() == 0)
            || (codec.received() >= until && codec.memory() <= LARGE_MESSAGE)
    }

    /// Returns whether that brought bytes, or the end of the input.
    fn read_once(&mut self, context: &mut Context) -> bool {
        let most = if context.site.budget.is_overdrawn(0) { SMALL_READ } else { usize::MAX };
        let Some(bytes) = context.read_at_most(most) else { return false };
        self.inbox.codec.receive(bytes);
        // Any byte is a sign of life.
        self.ping_at = None;
        context.stop_timer(Timer::Idle);
        context.stop_timer(Timer::Pong);
        true
    }

    fn await_input(&mut self, context: &mut Context) -> Step {
        let (codec, stall) = (&mut self.inbox.codec, context.site.limits.timeouts.stall);
        // A Ping would be stuck behind the output, and `await_client` watches such a client.
        let is_behind = !self.output.is_empty() && codec.is_between_messages();
        if is_behind || self.state == SocketState::CloseSent {
            return WAIT;
        }
        let is_open = self.state == SocketState::Open;
        let timeout = if is_open { stall } else { stall.min(CLOSING_TIMEOUT) };
        let undecoded = context.transport().undecoded() as u64;
        if codec.is_between_messages() && undecoded == 0 {
            return self.await_sign_of_life(timeout, context);
        }
        match context.has_stalled(Timer::Body, codec.received() + undecoded, timeout) {
            false => return WAIT,
            true if is_open => codec.end_input(InputEnd::Failed(Failure::STALLED)),
            true => self.state = SocketState::Finishing,
        }
        CONTINUE
    }

    /// Pings a silent client. It has time for as long as it is taking the messages before the Ping.
    fn await_sign_of_life(&mut self, timeout: Duration, context: &mut Context) -> Step {
        let Some(ping_at) = self.ping_at else {
            if !context.has_expired(Timer::Idle, PING_AFTER.min(timeout)) {
                return WAIT;
            }
            self.inbox.codec.ping();
            self.ping_at =
                Some(context.transport().delivered() + context.transport().undelivered());
            return CONTINUE;
        };
        let progress = context.transport().delivered().min(ping_at);
        if !context.has_stalled(Timer::Pong, progress, timeout) {
            return WAIT;
        }
        context.warn("a WebSocket client answers no Ping", "");
        context.transport().abort();
        CLOSE
    }

    /// Waits for the client to take the output, or to answer the Close frame.
    fn await_client(&mut self, is_ending: bool, context: &mut Context) -> Step {
        let is_blocked = !self.output.is_empty();
        match (is_blocked, self.state, self.inbox.codec.input_end()) {
            (true, ..) if !is_ending => return context.await_delivery(),
            (true, ..) | (false, SocketState::CloseSent, None) => {}
            (false, SocketState::CloseSent, Some(InputEnd::Failed(_))) => {
                return finish(LINGER_AFTER_REFUSAL, context);
            }
            (false, SocketState::CloseSent, Some(_)) => return finish(Duration::ZERO, context),
            (false, ..) => return WAIT,
        }
        let delivered = context.transport().delivered();
        match context.has_stalled(Timer::Linger, delivered, CLOSING_TIMEOUT) {
            false => WAIT,
            true if is_blocked => {
                context.transport().abort();
                CLOSE
            }
            true => finish(LINGER_AFTER_ANSWER, context),
        }
    }
}

fn finish(linger_timeout: Duration, context: &mut Context) -> Step {
    // So the connection does not count as a request while it lingers, and a drain cuts that short.
    context.set_subscription(Some(Schedule::spread_out(context.site)));
    context.linger(linger_timeout)
}
