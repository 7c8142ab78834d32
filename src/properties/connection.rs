//! One connection, from the bytes of its requests to those of its responses.

use std::{io, slice};

use http::StatusCode;

use super::chunked::dressed;
use super::tape::Tape;
use super::wire::{self, Head};
use crate::app::{Rejection, Request, Response};
use crate::http1::{Codec, ResponseContext};

const MAX_BODY: u64 = 100;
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

    let at_once = [&input[..]];
    let whole = Run::new(&at_once, &answers, usize::MAX);
    let split = Run::new(&reads, &answers, usize::MAX);
    assert_eq!(whole.exchanges, split.exchanges, "the split matters");
    if intact {
        assert!(whole.exchanges.iter().all(|exchange| exchange.request.is_ok()));
        assert!(whole.exchanges.len() == requests.len() || whole.http.is_closed());
    }
    let starts = check_requests(&whole.exchanges, &input);
    check_responses(&whole, usize::MAX);

    let drain = tape.below(4);
    let drained = Run::new(&reads, &answers, drain);
    check_responses(&drained, drain);
    let begun = starts.iter().filter(|&&start| start < drained.received_at_drain).count();
    let answered = drained.exchanges.len();
    // A CR at the very end may be either a blank line or a request.
    let undecided = input[..drained.received_at_drain.min(input.len())].ends_with(b"\r");
    assert!(answered == begun || (undecided && answered == begun + 1), "{answered} of {begun}");
    for (drained, whole) in drained.exchanges.iter().zip(&whole.exchanges) {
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
            true => Response::reader(io::empty()),
            false => Response::bytes(CONTENT),
        };
        let response =
            plain().with_header(self.header.0, &*self.header.1).unwrap_or_else(|_| plain());
        response.with_status(StatusCode::from_u16(self.status).unwrap())
    }
}

#[derive(Debug, PartialEq)]
struct Exchange {
    request: Result<Served, Rejection>,
    status: u16,
    response: Vec<u8>,
}

#[derive(Debug, PartialEq)]
struct Served {
    method: http::Method,
    version: http::Version,
    target: String,
    headers: http::HeaderMap,
    body: Vec<u8>,
}

/// Drives a connection as the server does, until it closes.
struct Run<'a> {
    http: Codec,
    reads: slice::Iter<'a, &'a [u8]>,
    received: usize,
    received_at_drain: usize,
    exchanges: Vec<Exchange>,
}

impl<'a> Run<'a> {
    /// The drain begins before the response whose index is `drain`.
    fn new(reads: &'a [&'a [u8]], answers: &[Answer], drain: usize) -> Self {
        let (http, received, exchanges) = Default::default();
        let mut run =
            Self { http, reads: reads.iter(), received, received_at_drain: usize::MAX, exchanges };
        while let Some(request) = run.request().transpose() {
            let index = run.exchanges.len();
            let response = match &request {
                Ok(_) => answers[index % answers.len()].response(),
                Err(rejection) => rejection.response(),
            };
            if index == drain {
                run.received_at_drain = run.received;
            }
            let is_draining = index >= drain;
            let context =
                ResponseContext { date: "now", is_leaving: is_draining, is_retiring: is_draining };
            let mut out = Vec::new();
            let mut encoder = run.http.respond(&response, context, &mut out);
            match &request {
                Ok(_) => CONTENT.chunks(9).for_each(|part| encoder.data(part, &mut out)),
                Err(rejection) => encoder.data(format!("{rejection}\n").as_bytes(), &mut out),
            }
            assert!(encoder.end(&mut out));
            assert!(request.is_ok() || run.http.is_closed(), "a refusal leaves it open");
            let status = response.status().as_u16();
            run.exchanges.push(Exchange { request, status, response: out });
        }
        run
    }

    fn request(&mut self) -> Result<Option<Served>, Rejection> {
        let Some(head) = self.until(Codec::head)? else { return Ok(None) };
        self.http.expect_body(MAX_BODY)?;
        let body = self.until(Codec::gather)?.expect("an open request is answered");
        let request = Request::new(head, None);
        Ok(Some(Served {
            method: request.method().clone(),
            version: request.version(),
            target: request.uri().to_string(),
            headers: request.headers().clone(),
            body: body.into(),
        }))
    }

    fn until<T>(
        &mut self,
        parse: fn(&mut Codec) -> Result<Option<T>, Rejection>,
    ) -> Result<Option<T>, Rejection> {
        loop {
            if let Some(parsed) = parse(&mut self.http)? {
                return Ok(Some(parsed));
            }
            assert!(self.http.buffered() < 1 << 20);
            if self.http.is_closed() || (self.http.is_idle() && self.http.has_input_ended()) {
                return Ok(None);
            } else if self.http.has_input_ended() {
                return Err(Rejection::malformed(
                    "the connection closed in the middle of a request",
                ));
            }
            let read = self.reads.next().copied().unwrap_or_default();
            self.received += read.len();
            self.http.receive(read);
        }
    }
}

/// Compares the requests with those that a proxy finds. Returns where each begins.
fn check_requests(exchanges: &[Exchange], input: &[u8]) -> Vec<usize> {
    let (mut rest, mut starts) = (input, Vec::new());
    for exchange in exchanges {
        wire::blank_lines(&mut rest);
        starts.push(input.len() - rest.len());
        let Ok(served) = &exchange.request else { break };
        let head = Head::take(&mut rest).expect("a proxy can read the head");
        assert_eq!(head.start[0], served.method.as_str().as_bytes());
        assert_eq!(head.body(&mut rest).as_ref(), Some(&served.body));
        assert!(served.body.len() as u64 <= MAX_BODY);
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
    if !exchanges.last().is_some_and(Exchange::closes) {
        wire::blank_lines(&mut rest);
        assert!(matches!(rest, b"" | b"\r"), "a request got no answer");
    }
    starts
}

fn check_responses(run: &Run, drain: usize) {
    for (index, exchange) in run.exchanges.iter().enumerate() {
        let is_last = index + 1 == run.exchanges.len();
        assert_eq!(exchange.closes(), is_last && run.http.is_closed());

        let mut rest = &exchange.response[..];
        let head = Head::take(&mut rest).expect("a response has a head");
        assert_eq!(head.start[..2], [b"HTTP/1.1", exchange.status.to_string().as_bytes()]);
        assert_eq!(head.values("readonly") == ["true"], index >= drain);
        assert_eq!((head.values("date").len(), head.values("b").len()), (1, 0));

        let Ok(Served { method, version, .. }) = &exchange.request else {
            // What was refused may have been a HEAD.
            assert!(rest.is_empty() || (head.body(&mut rest).is_some() && rest.is_empty()));
            continue;
        };
        assert!(*version == http::Version::HTTP_11 || head.values("transfer-encoding").is_empty());
        match exchange.status {
            204 | 304 => assert!(rest.is_empty() && !head.has_framing()),
            _ if method == "HEAD" => assert!(rest.is_empty()),
            205 => assert!(rest.is_empty() && head.values("content-length") == ["0"]),
            _ if !head.has_framing() => assert!(rest == CONTENT && exchange.closes()),
            _ => assert!(head.body(&mut rest).unwrap() == CONTENT && rest.is_empty()),
        }
    }
}

impl Exchange {
    fn closes(&self) -> bool {
        Head::take(&mut &self.response[..])
            .is_some_and(|head| head.values("connection") == ["close"])
    }
}
