//! A client that sends exactly what it is given, never retries, and reads responses strictly.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use super::PATIENCE;

/// One connection.
pub struct Client<S = TcpStream>(pub BufReader<S>);

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// The names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

/// A GET on a connection of its own.
#[track_caller]
pub fn get(addr: SocketAddr, target: &str) -> Reply {
    Client::connect(addr).get(target).unwrap()
}

impl Client {
    #[track_caller]
    pub fn connect(addr: SocketAddr) -> Self {
        Self::try_connect(addr).unwrap()
    }

    pub fn try_connect(addr: SocketAddr) -> io::Result<Self> {
        Self::over(TcpStream::connect(addr)?)
    }

    /// Connects from another loopback address, which the server takes for another host's.
    #[track_caller]
    pub fn connect_from(source: [u8; 4], addr: SocketAddr) -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((source, 0)).into()).unwrap();
        socket.connect(&addr.into()).unwrap();
        Self::over(socket.into()).unwrap()
    }

    fn over(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn stream(&self) -> &TcpStream {
        self.0.get_ref()
    }

    /// Closes with a reset.
    pub fn reset(self) {
        socket2::SockRef::from(self.stream()).set_linger(Some(Duration::ZERO)).unwrap();
    }
}

impl<S: Read + Write> Client<S> {
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<&mut Self> {
        self.0.get_mut().write_all(bytes.as_ref())?;
        self.0.get_mut().flush()?;
        Ok(self)
    }

    pub fn send_get(&mut self, target: &str) -> io::Result<&mut Self> {
        self.send(format!("GET {target} HTTP/1.1\r\nHost: test\r\n\r\n"))
    }

    pub fn get(&mut self, target: &str) -> io::Result<Reply> {
        self.send_get(target)?.reply()
    }

    pub fn post(&mut self, target: &str, body: impl AsRef<[u8]>) -> io::Result<Reply> {
        let body = body.as_ref();
        let head = format!(
            "POST {target} HTTP/1.1\r\nHost: test\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        self.send([head.as_bytes(), body].concat())?.reply()
    }

    /// Reads a whole response. One that is cut short is an error.
    pub fn reply(&mut self) -> io::Result<Reply> {
        let mut reply = self.head()?;
        if matches!(reply.status, 100..200 | 204 | 304) {
            return Ok(reply);
        } else if let Some(length) = reply.header("content-length") {
            reply.body = vec![0; length.parse().unwrap()];
            self.0.read_exact(&mut reply.body)?;
        } else if reply.header("transfer-encoding") == Some("chunked") {
            while let Some(chunk) = self.chunk()? {
                reply.body.extend(chunk);
            }
        } else {
            self.0.read_to_end(&mut reply.body)?;
        }
        Ok(reply)
    }

    /// Reads the head of a response and leaves its body.
    pub fn head(&mut self) -> io::Result<Reply> {
        let line = self.line()?;
        let status =
            line.strip_prefix("HTTP/1.1 ").unwrap_or_else(|| panic!("{line:?} is no status line"));
        let mut reply =
            Reply { status: status[..3].parse().unwrap(), headers: vec![], body: vec![] };
        while let Some((name, value)) = self.line()?.split_once(':') {
            reply.headers.push((name.to_lowercase(), value.trim().into()));
        }
        Ok(reply)
    }

    /// Reads one chunk, or `None` for the final one.
    pub fn chunk(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut chunk = vec![0; usize::from_str_radix(&self.line()?, 16).unwrap()];
        self.0.read_exact(&mut chunk)?;
        assert_eq!(self.line()?, "");
        Ok(Some(chunk).filter(|chunk| !chunk.is_empty()))
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line)?;
        let line = line.strip_suffix(b"\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(String::from_utf8_lossy(line).into())
    }

    /// Asserts that the server closes now, with no further byte and no reset.
    #[track_caller]
    pub fn assert_closed(&mut self) {
        assert_eq!(String::from_utf8_lossy(self.0.fill_buf().unwrap()), "");
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    /// Whether it says `Connection: close`.
    pub fn closes(&self) -> bool {
        self.header("connection") == Some("close")
    }
}
