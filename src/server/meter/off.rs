//! The meter of a build without the feature `metrics`. It has no size and does nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;

use crate::app::{EndpointId, Rejection, Table};

pub(in crate::server) struct Series;

pub(in crate::server) struct Meter;

impl Series {
    pub fn new() -> Self {
        Self
    }

    pub fn learn_routes(&self, _: &Table) {}
}

impl Meter {
    pub fn new(_: Option<Arc<Series>>) -> Self {
        Self
    }

    pub fn count_response(&mut self, _: Option<EndpointId>, _: StatusCode, _arrived: Instant) {}

    pub fn count_rejection(&mut self, _: Option<EndpointId>, _: Rejection, _arrived: Instant) {}

    pub fn count_client_left(&mut self, _: Option<EndpointId>) {}

    pub fn observe_queue_wait(&mut self, _: Duration) {}
}
