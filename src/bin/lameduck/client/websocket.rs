//! A WebSocket client that sends one message at a time, and waits for its answer.
//!
//! A message can cross the server's Close frame on the wire, and no server can prevent that. So
//! each message is sent together with a Ping. If the Pong comes before the Close, the server was
//! still reading, and a missing answer is its fault.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use tungstenite::client::IntoClientRequest;
use tungstenite::error::ProtocolError;
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{Error, HandshakeError, Message, WebSocket};

use super::reply::{IdleState, Reply};
use super::target::Target;
use super::transport::Transport;
use crate::record::{Fault, Persistence};

/// A Close frame that comes later than this after a message did not cross it.
const MAX_CROSSING_TIME: Duration = Duration::from_millis(500);

/// The most messages that one check of an idle connection reads.
const MAX_IDLE_MESSAGES: usize = 1024;

#[derive(Debug)]
pub struct Connection {
    socket: WebSocket<Transport>,
    messages_sent: u64,
}

impl Connection {
    pub fn new(transport: Transport, target: &Target) -> Result<Self, Fault> {
        let url = format!("ws://{}{}", target.host, target.path);
        let mut request = url.into_client_request().or(Err(Fault::Malformed))?;
        request.headers_mut().extend(target.headers.clone());
        let config = WebSocketConfig::default().read_buffer_size(4096);
        match tungstenite::client::client_with_config(request, transport, Some(config)) {
            Ok((socket, _)) => Ok(Self { socket, messages_sent: 0 }),
            Err(HandshakeError::Interrupted(_)) => Err(Fault::Timeout),
            Err(HandshakeError::Failure(error)) => Err(match error {
                Error::Io(error) => error.into(),
                Error::Http(response) if !response.status().is_success() => {
                    Fault::Status(response.status().as_u16())
                }
                Error::Protocol(ProtocolError::HandshakeIncomplete) => Fault::Unanswered,
                _ => Fault::NotAStream,
            }),
        }
    }

    /// Sends `--body`, which any message answers, or else a numbered text that must be echoed.
    pub fn send(
        &mut self,
        target: &Target,
        persistence: Persistence,
        deadline: Instant,
    ) -> Result<Reply, Fault> {
        self.messages_sent += 1;
        let label = format!("drill {:016x}", self.messages_sent);
        let body = String::from_utf8_lossy(&target.body);
        let text = if body.is_empty() { &label } else { &*body };
        let is_answer = |message: &Message| {
            !body.is_empty() || message.to_text().is_ok_and(|text| text.contains(&label))
        };

        self.socket.get_mut().set_deadline(deadline)?;
        let sent = Instant::now();
        // If the write fails, the reads below find out whether a Close frame came first.
        let ping = Message::Ping(label.clone().into());
        self.socket.write(ping).and_then(|()| self.socket.send(Message::text(text))).ok();
        let mut was_read = false;
        loop {
            match self.socket.read().map_err(fault_of_open_socket)? {
                Message::Pong(payload) => was_read |= payload == label,
                Message::Close(_) => {
                    self.socket.flush().ok();
                    return match was_read || sent.elapsed() > MAX_CROSSING_TIME {
                        true => Err(Fault::LostMessage),
                        false => Ok(Reply::NotProcessed),
                    };
                }
                message @ (Message::Text(_) | Message::Binary(_)) if is_answer(&message) => {
                    return Ok(Reply::Answered { status: None, persistence });
                }
                _ => {}
            }
        }
    }

    /// Answers the server's Ping and Close frames, and drops the messages that it sent unasked.
    pub fn check_idle(&mut self) -> IdleState {
        if self.socket.get_mut().set_nonblocking().is_err() {
            return IdleState::ClosedWithoutNotice;
        }
        for _ in 0..MAX_IDLE_MESSAGES {
            match self.socket.read() {
                Ok(Message::Close(_)) => {
                    self.socket.flush().ok();
                    return IdleState::ClosedWithNotice;
                }
                Ok(_) => {}
                Err(Error::Io(error)) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => return IdleState::ClosedWithoutNotice,
            }
        }
        IdleState::Open
    }

    pub fn close(mut self) {
        let deadline = Instant::now() + Duration::from_millis(100);
        if self.socket.get_mut().set_deadline(deadline).is_ok() && self.socket.close(None).is_ok() {
            while self.socket.read().is_ok() {}
        }
    }
}

fn fault_of_open_socket(error: Error) -> Fault {
    match error {
        Error::Io(error) if error.kind() == ErrorKind::WouldBlock => Fault::Timeout,
        Error::Io(_) | Error::Protocol(ProtocolError::ResetWithoutClosingHandshake) => Fault::Cut,
        _ => Fault::Malformed,
    }
}
