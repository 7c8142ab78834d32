//! An HTTP/1.1 client that never retries.
//!
//! General clients hide what the drill has to see: whether a request was read before its
//! connection closed, and whether a response was whole.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use http::Method;

use super::target::Target;
use super::transport::Transport;
use crate::record::{Fault, Persistence};

const MAX_HEAD: u64 = 64 * 1024;
const MAX_FIELDS: usize = 256;

/// What the drill needs of a response's head.
#[derive(Debug)]
pub struct Head {
    pub status: u16,
    pub persistence: Persistence,
    pub is_event_stream: bool,
    framing: Framing,
}

/// Where a body ends, by RFC 9112 §6.3.
#[derive(Debug, Clone, Copy)]
enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

/// Sends a request, and reads the whole of its response.
pub fn exchange(
    transport: &mut Transport,
    target: &Target,
    persistence: Persistence,
    body: &mut impl Write,
) -> Result<Head, Fault> {
    let mut input = BufReader::new(transport);
    let mut head = send(&mut input, target, persistence)?;
    read_body(&mut input, &head, body).map_err(reset_as_truncated)?;
    if persistence == Persistence::Close {
        head.persistence = Persistence::Close;
    }
    Ok(head)
}

/// Sends a request, and reads the head of its response.
pub fn send(
    input: &mut BufReader<&mut Transport>,
    target: &Target,
    persistence: Persistence,
) -> Result<Head, Fault> {
    let sent = Instant::now();
    input.get_mut().write_all(&encode(target, persistence))?;
    input.get_mut().flush()?;
    if input.fill_buf()?.is_empty() {
        // A request that crossed the server's close is followed by a reset; one that the
        // server had read is not. With a delay that reset is still on its way, but a close that
        // comes within one round trip has left before the request arrived.
        let has_crossed = input.get_ref().socket().take_error()?.is_some()
            || target.delay.as_ref().is_some_and(|delay| sent.elapsed() < delay.round_trip());
        return Err(if has_crossed { Fault::Reset } else { Fault::Unanswered });
    }
    read_head(input, &target.method).map_err(reset_as_truncated)
}

