//! The id by which a request is found in logs, traces and error responses.

use std::hash::{BuildHasher, RandomState};

use http::{HeaderName, HeaderValue};

use super::request::Request;
use super::response::Response;

pub(crate) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// Whether a caller's id is short and plain enough for a log.
pub(super) fn is_acceptable(id: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:=+/@".contains(&byte);
    (1..=128).contains(&id.len()) && id.bytes().all(is_plain)
}

/// 32 hexadecimal digits. Each `RandomState` has other keys, which are seeded by the operating system.
pub(super) fn generate() -> Box<str> {
    let keys = RandomState::new();
    format!("{:016x}{:016x}", keys.hash_one(0), keys.hash_one(1)).into()
}

impl Request {
    pub(crate) fn id_header(&self) -> HeaderValue {
        HeaderValue::from_str(self.id()).expect("an id is visible ASCII")
    }
}

impl Response {
    /// Tells the client the id of its request, unless the app has set that header itself.
    pub(super) fn add_request_id(&mut self, request: &Request) {
        self.headers_mut().entry(REQUEST_ID).or_insert_with(|| request.id_header());
    }
}
