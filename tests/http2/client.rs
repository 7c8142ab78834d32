//! A client that shares no code with h2, sends exactly the frames that it is told to, and never
//! retries. Of a response's fields it reads only the status.

use std::collections::BTreeMap;
use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use socket2::{Domain, Socket, Type};
use support::PATIENCE;

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// The largest window, and the highest id of a stream.
pub const MAX: u32 = (1 << 31) - 1;

const DEFAULT_WINDOW: u32 = 65_535;
const FRAME_SIZE: usize = 16_384;

// The types and flags of frames: RFC 9113 §6.
pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;
const ACK: u8 = 1;
pub const END_STREAM: u8 = 1;
pub const END_HEADERS: u8 = 4;

// Error codes: RFC 9113 §7.
pub const NO_ERROR: u32 = 0;
pub const PROTOCOL_ERROR: u32 = 1;
pub const INTERNAL_ERROR: u32 = 2;
pub const REFUSED_STREAM: u32 = 7;
pub const CANCEL: u32 = 8;
pub const ENHANCE_YOUR_CALM: u32 = 11;

pub type Fields<'a> = &'a [(&'a str, &'a str)];

pub struct Client {
    socket: BufReader<TcpStream>,
    next_id: u32,
    replies: BTreeMap<u32, Reply>,
    /// The last stream and the error code of each GOAWAY.
    pub go_aways: Vec<(u32, u32)>,
    pub answers_pings: bool,
    pub is_closed: bool,
    answered_pings: usize,
    /// What the server lets a new stream send.
    initial_window: i64,
    /// For each stream, and for the connection under 0: what was granted since, less what was sent.
    credit: BTreeMap<u32, i64>,
}

/// What has come on one stream.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// That of the last head, or 0.
    pub status: u16,
    pub body: Vec<u8>,
    pub is_whole: bool,
    pub reset: Option<u32>,
}

impl Reply {
    /// The status and the text of a whole response.
    #[track_caller]
    pub fn whole(&self) -> (u16, &str) {
        assert!(self.is_whole, "{self:?}");
        (self.status, str::from_utf8(&self.body).unwrap())
    }

    #[track_caller]
    pub fn assert_refusal(&self, status: u16, cause: &str) {
        let whole = self.whole();
        assert!(whole.0 == status && whole.1.contains(cause), "{whole:?} is not {cause:?}");
    }
}

impl Client {
    /// Its windows never hold a response back.
    pub fn connect(addr: SocketAddr) -> Self {
        Self::with_window(addr, MAX)
    }

    /// Each response gets this window, and more only through [`Self::grant`].
    pub fn with_window(addr: SocketAddr, window: u32) -> Self {
        let mut client = Self::silent(TcpStream::connect(addr).unwrap());
        client.send(&opening(window));
        client
    }

