//! The response with which the server refuses a request, in the app's format.
//!
//! The app's formatter may block, so an event loop must not call it. Nor can a worker: the usual reason
//! to refuse is that none is free. So it runs on a thread of its own, and a refusal that it does not
//! format in time is sent as plain text.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::context::Context;
use super::timers::Timer;
use crate::app::{Formatter, Problem, Rejection, Request, Response};
use crate::logging::BackgroundQueue;
use crate::sync::lock;

/// The longest that a refusal waits for the formatter.
const TIME_TO_FORMAT: Duration = Duration::from_millis(250);

/// The most refusals that wait for the formatter. Any more are sent as plain text at once.
const MAX_WAITING: usize = 4096;

pub(super) struct Refusal {
    /// The plain response, with the headers that the app adds to refusals.
    response: Response,
    /// The formatter's work, and when to give up on it.
    formatting: Option<(Arc<Formatting>, Instant)>,
}

/// The queue refers to this weakly, so a stuck formatter keeps no waiting request in memory.
struct Formatting {
    formatter: Formatter,
    rejection: Rejection,
    request: Option<Request>,
    /// Taken under a loop's lock. No other lock is taken under it.
    result: Mutex<Option<Result<Response, String>>>,
}

impl Refusal {
    /// There is no `request` if its head could not be read.
    pub fn new(rejection: Rejection, request: Option<&Request>, context: &Context) -> Box<Self> {
        let mut refusal = Box::new(Self { response: rejection.response(), formatting: None });
        let Some(routes) = context.site.routes() else { return refusal };
        if let Some(request) = request {
            routes.run_refusal_hooks(request, &mut refusal.response);
        }
        refusal.formatting = routes.formatter(request).and_then(|formatter| {
            let formatting = Formatting {
                formatter: formatter.clone(),
                rejection,
                request: request.map(Request::copy_head),
                result: Mutex::default(),
            };
            Some((formatting.start(context)?, context.now() + TIME_TO_FORMAT))
        });
        refusal
    }

    /// Returns the response, or itself if that has to wait for the formatter.
    pub fn poll(self: Box<Self>, context: &mut Context) -> Result<Response, Box<Self>> {
        let Some((formatting, deadline)) = &self.formatting else { return Ok(self.response) };
        let result = lock(&formatting.result).take();
        match result {
            Some(Ok(formatted)) => return Ok(self.response.with_body_of(formatted)),
            Some(Err(fault)) => warn(&fault, context),
            // A drain that has run out of time closes the connection next.
            None if !context.site.may_start_handler() => {}
            None if context.is_past(Timer::Queue, *deadline) => warn("took too long", context),
            None => return Err(self),
        }
        Ok(self.response)
    }
}

impl Formatting {
    fn start(self, context: &Context) -> Option<Arc<Self>> {
        let (formatting, site) = (Arc::new(self), context.site);
        if !formatting.formatter.may_block {
            formatting.run();
        } else if site.may_start_handler() {
            let (work, waker) = (Arc::downgrade(&formatting), context.waker());
            let new_queue = || BackgroundQueue::new("lameduck-errors", MAX_WAITING);
            let is_queued = site.formatter_queue.get_or_init(new_queue).push(move || {
                if let Some(formatting) = work.upgrade() {
                    formatting.run();
                    waker.wake();
                }
            });
            if !is_queued {
                warn("does not keep up", context);
                return None;
            }
        }
        Some(formatting)
    }

    fn run(&self) {
        let problem = Problem::of_refusal(self.rejection, self.request.as_ref());
        let result = self.formatter.format(&problem);
        *lock(&self.result) = Some(result);
    }
}

fn warn(fault: &str, context: &Context) {
    let detail = format!("the formatter of errors {}; to ", fault.escape_debug());
    context.warn("a refusal was sent as plain text", detail);
}
