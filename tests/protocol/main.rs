//! HTTP/1.1 on the wire. A bare section number is one of RFC 9112.

mod bodies;
mod connections;
mod framing;
mod heads;
mod responses;

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use lameduck::http::Method;
use lameduck::{Config, Request, Response, Result, Router};
use support::{App, Client, Reply};

/// A request that must never be served when it follows a bad one.
const SMUGGLED: &str = "GET /smuggled HTTP/1.1\r\nHost: a\r\n\r\n";

const CHUNKED: &str = "POST /echo HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";

/// A server that tells what it has understood.
struct Mirror {
    app: App,
    calls: Arc<AtomicUsize>,
}

impl Mirror {
    fn start() -> Self {
        Self::with(support::config())
    }

    fn with(config: Config) -> Self {
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        let routes = Router::new()
            .post("/echo", echo)
            .upload(Method::POST, "/upload", 1000, echo)
            .upload(Method::POST, "/ignore", 1000, |_| Ok(Response::text("ignored")))
            .route(Method::POST, "/field/{name}", field)
            .get("/field/{name}", field)
            .fallback(|req| Ok(Response::text(format!("{} {}", req.method(), req.uri()))))
            .wrap(move |req, next| {
                counter.fetch_add(1, SeqCst);
                Ok(next.run(req))
            });
        Self { app: App::start(config, routes), calls }
    }

    fn send(&self, bytes: impl AsRef<[u8]>) -> Client {
        let mut client = Client::connect(self.app.addr);
        client.send(bytes).unwrap();
        client
    }

    fn calls(&self) -> usize {
        self.calls.load(SeqCst)
    }

    /// Asserts a 200 with `body`, and that the next request is found in its place.
    #[track_caller]
    fn serves(&self, request: impl AsRef<[u8]>, body: &str) {
        let mut client = self.send(&request);
        let reply = client.reply().unwrap();
        assert_eq!((reply.status, reply.text()), (200, body), "{}", shown(request.as_ref()));
        assert_eq!(client.get("/next").unwrap().text(), "GET /next");
    }

    /// Asserts one refusal and a close, and that no handler runs for it or for what follows it.
    #[track_caller]
    fn refuses(&self, request: impl AsRef<[u8]>, status: u16) -> Reply {
        let (request, calls) = (request.as_ref(), self.calls());
        let mut client = self.send([request, SMUGGLED.as_bytes()].concat());
        let reply = client.reply().unwrap();
        assert_eq!((reply.status, reply.closes()), (status, true), "{}", shown(request));
        client.assert_closed();
        assert_eq!(self.calls(), calls, "{}", shown(request));
        reply
    }
}

fn echo(req: &mut Request) -> Result<Response> {
    let mut body = Vec::new();
    req.body().read_to_end(&mut body)?;
    Ok(Response::bytes(body))
}

fn field(req: &mut Request) -> Result<Response> {
    let values = req.headers().get_all(req.param::<String>("name")?);
    let values: Vec<_> = values.iter().map(|it| String::from_utf8_lossy(it.as_bytes())).collect();
    Ok(Response::text(values.join("|")))
}

fn shown(request: &[u8]) -> String {
    request[..request.len().min(200)].escape_ascii().to_string()
}