    /// The same with small buffers, so that the server's socket is soon full.
    pub fn narrow(addr: SocketAddr, window: u32) -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_recv_buffer_size(8192).unwrap();
        socket.set_tcp_mss(1200).unwrap();
        socket.connect(&addr.into()).unwrap();
        let mut client = Self::silent(socket.into());
        client.send(&opening(window));
        client
    }

    /// It has yet to send its [`opening`].
    pub fn silent(socket: TcpStream) -> Self {
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self {
            socket: BufReader::new(socket),
            next_id: 1,
            replies: BTreeMap::new(),
            go_aways: Vec::new(),
            answers_pings: true,
            is_closed: false,
            answered_pings: 0,
            initial_window: DEFAULT_WINDOW.into(),
            credit: BTreeMap::from([(0, DEFAULT_WINDOW.into())]),
        }
    }

    pub fn socket(&self) -> &TcpStream {
        self.socket.get_ref()
    }

    /// If the server has closed, reading shows that.
    pub fn send(&mut self, bytes: &[u8]) {
        let _ = self.socket.get_mut().write_all(bytes);
    }

    /// Opens a stream with exactly these fields, and returns its id.
    pub fn open_with(&mut self, fields: Fields, flags: u8) -> u32 {
        let (id, block) = (self.next_id, encode(fields));
        self.next_id += 2;
        let last = (block.len() - 1) / FRAME_SIZE;
        for (index, part) in block.chunks(FRAME_SIZE).enumerate() {
            let (kind, flags) = if index == 0 { (HEADERS, flags) } else { (CONTINUATION, 0) };
            self.send(&frame(kind, flags | if index == last { END_HEADERS } else { 0 }, id, part));
        }
        id
    }

    /// Sends a request that has no body.
    pub fn start(&mut self, method: &str, path: &str, fields: Fields) -> u32 {
        self.open_with(&[&pseudo_fields(method, path), fields].concat(), END_STREAM)
    }

    pub fn start_get(&mut self, path: &str) -> u32 {
        self.start("GET", path, &[])
    }

    /// Sends the head of a POST.
    pub fn start_post(&mut self, path: &str, fields: Fields) -> u32 {
        self.open_with(&[&pseudo_fields("POST", path), fields].concat(), 0)
    }

    #[track_caller]
    pub fn get(&mut self, path: &str) -> Reply {
        let id = self.start_get(path);
        self.reply(id)
    }

    #[track_caller]
    pub fn post(&mut self, path: &str, body: &[u8]) -> Reply {
        let id = self.start_post(path, &[]);
        self.send_data(id, body);
        self.end(id);
        self.reply(id)
    }

    /// How much the server's windows let a stream send now.
    pub fn window(&self, id: u32) -> usize {
        let own = self.initial_window + self.credit.get(&id).unwrap_or(&0);
        own.min(self.credit[&0]).max(0) as usize
    }

    /// Waits for windows as it needs them, and stops if the stream is reset.
    #[track_caller]
    pub fn send_data(&mut self, id: u32, mut data: &[u8]) {
        while !data.is_empty() {
            self.until(|this| this.window(id) > 0 || this.so_far(id).reset.is_some());
            if self.so_far(id).reset.is_some() {
                return;
            }
            let part = data.split_off(..data.len().min(FRAME_SIZE).min(self.window(id))).unwrap();
            self.send(&frame(DATA, 0, id, part));
            for key in [0, id] {
                *self.credit.entry(key).or_default() -= part.len() as i64;
            }
        }
    }

    pub fn end(&mut self, id: u32) {
        self.send(&frame(DATA, END_STREAM, id, &[]));
    }

    pub fn cancel(&mut self, id: u32) {
        self.send(&frame(RST_STREAM, 0, id, &CANCEL.to_be_bytes()));
    }

    pub fn grant(&mut self, id: u32, bytes: u32) {
        self.send(&frame(WINDOW_UPDATE, 0, id, &bytes.to_be_bytes()));
    }

    /// Waits until the server has acted on all that was sent. The answer to one PING can overtake
    /// what the frames before it cause, so there are two.
    #[track_caller]
    pub fn round_trip(&mut self) {
        for _ in 0..2 {
            let before = self.answered_pings;
            self.send(&frame(PING, 0, 0, &[0; 8]));
            self.until(|this| this.answered_pings > before);
        }
    }

    pub fn so_far(&self, id: u32) -> &Reply {
        static NOTHING: Reply = Reply { status: 0, body: Vec::new(), is_whole: false, reset: None };
        self.replies.get(&id).unwrap_or(&NOTHING)
    }

    /// Waits for the end or the reset of a stream.
    #[track_caller]
    pub fn reply(&mut self, id: u32) -> Reply {
        self.until(|this| this.so_far(id).is_whole || this.so_far(id).reset.is_some());
        self.so_far(id).clone()
    }

    /// Reads until the server closes, and returns its GOAWAYs.
    #[track_caller]
    pub fn await_close(&mut self) -> &[(u32, u32)] {
        self.until(|this| this.is_closed);
        &self.go_aways
    }

    #[track_caller]
    pub fn until(&mut self, holds: impl Fn(&Self) -> bool) {
        while !holds(self) {
            assert!(!self.is_closed, "the server has closed, after {:?}", self.go_aways);
            self.read_frame();
        }
    }

    #[track_caller]
    pub fn read_frame(&mut self) {
        let (mut header, mut payload) = ([0; 9], Vec::new());
        let read = self.socket.read_exact(&mut header).and_then(|()| {
            payload.resize(number(&header[..3]) as usize, 0);
            self.socket.read_exact(&mut payload)
        });
        if let Err(error) = read {
            assert_ne!(error.kind(), ErrorKind::WouldBlock, "the server sends nothing");
            self.is_closed = true;
            return;
        }
        let (kind, flags, id) = (header[3], header[4], number(&header[5..]));
        match kind {
            DATA | HEADERS => {
                let reply = self.replies.entry(id).or_default();
                assert!(!reply.is_whole && reply.reset.is_none(), "a frame follows the end");
                reply.is_whole = flags & END_STREAM != 0;
                match kind {
                    DATA => reply.body.extend(payload),
                    _ => reply.status = status(&payload),
                }
            }
            RST_STREAM => {
                _ = self.replies.entry(id).or_default().reset.get_or_insert(number(&payload))
            }
            SETTINGS if flags & ACK == 0 => {
                if let Some(setting) = payload.chunks(6).find(|setting| setting[..2] == [0, 4]) {
                    self.initial_window = number(&setting[2..]).into();
                }
                self.send(&frame(SETTINGS, ACK, 0, &[]));
            }
            PING if flags & ACK != 0 => self.answered_pings += 1,
            PING if self.answers_pings => self.send(&frame(PING, ACK, 0, &payload)),
            GOAWAY => self.go_aways.push((number(&payload[..4]), number(&payload[4..8]))),
            WINDOW_UPDATE => *self.credit.entry(id).or_default() += i64::from(number(&payload)),
            _ => {}
        }
    }
}

