//! One connection, from the bytes of its requests to those of its responses.

use std::io::{self, Read};
use std::sync::{Arc, Mutex};

use http::StatusCode;

use super::chunked::dressed;
use super::tape::Tape;
use super::wire::{self, Head};
use crate::app::{Response, Router};
use crate::config::Config;
use crate::simulation::Dialogue;
use crate::sync::lock;

const MAX_BODY: usize = 100;
const CONTENT: &[u8] = b"0\r\n\r\nHTTP/1.1 200 OK\r\n\r\n";

/// The split changes nothing, a strict proxy finds the same requests, the output parses as one
/// response for each, and a drain answers just those that had begun to arrive.
pub fn connection(case: &[u8]) {
    let tape = &mut Tape(case);
    let requests = tape.several(5, request);
    let mut input = requests.concat();
    let intact = tape.damage(&mut input);
    let answers = [(); 3].map(|()| Answer::new(tape));
    let reads = tape.split(&input);

    let send_buffer = tape.pick(&[4096, 100, 7]);

    let whole = run(&[&input], &answers, 4096, usize::MAX).exchanges;
    let split = run(&reads, &answers, send_buffer, usize::MAX).exchanges;
    assert_eq!(whole, split, "the split matters");
    if intact {
        assert!(whole.iter().all(|exchange| exchange.request.is_some()));
        assert!(whole.len() == requests.len() || whole.last().is_some_and(|last| last.closes));
    }
    let starts = check_requests(&whole, &input);

    let drained = run(&reads, &answers, send_buffer, tape.below(reads.len() + 1));
    let begun = starts.iter().filter(|&&start| start < drained.last_batch_end).count();
    let answered = drained.exchanges.len();
    // A CR at the very end may be either a blank line or a request.
    let undecided = input[..drained.last_batch_end.min(input.len())].ends_with(b"\r");
    assert!(answered == begun || (undecided && answered == begun + 1), "{answered} of {begun}");
    for (drained, whole) in drained.exchanges.iter().zip(&whole) {
        assert_eq!(drained.request, whole.request, "the drain matters");
    }
}

/// A sound request.
fn request(tape: &mut Tape) -> Vec<u8> {
    let old = tape.one_in(6);
    let mut head = format!(
        "{}{} {} HTTP/1.{}\r\nHost: {}\r\n",
        tape.pick(&["", "", "\r\n", "\n\r\n"]),
        tape.pick(&["GET", "HEAD", "POST", "OPTIONS", "m-search"]),
        tape.pick(&["/", "/a/b?c=|{}%", "/é?\"", "http://b:1/c", "HTTP://[::1]"]),
        u8::from(!old),
        tape.pick(&["a", "a.b:80", "[::1]:80"]),
    );
    head.extend(tape.several(3, |tape| {
        tape.pick(&[
            "Connection: Keep-Alive\r\n",
            "X:\r\n",
            "x-name: \tZoë \r\n",
            "Expect: 100-Continue\r\n",
            "Connection: Upgrade\r\nUpgrade: h2c\r\n",
            "connection: a,, CLOSE\r\n",
        ])
    }));
    let parts = tape.several(3, |tape| tape.bytes(20));
    let (framing, body) = match parts.concat() {
        _ if !old && tape.one_in(2) => {
            ("transfer-encoding: Chunked\r\n".into(), dressed(&parts, tape))
        }
        body if body.is_empty() => (String::new(), body),
        body => (format!("Content-Length: {}\r\n", body.len()), body),
    };
    [head.as_bytes(), framing.as_bytes(), b"\r\n", &body].concat()
}

/// What a handler returns, which may be an attempt at framing.
#[derive(Clone)]
struct Answer {
    status: u16,
    streamed: bool,
    header: (&'static str, Vec<u8>),
}

impl Answer {
    fn new(tape: &mut Tape) -> Self {
        let name = tape.pick(&["x", "content-length", "transfer-encoding", "connection"]);
        let value = [tape.bytes(4), b"3", b"chunked", b"keep-alive", b"close", b"a\r\nb: c"];
        Self {
            status: tape.pick(&[200, 200, 204, 205, 304, 404, 599]),
            streamed: tape.one_in(3),
            header: (name, tape.pick(&value).into()),
        }
    }

