//! A WebSocket's messages, on their way from its bytes to its callback. It can outlive the
//! connection: what was received is handled even if the client has gone.

use std::collections::VecDeque;
use std::time::Instant;

use super::callback::{Callback, Event};
use super::codec::{Codec, InputEnd};
use super::decoder::Message;
use crate::connection::{
    Context, Continuation, JobId, Leftover, Link, Outcome, Remains, Site, Summary,
};
use crate::lifecycle::WorkKind;
use crate::runtime::Ticket;

/// The most messages that are decoded ahead, and that one job handles. The rest wait as bytes, which
/// is far smaller for short messages.
const BATCH: usize = 32;

pub(super) struct Inbox {
    pub codec: Codec,
    /// The request that opened the socket. It lasts as long as the socket does.
    request: Remains,
    notices: VecDeque<Notice>,
    /// `None` while it is away as a job.
    delivery: Option<Box<Delivery>>,
    /// Until the job has ended: when it was started, and its ticket if it had to queue.
    job: Option<(Instant, Option<Ticket>)>,
    /// The memory of the notices that the job has.
    in_job: usize,
}

/// An event that waits for the callback.
enum Notice {
    Message(Message),
    Draining,
    Closed(u16),
}

/// The job that passes notices to the callback. It comes back with those that are left.
struct Delivery {
    /// `None` once it has been told of the close.
    callback: Option<Callback>,
    notices: VecDeque<Notice>,
}

impl Notice {
    fn memory(&self) -> usize {
        match self {
            Self::Message(message) => message.memory(),
            Self::Draining | Self::Closed(_) => 0,
        }
    }
}

impl Continuation for Delivery {
    /// Handles at least one notice, and stops once the replies have put the client behind.
    fn run(&mut self, site: &Site) {
        while let Some(callback) = &mut self.callback
            && let Some(notice) = self.notices.pop_front()
        {
            match notice {
                Notice::Closed(code) => {
                    callback.close_code = code;
                    self.callback = None;
                    break;
                }
                // After the drain is cut, the clean-up hooks may be closing what the callback needs.
                _ if !site.may_start_handler() => {
                    let cause = "a WebSocket event was not handled";
                    site.warnings.warn(cause, "the drain ran out of time", Instant::now());
                }
                Notice::Draining => callback.call(Event::Draining),
                Notice::Message(message) => callback.call(message.event()),
            }
            if !self.notices.is_empty() && callback.sender().is_behind() {
                break;
            }
        }
    }

    fn may_run_inline(&self) -> bool {
        true
    }

    /// A client that never stops sending keeps its callback busy.
    fn is_paced_by_client(&self) -> bool {
        true
    }
}

impl Inbox {
    pub fn new(codec: Codec, request: Remains, callback: Callback) -> Self {
        let delivery = Box::new(Delivery { callback: Some(callback), notices: VecDeque::new() });
        Self {
            codec,
            request,
            notices: VecDeque::new(),
            delivery: Some(delivery),
            job: None,
            in_job: 0,
        }
    }

    /// Decodes messages until a batch waits. Returns whether it stopped for lack of input.
    pub fn decode(&mut self) -> bool {
        while self.notices.len() < BATCH {
            match self.codec.next_message() {
                Some(message) => self.notices.push_back(Notice::Message(message)),
                None => return self.codec.input_end().is_none() && !self.codec.is_congested(),
            }
        }
        false
    }

    pub fn announce_drain(&mut self) {
        self.notices.push_back(Notice::Draining);
    }

    pub fn has_notices(&self) -> bool {
        !self.notices.is_empty()
    }

    /// Whether the callback has dealt with every notice.
    pub fn is_idle(&self) -> bool {
        self.notices.is_empty() && self.job.is_none()
    }

    /// Starts a job for the notices that wait, once the callback is free. Such a job is never refused.
    pub fn start_callback(&mut self, context: &mut Context) {
        if let Some(mut delivery) = self.delivery.take_if(|_| !self.notices.is_empty()) {
            self.in_job = self.notices.iter().map(Notice::memory).sum();
            delivery.notices = std::mem::take(&mut self.notices);
            self.job = Some((context.now(), context.continue_with(self.request.id(), delivery)));
        }
    }

    pub fn job_ended(&mut self, outcome: Outcome) {
        (self.delivery, self.job, self.in_job) = (outcome.into_continuation(), None, 0);
        let left = self.delivery.as_mut().map(|delivery| std::mem::take(&mut delivery.notices));
        if let Some(mut left) = left.filter(|left| !left.is_empty()) {
            left.append(&mut self.notices);
            self.notices = left;
        }
    }

    /// Describes the socket, which is never counted as lost.
    pub fn describe_socket(&self) -> Summary {
        self.request.describe(WorkKind::EndlessStream)
    }

    /// Describes the callback, which may be counted as lost, if it has work.
    pub fn describe_callback(&self) -> Option<Summary> {
        match self.job {
            Some((since, ticket)) => {
                Some(Summary { since, ticket, ..self.request.describe(WorkKind::Running) })
            }
            // They wait for the client to take the replies to earlier ones.
            None => self.has_notices().then(|| self.request.describe(WorkKind::Queued)),
        }
    }
}

/// Once the socket has closed, the callback gets the messages that are left, and then the close.
impl Leftover for Inbox {
    fn id(&self) -> JobId {
        self.request.id()
    }

    fn advance(
        mut self: Box<Self>,
        outcome: Option<Outcome>,
        context: &mut Context,
    ) -> Option<Box<dyn Leftover>> {
        if let Some(outcome) = outcome {
            self.job_ended(outcome);
        }
        self.decode();
        if self.is_idle() {
            if self.delivery.as_ref().is_none_or(|delivery| delivery.callback.is_none()) {
                return Box::new(self.request).advance(None, context);
            }
            let code = self.codec.input_end().unwrap_or(InputEnd::Lost).code();
            self.notices.push_back(Notice::Closed(code));
        }
        self.start_callback(context);
        Some(self)
    }

    fn memory(&self) -> usize {
        self.codec.memory() + self.in_job + self.notices.iter().map(Notice::memory).sum::<usize>()
    }

    fn summary(&self, _: &Link) -> Summary {
        self.request.describe(WorkKind::Running)
    }
}
