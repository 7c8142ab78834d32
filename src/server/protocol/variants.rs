//! The protocols that a connection can speak, one at a time.

use std::time::Instant;

use super::closing::Closing;
use super::http1::Http1;
#[cfg(feature = "http2")]
use super::http2::Http2;
use super::parts::ConnectionParts;
use super::step::{Step, Transition};
#[cfg(feature = "tls")]
use super::tls_handshake::TlsHandshake;
#[cfg(feature = "websocket")]
use super::websocket::WebSocket;
use crate::server::app::App;
use crate::server::context::Context;
use crate::server::exchange::{Exchange, Summary};
use crate::server::job::{ExchangeId, Turn};

#[allow(clippy::large_enum_variant, reason = "HTTP/1 is what nearly every connection speaks")]
pub(in crate::server) enum Protocol {
    #[cfg(feature = "tls")]
    TlsHandshake(TlsHandshake),
    Http1(Http1),
    #[cfg(feature = "http2")]
    Http2(Box<Http2>),
    #[cfg(feature = "websocket")]
    WebSocket(WebSocket),
    Closing(Closing),
}

impl Protocol {
    /// What a new connection speaks first.
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub fn new(app: &App) -> Self {
        #[cfg(feature = "tls")]
        if app.tls.is_some() {
            return Self::TlsHandshake(TlsHandshake::default());
        }
        Self::Http1(Http1::default())
    }

    pub fn after(transition: Transition, parts: &mut ConnectionParts, now: Instant) -> Self {
        match transition {
            #[cfg(feature = "tls")]
            Transition::Http1 => Self::Http1(Http1::default()),
            #[cfg(feature = "tls")]
            Transition::Http1Refusal { exchange, received } => {
                Self::Http1(Http1::refusing(exchange, &received))
            }
            #[cfg(feature = "http2")]
            Transition::Http2 { unread } => Self::Http2(Http2::new(unread, now)),
            #[cfg(feature = "websocket")]
            Transition::WebSocket(handover) => {
                Self::WebSocket(WebSocket::new(handover.0, handover.1))
            }
            Transition::Closing { linger_timeout } => {
                Self::Closing(Closing::new(linger_timeout, parts, now))
            }
        }
    }

    /// Takes one step. A driver asks the shutdown's view in each, and so learns of a drain when it starts.
    pub fn step(
        &mut self,
        parts: &mut ConnectionParts,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) -> Step {
        match self {
            #[cfg(feature = "tls")]
            Self::TlsHandshake(driver) => driver.step(parts, context, turn),
            Self::Http1(driver) => driver.step(parts, context, turn),
            #[cfg(feature = "http2")]
            Self::Http2(driver) => driver.step(parts, context, turn),
            #[cfg(feature = "websocket")]
            Self::WebSocket(driver) => driver.step(parts, context, turn),
            Self::Closing(driver) => driver.step(parts, context, turn.now()),
        }
    }

    /// Ends every exchange, because the connection is closing or is broken.
    pub fn abandon(
        &mut self,
        parts: &mut ConnectionParts,
        context: &mut Context,
        turn: &mut Turn<'_>,
    ) {
        match self {
            #[cfg(feature = "tls")]
            Self::TlsHandshake(_) => {}
            Self::Http1(driver) => driver.abandon(parts, context, turn),
            #[cfg(feature = "http2")]
            Self::Http2(driver) => driver.abandon(parts, context, turn),
            #[cfg(feature = "websocket")]
            Self::WebSocket(_) => {
                if let Self::WebSocket(driver) =
                    std::mem::replace(self, Self::Http1(Http1::default()))
                {
                    driver.abandon(parts, context, turn);
                }
            }
            Self::Closing(_) => {}
        }
    }

    pub fn exchange(&mut self, id: ExchangeId) -> Option<&mut Exchange> {
        match self {
            #[cfg(feature = "tls")]
            Self::TlsHandshake(_) => None,
            Self::Http1(driver) => driver.exchange().filter(|exchange| exchange.id() == id),
            #[cfg(feature = "http2")]
            Self::Http2(driver) => driver.exchange(id),
            #[cfg(feature = "websocket")]
            Self::WebSocket(_) => None,
            Self::Closing(_) => None,
        }
    }

    /// Lists the unfinished work, or says that there is none.
    pub fn summarize(&self, parts: &ConnectionParts, list: &mut Vec<Summary>) {
        match self {
            #[cfg(feature = "tls")]
            Self::TlsHandshake(driver) => list.push(driver.summary(parts)),
            Self::Http1(driver) => list.push(driver.summary(parts)),
            #[cfg(feature = "http2")]
            Self::Http2(driver) => driver.summarize(parts, list),
            #[cfg(feature = "websocket")]
            Self::WebSocket(driver) => driver.summarize(parts, list),
            Self::Closing(driver) => list.push(driver.summary(parts)),
        }
    }

    /// From when the connection may be closed to make room, if that would cut no request or response.
    pub fn evictable_since(&self) -> Option<Instant> {
        match self {
            #[cfg(feature = "tls")]
            Self::TlsHandshake(driver) => driver.evictable_since(),
            Self::Http1(driver) => driver.evictable_since(),
            #[cfg(feature = "http2")]
            Self::Http2(driver) => driver.evictable_since(),
            #[cfg(feature = "websocket")]
            Self::WebSocket(_) => None,
            Self::Closing(driver) => driver.evictable_since(),
        }
    }
}

#[cfg(all(test, feature = "websocket"))]
mod tests {
    use super::*;

    #[test]
    fn a_websocket_fits_in_the_room_that_every_connection_has_for_http1() {
        assert!(size_of::<WebSocket>() < size_of::<Http1>());
    }
}
