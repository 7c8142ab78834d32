//! A WebSocket's messages, on their way from its bytes to its callback. It can outlive the
//! connection: what was received is handled even if the client has gone.

use std::collections::VecDeque;
use std::time::Instant;

use crate::app::websocket::Callback;
use crate::lifecycle::WorkKind;
use crate::proto::websocket::{Connection, InputEnd};
use crate::runtime::JobKind;
use crate::server::admission::{Charge, PlaceStatus, RoutePlace};
use crate::server::callback_job::{CallbackJob, Notice};
use crate::server::context::Context;
use crate::server::job::{ExchangeId, Job, Turn, Work};

/// The most messages that are decoded ahead, and that one job handles. The rest wait as bytes, which
/// is far smaller for short messages.
const BATCH: usize = 32;

pub(in crate::server) struct Inbox {
    pub socket: Connection,
    /// The exchange that opened the socket, to which its jobs belong.
    pub(super) exchange: ExchangeId,
    notices: VecDeque<Notice>,
    /// `None` while a job has it, and once it has been told of the close.
    callback: Option<Box<Callback>>,
    /// Held from when a job is wanted until it has ended, together with that time.
    place: Option<(RoutePlace, Instant)>,
    /// The memory of the notices that the job has.
    in_job: usize,
    charge: Charge,
}

impl Inbox {
    pub(super) fn new(exchange: ExchangeId, socket: Connection, callback: Callback) -> Box<Self> {
        Box::new(Self {
            exchange,
            socket,
            notices: VecDeque::new(),
            callback: Some(Box::new(callback)),
            place: None,
            in_job: 0,
            charge: Charge::default(),
        })
    }

    /// Decodes messages until a batch waits. Returns whether it stopped for lack of input.
    pub fn decode(&mut self) -> bool {
        while self.notices.len() < BATCH {
            match self.socket.next_message() {
                Some(message) => self.notices.push_back(Notice::Message(message)),
                None => return self.socket.input_end().is_none() && !self.socket.is_congested(),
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
        self.notices.is_empty() && self.place.is_none()
    }

    /// Charges the budget for what is held, unless that does not fit.
    pub fn try_charge(&mut self, context: &Context) -> bool {
        let memory = self.memory();
        context.app.budget.try_charge(&mut self.charge, memory)
    }

    /// Messages that have been received are kept, whether or not they fit.
    pub fn force_charge(&mut self, context: &Context) {
        if !self.try_charge(context) {
            let memory = self.memory();
            context.app.budget.force_charge(&mut self.charge, memory);
        }
    }

    fn memory(&self) -> usize {
        self.socket.memory() + self.in_job + self.notices.iter().map(Notice::memory).sum::<usize>()
    }

    /// Starts a job for the notices that wait, once the callback is free and has a place. Such a job
    /// is never refused. It is the places that keep callbacks from crowding out requests.
    pub fn start_callback(&mut self, context: &Context, turn: &mut Turn<'_>) {
        if self.notices.is_empty() || self.callback.is_none() {
            return;
        }
        let (place, _) = self.place.get_or_insert_with(|| {
            (context.admission.callbacks.enter(|| turn.waker(), turn.now()), turn.now())
        });
        if place.status() == PlaceStatus::Admitted {
            self.in_job = self.notices.iter().map(Notice::memory).sum();
            let notices = std::mem::take(&mut self.notices);
            let work = Work::CallBack(CallbackJob { callback: self.callback.take(), notices });
            let kind = JobKind::Continuation { may_run_inline: true };
            Job { exchange: self.exchange, work }.spawn(kind, turn);
        }
    }

    pub fn job_ended(&mut self, CallbackJob { callback, mut notices }: CallbackJob) {
        (self.callback, self.place, self.in_job) = (callback, None, 0);
        if !notices.is_empty() {
            notices.append(&mut self.notices);
            self.notices = notices;
        }
    }

    /// For a socket that has closed: queues the messages that are left, and after them the close.
    pub(super) fn decode_rest(&mut self) {
        self.decode();
        if self.is_idle() && self.callback.is_some() {
            let code = self.socket.input_end().unwrap_or(InputEnd::Lost).code();
            self.notices.push_back(Notice::Closed(code));
        }
    }

    /// Whether the callback is running or waits for a place, and since when.
    pub fn work(&self) -> Option<(WorkKind, Instant)> {
        let kind = if self.callback.is_some() { WorkKind::Queued } else { WorkKind::Running };
        self.place.as_ref().map(|(_, since)| (kind, *since))
    }
}
