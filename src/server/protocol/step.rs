//! What a protocol's driver returns from each step.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

#[cfg(feature = "websocket")]
use super::output::Output;
#[cfg(feature = "tls")]
use crate::server::exchange::Exchange;
#[cfg(feature = "websocket")]
use crate::server::exchange::Upgraded;
use crate::server::job::TurnEnd;

/// `Continue` means that the driver made progress and can take another step.
pub(super) type Step = ControlFlow<Stop>;

/// Why a driver takes no further step now.
pub(in crate::server) enum Stop {
    EndTurn(TurnEnd),
    /// Another protocol takes over the connection.
    Switch(Transition),
}

/// Which protocol takes over, and what it is given.
pub(in crate::server) enum Transition {
    /// Close without losing what was written. The client counts as having stopped sending after a
    /// silence of `linger_timeout`.
    Closing { linger_timeout: Duration },
    /// The TLS handshake is done. What the client has sent since is in the transport.
    #[cfg(feature = "tls")]
    Http1,
    /// The client has chosen HTTP/2. `unread` comes before what is still in the transport.
    #[cfg(feature = "http2")]
    Http2 { unread: bytes::Bytes },
    /// A handler has accepted an upgrade. The socket has been given the bytes that came behind the
    /// request, and the output ends with the 101.
    #[cfg(feature = "websocket")]
    WebSocket(Box<(Upgraded, Output)>),
    /// Send the refusal in `exchange`, for the plain request that begins with `received`.
    #[cfg(feature = "tls")]
    Http1Refusal { exchange: Box<Exchange>, received: Vec<u8> },
}

impl Stop {
    pub(super) fn wait(deadline: Option<Instant>) -> Self {
        Self::EndTurn(TurnEnd::Wait(deadline))
    }

    /// Brings the end of a wait forward to `latest`.
    pub fn no_later_than(self, latest: Option<Instant>) -> Self {
        match self {
            Self::EndTurn(TurnEnd::Wait(deadline)) => {
                Self::wait(deadline.into_iter().chain(latest).min())
            }
            other => other,
        }
    }
}

/// Ends the turn until an event, a job's output, a waker or `deadline`.
pub(super) fn wait(deadline: Option<Instant>) -> Step {
    Step::Break(Stop::wait(deadline))
}

/// Ends the connection at once.
pub(super) fn close() -> Step {
    Step::Break(Stop::EndTurn(TurnEnd::Close))
}
