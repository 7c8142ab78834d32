//! The TLS handshake on a connection. The transport stays plain until it is done, and then gets the
//! session, with whatever the client has already sent through it.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::handshakes::PendingStep;
use super::service::TlsService;
use super::session::Session;
use crate::app::{Peer, Rejection};
use crate::connection::{
    CLOSE, CONTINUE, Context, LINGER_AFTER_REFUSAL, Link, Output, Protocol, Step, Summary, Timer,
    WAIT,
};
use crate::lifecycle::WorkKind;

/// The most that is read at once. It holds a usual flight, and a connection that waits for the
/// handshake threads holds no more than this beyond its charge.
const READ_SIZE: usize = 4 << 10;

/// How long a connection has for its handshake before it can be closed to make room.
const TIME_FOR_HANDSHAKE: Duration = Duration::from_millis(250);

const PLAIN_HTTP: Rejection =
    Rejection::malformed("this is plain HTTP, on a port that speaks TLS; use https://");

pub(super) struct Handshake {
    service: Arc<TlsService>,
    state: HandshakeState,
    output: Output,
    /// What the session held when it last came back from the handshake threads.
    held: usize,
    /// The client has been sent a part of the handshake.
    has_answered: bool,
}

enum HandshakeState {
    /// No byte has come.
    Silent,
    Computing(PendingStep),
    AwaitingInput(Box<Session>),
    Finished(Box<Session>),
    /// The output holds the alert, if there is one that tells the client why.
    Failed,
}

impl Protocol for Handshake {
    fn step(&mut self, context: &mut Context) -> Step {
        self.collect_result(context);
        let is_computing = matches!(self.state, HandshakeState::Computing(_));
        if is_computing && !self.has_answered && context.transport().is_read_closed() {
            // This client has closed and can't finish the handshake, so skip the costly signature.
            return CLOSE;
        }
        if !is_computing && context.try_flush(&mut self.output) {
            match std::mem::replace(&mut self.state, HandshakeState::Failed) {
                HandshakeState::Finished(session) => return finish(session, context),
                HandshakeState::Failed => return context.linger(LINGER_AFTER_REFUSAL),
                waiting => self.state = waiting,
            }
            if let Some(bytes) = context.read_at_most(READ_SIZE).map(<[u8]>::to_vec) {
                return self.receive(&bytes, context);
            }
        }

        let (site, opened) = (context.site, context.link().opened());
        let has_timed_out = context.is_past(Timer::Head, opened + site.limits.timeouts.header);
        let is_over = match self.state {
            HandshakeState::Silent => {
                site.idle_deadline(opened).is_some_and(|at| context.is_past(Timer::Drain, at))
            }
            _ if has_timed_out => {
                context
                    .warn("a TLS handshake took longer than LAMEDUCK_HEADER_TIMEOUT", "closed to ");
                true
            }
            _ => !site.may_start_handler(),
        };
        if has_timed_out || is_over { CLOSE } else { WAIT }
    }

    fn memory(&self) -> usize {
        self.held
    }

    /// A client that has begun its handshake is about to send a request, so a drain waits for it.
    fn list_work(&self, link: &Link, list: &mut Vec<Summary>) {
        let kind = match self.state {
            HandshakeState::Silent | HandshakeState::Failed => WorkKind::Idle,
            _ => WorkKind::Receiving,
        };
        list.push(link.summary(kind, link.opened()));
    }

    /// The step that is running may be the last, and then the session may hold a request.
    fn evictable_since(&self, link: &Link) -> Option<Instant> {
        let may_hold_request = match self.state {
            HandshakeState::Computing(_) => self.has_answered,
            HandshakeState::Finished(_) => true,
            _ => false,
        };
        (!may_hold_request).then(|| link.opened() + TIME_FOR_HANDSHAKE)
    }
}

impl Handshake {
    pub fn new(service: Arc<TlsService>) -> Self {
        let (state, output) = (HandshakeState::Silent, Output::default());
        Self { service, state, output, held: 0, has_answered: false }
    }

    /// Takes the session back from the handshake threads, if they are done with it.
    fn collect_result(&mut self, context: &mut Context) {
        let HandshakeState::Computing(pending) = &self.state else { return };
        let Some((mut session, result)) = pending.take_result() else { return };
        self.output.buffer().append(&mut session.take_handshake_output());
        self.has_answered |= !self.output.is_empty();
        self.held = session.buffered();
        self.state = match result {
            Ok(()) if !session.is_handshaking() => HandshakeState::Finished(session),
            Ok(()) if context.may_hold(self.held) => HandshakeState::AwaitingInput(session),
            Ok(()) => self.fail("LAMEDUCK_MAX_BUFFERED is used up", context),
            Err(error) => self.fail(error, context),
        };
    }

    fn fail(&mut self, cause: impl Display, context: &Context) -> HandshakeState {
        self.held = 0;
        let detail = format!("{}: {cause}", context.client());
        context.site.warnings.warn("a TLS handshake failed", detail, context.now());
        HandshakeState::Failed
    }

    /// Passes what has come to the handshake threads.
    fn receive(&mut self, bytes: &[u8], context: &mut Context) -> Step {
        let mut session = match (std::mem::replace(&mut self.state, HandshakeState::Failed), bytes)
        {
            (_, []) => return CLOSE,
            (HandshakeState::AwaitingInput(session), _) => session,
            // No TLS record begins with a letter, and every usual method does.
            (_, [first, ..]) if first.is_ascii_alphabetic() => {
                return context.refuse_in_http1(PLAIN_HTTP, bytes);
            }
            _ => match self.service.new_session() {
                Ok(session) => session,
                Err(_) => return CLOSE,
            },
        };
        session.receive_handshake(bytes);
        let client = context.client().addr().map(|addr| addr.ip());
        let pending = self.service.advance_handshake(session, client, context.waker());
        self.state = HandshakeState::Computing(pending);
        CONTINUE
    }
}

/// Hands the connection to the protocol that ALPN has chosen.
fn finish(session: Box<Session>, context: &mut Context) -> Step {
    context.client().set_certificates(session.client_certificates().unwrap_or_default());
    let http2 = context.site.protocols.http2.filter(|_| session.protocol() == Some(b"h2"));
    let is_read_closed = session.has_received_close();
    context.transport().add_layer(session, is_read_closed);
    match http2 {
        Some(http2) => context.switch_to(http2(Bytes::new(), context.now())),
        None => context.switch_to_http1(),
    }
}
