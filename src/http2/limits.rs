//! The limits of one connection.

use crate::http1::MAX_HEAD;

/// The most streams that may be open at once. RFC 9113 §6.5.2 recommends no fewer.
pub(crate) const MAX_STREAMS: usize = 100;

/// How much of a request's body a client may send ahead of its handler.
const STREAM_WINDOW: usize = 256 << 10;

/// h2 answers a longer header list itself, with a 431 that has no body. This leaves a margin in which
/// the server's own limit applies, whose refusal says why.
pub(super) const MAX_HEADER_LIST: usize = 2 * MAX_HEAD;

/// The most frames that h2 is given before the streams take what it has found. It keeps each frame in
/// a slot of some 250 bytes, in a table that never shrinks. Without this limit, one read of tiny frames
/// would cost a connection megabytes for the rest of its life.
pub(super) const FRAMES_PER_POLL: usize = 128;

pub(super) fn builder() -> h2::server::Builder {
    let mut builder = h2::server::Builder::new();
    builder
        .max_concurrent_streams(MAX_STREAMS as u32)
        .max_header_list_size(MAX_HEADER_LIST as u32)
        .initial_window_size(STREAM_WINDOW as u32)
        // With less, uploads that wait for a worker could starve those that have one.
        .initial_connection_window_size((MAX_STREAMS * STREAM_WINDOW) as u32)
        // A client may cancel all of its streams in the packet that opens them.
        .max_pending_accept_reset_streams(2 * FRAMES_PER_POLL);
    builder
}
