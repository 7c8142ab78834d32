use std::io::{self, Read, Seek, SeekFrom, Write};
use std::net::Shutdown;
use std::sync::mpsc::{self, Receiver};

use lameduck::http::{Method, StatusCode};
use lameduck::{Config, Error, EventSender, Platform, Request, Response, Result, Router};

use crate::{says, send, serve};
use support::{App, Client, PATIENCE, config, eventually, get};

const LIMIT: usize = 1 << 20;

fn count(req: &mut Request) -> Result<Response> {
    Ok(Response::text(io::copy(&mut req.body(), &mut io::sink())?.to_string()))
}

fn uploads() -> App {
    let routes = Router::new()
        .upload(Method::PUT, "/", LIMIT as u64, count)
        .upload(Method::PUT, "/no", LIMIT as u64, |_| Err(Error::new(StatusCode::FORBIDDEN, "no")))
        .put("/gathered", count);
    App::start(config().max_body(1000), routes)
}

fn begin_put(app: &App, path: &str, fields: &str) -> Client {
    let mut client = Client::connect(app.addr);
    client.send(format!("PUT {path} HTTP/1.1\r\nHost: test\r\n{fields}\r\n\r\n")).unwrap();
    client
}

/// An app with an event stream at `/events`, and the sender of each stream that is opened.
fn feeds(config: Config) -> (App, Receiver<EventSender>) {
    let (opened, senders) = mpsc::channel();
    let routes = Router::new().get("/", says("hello")).get("/events", move |_| {
        let (sender, response) = Response::events();
        opened.send(sender)?;
        Ok(response)
    });
    (App::start(config, routes), senders)
}

fn subscribe(app: &App) -> Client {
    let mut client = Client::connect(app.addr);
    let head = client.send_get("/events").unwrap().head().unwrap();
    assert_eq!(head.header("content-type"), Some("text/event-stream"));
    client
}

/// Skips the comments that keep a quiet stream open.
fn next_event(client: &mut Client) -> Option<String> {
    let chunks = std::iter::from_fn(|| client.chunk().unwrap());
    chunks.map(|chunk| String::from_utf8(chunk).unwrap()).find(|chunk| !chunk.starts_with(':'))
}

#[test]
fn an_upload_has_its_own_limit_in_place_of_the_servers() {
    let app = uploads();
    assert_eq!(send(app.addr, "PUT /", &[], vec![0; LIMIT]).text(), LIMIT.to_string());
    assert_eq!(send(app.addr, "PUT /", &[], vec![0; LIMIT + 1]).status, 413);
    assert_eq!(send(app.addr, "PUT /gathered", &[], [0; 1001]).status, 413);
}

#[test]
fn a_chunked_upload_gets_413_when_it_passes_the_limit() {
    let app = uploads();
    let full = format!("{LIMIT:x}\r\n{}\r\n", "x".repeat(LIMIT));
    let mut client = begin_put(&app, "/", "Transfer-Encoding: chunked");
    assert_eq!(client.send(full.clone() + "0\r\n\r\n").unwrap().reply().unwrap().status, 200);
    let mut client = begin_put(&app, "/", "Transfer-Encoding: chunked");
    assert_eq!(client.send(full + "1\r\nx\r\n0\r\n\r\n").unwrap().reply().unwrap().status, 413);
}

#[test]
fn an_upload_reaches_its_handler_before_it_is_whole() {
    let (read, firsts) = mpsc::channel();
    let app = serve(Router::new().upload(Method::PUT, "/", 10, move |req| {
        let mut first = [0; 5];
        req.body().read_exact(&mut first)?;
        read.send(first)?;
        count(req)
    }));
    let mut client = begin_put(&app, "/", "Content-Length: 8");
    client.send("first").unwrap();
    assert_eq!(firsts.recv_timeout(PATIENCE), Ok(*b"first"));
    assert_eq!(client.send("end").unwrap().reply().unwrap().text(), "3");
    assert_eq!(client.get("/livez").unwrap().status, 200);
}

#[test]
fn an_upload_that_is_cut_is_an_error_and_never_a_short_body() {
    let app = uploads();
    for (fields, part) in
        [("Content-Length: 9", "part"), ("Transfer-Encoding: chunked", "1\r\nx\r\n")]
    {
        let mut client = begin_put(&app, "/", fields);
        client.send(part).unwrap().stream().shutdown(Shutdown::Write).unwrap();
        assert_eq!(client.reply().unwrap().status, 400);
    }
}