/// The preface, and settings that give each stream `window` and forbid a table of fields.
pub fn opening(window: u32) -> Vec<u8> {
    let settings = [&[0, 1, 0, 0, 0, 0, 0, 4][..], &window.to_be_bytes()].concat();
    let widening = frame(WINDOW_UPDATE, 0, 0, &(MAX - DEFAULT_WINDOW).to_be_bytes());
    [PREFACE, &frame(SETTINGS, 0, 0, &settings), &widening].concat()
}

pub fn frame(kind: u8, flags: u8, id: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &id.to_be_bytes(), payload].concat()
}

pub fn pseudo_fields<'a>(method: &'a str, path: &'a str) -> [(&'a str, &'a str); 4] {
    [(":method", method), (":scheme", "http"), (":authority", "test"), (":path", path)]
}

/// Literal fields with no indexing and no Huffman code: RFC 7541 §6.2.2 and §5.1.
pub fn encode(fields: Fields) -> Vec<u8> {
    let mut block = Vec::new();
    for (name, value) in fields {
        block.push(0);
        for text in [name, value] {
            block.push(text.len().min(127) as u8);
            if let Some(mut rest) = text.len().checked_sub(127) {
                while rest >= 128 {
                    block.push(rest as u8 | 128);
                    rest >>= 7;
                }
                block.push(rest as u8);
            }
            block.extend(text.bytes());
        }
    }
    block
}

/// The first field is in the static table, or has its digits in Huffman code: RFC 7541 §A and §B.
fn status(block: &[u8]) -> u16 {
    match block.strip_prefix(&[0x20]).unwrap_or(block) {
        [index @ 0x88..=0x8e, ..] => [200, 204, 206, 304, 400, 404, 500][usize::from(index - 0x88)],
        [0x08, length @ (0x82 | 0x83), code @ ..] => {
            let length = usize::from(length & 0x7f);
            let mut bits = number(&code[..length]) << (32 - 8 * length);
            (0..3).fold(0, |status, _| {
                let (digit, width) = match bits >> 27 {
                    digit @ 0..=2 => (digit, 5),
                    _ => ((bits >> 26) - 0x19 + 3, 6),
                };
                bits <<= width;
                status * 10 + digit as u16
            })
        }
        _ => panic!("{block:x?} does not begin with a status"),
    }
}

fn number(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u32::from(byte))
}
