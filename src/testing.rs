//! Tests for handlers and for the order of a drain, with no socket and no sleep.

use std::io::{self, Cursor, Read};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;
use std::{fmt, mem};

use http::Method;

use crate::config::Config;
use crate::lifecycle::{Cause, Driver, Lifecycle, Report, Step};
use crate::message::{Body, Peer, Request, RouteInfo};
use crate::proto::TOO_LARGE;
use crate::router::{Router, Table};

/// Calls the routes of an app on the current thread, through its middleware.
///
/// ```
/// use lameduck::{Response, Router, testing::Client};
///
/// let app = Router::new().post("/shout", |req| Ok(Response::text(req.text()?.to_uppercase())));
/// let client = Client::new(app)?;
/// assert_eq!(client.post("/shout", "hi").body(), b"HI");
/// assert_eq!(client.get("/shout").status(), 405);
/// # std::io::Result::Ok(())
/// ```
pub struct Client(Arc<Table>);

impl Client {
    /// Checks the routes as [`Server::serve`](crate::Server::serve) does with the default probes.
    ///
    /// # Errors
    ///
    /// A route that is malformed, conflicts with another or shadows a probe.
    pub fn new(app: Router) -> io::Result<Self> {
        let config = Config::default();
        let reserved: Vec<_> = config.probes.iter().map(|(path, _)| path.as_str()).collect();
        Table::new(app, &reserved).map(Arc::new).map(Self)
    }

    /// Sends a GET.
    ///
    /// # Panics
    ///
    /// If `target` is no valid URI, and as [`send`](Self::send) does.
    #[must_use]
    pub fn get(&self, target: &str) -> http::Response<Vec<u8>> {
        self.send(http::Request::get(target).body([]).expect("a valid target"))
    }

    /// Sends a POST with no content type.
    ///
    /// # Panics
    ///
    /// If `target` is no valid URI, and as [`send`](Self::send) does.
    pub fn post(&self, target: &str, body: impl Into<Vec<u8>>) -> http::Response<Vec<u8>> {
        self.send(http::Request::post(target).body(body).expect("a valid target"))
    }

    /// Sends any request. An upload route gets the body as a stream, under its limit; no other limit
    /// applies. The answer holds a reader's body whole, and of an event stream what had been sent
    /// when the handler returned.
    ///
    /// # Panics
    ///
    /// If the reader of the response fails.
    pub fn send(&self, request: http::Request<impl Into<Vec<u8>>>) -> http::Response<Vec<u8>> {
        let mut request =
            Request::detached(request.map(Into::into), Arc::new(TestPeer(self.0.clone())));
        let endpoint = self.0.find(&mut request);
        let body = request.bytes().unwrap_or_default();
        let mut response = match self.0.limits(endpoint).upload {
            None => self.0.run(endpoint, &mut request),
            Some(limit) if body.len() as u64 > limit => TOO_LARGE.response(),
            Some(_) => {
                request.set_upload(Box::new(Cursor::new(body.to_vec())));
                self.0.run(endpoint, &mut request)
            }
        };

        let mut answer = http::Response::new(Vec::new());
        *answer.status_mut() = response.status();
        *answer.headers_mut() = mem::take(response.headers_mut());
        match response.body {
            _ if request.method() == Method::HEAD => {}
            Body::Whole(body) => *answer.body_mut() = body.into_owned(),
            Body::Reader(mut reader, _) => {
                reader.read_to_end(answer.body_mut()).expect("the body of the response is read");
            }
            Body::Shared(body) => *answer.body_mut() = body.into(),
            Body::File(mut file) => {
                _ = file.read_to_end(answer.body_mut()).expect("the file is read")
            }
            Body::Writer(writer) => writer.run(answer.body_mut()).expect("the body is written"),
            Body::Events(feed) => {
                *answer.body_mut() = feed.take(Waker::noop().clone()).unwrap_or_default()
            }
        }
        answer
    }
}

struct TestPeer(Arc<Table>);

impl Peer for TestPeer {
    fn addr(&self) -> Option<SocketAddr> {
        None
    }

    fn local_addr(&self) -> Option<SocketAddr> {
        None
    }

    fn left(&self) -> bool {
        false
    }

    fn deadline(&self) -> Option<Instant> {
        None
    }

    fn is_trusted_proxy(&self, _: Option<IpAddr>) -> bool {
        false
    }

    fn body_limit(&self) -> u64 {
        u64::MAX
    }

    fn route(&self, index: usize) -> &RouteInfo {
        self.0.route(index)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

/// A drain that skips the waits for routing, and stops before its clean-up until it is told to go on.
///
/// ```
/// use lameduck::{Config, Lifecycle, testing::Drain};
///
/// let life = Lifecycle::new(&Config::default());
/// let (closed, is_closed) = std::sync::mpsc::channel();
/// life.on_stop("database", move |_| Ok(closed.send(())?));
/// let job = life.claim("job");
///
/// let drain = Drain::start(&life);
/// assert!(life.claim("job").is_none());
/// assert_eq!(drain.holds(), ["job"]);
/// assert!(is_closed.try_recv().is_err());
///
/// drop(job);
/// assert!(drain.finish().is_clean());
/// assert!(is_closed.try_recv().is_ok());
/// ```
#[derive(Debug)]
#[must_use = "the drain goes no further until `finish` or `cut`"]
pub struct Drain {
    life: Lifecycle,
    driver: Driver,
}

impl Drain {
    /// Runs steps 1 to 4: when it returns, the `on_drain` hooks have run and claims are refused.
    ///
    /// # Panics
    ///
    /// If a drain has already begun.
    pub fn start(life: &Lifecycle) -> Self {
        let mut driver = life.begin_test_drain().expect("no drain has begun yet");
        driver.run_to(Step::Finish);
        Self { life: life.clone(), driver }
    }

    /// The names of the holds that step 5 waits for.
    #[must_use]
    pub fn holds(&self) -> Vec<String> {
        self.life.holds_with_start().into_iter().map(|(name, _)| name).collect()
    }

    /// Waits for the holds as a real drain does, and then runs the `on_stop` hooks.
    pub fn finish(mut self) -> Report {
        self.driver.run_to(Step::Done);
        self.life.wait()
    }

    /// Acts as if the grace had run out: abandons the holds, and runs the `on_stop` hooks.
    pub fn cut(self) -> Report {
        self.life.drain_because(Cause::Failure);
        self.finish()
    }
}