#[test]
fn an_upload_is_invited_only_if_its_handler_reads() {
    let app = uploads();
    let fields = "Content-Length: 4\r\nExpect: 100-continue";
    assert_eq!(begin_put(&app, "/no", fields).reply().unwrap().status, 403);
    let mut client = begin_put(&app, "/", fields);
    assert_eq!(client.reply().unwrap().status, 100);
    assert_eq!(client.send("body").unwrap().reply().unwrap().text(), "4");
}

#[test]
fn a_file_is_sent_from_its_position_with_its_length() {
    let app = serve(Router::new().get("/", |_| {
        let mut file = tempfile::tempfile()?;
        file.write_all("0123456789".repeat(20_000).as_bytes())?;
        file.seek(SeekFrom::Start(10))?;
        Response::file(file)
    }));
    let reply = get(app.addr, "/");
    assert_eq!(reply.header("content-length"), Some("199990"));
    assert!(reply.text() == "0123456789".repeat(19_999));
}

#[test]
fn a_reader_is_sent_as_it_is_read() {
    let (opened, writers) = mpsc::channel();
    let app = serve(Router::new().get("/", move |_| {
        let (reader, writer) = io::pipe()?;
        opened.send(writer)?;
        Ok(Response::reader(reader))
    }));
    let mut client = Client::connect(app.addr);
    assert_eq!(client.send_get("/").unwrap().head().unwrap().status, 200);
    let mut writer = writers.recv_timeout(PATIENCE).unwrap();
    for part in [b"one", b"two"] {
        writer.write_all(part).unwrap();
        assert_eq!(client.chunk().unwrap().unwrap(), part);
    }
    drop(writer);
    assert_eq!(client.chunk().unwrap(), None);
}

#[test]
fn a_reader_that_fails_gives_a_response_that_is_plainly_cut() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("on purpose"))
        }
    }
    let app = serve(Router::new().get("/", |_| Ok(Response::reader(b"part".chain(Broken)))));
    let error = Client::connect(app.addr).get("/").unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
}

#[test]
fn a_download_that_nobody_reads_holds_no_worker() {
    let routes =
        Router::new().get("/", says("hello")).get("/all", |_| Ok(Response::reader(io::repeat(0))));
    let app = App::start(config().workers(1), routes);
    let mut idler = Client::connect(app.addr);
    assert_eq!(idler.send_get("/all").unwrap().head().unwrap().status, 200);
    for _ in 0..200 {
        assert_eq!(get(app.addr, "/").text(), "hello");
    }
}

#[test]
fn an_event_stream_ends_with_its_last_sender() {
    let (app, senders) = feeds(config());
    let mut client = subscribe(&app);
    senders.recv().unwrap().send_with_id("7", "news", "a\nb").unwrap();
    assert_eq!(next_event(&mut client).unwrap(), "id: 7\nevent: news\ndata: a\ndata: b\n\n");
    assert_eq!(next_event(&mut client), None);
    client.assert_closed();
}

#[test]
fn a_sender_learns_that_its_client_has_left_without_sending() {
    let (app, senders) = feeds(config());
    drop(subscribe(&app));
    let sender = senders.recv().unwrap();
    eventually("the stream closes", || !sender.is_open());
    assert_eq!(sender.send("anyone?").unwrap_err().kind(), io::ErrorKind::BrokenPipe);
}

#[test]
fn a_thousand_event_streams_hold_no_worker_and_a_drain_ends_them_all() {
    support::alone(|| {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        // Both ends of each connection are in this process.
        let limit = Rlimit { current: Some(4096), ..getrlimit(Resource::Nofile) };
        setrlimit(Resource::Nofile, limit).unwrap();

        // A drain spreads the endings over the grace period, and that of this platform is short.
        let (app, senders) = feeds(config().workers(1).platform(Platform::Fly));
        let mut streams: Vec<_> =
            (0..1000).map(|_| (subscribe(&app), senders.recv().unwrap())).collect();
        assert_eq!(get(app.addr, "/").text(), "hello");
        for (number, (_, sender)) in streams.iter().enumerate() {
            sender.send(&number.to_string()).unwrap();
        }
        app.life.drain();
        for (number, (client, _)) in streams.iter_mut().enumerate() {
            assert_eq!(next_event(client).unwrap(), format!("data: {number}\n\n"));
            assert_eq!(next_event(client), None);
        }
        assert!(app.life.wait().is_clean());
    });
}
