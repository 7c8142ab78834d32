//! Whatever a handler returns, the response is framed soundly.

use std::io::{self, Read, Write};
use std::time::SystemTime;

use lameduck::http::{Method, StatusCode};
use lameduck::{Error, Request, Response, Result, Router};

use crate::SMUGGLED;
use support::{App, Client, get};

/// Answers with the status, the kind of body and the header that the query names.
fn as_told(req: &mut Request) -> Result<Response> {
    let response = match req.optional_query::<String>("body")?.as_deref() {
        None => Response::text("body"),
        Some("large") => Response::bytes(vec![b'x'; 100_000]),
        Some("reader") => Response::reader(&b"body"[..]),
        Some("failing") => Response::reader(b"body".chain(Failing)),
        Some(_) => Response::events().1,
    };
    let response = response.with_status(req.optional_query("status")?.unwrap_or(StatusCode::OK));
    match req.optional_query::<String>("name")? {
        Some(name) => response.with_header(name, req.query::<String>("value")?),
        None => Ok(response),
    }
}

struct Failing;

impl Read for Failing {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("the disk is gone"))
    }
}

fn start() -> App {
    start_with(Router::new())
}

fn start_with(routes: Router) -> App {
    App::start(support::config(), routes.get("/", as_told))
}

/// Sends the requests at once, and returns all that comes back until the close.
fn transcript(app: &App, requests: &[&str]) -> String {
    let requests = requests.iter().map(|line| format!("{line}\r\nHost: a\r\n\r\n"));
    let (mut client, mut text) = (Client::connect(app.addr), String::new());
    client.send(String::from_iter(requests)).unwrap().0.read_to_string(&mut text).unwrap();
    text
}

const LAST: &str = "GET / HTTP/1.1\r\nConnection: close";

/// §6.1 and §6.3, and RFC 9110 §8.6, §9.3.2 and §15.3.6
#[test]
fn head_204_205_and_304_have_no_body() {
    let app = start();
    for body in ["", "body=large", "body=reader", "body=events"] {
        let requests = ["HEAD /?", "GET /?status=204&", "GET /?status=304&", "GET /?status=205&"]
            .map(|start| format!("{start}{body} HTTP/1.1"));
        let [head, no_content, not_modified, reset] = requests.each_ref().map(String::as_str);
        let text = transcript(&app, &[head, no_content, not_modified, reset, LAST]);
        let parts: Vec<_> = text.split("\r\n\r\n").collect();
        let starts: Vec<_> = parts.iter().map(|part| &part[..part.len().min(12)]).collect();
        let expected = [200, 204, 304, 205, 200].map(|status| format!("HTTP/1.1 {status}"));
        assert_eq!(starts[..5], expected);
        assert_eq!(parts[5..], ["body"]);
        for bodiless in &parts[1..3] {
            assert!(!bodiless.contains("content-length") && !bodiless.contains("transfer-enc"));
        }
        assert!(parts[3].ends_with("content-length: 0"));
    }
}

/// RFC 9110 §8.6
#[test]
fn head_gives_the_length_that_get_would() {
    let stated =
        |_: &mut Request| Response::new(StatusCode::OK).with_header("content-length", 1234);
    let app = start_with(Router::new().route(Method::HEAD, "/stated", stated));
    let mut client = Client::connect(app.addr);
    for (target, length) in [("/", "4"), ("/?body=large", "100000"), ("/stated", "1234")] {
        client.send(format!("HEAD {target} HTTP/1.1\r\nHost: a\r\n\r\n")).unwrap();
        assert_eq!(client.head().unwrap().header("content-length"), Some(length));
    }
}

/// RFC 9110 §9.3.2
#[test]
fn the_refusal_of_a_head_has_no_body_either() {
    let text = transcript(&start(), &["HEAD / HTTP/1.1\r\nContent-Length: x"]);
    assert!(text.starts_with("HTTP/1.1 400") && text.ends_with("\r\n\r\n"), "{text}");
}

/// §6.1 and §6.2
#[test]
fn a_handler_has_no_say_in_framing() {
    let app = start();
    let mut client = Client::connect(app.addr);
    for (body, framing) in
        [("", "content-length: 4"), ("body=reader", "transfer-encoding: chunked")]
    {
        for header in [
            "Content-Length&value=2",
            "Content-Length&value=200",
            "Transfer-Encoding&value=chunked",
            "Transfer-Encoding&value=gzip",
            "Connection&value=content-length",
        ] {
            let reply = client.get(&format!("/?{body}&name={header}")).unwrap();
            let sent =
                reply.headers.iter().filter(|(name, _)| name != "date" && name != "content-type");
            let sent: Vec<_> = sent.map(|(name, value)| format!("{name}: {value}")).collect();
            assert_eq!((sent, reply.text()), (vec![framing.into()], "body"));
        }
    }
}

