//! A server with a route for each thing that a handler can do. Tests and benchmarks run it.

use std::io::{self, Read};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use lameduck::http::StatusCode;
use lameduck::{
    Config, Error, EventSender, Lifecycle, Report, Request, Response, Result, Router, Server,
};

/// Sizes up to this one are served from memory that all responses share.
static SHARED: [u8; 1 << 20] = [b'x'; 1 << 20];

const MOST_BYTES: usize = 1 << 30;

type Subscribers = Mutex<Vec<EventSender>>;

fn main() -> Result<Report> {
    let logger = lameduck::Logger::from_env()?;
    log::set_max_level(logger.max_level());
    log::set_boxed_logger(Box::new(logger))?;
    let config = Config::from_env()?;
    let life = Lifecycle::new(&config);
    life.drain_on_signals()?;
    let server = Server::bind(&config, &life)?;
    let app = routes();
    #[cfg(feature = "web")]
    let app = app.nest("/", web_routes()?);
    #[cfg(feature = "websocket")]
    let app = app.get("/ws", websocket);
    server.serve(app)?;
    Ok(life.wait())
}

fn routes() -> Router {
    Router::new()
        .get("/", |_| Ok(Response::text("Hello, World!")))
        .post("/", echo)
        .post("/echo", echo)
        .get("/sleep", sleep)
        .get("/limited", sleep)
        .with(|route| route.concurrency_limit(4))
        .get("/spin", spin)
        .get("/compute", compute)
        .get("/bytes", bytes)
        .get("/download", download)
        .get("/stream", stream)
        .get("/events", events)
        .post("/events", publish)
        .get("/header", header)
        .get("/agent", agent)
        .get("/panic", |_| panic!("as asked"))
        .state(Subscribers::default())
}

#[cfg(feature = "web")]
fn web_routes() -> io::Result<Router> {
    use lameduck::web::{Folder, compress};

    #[derive(serde::Deserialize)]
    struct Form {
        name: String,
    }

    let mut compressed = Router::new().wrap(compress).get("/rows", |req| {
        let count: u64 = req.query("n")?;
        let rows = Response::writer(move |out| {
            Ok((1..=count).try_for_each(|row| writeln!(out, "row {row}"))?)
        });
        rows.with_header("content-type", "text/plain; charset=utf-8")
    });
    if let Some(root) = std::env::var_os("TESTBED_STATIC").filter(|root| !root.is_empty()) {
        compressed = compressed.nest("/static", Folder::new(root)?.into_router());
    }
    let form = |req: &mut Request| Ok(Response::text(req.form_as::<Form>()?.name));
    Ok(Router::new().post("/form", form).nest("/", compressed))
}

fn echo(req: &mut Request) -> Result<Response> {
    Ok(Response::bytes(req.bytes()?.to_vec()))
}

#[cfg(feature = "websocket")]
fn websocket(req: &mut Request) -> Result<Response> {
    use lameduck::websocket::{Event, Upgrade};

    let (_sender, response) = Upgrade::new(req).accept(|sender, event| match event {
        Event::Text(text) => Ok(sender.send(text)?),
        Event::Binary(data) => Ok(sender.send_binary(data)?),
        _ => Ok(()),
    })?;
    Ok(response)
}

fn sleep(req: &mut Request) -> Result<Response> {
    thread::sleep(Duration::from_millis(req.query("ms")?));
    Ok(Response::text("slept"))
}

fn spin(req: &mut Request) -> Result<Response> {
    let (start, time) = (Instant::now(), Duration::from_micros(req.query("us")?));
    while start.elapsed() < time {
        std::hint::spin_loop();
    }
    Ok(Response::text("spun"))
}

/// Unlike `spin`, it does not count the time that its thread is off the CPU, so it costs the same
/// however many threads share a core.
fn compute(req: &mut Request) -> Result<Response> {
    const LONGEST_STEP: Duration = Duration::from_micros(20);
    let (mut left, mut last) = (Duration::from_micros(req.query("us")?), Instant::now());
    while !left.is_zero() {
        let now = Instant::now();
        left = left.saturating_sub((now - last).min(LONGEST_STEP));
        last = now;
    }
    Ok(Response::text("computed"))
}

fn download(req: &mut Request) -> Result<Response> {
    Ok(Response::reader(io::repeat(b'x').take(req.query("n")?)))
}

fn bytes(req: &mut Request) -> Result<Response> {
    let n: usize = req.query("n")?;
    match SHARED.get(..n) {
        Some(bytes) => Ok(Response::bytes(bytes)),
        None if n <= MOST_BYTES => Ok(Response::bytes(vec![b'x'; n])),
        None => Err(Error::new(StatusCode::BAD_REQUEST, "`n` is over 1 GiB")),
    }
}

fn stream(req: &mut Request) -> Result<Response> {
    let pause = Duration::from_millis(req.optional_query("ms")?.unwrap_or(0));
    Ok(Response::reader(Chunks { sent: 0, count: req.query("chunks")?, pause }))
}

struct Chunks {
    sent: u64,
    count: u64,
    pause: Duration,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.sent == self.count {
            return Ok(0);
        } else if self.sent > 0 {
            thread::sleep(self.pause);
        }
        self.sent += 1;
        format!("chunk {}\n", self.sent).as_bytes().read(buffer)
    }
}

/// One thread ticks for all subscribers, and only while there are any.
fn events(req: &mut Request) -> Result<Response> {
    let (sender, response) = Response::events();
    sender.send("tick")?;
    let shared = req.state::<Subscribers>()?;
    let mut subscribers = shared.lock().unwrap();
    if subscribers.is_empty() {
        let shared = Arc::clone(&shared);
        thread::Builder::new().spawn(move || tick(&shared))?;
    }
    subscribers.push(sender);
    Ok(response)
}

/// Sends the body to every subscriber, and answers with the number that took it.
fn publish(req: &mut Request) -> Result<Response> {
    let (event, subscribers) = (req.text()?, req.state::<Subscribers>()?);
    let subscribers = subscribers.lock().unwrap();
    let reached = subscribers.iter().filter(|subscriber| subscriber.send(event).is_ok()).count();
    Ok(Response::text(reached.to_string()))
}

fn tick(subscribers: &Subscribers) {
    loop {
        thread::sleep(Duration::from_millis(100));
        let mut subscribers = subscribers.lock().unwrap();
        subscribers.retain(|subscriber| subscriber.send("tick").is_ok());
        if subscribers.is_empty() {
            return;
        }
    }
}

fn agent(req: &mut Request) -> Result<Response> {
    Ok(Response::text(req.header("user-agent").unwrap_or_default().to_owned()))
}

fn header(req: &mut Request) -> Result<Response> {
    let response = Response::text("see X-Value").with_header("x-value", req.query::<String>("v")?);
    response.map_err(|_| Error::new(StatusCode::BAD_REQUEST, "`v` holds a control character"))
}
