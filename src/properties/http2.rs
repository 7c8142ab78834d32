//! One connection that turns out to be HTTP/2, from its first byte to its last GOAWAY.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};

use super::frames::{self, Frame, PREFACE, kind};
use super::tape::Tape;
use super::wire;
use crate::app::{Response, Router};
use crate::config::Config;
use crate::simulation::Dialogue;
use crate::sync::lock;

const MAX_BODY: usize = 10_000;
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
    let reads = tape.split(&input);

    let handled = Arc::default();
    let config = Config::default().max_body(MAX_BODY);
    let mut client = Dialogue::new(config, echo(&handled), tape.pick(&[65_536, 1000, 50]));
    let drain_at = tape.below(2 * reads.len() + 1);
    for (index, read) in reads.iter().enumerate() {
        if index == drain_at {
            client.begin_drain();
        }
        client.is_reading = !tape.one_in(3);
        client.send(read);
    }
    client.is_reading = true;
    client.settle();
    if is_intact {
        let so_far = Frame::split(&client.output);
        assert!(stream_ids(&requests).all(|id| data(&so_far, id).len() <= window as usize));
        let grant = |id| Frame::new(kind::WINDOW_UPDATE, 0, id, (MAX_BODY as u32).to_be_bytes());
        client.send(Frame::join(&Vec::from_iter(stream_ids(&requests).map(grant))));
        if let Some(ping) = so_far.iter().find(|frame| frame.kind == kind::PING) {
            client.send(Frame::join(&[Frame { flags: frames::ACK, ..ping.clone() }]));
        }
        // A connection gets to send one request before it is told to go away.
        let goes_away = drain_at < reads.len() && !requests.is_empty();
        check_answers(&requests, &lock(&handled), &client, goes_away);
    } else if !client.output.starts_with(b"HTTP/1.1") {
        Frame::split(&client.output);
    }
    client.finish();
    lock(&handled).iter().for_each(|request| check_head(&request.fields));
}

fn check_answers(requests: &[Sent], handled: &[Handled], client: &Dialogue, goes_away: bool) {
    let output = Frame::split(&client.output);
    let mut handled = Vec::from_iter(handled);
    assert!(handled.len() <= requests.len());
    for (id, sent) in stream_ids(requests).zip(requests).filter(|(_, sent)| !sent.is_cancelled) {
        let fields = format!("host: a\r\ncookie: {}\r\n\r\n", sent.cookies.join("; "));
        let is_same = |it: &&Handled| it.uri == sent.path && it.fields == fields.as_bytes();
        handled.remove(handled.iter().position(is_same).expect("its handler saw another head"));
        let is_end = |frame: &&Frame| frame.id == id && frame.flags & frames::END_STREAM != 0;
        assert_eq!((data(&output, id), output.iter().filter(is_end).count()), (sent.body(), 1));
    }
    let go_aways = output.iter().filter(|frame| frame.kind == kind::GOAWAY);
    let go_aways = Vec::from_iter(go_aways.map(|frame| frame.payload.clone()));
    let last = stream_ids(requests).last().unwrap_or(0);
    let expected = [LAST_POSSIBLE_STREAM, last].map(|id| [id.to_be_bytes(), [0; 4]].concat());
    assert_eq!(go_aways, expected[..if goes_away { 2 } else { 0 }]);
    assert_eq!(client.progress().has_output_ended, goes_away);
    assert_eq!(client.charged(), 0);
}

fn stream_ids(requests: &[Sent]) -> impl Iterator<Item = u32> + use<> {
    (1..).step_by(2).take(requests.len())
}

fn data(frames: &[Frame], id: u32) -> Vec<u8> {
    let own = frames.iter().filter(|frame| frame.kind == kind::DATA && frame.id == id);
    own.flat_map(|frame| frame.payload.clone()).collect()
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

/// A head, as its handler saw it.
struct Handled {
    uri: http::Uri,
    fields: Vec<u8>,
}

/// Echoes every request, and keeps the heads of those that came by HTTP/2.
fn echo(handled: &Arc<Mutex<Vec<Handled>>>) -> Router {
    let handled = handled.clone();
    Router::new().wrap(move |request, _| {
        let mut body = Vec::new();
        io::copy(&mut request.body(), &mut body)?;
        if request.version() == http::Version::HTTP_2 {
            lock(&handled).push(Handled {
                uri: request.uri().clone(),
                fields: request.head().fields.text.clone(),
            });
        }
        Ok(Response::bytes(body))
    })
}

/// A head is kept as the text of HTTP/1.1, so no field may break out of its line.
fn check_head(field_text: &[u8]) {
    let text = [b"GET / HTTP/1.1\r\n", field_text].concat();
    let mut rest = &text[..];
    let read = wire::Head::take(&mut rest).expect("a field is malformed");
    assert!(rest.is_empty() && read.values("transfer-encoding").is_empty());
    assert!(read.values("host").len() <= 1 && read.values("cookie").len() <= 1);
    let mut fields = [httparse::EMPTY_HEADER; crate::app::MAX_FIELDS];
    let parsed = httparse::parse_headers(field_text, &mut fields);
    assert!(parsed.is_ok_and(|status| status.is_complete()), "a handler would miss fields");
}
