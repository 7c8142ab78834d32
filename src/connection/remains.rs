//! What is left of a request once its client has had an answer, or can't have one. A handler whose
//! client has left or whose timeout has passed runs on, and dropping the user's values needs a worker.

use std::any::Any;
use std::sync::Arc;

use super::arrival::Arrival;
use super::client::Client;
use super::context::{Context, Link};
use super::job::{Continuation, JobId, Outcome};
use super::protocol::Leftover;
use super::site::Site;
use super::summary::Summary;
use crate::app::{Body, EndCallbacks, Ending, Response, drop_catching_panic};
use crate::lifecycle::WorkKind;
use crate::runtime::Place;

pub(crate) struct Remains {
    pub(super) id: JobId,
    pub(super) arrival: Arrival,
    pub(super) client: Arc<Client>,
    /// Its place in the limits of its route, which it keeps until its job has ended.
    pub(super) place: Option<Place>,
    /// Set while a job runs, with the memory that the job holds for the request.
    pub(super) job: Option<usize>,
    pub(super) clean_up: Option<Box<CleanUp>>,
    pub(super) ending: Ending,
}

/// The user's values that are left when a request ends. Dropping them runs the user's code.
#[derive(Default)]
pub(super) struct CleanUp {
    values: Vec<Box<dyn Send>>,
    callbacks: Option<Box<EndCallbacks>>,
    ending: Option<Ending>,
}

impl CleanUp {
    /// Keeps `value` for a worker to drop.
    pub fn keep(this: &mut Option<Box<Self>>, value: Box<dyn Send>) {
        this.get_or_insert_default().values.push(value);
    }

    /// Keeps the callbacks of `response`, and returns its body.
    pub fn keep_callbacks(this: &mut Option<Box<Self>>, mut response: Response) -> Body {
        if let Some(callbacks) = response.take_end_callbacks() {
            this.get_or_insert_default().callbacks = Some(callbacks);
        }
        response.body
    }

    /// Keeps a body that will not be sent, if dropping it runs the user's code.
    pub fn keep_body(this: &mut Option<Box<Self>>, body: Body) {
        if body.holds_user_code() {
            Self::keep(this, Box::new(body));
        }
    }

    /// Keeps what has to be kept of a response that will not be sent.
    pub fn keep_response(this: &mut Option<Box<Self>>, response: Response) {
        let body = Self::keep_callbacks(this, response);
        Self::keep_body(this, body);
    }
}

impl Continuation for CleanUp {
    fn run(&mut self, _: &Site) {
        for value in self.values.drain(..) {
            drop_catching_panic("the body of a response", value);
        }
        if let (Some(callbacks), Some(ending)) = (self.callbacks.take(), self.ending) {
            callbacks.run(ending);
        }
    }

    fn may_run_inline(&self) -> bool {
        true
    }
}

impl Remains {
    pub fn id(&self) -> JobId {
        self.id
    }

    /// Describes its request as being of this `kind`.
    pub fn describe(&self, kind: WorkKind) -> Summary {
        self.arrival.summary(kind, &self.client)
    }

    /// Keeps the connection until all is done. Most requests leave nothing to do.
    pub(super) fn finish(self, context: &mut Context) {
        if self.job.is_some() || self.clean_up.is_some() {
            context.finish_later(Box::new(self));
        }
    }
}

impl Leftover for Remains {
    fn id(&self) -> JobId {
        self.id
    }

    fn advance(
        mut self: Box<Self>,
        outcome: Option<Outcome>,
        context: &mut Context,
    ) -> Option<Box<dyn Leftover>> {
        match outcome {
            None if self.job.is_some() => return Some(self),
            None | Some(Outcome::NotHandled(..)) => {}
            Some(Outcome::Handled { mut call, waited }) => {
                let response = call.take_response();
                // A refusal in its place has been counted already.
                if self.ending.replacement().is_none() {
                    self.arrival.record_answer(response.status(), waited, &self.client, context);
                }
                CleanUp::keep_response(&mut self.clean_up, response);
            }
            Some(Outcome::Continued(work)) if (&*work as &dyn Any).is::<CleanUp>() => {}
            Some(Outcome::Continued(work)) => CleanUp::keep(&mut self.clean_up, Box::new(work)),
        }
        self.place = None;
        let mut clean_up = self.clean_up.take()?;
        clean_up.ending = Some(self.ending);
        context.continue_with(self.id, clean_up);
        self.job = Some(0);
        Some(self)
    }

    fn memory(&self) -> usize {
        self.job.unwrap_or(0)
    }

    fn summary(&self, _: &Link) -> Summary {
        self.describe(WorkKind::Running)
    }
}
