//! When a connection stops taking streams, and when it closes.

use std::time::{Duration, Instant};

use crate::connection::Site;

/// How long a client has to answer the PING that follows the first GOAWAY.
const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// The first GOAWAY, once it has been sent.
#[derive(Clone, Copy)]
pub(super) struct GoAway {
    pub sent_at: Instant,
}

impl GoAway {
    /// When to stop waiting for a client that has had no stream since `idle_since`, and has not answered
    /// the PING. Some clients read only when they have a request to send. In a drain these get as long
    /// as they would over HTTP/1.1, so `None` means that the drain has yet to decide.
    pub fn gives_up_at(self, idle_since: Instant, site: &Site) -> Option<Instant> {
        let answer_is_due = self.sent_at + PING_TIMEOUT;
        if site.shutdown.must_close_admin() {
            Some(self.sent_at)
        } else if site.shutdown.must_close_after_response() {
            site.idle_deadline(idle_since).map(|deadline| deadline.max(answer_is_due))
        } else {
            Some(answer_is_due)
        }
    }

    /// Whether new streams are refused, so that a client that ignores the GOAWAY can't stay for ever.
    pub fn refuses_streams(self, site: &Site, now: Instant) -> bool {
        self.gives_up_at(self.sent_at, site).is_some_and(|at| now >= at)
    }
}

/// When a drain stops waiting for the preface. Until that has come no GOAWAY can be sent, and a request
/// is likely to be right behind it, so the client gets as long as it would for a PING.
pub(super) fn preface_deadline(connected_at: Instant, site: &Site) -> Option<Instant> {
    site.idle_deadline(connected_at)?;
    GoAway { sent_at: connected_at }.gives_up_at(connected_at, site)
}
