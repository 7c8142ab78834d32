//! An HTTP/1.1 client that never retries, and that tells exactly how a request failed.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use http::header::HOST;
use http::{HeaderName, HeaderValue, Method};

use crate::record::{Fault, Persistence};

const MAX_HEAD: u64 = 64 * 1024;
const MAX_FIELDS: usize = 256;

/// A request, encoded once and sent many times.
#[derive(Debug)]
pub struct Request {
    method: Method,
    persistence: Persistence,
    bytes: Vec<u8>,
}

impl Request {
    pub fn new(
        method: Method,
        host: &str,
        path: &str,
        headers: &[(HeaderName, HeaderValue)],
        body: &str,
        persistence: Persistence,
    ) -> Self {
        let mut bytes = format!("{method} {path} HTTP/1.1\r\n").into_bytes();
        let mut field = |name: &str, value: &[u8]| {
            bytes.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
        };
        if !headers.iter().any(|(name, _)| name == HOST) {
            field("Host", host.as_bytes());
        }
        for (name, value) in headers {
            field(name.as_str(), value.as_bytes());
        }
        if !body.is_empty() || !method.is_safe() {
            field("Content-Length", body.len().to_string().as_bytes());
        }
        if persistence == Persistence::Close {
            field("Connection", b"close");
        }
        bytes.extend([b"\r\n", body.as_bytes()].concat());
        Self { method, persistence, bytes }
    }

    pub fn persistence(&self) -> Persistence {
        self.persistence
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Response {
    pub status: u16,
    pub persistence: Persistence,
}

/// One connection. Reading from it fails at the deadline, however the bytes trickle.
#[derive(Debug)]
pub struct Client {
    stream: TcpStream,
    deadline: Instant,
}

impl Client {
    pub fn connect(address: SocketAddr, deadline: Instant) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&address, time_left(deadline)?)?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, deadline })
    }

    /// Whether the server has left this idle connection open. Any good client looks before it
    /// reuses one, so a close that came in time is no failure.
    pub fn is_open(&self) -> bool {
        let peeked = self.stream.set_nonblocking(true).and_then(|()| self.stream.peek(&mut [0]));
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
            && self.stream.set_nonblocking(false).is_ok()
    }

    pub fn send(&mut self, request: &Request, deadline: Instant) -> Result<Response, Fault> {
        self.deadline = deadline;
        self.stream.set_write_timeout(Some(time_left(deadline)?))?;
        self.stream.write_all(&request.bytes)?;

        let mut input = BufReader::new(&mut *self);
        if input.fill_buf()?.is_empty() {
            // A request that crossed the server's close is followed by a reset; one that the
            // server had read is not.
            return Err(match self.stream.take_error()? {
                Some(_) => Fault::Reset,
                None => Fault::Unanswered,
            });
        }
        let mut response =
            read_response(&mut input, &request.method).map_err(|fault| match fault {
                Fault::Reset => Fault::Truncated,
                other => other,
            })?;
        if request.persistence == Persistence::Close {
            response.persistence = Persistence::Close;
        }
        Ok(response)
    }

    /// Lets the server close first. The side that does keeps the port in TIME-WAIT for a minute,
    /// and the drill would run out of ports at about 500 new connections a second.
    pub fn await_close(mut self) {
        self.deadline = Instant::now() + Duration::from_millis(100);
        io::copy(&mut self, &mut io::sink()).ok();
    }
}

impl Read for Client {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let time_left = time_left(self.deadline)?;
        self.stream.set_read_timeout(Some(time_left))?;
        self.stream.read(buffer)
    }
}

fn time_left(deadline: Instant) -> io::Result<Duration> {
    match deadline.saturating_duration_since(Instant::now()) {
        Duration::ZERO => Err(ErrorKind::TimedOut.into()),
        left => Ok(left),
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::ConnectionRefused => Self::Refused,
            ErrorKind::TimedOut | ErrorKind::WouldBlock => Self::Timeout,
            ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => Self::Unreachable,
            _ => Self::Reset,
        }
    }
}

/// Reads a whole response and drops its body, which RFC 9112 §6.3 delimits.
fn read_response(input: &mut impl BufRead, method: &Method) -> Result<Response, Fault> {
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
        let persists = head.version == Some(1) || has("connection", "keep-alive");
        let mut persistence = match persists && !has("connection", "close") {
            true => Persistence::KeepAlive,
            false => Persistence::Close,
        };
        if method == Method::HEAD || matches!(status, 204 | 304) {
            // These have no body, whatever their fields say.
        } else if has("transfer-encoding", "chunked") {
            skip_chunks(input)?;
        } else if let Some(length) = tokens(&head, "content-length").next() {
            skip(input, length.parse().or(Err(Fault::Malformed))?)?;
        } else {
            io::copy(input, &mut io::sink())?;
            persistence = Persistence::Close;
        }
        return Ok(Response { status, persistence });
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

fn skip_chunks(input: &mut impl BufRead) -> Result<(), Fault> {
    loop {
        match httparse::parse_chunk_size(&read_line(input, MAX_HEAD)?) {
            Ok(httparse::Status::Complete((_, 0))) => return read_section(input).map(drop),
            Ok(httparse::Status::Complete((_, size))) => skip(input, size.saturating_add(2))?,
            _ => return Err(Fault::Malformed),
        }
    }
}

fn skip(input: &mut impl BufRead, length: u64) -> Result<(), Fault> {
    let skipped = io::copy(&mut input.take(length), &mut io::sink())?;
    (skipped == length).then_some(()).ok_or(Fault::Truncated)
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