/// §2.2, §5.2 and §11.1
#[test]
fn a_handler_can_not_inject_a_header() {
    let app = start();
    for header in [
        "x&value=a%0D%0Aevil:1",
        "x&value=a%0Aevil:1",
        "x&value=%0D",
        "x&value=%00",
        "evil:1%0D%0Ax&value=a",
    ] {
        let text = transcript(&app, &[&format!("GET /?name={header} HTTP/1.0")]);
        assert!(text.starts_with("HTTP/1.1 500") && !text.contains("evil"), "{text}");
    }
}

/// §9.6
#[test]
fn nothing_is_served_after_a_response_that_closes() {
    let text = transcript(&start(), &["GET /?name=connection&value=Close HTTP/1.1", LAST]);
    assert_eq!(
        (text.matches("HTTP/1.1").count(), text.matches("Connection: close").count()),
        (1, 1)
    );
}

/// RFC 9110 §15.2
#[test]
fn an_interim_status_is_never_the_answer() {
    let app =
        start_with(Router::new().get("/error", |_| Err(Error::new(StatusCode::CONTINUE, ""))));
    for target in ["/?status=100", "/?status=101", "/?status=199", "/error"] {
        assert_eq!(get(app.addr, target).status, 500);
    }
}

/// §4
#[test]
fn a_status_with_no_reason_keeps_its_space() {
    assert!(transcript(&start(), &["GET /?status=299 HTTP/1.0"]).starts_with("HTTP/1.1 299 \r\n"));
}

/// §6.1
#[test]
fn http_1_0_gets_no_chunks() {
    let text = transcript(&start(), &["GET /?body=reader HTTP/1.0\r\nConnection: keep-alive"]);
    assert!(text.ends_with("Connection: close\r\n\r\nbody") && !text.contains("chunked"), "{text}");
}

/// §8
#[test]
fn a_body_that_fails_never_looks_whole() {
    let app = start();
    for version in ["1.1", "1.0"] {
        let mut client = Client::connect(app.addr);
        let request = format!("GET /?body=failing HTTP/{version}\r\nHost: a\r\n\r\n{SMUGGLED}");
        let error = client.send(request).unwrap().reply().unwrap_err().kind();
        assert!(matches!(error, io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset));
    }
}

#[test]
fn a_file_that_changes_its_size_can_not_break_the_framing() {
    let app = start_with(Router::new().get("/file", |req| {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(b"body")?;
        let response = Response::file(file.reopen()?);
        file.as_file().set_len(req.query("size")?)?;
        response
    }));
    let grown = transcript(&app, &["GET /file?size=9 HTTP/1.1", LAST]);
    assert!(grown.contains("content-length: 4\r\n\r\nbodyHTTP/1.1 200"), "{grown}");
    let shrunk = transcript(&app, &["GET /file?size=2 HTTP/1.1", LAST]);
    assert!(shrunk.ends_with("content-length: 4\r\n\r\nbo"), "{shrunk}");
}

/// RFC 9110 §5.6.7 and §6.6.1
#[test]
fn every_response_has_one_date() {
    let app = start();
    for target in ["/", "/?status=304", "/missing", "/livez", "bad target"] {
        let reply = get(app.addr, target);
        let date = httpdate::parse_http_date(reply.header("date").unwrap()).unwrap();
        assert_eq!(reply.header("date").unwrap(), httpdate::fmt_http_date(date));
        assert!(SystemTime::now().duration_since(date).unwrap() < support::PATIENCE);
    }
    let own = transcript(&app, &["GET /?name=date&value=then HTTP/1.0"]);
    assert_eq!((own.matches("date: ").count(), own.matches("date: then").count()), (1, 1));
}

/// RFC 9110 §15.5.6
#[test]
fn a_405_says_what_is_allowed() {
    let app = start();
    for (path, allowed) in [("/", "GET, HEAD"), ("/livez", "GET, HEAD, OPTIONS")] {
        let reply = Client::connect(app.addr).post(path, "").unwrap();
        assert_eq!((reply.status, reply.header("allow")), (405, Some(allowed)));
    }
}
