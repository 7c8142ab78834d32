//! One connection that turns out to be HTTP/2, from its first byte to its last GOAWAY.

use std::collections::VecDeque;
use std::time::Instant;

use bytes::Bytes;
use http::HeaderValue;

use super::frames::{self, Frame, kind};
use super::tape::Tape;
use super::wire;
use crate::app::{Head, Response};
use crate::http1;
use crate::http2::{Codec, Event, NewStream, RequestBody, Responder, ResponseContext};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const MAX_BODY: u64 = 10_000;
const LAST_POSSIBLE_STREAM: u32 = (1 << 31) - 1;

/// No byte is lost on the way from HTTP/1 to HTTP/2. However the input is split, whenever the socket is
/// full and whenever a drain begins, each request is echoed within its window, and the drain ends with
/// a GOAWAY that names the last of them. Damage causes no panic, no endless work and no broken frame,
/// and never a head in which a reader of HTTP/1.1 would find other fields.
pub fn http2(case: &[u8]) {
    let tape = &mut Tape(case);
    let window = tape.pick(&[65_535, 0, 1, 300]);
    let requests = tape.several(6, Sent::new);
    let mut frames = interleave(&requests, window, tape);
    let mut is_intact = !tape.one_in(3) || frames::damage(&mut frames, tape);
    let mut input = [PREFACE.into(), Frame::join(&frames)].concat();
    is_intact &= !tape.one_in(4) || tape.damage(&mut input);
    let mut reads = VecDeque::from(tape.split(&input));

    // After ALPN, the connection is HTTP/2 from its first byte.
    let unread = if tape.one_in(3) { Some(Bytes::new()) } else { find_preface(&mut reads) };
    let Some(unread) = unread else { return assert!(!is_intact, "the preface was not found") };
    let mut server = Server::new(unread);
    let drain_at = tape.below(2 * reads.len() + 1);
    let mut is_draining = false;
    for (index, read) in reads.into_iter().enumerate() {
        server.receive(read, !tape.one_in(3));
        if index >= drain_at && !is_draining && server.http.is_open() {
            server.http.go_away();
            is_draining = true;
        }
    }
    server.work(true);
    let so_far = Frame::split(&server.output);
    if !is_intact {
        return;
    }
    assert!(stream_ids(&requests).all(|id| data(&so_far, id).len() <= window as usize));

    let grant = |id| Frame::new(kind::WINDOW_UPDATE, 0, id, (MAX_BODY as u32).to_be_bytes());
    server.receive(&Frame::join(&Vec::from_iter(stream_ids(&requests).map(grant))), true);
    if let Some(ping) = so_far.iter().find(|frame| frame.kind == kind::PING) {
        server.receive(&Frame::join(&[Frame { flags: frames::ACK, ..ping.clone() }]), true);
    }
    check_answers(&requests, &server, is_draining);
}

fn check_answers(requests: &[Sent], server: &Server, is_draining: bool) {
    let output = Frame::split(&server.output);
    assert_eq!(server.heads.len(), requests.len());
    for ((id, sent), head) in stream_ids(requests).zip(requests).zip(&server.heads) {
        assert_eq!(head.uri, sent.path);
        assert_eq!(
            head.fields.text,
            format!("host: a\r\ncookie: {}\r\n\r\n", sent.cookies.join("; "))
        );
        let is_end = |frame: &&Frame| frame.id == id && frame.flags & frames::END_STREAM != 0;
        if !sent.is_cancelled {
            assert_eq!((data(&output, id), output.iter().filter(is_end).count()), (sent.body(), 1));
        }
    }
    let go_aways = output.iter().filter(|frame| frame.kind == kind::GOAWAY);
    let go_aways = Vec::from_iter(go_aways.map(|frame| frame.payload.clone()));
    let last = stream_ids(requests).last().unwrap_or(0);
    let expected = [LAST_POSSIBLE_STREAM, last].map(|id| [id.to_be_bytes(), [0; 4]].concat());
    assert_eq!(go_aways, expected[..if is_draining { 2 } else { 0 }]);
    assert_eq!(server.http.is_closed(), is_draining);
    assert!(server.streams.is_empty() && server.http.partial_head().is_none());
    assert_eq!(server.http.buffered(), 0);
}

