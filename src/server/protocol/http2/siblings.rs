//! What the streams of a connection share as they are moved on.

use http::HeaderValue;

use crate::proto::http2::Traffic;

#[derive(Default)]
pub(super) struct Siblings {
    /// How many more streams may start a handler.
    pub room: usize,
    /// The socket is full. That is no stream's fault, and the connection has its own clock for it.
    pub is_socket_full: bool,
    /// h2 has read frames since the streams were last moved on.
    pub may_have_resets: bool,
    pub received: Traffic,
    pub sent: Traffic,
    /// By how many the streams that the client reset outnumber those that were answered.
    pub excess_resets: usize,
    /// A handler has answered with `Connection: close`.
    pub was_asked_to_close: bool,
    date: Option<HeaderValue>,
}

impl Siblings {
    pub fn date(&mut self, text: &str) -> &HeaderValue {
        self.date.take_if(|date| *date != *text);
        self.date.get_or_insert_with(|| text.parse().expect("a date is a valid value"))
    }
}
