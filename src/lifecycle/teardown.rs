//! Ends one server: gives up on its unfinished work, reports that, and closes it.

use std::time::{Duration, Instant};

use super::messages;
use super::retirement::{IdleWindow, StreamWindow};
use super::service::{Service, WorkItem};
use super::status::Status;
use super::view::{ShutdownView, flag};
use crate::logging::{self, error};

/// The longest that a server may take to refuse the waiting requests, or to give its last answers.
const LAST_ANSWERS: Duration = Duration::from_secs(1);

/// Takes one server through the steps of a drain that concern it, with no waits for load balancers,
/// idle connections or streams. The lifecycle goes on.
pub(super) fn stop_one_server(status: &Status, view: &ShutdownView, service: &dyn Service) {
    let now = Instant::now();
    let leaving = if status.is_handing_over() { 0 } else { flag::LEAVING };
    view.set(leaving | flag::CLOSE_AFTER_RESPONSE | flag::STOP_ACCEPTING);
    view.retire(Some(IdleWindow::immediate(now)), Some(StreamWindow::immediate(now)));
    service.refresh();

    let deadline = status.deadline_from(now);
    loop {
        let version = status.version();
        if !(service.is_accepting() || service.has_connections()) || Instant::now() >= deadline {
            break;
        }
        status.wait_for_change(version, deadline);
    }
    let end = Instant::now() + status.timing.grace / 10;
    let unfinished = abandon(view, service, end);
    if !unfinished.is_empty() {
        report_abandoned(status, messages::count(unfinished.len(), "request"));
        note_routes(status, &unfinished, Instant::now());
    }
    close(view, service, end);
    status.notify_driver();
    logging::flush(status.flush_deadline());
}

/// Logs that `what` was given up, and makes the report unclean.
pub(super) fn report_abandoned(status: &Status, what: String) {
    error!("abandoning {}", what.escape_debug());
    status.update_report(|report| report.abandoned.push(what));
}

/// Names the routes of the `abandoned` requests in the log and the report.
pub(super) fn note_routes(status: &Status, abandoned: &[WorkItem], now: Instant) {
    if !abandoned.is_empty() {
        let note = format!("abandoned were {}", messages::list(&messages::work(abandoned, now)));
        error!("{}", note.escape_debug());
        status.update_report(|report| report.notes.push(note));
    }
}

/// Lets no more handlers start on a server, and returns the requests that it has not finished.
/// Those that never began are refused, by `deadline` at the latest.
pub(super) fn abandon(
    view: &ShutdownView,
    service: &dyn Service,
    deadline: Instant,
) -> Vec<WorkItem> {
    // A waiting request may get its 503 as soon as the flag is set, and must be counted before that.
    let mut unfinished = service.work();
    view.set(flag::NO_HANDLERS);
    unfinished.retain(|item| item.kind.is_request());
    if service.has_connections() {
        service.refuse_waiting(deadline.min(Instant::now() + LAST_ANSWERS));
    }
    unfinished
}

/// Closes what is left of a server, by `deadline` at the latest.
pub(super) fn close(view: &ShutdownView, service: &dyn Service, deadline: Instant) {
    let now = Instant::now();
    view.retire(Some(IdleWindow::immediate(now)), Some(StreamWindow::immediate(now)));
    view.set(flag::CLOSED);
    service.refresh();
    service.close(deadline.min(now + LAST_ANSWERS));
}
