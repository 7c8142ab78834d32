//! Calls an app with no socket.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{fmt, io};

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::call::Call;
use super::jar::Jar;
use crate::app::{Router, normalize_path};
use crate::config::{Config, Limits};
use crate::lifecycle::Lifecycle;
use crate::server::{Features, RunningServer};
use crate::sync::lock;

/// The limit on descriptors that the server assumes. It has none open.
const DESCRIPTORS: usize = 1 << 16;

/// Calls an app through the server's own HTTP/1 code, over a connection in memory. So limits, timeouts
/// and refusals are what a real client would meet.
///
/// A handler runs on the current thread, unless its route has a timeout or is an upload. Each call has
/// workers of its own, so calls from several threads don't wait for each other or for a
/// `concurrency_limit`.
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
pub struct Client {
    /// It has no threads and no listener. Each call serves its site on an event loop of its own.
    server: Arc<RunningServer>,
    peer: Option<SocketAddr>,
    headers: HeaderMap,
    /// Never held while a handler runs.
    jar: Option<Mutex<Jar>>,
}

impl Client {
    /// Serves `app` with the default settings.
    ///
    /// # Errors
    ///
    /// A route that is malformed, conflicts with another or shadows a probe.
    pub fn new(app: Router) -> io::Result<Self> {
        Self::with_config(app, &Config::default())
    }

    /// Serves `app` with the limits, the probes and the trusted proxies of `config`. It opens no
    /// address, and has no TLS and no registry.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new), or settings that contradict each other.
    pub fn with_config(app: Router, config: &Config) -> io::Result<Self> {
        config.check()?;
        let now = Instant::now();
        let life = Lifecycle::new_at(config, Vec::new(), now);
        let limits = Limits { loops: 1, ..config.limits(DESCRIPTORS, None) };
        let server =
            RunningServer::new(Vec::new(), Features::default(), config, limits, 1, &life, now);
        let server = Arc::new(server?);
        server.set_routes(server.check_routes(app)?)?;
        life.attach(&server.shutdown, Arc::downgrade(&server) as _);
        life.warmed_up(&server.shutdown);
        life.ready_at(now);
        Ok(Self { server, peer: None, headers: HeaderMap::new(), jar: None })
    }

    /// Sends this header with every request that has none of that name.
    ///
    /// # Panics
    ///
    /// If the name or the value is not valid.
    #[must_use]
    pub fn header(
        mut self,
        name: impl TryInto<HeaderName>,
        value: impl TryInto<HeaderValue>,
    ) -> Self {
        let (Ok(name), Ok(value)) = (name.try_into(), value.try_into()) else {
            panic!("the name or the value of the header is not valid");
        };
        self.headers.insert(name, value);
        self
    }

    /// Keeps the cookies that responses set and sends them back, as a browser does.
    #[must_use]
    pub fn keep_cookies(mut self) -> Self {
        self.jar.get_or_insert_default();
        self
    }

    /// Sets the address that handlers see in `peer_addr` and `client_ip`.
    #[must_use]
    pub fn peer(mut self, addr: impl Into<SocketAddr>) -> Self {
        self.peer = Some(addr.into());
        self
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

    /// Posts a URL-encoded form.
    ///
    /// # Panics
    ///
    /// As [`post`](Self::post) does.
    pub fn post_form(&self, target: &str, fields: &[(&str, &str)]) -> http::Response<Vec<u8>> {
        let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let pairs =
            fields.iter().map(|(name, value)| format!("{}={}", encode(name), encode(value)));
        let form = Vec::from_iter(pairs).join("&");
        self.post_typed(target, "application/x-www-form-urlencoded", form.into())
    }

    pub(crate) fn post_typed(
        &self,
        target: &str,
        media_type: &str,
        body: Vec<u8>,
    ) -> http::Response<Vec<u8>> {
        let request = http::Request::post(target).header(CONTENT_TYPE, media_type);
        self.send(request.body(body).expect("a valid target"))
    }

    /// Sends any request, whose extensions reach the app too. It gets `Host: localhost` and a
    /// `Content-Length` unless it has its own. The answer holds a streamed body whole, so it waits for
    /// the end of a finite event stream. Of a subscription it holds what had been sent when the handler
    /// returned.
    ///
    /// # Panics
    ///
    /// If the body of the response fails.
    pub fn send(&self, request: http::Request<impl Into<Vec<u8>>>) -> http::Response<Vec<u8>> {
        let mut request = request.map(Into::into);
        let path = normalize_path(request.uri().path()).into_owned();
        for (name, value) in &self.headers {
            request.headers_mut().entry(name).or_insert_with(|| value.clone());
        }
        if let Some(jar) = &self.jar {
            lock(jar).add_to(&path, request.headers_mut());
        }
        let response = Call::make(&self.server.app.site, self.peer, request);
        let response = response.expect("the body of the response failed, so the server cut it");
        if let Some(jar) = &self.jar {
            lock(jar).store(&path, response.headers());
        }
        response
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
