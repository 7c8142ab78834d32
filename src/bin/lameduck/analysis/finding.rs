//! A group of failed requests, and the words in which it is explained.

use std::fmt;
use std::time::Duration;

use crate::cli::Protocol;
use crate::record::{Fault, format_duration};

/// Why a request failed. Diagnoses are listed in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// A load balancer that learns only from health checks was given no notice.
    ReadinessNeverFailed,
    StoppedAccepting,
    /// On one host, nothing listened between the old process and the new.
    PortClosed,
    ShutDownSharedSocket,
    DiedOfReload,
    ReloadClosedListener,
    /// Clients were never asked to leave, so they were still there when the process ended.
    KeptConnectionsOpen,
    DroppedAcceptQueue,
    StoppedServing,
    CutKeptAlive,
    AbandonedRequests,
    CutStream,
    LostMessage,
    OutlivedGrace,
    ReadyTooSoon,
    /// On one host, the new process took requests that it could not serve yet.
    AcceptedTooSoon,
    /// On one host, requests waited too long or were turned away while the processes changed.
    InterruptedService,
    NoReplica,
    Crashed,
    /// It fails with no shutdown under way, too.
    Unrelated,
    /// The drill killed the replica on purpose.
    Evicted,
    /// The drill stood still for lack of CPU, so the server may not be to blame.
    DrillStalled,
}

/// Requests that failed in the same way for the same reason.
#[derive(Debug)]
pub struct Finding {
    pub cause: Cause,
    pub fault: Fault,
    pub protocol: Protocol,
    pub count: usize,
    /// The last thing that had happened to their replica, such as `SIGTERM`.
    pub after: &'static str,
    /// How long after that the first and the last of them failed.
    pub first: Duration,
    pub last: Duration,
    /// A way to follow the remedy without changing the server's code.
    pub workaround: Option<String>,
}

impl Finding {
    /// What happened, when, and what to do about it.
    pub fn diagnosis(&self) -> String {
        let (delay, after) = (format_duration(self.first), self.after);
        let diagnosis = format!("{} {delay} after {after}: {}", self.symptom(), self.remedy());
        match &self.workaround {
            Some(workaround) => format!("{diagnosis}; {workaround}"),
            None => diagnosis,
        }
    }

    fn symptom(&self) -> String {
        let symptom = match (self.fault, self.cause) {
            (Fault::Status(status), _) => return format!("answered {status},"),
            (Fault::Refused, _) => "refused connections",
            (Fault::Unreachable, _) => "could not be reached",
            (Fault::Reset, Cause::CutKeptAlive) | (_, Cause::KeptConnectionsOpen) => {
                "closed kept-alive connections in use"
            }
            (Fault::Reset, _) => "reset connections unread",
            (Fault::Unanswered, _) => "dropped requests that it had read",
            (Fault::Truncated, _) => "cut responses short",
            (Fault::Malformed, _) => "sent malformed responses",
            (Fault::Timeout, _) => "let requests time out",
            (Fault::WrongBody, _) => "ended answers without the text of --expect-body",
            (Fault::Tls, _) => "failed in TLS",
            (Fault::NotAStream, _) => "answered with no stream",
            (Fault::Cut, _) => "cut streams",
            (Fault::LostMessage, _) => "lost messages",
        };
        symptom.into()
    }

    fn remedy(&self) -> String {
        let is_websocket = self.protocol == Protocol::Websocket;
        let notice = close_notice(self.protocol);
        let remedy = match self.cause {
            Cause::ReadinessNeverFailed => {
                "fail readiness first, and keep accepting until the health checks have seen that"
            }
            Cause::StoppedAccepting => "keep accepting until routing has caught up",
            Cause::PortClosed => {
                "nothing listens between the old process and the new; have the supervisor hold \
                 the socket (--scenario socket-restart), or hand it over (--scenario reload)"
            }
            Cause::ShutDownSharedSocket => {
                "close an inherited socket, and never call shutdown() on it, which stops it for \
                 every holder"
            }
            Cause::DiedOfReload => {
                "the server ended and left no successor; turn its reload on (in lameduck, with \
                 LAMEDUCK_RELOAD_SIGNAL), or name its signal with --reload-signal"
            }
            Cause::ReloadClosedListener => {
                "hand the listener to the new process, and never close it"
            }
            Cause::KeptConnectionsOpen => {
                return format!(
                    "{notice} while draining; a busy connection never leaves by itself, however \
                     long the server waits"
                );
            }
            Cause::DroppedAcceptQueue => "empty the accept queue before closing the listener",
            Cause::StoppedServing => "fail readiness alone, and keep serving until traffic stops",
            Cause::CutKeptAlive => return format!("{notice} before closing a connection"),
            Cause::AbandonedRequests => "finish the requests under way before exiting",
            Cause::CutStream if is_websocket => "send each WebSocket a Close frame before exiting",
            Cause::CutStream => "end each response between two events before exiting",
            Cause::LostMessage if is_websocket => "answer each message before sending Close",
            Cause::LostMessage => "send every event, and resume a stream from its Last-Event-ID",
            Cause::OutlivedGrace => "finish within the grace, or raise it",
            Cause::ReadyTooSoon => "fail readiness until requests can be served",
            Cause::AcceptedTooSoon => {
                "nothing checks readiness on one host; accept only once requests can be served"
            }
            Cause::InterruptedService => {
                "clients have no other replica; serve what was accepted, and stop and start sooner"
            }
            Cause::NoReplica => "no replica was ready; run more of them",
            Cause::Crashed => "the server exited unasked; run it alone to see why",
            Cause::Unrelated => {
                return format!("no shutdown was under way; {}", self.hint_for_wrong_request());
            }
            Cause::Evicted => "no server can prevent this; clients must retry",
            Cause::DrillStalled => "the drill was short of CPU; lower --rate",
        };
        remedy.into()
    }

    fn hint_for_wrong_request(&self) -> &'static str {
        match (self.fault, self.protocol) {
            (Fault::Status(300..=399 | 401 | 403), _) => {
                "check --path, or pass credentials with --header"
            }
            (Fault::Status(..300), _) => "check --path and --expect-status",
            (Fault::WrongBody, _) => "check --path and --expect-body",
            (Fault::NotAStream, _) => "check --path and --protocol",
            (Fault::Timeout, Protocol::Websocket) => {
                "the route must echo each message, or answer the one in --body"
            }
            (Fault::Timeout, Protocol::Http1) => {
                "check --path, --method and --rate, and use --protocol for a stream"
            }
            _ => "check --path, --method and --rate",
        }
    }
}

/// How a server asks a client to leave a connection.
pub fn close_notice(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Http2 => "send GOAWAY",
        _ => "answer with `Connection: close`",
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (first, last) = (format_duration(self.first), format_duration(self.last));
        let is_kept_alive = matches!(self.cause, Cause::CutKeptAlive | Cause::KeptConnectionsOpen);
        let place = if is_kept_alive { " when kept alive" } else { "" };
        write!(f, "{} {}{place}, {first}", self.count, self.fault)?;
        if first != last {
            write!(f, " to {last}")?;
        }
        write!(f, " after {}", self.after)?;
        if self.cause == Cause::DrillStalled {
            write!(f, ", while the drill was short of CPU")?;
        }
        Ok(())
    }
}
