//! The TLS handshake on a connection. The transport stays plain until it is done, and then gets the
//! session, with whatever the client has already sent through it.

use std::fmt::Display;
use std::time::{Duration, Instant};

use super::closing::LINGER_AFTER_REFUSAL;
use super::output::Output;
use super::parts::ConnectionParts;
use super::step::{self, Step, Stop, Transition};
use crate::app::{Peer, Rejection};
use crate::lifecycle::WorkKind;
use crate::os::tls::{PendingStep, Session};
use crate::server::context::Context;
use crate::server::exchange::{Exchange, Summary};
use crate::server::job::Turn;

/// What ALPN offers, best first. rustls refuses a client that offers none of them.
pub(in crate::server) const ALPN_PROTOCOLS: &[&str] = &[
    #[cfg(feature = "http2")]
    "h2",
    "http/1.1",
    "http/1.0",
];

/// The most that is read at once. It holds a usual flight, and a connection that waits for the
/// handshake threads holds no more than this beyond its charge.
const READ_SIZE: usize = 4 << 10;

/// How long a connection has for its handshake before it can be closed to make room.
const TIME_FOR_HANDSHAKE: Duration = Duration::from_millis(250);

const PLAIN_HTTP: Rejection =
    Rejection::malformed("this is plain HTTP, on a port that speaks TLS; use https://");

#[derive(Default)]
pub(in crate::server) struct TlsHandshake {
    /// The time of the first step.
    since: Option<Instant>,
    stage: HandshakeStage,
    output: Output,
    /// The client has been sent a part of the handshake.
    has_answered: bool,
}

#[derive(Default)]
enum HandshakeStage {
    /// No byte has come.
    #[default]
    Silent,
    Computing(PendingStep),
    AwaitingInput(Box<Session>),
    Finished(Box<Session>),
    /// The output holds the alert, if there is one that tells the client why.
    Failed,
}

impl TlsHandshake {
    pub(super) fn step(
        &mut self,
        parts: &mut ConnectionParts,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) -> Step {
        let now = turn.now();
        let since = *self.since.get_or_insert(now);
        self.collect_result(parts, context, now);
        let is_computing = matches!(self.stage, HandshakeStage::Computing(_));
        if is_computing && !self.has_answered && parts.transport.is_read_closed() {
            // This client has closed and can't finish the handshake, so skip the costly signature.
            return step::close();
        }
        if !is_computing && self.output.flush(&mut parts.transport) {
            match std::mem::take(&mut self.stage) {
                HandshakeStage::Finished(session) => return Self::finish(session, parts),
                HandshakeStage::Failed => {
                    let linger_timeout = LINGER_AFTER_REFUSAL;
                    return Step::Break(Stop::Switch(Transition::Closing { linger_timeout }));
                }
                waiting => self.stage = waiting,
            }
            self.read(parts, context, turn)?;
        }

        let timeout = since + context.admission.timeouts.header;
        let is_silent = matches!(self.stage, HandshakeStage::Silent);
        let idle_deadline = context.app.idle_deadline(since).filter(|_| is_silent);
        let deadline = idle_deadline.map_or(timeout, |deadline| deadline.min(timeout));
        if now >= deadline && !is_silent {
            warn(
                "a TLS handshake took longer than LAMEDUCK_HEADER_TIMEOUT",
                "closed",
                parts,
                context,
                now,
            );
        }
        if now >= deadline || !(is_silent || context.app.may_start_handler()) {
            return step::close();
        }
        step::wait(Some(deadline))
    }

    /// Takes the session back from the handshake threads, if they are done with it.
    fn collect_result(&mut self, parts: &mut ConnectionParts, context: &Context, now: Instant) {
        let HandshakeStage::Computing(pending) = &self.stage else { return };
        let Some((mut session, result)) = pending.take_result() else { return };
        self.output.buffer().append(&mut session.take_handshake_output());
        self.has_answered |= !self.output.is_empty();
        self.stage = match result {
            Ok(()) if !session.is_handshaking() => HandshakeStage::Finished(session),
            Ok(()) if parts.try_charge(session.buffered(), context) => {
                HandshakeStage::AwaitingInput(session)
            }
            Ok(()) => {
                warn(
                    "a TLS handshake failed",
                    "LAMEDUCK_MAX_BUFFERED is used up",
                    parts,
                    context,
                    now,
                );
                HandshakeStage::Failed
            }
            Err(error) => {
                warn("a TLS handshake failed", error, parts, context, now);
                HandshakeStage::Failed
            }
        };
    }

    /// Reads once, and passes what has come to the handshake threads.
    fn read(
        &mut self,
        parts: &mut ConnectionParts,
        context: &mut Context,
        turn: &Turn<'_>,
    ) -> Step {
        let Some(tls) = &context.app.tls else { return step::close() };
        let Some(bytes) = parts.transport.read(&mut context.read_buffer[..READ_SIZE]) else {
            return Step::Continue(());
        };
        let mut session = match (std::mem::take(&mut self.stage), bytes) {
            (_, []) => return step::close(),
            (HandshakeStage::AwaitingInput(session), _) => session,
            // No TLS record begins with a letter, and every usual method does.
            (_, [first, ..]) if first.is_ascii_alphabetic() => {
                let received = bytes.to_vec();
                let exchange =
                    Exchange::begin_rejected(PLAIN_HTTP, &parts.client, context, turn.now());
                return Step::Break(Stop::Switch(Transition::Http1Refusal { exchange, received }));
            }
            _ => match tls.new_session() {
                Ok(session) => session,
                Err(_) => return step::close(),
            },
        };
        session.receive_handshake(bytes);
        let client = parts.client.addr().map(|addr| addr.ip());
        self.stage =
            HandshakeStage::Computing(tls.advance_handshake(session, client, turn.waker()));
        Step::Continue(())
    }

    fn finish(session: Box<Session>, parts: &mut ConnectionParts) -> Step {
        if let Some(chain) = session.client_certificates() {
            parts.client.set_certificates(chain);
        }
        parts.charge = Default::default();
        let transition = match session.protocol() {
            #[cfg(feature = "http2")]
            Some(b"h2") => Transition::Http2 { unread: bytes::Bytes::new() },
            _ => Transition::Http1,
        };
        parts.transport.start_tls(session);
        Step::Break(Stop::Switch(transition))
    }

    /// A client that has begun its handshake is about to send a request, so a drain waits for it.
    pub(super) fn summary(&self, parts: &ConnectionParts) -> Summary {
        let kind = match self.stage {
            HandshakeStage::Silent | HandshakeStage::Failed => WorkKind::Idle,
            _ => WorkKind::Receiving,
        };
        let since = self.since.unwrap_or_else(Instant::now);
        Summary::without_request(kind, since, parts.client.addr())
    }

    /// The step that is running may be the last, and then the session may hold a request.
    pub(super) fn evictable_since(&self) -> Option<Instant> {
        let may_hold_request = match self.stage {
            HandshakeStage::Computing(_) => self.has_answered,
            HandshakeStage::Finished(_) => true,
            _ => false,
        };
        Some(self.since.filter(|_| !may_hold_request)? + TIME_FOR_HANDSHAKE)
    }
}

fn warn(
    cause: &'static str,
    detail: impl Display,
    parts: &ConnectionParts,
    context: &Context,
    now: Instant,
) {
    context.app.warnings.warn(cause, format_args!("{}: {detail}", parts.client), now);
}