/// Whether the server has left this idle connection open. Any good client looks before it reuses
/// one, so a close that came in time is no failure.
pub fn is_open(transport: &mut Transport) -> bool {
    let read = transport.set_nonblocking().and_then(|()| transport.read(&mut [0]));
    read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// Lets the server close first. The side that does keeps the port in TIME-WAIT for a minute, and
/// the drill would run out of ports at about 500 new connections a second.
pub fn await_close(mut transport: Transport) {
    if transport.set_deadline(Instant::now() + Duration::from_millis(100)).is_ok() {
        io::copy(&mut transport, &mut io::sink()).ok();
    }
}

fn reset_as_truncated(fault: Fault) -> Fault {
    match fault {
        Fault::Reset => Fault::Truncated,
        other => other,
    }
}

fn encode(target: &Target, persistence: Persistence) -> Vec<u8> {
    let mut bytes = format!("{} {} HTTP/1.1\r\n", target.method, target.path).into_bytes();
    let mut field = |name: &str, value: &[u8]| {
        bytes.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
    };
    field("Host", target.host.as_bytes());
    for (name, value) in &target.headers {
        field(name.as_str(), value.as_bytes());
    }
    if let Some(length) = target.content_length() {
        field("Content-Length", length.to_string().as_bytes());
    }
    if persistence == Persistence::Close {
        field("Connection", b"close");
    }
    bytes.extend([b"\r\n", &target.body[..]].concat());
    bytes
}

/// Reads the head of the final response, past any interim ones.
fn read_head(input: &mut impl BufRead, method: &Method) -> Result<Head, Fault> {
    loop {
        let bytes = read_section(input)?;
        let mut fields = [httparse::EMPTY_HEADER; MAX_FIELDS];
        let mut head = httparse::Response::new(&mut fields);
        head.parse(&bytes).or(Err(Fault::Malformed))?;
        let status = head.code.ok_or(Fault::Malformed)?;
        if status < 200 {
            continue;
        }

        let has = |name, token| tokens(&head, name).any(|found| found == token);
        let framing = if method == Method::HEAD || matches!(status, 204 | 304) {
            // These have no body, whatever their fields say.
            Framing::Length(0)
        } else if has("transfer-encoding", "chunked") {
            Framing::Chunked
        } else if let Some(length) = tokens(&head, "content-length").next() {
            Framing::Length(length.parse().or(Err(Fault::Malformed))?)
        } else {
            Framing::UntilClose
        };
        let persists = (head.version == Some(1) || has("connection", "keep-alive"))
            && !has("connection", "close")
            && !matches!(framing, Framing::UntilClose);
        let persistence = if persists { Persistence::KeepAlive } else { Persistence::Close };
        let is_event_stream =
            tokens(&head, "content-type").any(|media| media.starts_with("text/event-stream"));
        return Ok(Head { status, persistence, is_event_stream, framing });
    }
}

/// Copies a body to `output` as it arrives, and reads no further than its last byte.
pub fn read_body(
    input: &mut impl BufRead,
    head: &Head,
    output: &mut impl Write,
) -> Result<(), Fault> {
    match head.framing {
        Framing::Length(length) => copy_exactly(input, length, output),
        Framing::Chunked => copy_chunks(input, output),
        Framing::UntilClose => Ok(io::copy(input, output).map(drop)?),
    }
}

/// The comma-separated values of every field called `name`, in lower case.
fn tokens(head: &httparse::Response, name: &str) -> impl Iterator<Item = String> {
    head.headers
        .iter()
        .filter(move |field| field.name.eq_ignore_ascii_case(name))
        .flat_map(|field| field.value.split(|byte| *byte == b','))
        .map(|token| String::from_utf8_lossy(token.trim_ascii()).to_lowercase())
}

/// Reads a head or a trailer section: lines, up to an empty one.
fn read_section(input: &mut impl BufRead) -> Result<Vec<u8>, Fault> {
    let mut section = Vec::new();
    loop {
        let line = read_line(input, MAX_HEAD - section.len() as u64)?;
        section.extend(&line);
        if line.trim_ascii().is_empty() {
            return Ok(section);
        }
    }
}

fn read_line(input: &mut impl BufRead, limit: u64) -> Result<Vec<u8>, Fault> {
    let mut line = Vec::new();
    let length = input.take(limit).read_until(b'\n', &mut line)?;
    match line.last() {
        Some(b'\n') => Ok(line),
        _ if length as u64 == limit => Err(Fault::Malformed),
        _ => Err(Fault::Truncated),
    }
}

fn copy_chunks(input: &mut impl BufRead, output: &mut impl Write) -> Result<(), Fault> {
    loop {
        match httparse::parse_chunk_size(&read_line(input, MAX_HEAD)?) {
            Ok(httparse::Status::Complete((_, 0))) => return read_section(input).map(drop),
            Ok(httparse::Status::Complete((_, size))) => copy_exactly(input, size, output)?,
            _ => return Err(Fault::Malformed),
        }
        // Each chunk is followed by CRLF.
        copy_exactly(input, 2, &mut io::sink())?;
    }
}

fn copy_exactly(
    input: &mut impl BufRead,
    length: u64,
    output: &mut impl Write,
) -> Result<(), Fault> {
    let copied = io::copy(&mut input.take(length), output)?;
    (copied == length).then_some(()).ok_or(Fault::Truncated)
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEPT_ALIVE: [&str; 5] = [
        "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, Chunked\r\n\r\n2;x\r\nhi\r\n0\r\nA: b\r\n\r\n",
        "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n",
        "HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n",
        "HTTP/1.0 200 OK\r\nConnection: Keep-Alive\r\nContent-Length: 0\r\n\r\n",
    ];

    fn read_response(input: &mut impl BufRead, method: &Method) -> Result<Head, Fault> {
        let head = read_head(input, method)?;
        read_body(input, &head, &mut io::sink()).map(|()| head)
    }

    fn read(text: &str) -> Result<Persistence, Fault> {
        read_response(&mut text.as_bytes(), &Method::GET).map(|response| response.persistence)
    }

    #[test]
    fn a_response_is_read_to_its_last_byte_and_no_further() {
        for response in KEPT_ALIVE {
            let text = format!("{response}next");
            let mut input = text.as_bytes();
            let read = read_response(&mut input, &Method::GET).unwrap();
            assert_eq!(read.persistence, Persistence::KeepAlive, "{response}");
            assert_eq!(input, b"next", "{response}");
        }
    }

    #[test]
    fn a_response_cut_anywhere_is_truncated() {
        for response in KEPT_ALIVE {
            for length in 0..response.len() {
                assert_eq!(read(&response[..length]), Err(Fault::Truncated));
            }
        }
    }

    #[test]
    fn a_connection_that_the_server_ends_is_not_reused() {
        for response in [
            "HTTP/1.1 200 OK\r\nConnection: x, Close\r\nContent-Length: 0\r\n\r\n",
            "HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n",
            "HTTP/1.1 200 OK\r\n\r\nuntil the end",
        ] {
            assert_eq!(read(response), Ok(Persistence::Close), "{response}");
        }
    }

    #[test]
    fn what_is_not_http_is_malformed() {
        for response in [
            "SSH-2.0\r\n\r\n",
            "HTTP/1.1 200 OK\r\nContent-Length: two\r\n\r\n",
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
            &format!("HTTP/1.1 200 OK\r\n{}", "A: b\r\n".repeat(20_000)),
        ] {
            assert_eq!(read(response), Err(Fault::Malformed));
        }
    }
}
