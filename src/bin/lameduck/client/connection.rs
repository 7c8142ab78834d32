//! One connection, in whichever protocol the drill was asked to speak.

use std::io::BufReader;
use std::time::Instant;

use super::body::BodyCheck;
use super::reply::{IdleState, Reply};
use super::target::Target;
use super::transport::Transport;
use super::{events, http1, http2, websocket};
use crate::cli::Protocol;
use crate::record::{Fault, Persistence};

#[derive(Debug)]
pub enum Client {
    Http1(Transport),
    Http2(http2::Connection),
    /// Opens an event stream and leaves again. A `Subscription` is what stays on one.
    Events(Transport),
    Websocket(Box<websocket::Connection>),
}

impl Client {
    /// Performs the protocol's own handshake, if it has one.
    pub fn new(transport: Transport, target: &Target) -> Result<Self, Fault> {
        Ok(match target.protocol {
            Protocol::Http1 => Self::Http1(transport),
            Protocol::Http2 => Self::Http2(http2::Connection::new(transport)?),
            Protocol::Events => Self::Events(transport),
            Protocol::Websocket => {
                Self::Websocket(Box::new(websocket::Connection::new(transport, target)?))
            }
        })
    }

    /// Sends the request and waits for its answer. `persistence` is what the client asks for.
    /// The response's body goes to `body`, unless it is a stream.
    pub fn send(
        &mut self,
        target: &Target,
        persistence: Persistence,
        deadline: Instant,
        body: &mut BodyCheck,
    ) -> Result<Reply, Fault> {
        match self {
            Self::Http1(transport) => {
                transport.set_deadline(deadline)?;
                let head = http1::exchange(transport, target, persistence, body)?;
                Ok(Reply::Answered { status: Some(head.status), persistence: head.persistence })
            }
            Self::Http2(connection) => connection.send(target, persistence, deadline, body),
            Self::Events(transport) => {
                let head = events::open(&mut BufReader::new(transport), target)?;
                Ok(Reply::Answered { status: Some(head.status), persistence: Persistence::Close })
            }
            Self::Websocket(connection) => connection.send(target, persistence, deadline),
        }
    }

    /// Another handle to this connection, if it can carry several requests at once.
    pub fn share(&self) -> Option<Self> {
        match self {
            Self::Http2(connection) => Some(Self::Http2(connection.clone())),
            _ => None,
        }
    }

    /// Handles what the server has sent since the last request. It does not block.
    pub fn check_idle(&mut self) -> IdleState {
        match self {
            Self::Http1(transport) | Self::Events(transport) => match http1::is_open(transport) {
                true => IdleState::Open,
                false => IdleState::ClosedWithoutNotice,
            },
            Self::Http2(connection) => connection.check_idle(),
            Self::Websocket(connection) => connection.check_idle(),
        }
    }

    pub fn close(self) {
        match self {
            Self::Http1(transport) => http1::await_close(transport),
            Self::Websocket(connection) => connection.close(),
            Self::Http2(_) | Self::Events(_) => {}
        }
    }
}