    fn response(&self) -> Response {
        let plain = || match self.streamed {
            true => Response::reader(CONTENT[..9].chain(&CONTENT[9..])),
            false => Response::bytes(CONTENT),
        };
        let response =
            plain().with_header(self.header.0, &*self.header.1).unwrap_or_else(|_| plain());
        response.with_status(StatusCode::from_u16(self.status).unwrap())
    }
}

#[derive(Debug, PartialEq)]
struct Exchange {
    /// `None` if the server refused it.
    request: Option<Served>,
    status: u16,
    /// The body of a refusal.
    cause: Vec<u8>,
    closes: bool,
}

#[derive(Debug, PartialEq)]
struct Served {
    method: http::Method,
    version: http::Version,
    target: String,
    headers: http::HeaderMap,
    body: Vec<u8>,
}

struct Run {
    exchanges: Vec<Exchange>,
    /// How many bytes had been sent when the first handler of the drain ran.
    last_batch_end: usize,
}

/// Sends `reads` to a server. A drain begins before the one whose index is `drain`.
fn run(reads: &[&[u8]], answers: &[Answer; 3], send_buffer: usize, drain: usize) -> Run {
    let served = Arc::new(Mutex::new(Vec::new()));
    let app = app(answers.clone(), served.clone());
    let mut client = Dialogue::new(Config::default().max_body(MAX_BODY), app, send_buffer);
    let (mut sent, mut last_batch_end, mut output_at_drain) = (0, usize::MAX, usize::MAX);
    for (index, read) in reads.iter().enumerate() {
        if index == drain {
            client.begin_drain();
            output_at_drain = client.output.len();
        }
        let served_before = lock(&served).len();
        client.send(read);
        sent += read.len();
        if index >= drain && lock(&served).len() > served_before {
            last_batch_end = last_batch_end.min(sent);
        }
        assert!(client.charged() < 1 << 20);
    }
    let has_closed = client.progress().has_output_ended;
    client.finish();

    let (mut served, mut rest) =
        (std::mem::take(&mut *lock(&served)).into_iter(), &client.output[..]);
    let mut exchanges = Vec::new();
    while !rest.is_empty() {
        let is_draining = client.output.len() - rest.len() >= output_at_drain;
        let head = Head::take(&mut rest).expect("a response has a head");
        if head.start[1] != b"100" {
            let exchange = check_response(&head, served.next(), is_draining, &mut rest);
            let answer = &answers[exchanges.len() % answers.len()];
            assert!(exchange.request.is_none() || exchange.status == answer.status);
            assert!(rest.is_empty() || !exchange.closes, "something follows the last response");
            exchanges.push(exchange);
        }
    }
    assert!(served.next().is_none(), "a handler's response was not sent");
    // A request that the end of the input cuts short is refused only then.
    let last = exchanges.last();
    assert!(
        last.is_some_and(|it| it.request.is_none())
            || has_closed == last.is_some_and(|it| it.closes)
    );
    Run { exchanges, last_batch_end }
}

/// It keeps every request, whatever its method and its path.
fn app(answers: [Answer; 3], served: Arc<Mutex<Vec<Served>>>) -> Router {
    Router::new().wrap(move |request, _| {
        let (mut body, mut served) = (Vec::new(), lock(&served));
        io::copy(&mut request.body(), &mut body)?;
        let response = answers[served.len() % answers.len()].response();
        served.push(Served {
            method: request.method().clone(),
            version: request.version(),
            target: request.uri().to_string(),
            headers: request.headers().clone(),
            body,
        });
        Ok(response)
    })
}

/// Compares the requests with those that a proxy finds. Returns where each begins.
fn check_requests(exchanges: &[Exchange], input: &[u8]) -> Vec<usize> {
    let (mut rest, mut starts) = (input, Vec::new());
    for exchange in exchanges {
        wire::blank_lines(&mut rest);
        starts.push(input.len() - rest.len());
        let Some(served) = &exchange.request else { break };
        let head = Head::take(&mut rest).expect("a proxy can read the head");
        assert_eq!(head.start[0], served.method.as_str().as_bytes());
        assert_eq!(head.body(&mut rest).as_ref(), Some(&served.body));
        assert!(served.body.len() <= MAX_BODY);
        match served.version {
            http::Version::HTTP_10 => assert!(head.values("transfer-encoding").is_empty()),
            _ => assert_eq!(head.values("host").len(), 1),
        }
        for name in served.headers.keys().filter(|name| *name != "host") {
            assert_eq!(
                head.values(name.as_str()).len(),
                served.headers.get_all(name).iter().count()
            );
        }
    }
    if !exchanges.last().is_some_and(|last| last.closes) {
        wire::blank_lines(&mut rest);
        assert!(matches!(rest, b"" | b"\r"), "a request got no answer");
    }
    starts
}

/// Takes the body that follows `head` off the front of `rest`.
fn check_response(
    head: &Head,
    request: Option<Served>,
    is_draining: bool,
    rest: &mut &[u8],
) -> Exchange {
    let status = String::from_utf8_lossy(head.start[1]).parse().expect("a status is a number");
    let closes = head.values("connection") == ["close"];
    assert_eq!(head.start[0], b"HTTP/1.1");
    assert_eq!(head.values("readonly") == ["true"], is_draining);
    assert_eq!((head.values("date").len(), head.values("b").len()), (1, 0));

    let Some(Served { method, version, .. }) = &request else {
        assert!(status >= 400 && closes, "a refusal leaves it open");
        // What was refused may have been a HEAD.
        let cause =
            if rest.is_empty() { Vec::new() } else { head.body(rest).expect("it is whole") };
        return Exchange { request, status, cause, closes };
    };
    assert!(*version == http::Version::HTTP_11 || head.values("transfer-encoding").is_empty());
    match status {
        204 | 304 => assert!(!head.has_framing()),
        _ if method == "HEAD" => {}
        205 => assert!(head.values("content-length") == ["0"]),
        _ if !head.has_framing() => assert!(std::mem::take(rest) == CONTENT && closes),
        _ => assert!(head.body(rest).unwrap() == CONTENT),
    }
    Exchange { request, status, cause: Vec::new(), closes }
}
