//! An HTTP server that shares no code with lameduck's, answers as told, and records its calls.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use percent_encoding::percent_decode_str;

#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    pub path: String,
    /// From the query and from a form.
    pub params: HashMap<String, String>,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

impl Call {
    pub fn param(&self, name: &str) -> Option<&str> {
        self.params.get(name).map(String::as_str)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let head = stream.lines().take_while(|line| !matches!(line.as_deref(), Ok("")));
        let head: Vec<String> = head.collect::<io::Result<_>>()?;
        let (start, fields) = head.split_first().ok_or(io::ErrorKind::UnexpectedEof)?;
        let [method, target, _] = start.split(' ').collect::<Vec<_>>()[..] else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let headers: HashMap<_, _> = (fields.iter().filter_map(|field| field.split_once(':')))
            .map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()))
            .collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |n| n.parse().unwrap())];
        stream.read_exact(&mut body)?;

        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let mut params = HashMap::from_iter(form_urlencoded::parse(query.as_bytes()).into_owned());
        if headers.get("content-type").is_some_and(|kind| kind.contains("form-urlencoded")) {
            params.extend(form_urlencoded::parse(&body).into_owned());
        }
        let path = percent_decode_str(path).decode_utf8_lossy().into_owned();
        Ok(Self { method: method.to_owned(), path, params, headers, body })
    }
}

#[derive(Clone)]
pub enum Answer {
    /// Writes these bytes, and closes.
    Bytes(String),
    /// Writes these bytes, and then nothing until the client leaves.
    Stall(String),
    /// Writes these bytes, which need not be text, and closes.
    Binary(Vec<u8>),
}

impl Answer {
    pub fn new(status: u16, body: impl ToString) -> Self {
        Self::with_header(status, "Server: stub", body)
    }

    pub fn with_header(status: u16, header: &str, body: impl ToString) -> Self {
        let body = body.to_string();
        Self::Bytes(format!(
            "HTTP/1.1 {status} Stub\r\n{header}\r\nConnection: close\r\n\
             Content-Length: {}\r\n\r\n{body}",
            body.len()
        ))
    }

    /// The same response, with its body compressed.
    pub fn gzipped(self) -> Self {
        let Self::Bytes(response) = self else { return self };
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        let (head, _) = head.split_once("Content-Length").unwrap();
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(body.as_bytes()).unwrap();
        let body = encoder.finish().unwrap();
        let head =
            format!("{head}Content-Encoding: gzip\r\nContent-Length: {}\r\n\r\n", body.len());
        Self::Binary([head.into_bytes(), body].concat())
    }

    pub fn never() -> Self {
        Self::Stall(String::new())
    }
}

/// Stops listening when dropped.
pub struct Stub {
    pub addr: SocketAddr,
    shared: Arc<Shared>,
    acceptor: Option<thread::JoinHandle<()>>,
}

struct Shared {
    answer: Box<dyn Fn(&Call) -> Answer + Send + Sync>,
    calls: Mutex<Vec<Call>>,
    called: Condvar,
    stopped: AtomicBool,
}

impl Stub {
    pub fn start(answer: impl Fn(&Call) -> Answer + Send + Sync + 'static) -> Self {
        Self::start_at(Ipv4Addr::LOCALHOST, answer)
    }

    /// Listens on another loopback address than 127.0.0.1.
    pub fn start_at(
        ip: Ipv4Addr,
        answer: impl Fn(&Call) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind((ip, 0)).unwrap();
        // A whole fleet calls its registry at once.
        socket2::SockRef::from(&listener).listen(1024).unwrap();
        let addr = listener.local_addr().unwrap();
        let shared = Arc::new(Shared {
            answer: Box::new(answer),
            calls: Mutex::default(),
            called: Condvar::new(),
            stopped: AtomicBool::new(false),
        });
        let serving = shared.clone();
        let acceptor = thread::spawn(move || {
            let streams = listener.incoming().flatten();
            for stream in streams.take_while(|_| !serving.stopped.load(Ordering::SeqCst)) {
                let serving = serving.clone();
                thread::spawn(move || serving.serve(&stream));
            }
        });
        Self { addr, shared, acceptor: Some(acceptor) }
    }

    pub fn always(answer: Answer) -> Self {
        Self::start(move |_| answer.clone())
    }

    /// The calls so far, in the order of their arrival.
    pub fn calls(&self) -> Vec<Call> {
        self.shared.calls.lock().unwrap().clone()
    }

    /// Waits until `count` calls have matched, and returns the last of them.
    #[track_caller]
    pub fn await_calls(&self, count: usize, matches: impl Fn(&Call) -> bool) -> Call {
        let nth =
            |calls: &[Call]| calls.iter().filter(|call| matches(call)).nth(count - 1).cloned();
        let (calls, patience) = (self.shared.calls.lock().unwrap(), Duration::from_secs(30));
        let waited = self.shared.called.wait_timeout_while(calls, patience, |c| nth(c).is_none());
        let calls = waited.unwrap().0.clone();
        nth(&calls).unwrap_or_else(|| panic!("the awaited call is not among {calls:#?}"))
    }
}

impl Shared {
    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        let call = Call::read(&mut BufReader::new(stream))?;
        self.calls.lock().unwrap().push(call.clone());
        self.called.notify_all();
        match (self.answer)(&call) {
            Answer::Bytes(bytes) => stream.write_all(bytes.as_bytes()),
            Answer::Binary(bytes) => stream.write_all(&bytes),
            Answer::Stall(bytes) => {
                stream.write_all(bytes.as_bytes())?;
                stream.read_to_end(&mut Vec::new()).map(drop)
            }
        }
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::SeqCst);
        if TcpStream::connect(self.addr).is_ok() {
            self.acceptor.take().map(thread::JoinHandle::join);
        }
    }
}