fn stream_ids(requests: &[Sent]) -> impl Iterator<Item = u32> + use<> {
    (1..).step_by(2).take(requests.len())
}

fn data(frames: &[Frame], id: u32) -> Vec<u8> {
    let own = frames.iter().filter(|frame| frame.kind == kind::DATA && frame.id == id);
    own.flat_map(|frame| frame.payload.clone()).collect()
}

/// Reads as HTTP/1 until that fails, and returns what it then hands to HTTP/2.
fn find_preface(reads: &mut VecDeque<&[u8]>) -> Option<Bytes> {
    let (mut http, mut received) = (http1::Codec::default(), Vec::new());
    loop {
        let read = reads.pop_front()?;
        received.extend(read);
        http.receive(read);
        match http.head() {
            Ok(None) => {}
            Ok(Some(_)) => return None,
            Err(_) => break,
        }
    }
    let (unread, mut received) = (http.http2_preface()?, &received[..]);
    wire::blank_lines(&mut received);
    assert_eq!(unread, received);
    Some(unread)
}

/// A sound request.
struct Sent {
    path: &'static str,
    cookies: Vec<&'static str>,
    length: usize,
    is_cancelled: bool,
}

impl Sent {
    fn new(tape: &mut Tape) -> Self {
        Self {
            path: tape.pick(&["/", "/a/b?c=d", "/%C3%A9"]),
            cookies: [vec!["a=1"], tape.several(3, |tape| tape.pick(&["b=2", "c"]))].concat(),
            length: tape.pick(&[0, 1, 255, 256, 700, 5000]),
            is_cancelled: tape.one_in(6),
        }
    }

    fn body(&self) -> Vec<u8> {
        (0..self.length).map(|index| (index % 251) as u8).collect()
    }

    /// Its frames, in groups between which those of other streams may come.
    fn frames(&self, id: u32, tape: &mut Tape) -> VecDeque<Vec<Frame>> {
        let length = self.length.to_string();
        let mut fields = vec![
            (":method", "POST"),
            (":scheme", "http"),
            (":authority", "a"),
            (":path", self.path),
        ];
        fields.extend(self.cookies.iter().map(|&cookie| ("cookie", cookie)));
        let mut block = frames::encode(&fields);
        let rest = block.split_off(tape.below(block.len() + 1));
        let head = match tape.one_in(3) {
            true => vec![
                Frame::new(kind::HEADERS, 0, id, block),
                Frame::new(kind::CONTINUATION, frames::END_HEADERS, id, rest),
            ],
            false => {
                vec![Frame::new(kind::HEADERS, frames::END_HEADERS, id, [block, rest].concat())]
            }
        };
        let mut groups = VecDeque::from([head]);
        let (body, size) = (self.body(), tape.pick(&[16_384, 300, 20]));
        groups.extend(body.chunks(size).map(|part| vec![Frame::new(kind::DATA, 0, id, part)]));
        groups.push_back(vec![match tape.one_in(4) {
            true => {
                let trailers = frames::encode(&[("x-length", &length)]);
                Frame::new(kind::HEADERS, frames::END_HEADERS | frames::END_STREAM, id, trailers)
            }
            false => Frame::new(kind::DATA, frames::END_STREAM, id, []),
        }]);
        if self.is_cancelled {
            groups.truncate(1 + tape.below(groups.len()));
            groups.push_back(vec![Frame::new(kind::RST_STREAM, 0, id, [0, 0, 0, 8])]);
        }
        groups
    }
}

