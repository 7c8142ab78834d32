//! One connection, from the HTTP/1 request that upgrades it to its last frame.

use std::io;
use std::sync::{Arc, Mutex};

use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};
use tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tungstenite::{Message, WebSocket};

use super::tape::Tape;
use super::wire::Head;
use crate::app::Router;
use crate::config::Config;
use crate::simulation::Dialogue;
use crate::sync::lock;
use crate::websocket::{Event, Upgrade};

pub(crate) const HANDSHAKE: &str = "GET / HTTP/1.1\r\nHost: a\r\nOrigin: http://a\r\nConnection: Upgrade\r\n\
    Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
    Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";

const LIMIT: usize = 400;

/// What one side has made of a stream of frames.
#[derive(Debug, Default, PartialEq)]
struct Reading {
    messages: Vec<Message>,
    /// The payloads of the Pings that are answered.
    pings: Vec<bytes::Bytes>,
    /// The code of the Close frame, which is 1005 if that had none.
    close: Option<u16>,
}

/// However the bytes are split, none is lost at the 101, and they give just the messages, Pongs and
/// close that a plain tungstenite socket finds in them. Memory is bounded, and is given back.
pub fn websocket(case: &[u8]) {
    let tape = &mut Tape(case);
    let mut head = HANDSHAKE.as_bytes().to_vec();
    let is_head_intact = !tape.one_in(8) || tape.damage(&mut head);
    let sent = tape.several(6, message);
    let mut frames = Vec::from_iter(sent.iter().flat_map(|message| encode(message, tape)));
    let is_intact = (tape.one_in(2) || tape.damage(&mut frames)) && is_head_intact;
    let input = [&head[..], &frames].concat();

    let whole = serve(&[&input], 4096);
    assert_eq!(whole, serve(&tape.split(&input), tape.pick(&[4096, 50])), "the split matters");
    if is_head_intact {
        let mut expected = read_with_tungstenite(&frames, Role::Server);
        // With no Close frame, the callback is told why the input was refused, or that it was lost.
        let close = whole.as_ref().and_then(|reading| reading.close);
        expected.close =
            expected.close.or(close.filter(|code| [1002, 1006, 1007, 1009].contains(code)));
        assert!(close.is_some());
        assert_eq!(whole, Some(expected));
    }
    if is_intact {
        let is_taken = |message: &&Message| !message.is_close() && message.len() <= LIMIT;
        let data = sent.iter().take_while(is_taken).filter(|it| it.is_text() || it.is_binary());
        assert_eq!(whole.unwrap().messages, Vec::from_iter(data.cloned()));
    }
}

fn message(tape: &mut Tape) -> Message {
    match tape.below(12) {
        0..3 => Message::text(tape.pick(&["", "a", "é", "\r\n", "🦆"]).repeat(tape.below(40))),
        3..6 => Message::binary(tape.bytes(20).to_vec()),
        6 => Message::binary(vec![b'\n'; tape.pick(&[125, 126, LIMIT, LIMIT + 1, 65_536])]),
        7..10 => Message::Ping(vec![b'p'; tape.pick(&[0, 1, 125])].into()),
        10 => Message::Pong(tape.bytes(4).to_vec().into()),
        _ => {
            let code = tape.pick(&[None, Some(1000), Some(4000), Some(1005), Some(0)]);
            Message::Close(
                code.map(|code: u16| CloseFrame { code: code.into(), reason: "é".into() }),
            )
        }
    }
}

/// Encodes a message as a client may: in fragments, with Pings between them.
fn encode(message: &Message, tape: &mut Tape) -> Vec<u8> {
    let frames = match message.clone() {
        Message::Text(text) => fragments(text.as_bytes(), Data::Text, tape),
        Message::Binary(data) => fragments(&data, Data::Binary, tape),
        // Enough Pings make the decoder pause until their Pongs are taken.
        Message::Ping(data) => vec![Frame::ping(data); tape.pick(&[1, 1, 20])],
        Message::Pong(data) => vec![Frame::pong(data)],
        Message::Close(content) => vec![Frame::close(content)],
        Message::Frame(frame) => vec![frame],
    };
    let (mut bytes, mask) = (Vec::new(), tape.pick(&[[0; 4], [1, 2, 3, 0xff]]));
    for mut frame in frames {
        frame.header_mut().mask = Some(mask);
        frame.format(&mut bytes).unwrap();
    }
    bytes
}

fn fragments(mut rest: &[u8], mut kind: Data, tape: &mut Tape) -> Vec<Frame> {
    let mut frames = Vec::new();
    for _ in 0..tape.pick(&[0, 0, 1, 3]) {
        let part = rest.split_off(..tape.below(rest.len() + 1)).unwrap();
        frames.push(Frame::message(part.to_vec(), OpCode::Data(kind), false));
        frames.extend(tape.one_in(3).then(|| Frame::ping("between")));
        kind = Data::Continue;
    }
    frames.push(Frame::message(rest.to_vec(), OpCode::Data(kind), true));
    frames
}

/// Returns `None` if the request opens no socket.
fn serve(reads: &[&[u8]], send_buffer: usize) -> Option<Reading> {
    let reading = Arc::default();
    let mut client = Dialogue::new(Config::default().max_body(LIMIT), app(&reading), send_buffer);
    for read in reads {
        client.send(read);
        let is_open = client.output.starts_with(b"HTTP/1.1 101");
        assert!(!is_open || client.charged() == 0, "{} bytes are charged", client.charged());
    }
    client.finish();
    let mut frames = &client.output[..];
    Head::take(&mut frames).filter(|head| head.start[1] == b"101")?;
    let pings = read_with_tungstenite(frames, Role::Client).pings;
    Some(Reading { pings, ..std::mem::take(&mut lock(&reading)) })
}

/// It keeps what its callback is told.
fn app(reading: &Arc<Mutex<Reading>>) -> Router {
    let reading = reading.clone();
    Router::new().fallback(move |request| {
        let reading = reading.clone();
        let (_, response) = Upgrade::new(request).accept(move |_, event| {
            let mut reading = lock(&reading);
            assert_eq!(reading.close, None, "an event follows the close");
            match event {
                Event::Text(text) => reading.messages.push(Message::text(text)),
                Event::Binary(data) => reading.messages.push(Message::binary(data.to_vec())),
                Event::Closed(code) => reading.close = Some(code),
                Event::Draining => {}
            }
            Ok(())
        })?;
        Ok(response)
    })
}

/// Reads with one long-lived socket. For a client, `pings` holds the Pongs.
fn read_with_tungstenite(frames: &[u8], role: Role) -> Reading {
    let config =
        WebSocketConfig::default().max_frame_size(Some(LIMIT)).max_message_size(Some(LIMIT));
    let config = config.read_buffer_size(256);
    let mut socket =
        WebSocket::from_partially_read(io::empty(), frames.to_vec(), role, Some(config));
    let mut reading = Reading::default();
    while reading.close.is_none()
        && let Ok(message) = socket.read()
    {
        match (message, role) {
            (Message::Ping(data), Role::Server) | (Message::Pong(data), Role::Client) => {
                reading.pings.push(data);
            }
            (Message::Pong(_), Role::Server) => {}
            (Message::Close(frame), _) => {
                reading.close = Some(frame.map_or(1005, |it| it.code.into()))
            }
            (message, _) => reading.messages.push(message),
        }
    }
    reading
}
