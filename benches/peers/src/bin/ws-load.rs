//! Keeps one message under way on each of many WebSockets, and checks every echo.
//!
//! `ws-load PORT CONNECTIONS SECONDS` loads `/ws` on a port of 127.0.0.1, and prints the number of
//! messages that came back.

use std::env;
use std::error::Error;
use std::io::{ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

const UPGRADE: &[u8] = b"GET /ws HTTP/1.1\r\nHost: 127.0.0.1\r\n\
    Connection: Upgrade\r\nUpgrade: websocket\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: MDEyMzQ1Njc4OWFiY2RlZg==\r\n\r\n";
const TEXT: [u8; 64] = [b'm'; 64];
const MASK: [u8; 4] = [1, 2, 3, 4];

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = env::args().skip(1).collect();
    let [port, connections, seconds] = args.as_slice() else {
        return Err("usage: ws-load PORT CONNECTIONS SECONDS".into());
    };
    let masked: Vec<u8> = TEXT.iter().zip(MASK.iter().cycle()).map(|(a, b)| a ^ b).collect();
    let message = [&[0x81, 0x80 | TEXT.len() as u8][..], &MASK, &masked].concat();
    let echo = [&[0x81, TEXT.len() as u8][..], &TEXT].concat();

    let mut poll = Poll::new()?;
    // Each socket, and how much of its echo has arrived.
    let mut sockets = Vec::new();
    for index in 0..connections.parse()? {
        let mut stream = upgrade(port.parse()?)?;
        poll.registry().register(&mut stream, Token(index), Interest::READABLE)?;
        stream.write_all(&message)?;
        sockets.push((stream, 0));
    }

    let end = Instant::now() + Duration::from_secs_f64(seconds.parse()?);
    let (mut events, mut buffer, mut echoes) = (Events::with_capacity(1024), [0; 4096], 0_u64);
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        poll.poll(&mut events, Some(left))?;
        for event in &events {
            let (stream, arrived) = &mut sockets[event.token().0];
            let count = match stream.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                read => read?,
            };
            if count == 0 || !echo[*arrived..].starts_with(&buffer[..count]) {
                return Err(format!("the server sent {:?}, not the echo", &buffer[..count]).into());
            }
            *arrived = (*arrived + count) % echo.len();
            if *arrived == 0 {
                echoes += 1;
                stream.write_all(&message)?;
            }
        }
    }
    println!("{echoes}");
    Ok(())
}

fn upgrade(port: u16) -> Result<TcpStream, Box<dyn Error>> {
    let mut stream = std::net::TcpStream::connect(("127.0.0.1", port))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    stream.write_all(UPGRADE)?;
    let (mut head, mut buffer) = (Vec::new(), [0; 1024]);
    while !head.ends_with(b"\r\n\r\n") {
        let count = stream.read(&mut buffer)?;
        head.extend_from_slice(&buffer[..count]);
        if count == 0 || !head.starts_with(b"HTTP/1.1 101 ") {
            return Err(format!("the upgrade got {:?}", String::from_utf8_lossy(&head)).into());
        }
    }
    stream.set_nonblocking(true)?;
    Ok(TcpStream::from_std(stream))
}
