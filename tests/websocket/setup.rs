//! What these tests share: an app that reports its events, and a client on tungstenite.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Barrier};
use std::thread;

use lameduck::http::StatusCode;
use lameduck::websocket::{Event, Sender, Upgrade};
use lameduck::{Config, Error, Request, Response, Result, Router};
use support::{App, Client, PATIENCE};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::OpCode;
use tungstenite::protocol::{Role, WebSocketConfig};
use tungstenite::{Message, WebSocket};

pub const MIB: usize = 1 << 20;

/// The key is the example of RFC 6455 §1.3.
pub const HANDSHAKE: &str = "GET /ws HTTP/1.1\r\nHost: test\r\nConnection: Upgrade\r\n\
    Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
    Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";

/// An app whose `/ws` echoes messages, apart from a few commands.
pub struct Echo {
    pub app: App,
    /// Each event as its callback begins, in the form of `Debug`. A binary message has only its length.
    events: Receiver<String>,
    senders: Receiver<Sender>,
    /// The command `block` waits here.
    gate: Arc<Barrier>,
}

impl Echo {
    pub fn start(config: Config) -> Self {
        Self::start_with(config, |routes| routes)
    }

    pub fn start_with(config: Config, adjust: impl FnOnce(Router) -> Router) -> Self {
        let ((report, events), (publish, senders)) = (mpsc::channel(), mpsc::channel());
        let gate = Arc::new(Barrier::new(2));
        let shared_gate = gate.clone();
        let accept = move |req: &mut Request| {
            let (report, gate) = (report.clone(), shared_gate.clone());
            let (sender, response) = Upgrade::new(req).accept(move |sender, event| {
                let _ = report.send(match event {
                    Event::Binary(data) => format!("{} bytes", data.len()),
                    _ => format!("{event:?}"),
                });
                answer(sender, event, &gate)
            })?;
            let _ = publish.send(sender);
            Ok(response)
        };
        let routes = Router::new().get("/", |_| Ok(Response::text("hello"))).get("/ws", accept);
        Self { app: App::start(config, adjust(routes)), events, senders, gate }
    }

    pub fn connect(&self) -> Socket {
        Socket::connect(self.app.addr)
    }

    /// The sender of the next socket, in the order in which they were accepted.
    pub fn sender(&self) -> Sender {
        self.senders.recv_timeout(PATIENCE).unwrap()
    }

    #[track_caller]
    pub fn event(&self) -> String {
        self.events.recv_timeout(PATIENCE).unwrap()
    }

    #[track_caller]
    pub fn assert_events(&self, expected: &[&str]) {
        assert_eq!(Vec::from_iter(expected.iter().map(|_| self.event())), expected);
    }

    /// The events that have come and have not been looked at.
    pub fn further_events(&self) -> Vec<String> {
        self.events.try_iter().collect()
    }

    /// Lets one `block` return.
    pub fn release(&self) {
        self.gate.wait();
    }
}

fn answer(sender: &Sender, event: Event<'_>, gate: &Barrier) -> Result<()> {
    match event {
        Event::Text("block") => {
            gate.wait();
            sender.send("released")?;
        }
        Event::Text("close") => {
            sender.send("goodbye")?;
            sender.close(4000, &"é".repeat(100));
        }
        Event::Text("refuse") => return Err(Error::new(StatusCode::FORBIDDEN, "not for you")),
        Event::Text("fail") => return Err("a secret".into()),
        Event::Text("panic") => panic!("as asked"),
        Event::Text(text) => sender.send(text)?,
        Event::Binary(data) => sender.send_binary(data)?,
        Event::Draining => sender.send("draining")?,
        _ => {}
    }
    Ok(())
}

pub struct Socket<S = TcpStream>(pub WebSocket<S>);

impl Socket {
    #[track_caller]
    pub fn connect(addr: SocketAddr) -> Self {
        Self::open(Client::connect(addr))
    }

    /// Sends `frame` again and again on another thread, until the connection ends.
    pub fn keep_sending(&self, frame: &[u8]) {
        let (mut stream, frames) = (self.0.get_ref().try_clone().unwrap(), frame.repeat(10_000));
        thread::spawn(move || while stream.write_all(&frames).is_ok() {});
    }
}

impl<S: Read + Write> Socket<S> {
    #[track_caller]
    pub fn open(mut client: Client<S>) -> Self {
        client.send(HANDSHAKE).unwrap();
        Self::after_handshake(client)
    }

    #[track_caller]
    pub fn after_handshake(mut client: Client<S>) -> Self {
        assert_eq!(client.head().unwrap().status, 101);
        let unread = client.0.buffer().to_vec();
        let config = Some(WebSocketConfig::default().read_buffer_size(4096));
        Self(WebSocket::from_partially_read(client.0.into_inner(), unread, Role::Client, config))
    }

    #[track_caller]
    pub fn send(&mut self, message: impl Into<Message>) -> &mut Self {
        self.0.send(message.into()).unwrap();
        self
    }

    #[track_caller]
    pub fn send_raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.get_mut().write_all(bytes).unwrap();
        self
    }

    #[track_caller]
    pub fn read(&mut self) -> Message {
        self.0.read().unwrap()
    }

    #[track_caller]
    pub fn text(&mut self) -> String {
        match self.read() {
            Message::Text(text) => text.to_string(),
            other => panic!("{other:?} is no text"),
        }
    }

    /// Reads the server's Close frame, and does not answer it yet.
    #[track_caller]
    pub fn close_frame(&mut self) -> (u16, String) {
        match self.read() {
            Message::Close(Some(frame)) => (frame.code.into(), frame.reason.to_string()),
            Message::Ping(_) => self.close_frame(),
            other => panic!("{other:?} is no Close frame with a code"),
        }
    }

    /// Reads and answers the server's Close frame, and asserts that the connection then ends properly.
    #[track_caller]
    pub fn closed(&mut self) -> (u16, String) {
        let frame = self.close_frame();
        self.assert_ended();
        frame
    }

    #[track_caller]
    pub fn assert_ended(&mut self) {
        let end = self.0.read();
        assert!(matches!(end, Err(tungstenite::Error::ConnectionClosed)), "{end:?}");
    }
}

/// The header of a client's frame. Its mask is zero, so the payload follows as it is.
pub fn header(opcode: u8, is_final: bool, length: usize) -> Vec<u8> {
    let (opcode, mask) = (OpCode::from(opcode), Some([0; 4]));
    let mut bytes = Vec::new();
    let header = FrameHeader { is_final, opcode, mask, ..FrameHeader::default() };
    header.format(length as u64, &mut bytes).unwrap();
    bytes
}

pub fn frame(opcode: u8, is_final: bool, payload: impl AsRef<[u8]>) -> Vec<u8> {
    [&header(opcode, is_final, payload.as_ref().len()), payload.as_ref()].concat()
}

pub fn text_frame(text: &str) -> Vec<u8> {
    frame(1, true, text)
}

/// Bytes in which a repeated, lost or misplaced part shows.
pub fn pattern(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}
