//! The limit for handlers that block: a thread for each connection, with no timeout, no queue and
//! no hand-over. It takes each read for one request, and parses only the target.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::{str, thread};

use peers::Settings;
use peers::backends::{self, AnyError, JSON};
use peers::routes::{BINARY, HELLO, Sleep, Spin, TEXT};
use serde_urlencoded::from_str;

fn main() -> io::Result<()> {
    for stream in Settings::from_env()?.listen()?.incoming() {
        let stream = stream?;
        thread::spawn(move || serve(stream));
    }
    Ok(())
}

fn serve(mut stream: TcpStream) -> Result<(), AnyError> {
    let (mut input, mut output) = ([0; 4096], Vec::new());
    loop {
        let length = stream.read(&mut input)?;
        let Some(target) = input[..length].split(|&byte| byte == b' ').nth(1) else {
            return Ok(());
        };
        let target = str::from_utf8(target)?;
        output.clear();
        match target.split_once('?').unwrap_or((target, "")) {
            ("/", _) => respond(TEXT, HELLO, &mut output),
            ("/sleep", query) => respond(TEXT, from_str::<Sleep>(query)?.run(), &mut output),
            ("/spin", query) => respond(TEXT, from_str::<Spin>(query)?.run(), &mut output),
            ("/redis", _) => respond(BINARY, backends::redis()?, &mut output),
            ("/postgres", _) => respond(JSON, backends::postgres()?, &mut output),
            _ => return Ok(()),
        }?;
        stream.write_all(&output)?;
    }
}

/// The same fields as the other servers send, since the client's work depends on them.
fn respond(content_type: &str, body: impl AsRef<[u8]>, output: &mut Vec<u8>) -> io::Result<()> {
    let body = body.as_ref();
    write!(
        output,
        "HTTP/1.1 200 OK\r\ncontent-type: {content_type}\r\ncontent-length: {}\r\n\
         date: Thu, 01 Jan 1970 00:00:00 GMT\r\n\r\n",
        body.len()
    )?;
    output.write_all(body)
}