/// The client's settings, and then the frames of all requests. Their heads keep their order.
fn interleave(requests: &[Sent], window: u32, tape: &mut Tape) -> Vec<Frame> {
    let initial_window = [&[0, 4][..], &window.to_be_bytes()].concat();
    let mut frames = vec![Frame::new(kind::SETTINGS, 0, 0, initial_window)];
    let mut open: Vec<VecDeque<_>> = Vec::new();
    for (id, request) in stream_ids(requests).zip(requests) {
        let mut groups = request.frames(id, tape);
        frames.extend(groups.pop_front().into_iter().flatten());
        open.push(groups);
        for _ in 0..tape.below(8) {
            let chosen = tape.below(open.len());
            frames.extend(open[chosen].pop_front().into_iter().flatten());
        }
    }
    frames.extend(open.into_iter().flatten().flatten());
    frames
}

/// Echoes each request, and calls the protocol as the server's driver does.
struct Server {
    http: Codec,
    output: Vec<u8>,
    heads: Vec<Head>,
    /// The body is `None` once the request has been answered.
    streams: Vec<(Option<RequestBody>, Responder)>,
}

impl Server {
    fn new(unread: Bytes) -> Self {
        let mut http = Codec::new();
        http.receive(unread);
        Self { http, output: Vec::new(), heads: Vec::new(), streams: Vec::new() }
    }

    fn receive(&mut self, bytes: &[u8], may_write: bool) {
        if !self.http.wants_input() {
            self.work(true);
        }
        if !self.http.is_closed() {
            assert!(self.http.wants_input(), "it has stopped reading, and has room to write");
            self.http.receive(Bytes::copy_from_slice(bytes));
            self.work(may_write);
        }
    }

    fn work(&mut self, may_write: bool) {
        let Self { http, output, heads, streams } = self;
        for polls in 0.. {
            if !http.has_work(may_write) {
                break;
            }
            assert!(polls < 1000, "it never runs out of work");
            http.poll(may_write.then_some(&mut *output), Instant::now(), |event| {
                // A refused head is dropped, which resets its stream.
                if let Event::Stream(NewStream { head: Ok(head), mut body, responder }) = event {
                    check_head(&head);
                    heads.push(head);
                    streams.extend(
                        body.set_limit(MAX_BODY).is_ok().then_some((Some(body), responder)),
                    );
                }
            });
            let may_have_resets = http.take_may_have_resets();
            streams.retain_mut(|(body, responder)| {
                let is_reset = !responder.is_all_sent() && responder.is_reset();
                assert!(may_have_resets || !is_reset, "the driver would miss this reset");
                !is_reset && echo(body, responder)
            });
        }
    }
}

/// Returns whether the stream goes on.
fn echo(request: &mut Option<RequestBody>, responder: &mut Responder) -> bool {
    if let Some(body) = request {
        if body.receive().is_err() {
            return false;
        }
        body.acknowledge();
    }
    if let Some(mut body) = request.take_if(|body| body.has_ended()) {
        let (bytes, date) = (body.take(), &HeaderValue::from_static("now"));
        let context = ResponseContext { date, is_leaving: false };
        responder.send_head(&Response::bytes(bytes.clone()), context);
        if !responder.has_ended() {
            responder.send_part(bytes.into());
        }
    }
    responder.refill();
    assert!(!responder.has_failed(), "h2 has refused a sound response");
    !responder.is_all_sent()
}

/// A head is kept as the text of HTTP/1.1, so no field may break out of its line.
fn check_head(head: &Head) {
    let text = [b"GET / HTTP/1.1\r\n", &head.fields.text[..]].concat();
    let mut rest = &text[..];
    let read = wire::Head::take(&mut rest).expect("a field is malformed");
    assert!(rest.is_empty() && read.values("transfer-encoding").is_empty());
    assert!(read.values("host").len() <= 1 && read.values("cookie").len() <= 1);
    let mut fields = [httparse::EMPTY_HEADER; crate::app::MAX_FIELDS];
    let parsed = httparse::parse_headers(&head.fields.text, &mut fields);
    assert!(parsed.is_ok_and(|status| status.is_complete()), "a handler would miss fields");
}
