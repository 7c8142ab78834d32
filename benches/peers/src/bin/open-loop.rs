//! Sends requests at a fixed rate, whatever the server does, from clients that give up after 1 s.
//!
//! `open-loop PORT TARGET RATE SECONDS keep-alive|close` loads a port of 127.0.0.1. For each request
//! it prints when it was due, when it was sent and when it ended, in seconds from the start, and
//! then its status, `timeout` or `error`. Responses must have a `Content-Length`.

use std::collections::VecDeque;
use std::error::Error;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use std::{env, mem};

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use slab::Slab;
use socket2::{Domain, Socket, Type};

const PATIENCE: Duration = Duration::from_secs(1);

enum Outcome {
    Answered(u16),
    Timeout,
    Error,
}

/// The times are from the start of the run.
struct Request {
    due: Duration,
    sent: Duration,
    end: Option<(Duration, Outcome)>,
}

struct Connection {
    stream: TcpStream,
    /// The index of the request under way. An idle connection has none.
    request: Option<usize>,
    written: usize,
    received: Vec<u8>,
}

struct Load {
    addr: SocketAddr,
    bytes: Vec<u8>,
    start: Instant,
    poll: Poll,
    connections: Slab<Connection>,
    idle: Vec<usize>,
    requests: Vec<Request>,
    /// Each request that may still time out, oldest first, with its connection's key.
    waiting: VecDeque<(usize, usize)>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = env::args().skip(1).collect();
    let [port, target, rate, seconds, connection] = args.as_slice() else {
        return Err("usage: open-loop PORT TARGET RATE SECONDS keep-alive|close".into());
    };
    let head =
        format!("GET {target} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: {connection}\r\n\r\n");
    let mut load = Load {
        addr: ([127, 0, 0, 1], port.parse()?).into(),
        bytes: head.into_bytes(),
        start: Instant::now(),
        poll: Poll::new()?,
        connections: Slab::new(),
        idle: Vec::new(),
        requests: Vec::new(),
        waiting: VecDeque::new(),
    };
    load.run(rate.parse()?, seconds.parse()?)?;

    let mut out = BufWriter::new(io::stdout().lock());
    for Request { due, sent, end } in load.requests {
        let (end, outcome) = end.ok_or("a request never ended")?;
        let [due, sent, end] = [due, sent, end].map(|time| time.as_secs_f64());
        write!(out, "{due:.6} {sent:.6} {end:.6} ")?;
        match outcome {
            Outcome::Answered(status) => writeln!(out, "{status}")?,
            Outcome::Timeout => writeln!(out, "timeout")?,
            Outcome::Error => writeln!(out, "error")?,
        }
    }
    Ok(out.flush()?)
}

impl Load {
    fn run(&mut self, rate: f64, seconds: f64) -> io::Result<()> {
        let total = (rate * seconds) as usize;
        let due = |index: usize| (index < total).then(|| index as f64 / rate);
        let due = |index| due(index).map(Duration::from_secs_f64);
        let mut events = Events::with_capacity(1024);
        loop {
            let now = self.start.elapsed();
            while let Some(due) = due(self.requests.len()).filter(|&due| due <= now) {
                self.send(due)?;
            }
            let next_timeout = self.give_up(now);
            let Some(next) = due(self.requests.len()).into_iter().chain(next_timeout).min() else {
                return Ok(());
            };
            match self.poll.poll(&mut events, Some(next.saturating_sub(self.start.elapsed()))) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                polled => polled?,
            }
            events.iter().for_each(|event| self.advance(event.token().0));
        }
    }

    fn send(&mut self, due: Duration) -> io::Result<()> {
        let index = self.requests.len();
        self.requests.push(Request { due, sent: self.start.elapsed(), end: None });
        let key = match self.idle.pop() {
            Some(key) => key,
            None => self.connect(index)?,
        };
        self.connections[key].request = Some(index);
        self.waiting.push_back((index, key));
        self.advance(key);
        Ok(())
    }

    fn connect(&mut self, index: usize) -> io::Result<usize> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
        // One source address would run out of ports, since each closed one stays in TIME_WAIT.
        socket.bind(&SocketAddr::from(([127, 0, 2, 1 + (index % 250) as u8], 0)).into())?;
        // The connection is still in progress, or its failure shows in the first write.
        let _ = socket.connect(&self.addr.into());
        let mut stream = TcpStream::from_std(socket.into());
        let token = Token(self.connections.vacant_key());
        self.poll.registry().register(
            &mut stream,
            token,
            Interest::READABLE | Interest::WRITABLE,
        )?;
        let connection = Connection { stream, request: None, written: 0, received: Vec::new() };
        Ok(self.connections.insert(connection))
    }

    /// Closes the connections whose requests are overdue, and returns when the next one will be.
    fn give_up(&mut self, now: Duration) -> Option<Duration> {
        while let Some(&(index, key)) = self.waiting.front() {
            let request = &mut self.requests[index];
            if request.end.is_none() {
                if now < request.due + PATIENCE {
                    return Some(request.due + PATIENCE);
                }
                request.end = Some((now, Outcome::Timeout));
                self.connections.remove(key);
            }
            self.waiting.pop_front();
        }
        None
    }

    fn advance(&mut self, key: usize) {
        let Some(connection) = self.connections.get_mut(key) else { return };
        let (outcome, reusable) = match connection.exchange(&self.bytes) {
            Ok((status, reusable)) => (Outcome::Answered(status), reusable),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return,
            Err(_) => (Outcome::Error, false),
        };
        match connection.request.take() {
            Some(index) => self.requests[index].end = Some((self.start.elapsed(), outcome)),
            None => self.idle.retain(|&idle| idle != key),
        }
        if reusable {
            self.idle.push(key);
        } else {
            self.connections.remove(key);
        }
    }
}

impl Connection {
    /// Returns the response's status, and whether the connection may be used again.
    fn exchange(&mut self, request: &[u8]) -> io::Result<(u16, bool)> {
        while self.request.is_some() && self.written < request.len() {
            self.written += self.stream.write(&request[self.written..])?;
        }
        let mut buffer = [0; 4096];
        loop {
            match self.stream.read(&mut buffer)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                count => self.received.extend_from_slice(&buffer[..count]),
            }
            if let Some((status, close)) = whole_response(&self.received)? {
                self.received.clear();
                let was_asked_for = mem::take(&mut self.written) > 0;
                return Ok((status, was_asked_for && !close));
            }
        }
    }
}

/// The status and whether the server will close, once all of the response has arrived.
fn whole_response(bytes: &[u8]) -> io::Result<Option<(u16, bool)>> {
    let mut fields = [httparse::EMPTY_HEADER; 32];
    let mut response = httparse::Response::new(&mut fields);
    let httparse::Status::Complete(head) = response.parse(bytes).map_err(io::Error::other)? else {
        return Ok(None);
    };
    let field = |name| {
        let field = response.headers.iter().find(|field| field.name.eq_ignore_ascii_case(name))?;
        str::from_utf8(field.value).ok()
    };
    let length = field("content-length").and_then(|length| length.parse::<usize>().ok());
    let (status, length) = response.code.zip(length).ok_or(ErrorKind::InvalidData)?;
    Ok((bytes.len() >= head + length).then(|| (status, field("connection") == Some("close"))))
}
