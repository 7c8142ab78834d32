//! Calls an app's routes with no socket.

use std::fmt;
use std::io::{self, Cursor};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use http::Method;
use http::header::CONTENT_TYPE;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::jar::Jar;
use crate::app::{Body, Peer, Request, Response, RouteInfo, Router, Table};
use crate::config::Config;
use crate::http1::TOO_LARGE;
use crate::sync::lock;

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
pub struct Client {
    peer: TestPeer,
    /// Never held while a handler runs.
    jar: Option<Mutex<Jar>>,
}

impl Client {
    /// Checks the routes as [`Server::serve`](crate::Server::serve) does with the default probes.
    ///
    /// # Errors
    ///
    /// A route that is malformed, conflicts with another or shadows a probe.
    pub fn new(app: Router) -> io::Result<Self> {
        let config = Config::default();
        let reserved: Vec<_> = config.probes.iter().map(|(path, _)| path.as_str()).collect();
        let table = Arc::new(Table::new(app, &reserved)?);
        Ok(Self { peer: TestPeer { table, addr: None }, jar: None })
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
        self.peer.addr = Some(addr.into());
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

    /// Sends any request. An upload route gets the body as a stream. A route's own limit on the
    /// body applies, and no other limit does. The answer holds a streamed body whole, and of an
    /// event stream what had been sent when the handler returned.
    ///
    /// # Panics
    ///
    /// If the body of the response fails.
    pub fn send(&self, request: http::Request<impl Into<Vec<u8>>>) -> http::Response<Vec<u8>> {
        let mut request = Request::detached(request.map(Into::into), Arc::new(self.peer.clone()));
        let path = request.path().to_owned();
        if let Some(jar) = &self.jar {
            lock(jar).add_to(&path, request.headers_mut());
        }
        let mut response = self.call(&mut request);
        if request.method() == Method::HEAD {
            response.body = Body::EMPTY;
        }
        if let Some(jar) = &self.jar {
            lock(jar).store(&path, response.headers());
        }
        response.try_into().expect("the body of the response is read")
    }

    fn call(&self, request: &mut Request) -> Response {
        let table = &self.peer.table;
        let endpoint = table.find(request);
        let limits = table.limits(endpoint);
        let body = request.bytes().unwrap_or_default();
        if limits.upload.or(limits.body).is_some_and(|limit| body.len() as u64 > limit) {
            let mut response = TOO_LARGE.response();
            table.run_refusal_hooks(request, &mut response);
            return response;
        }
        if limits.upload.is_some() {
            request.set_upload(Box::new(Cursor::new(body.to_vec())));
        }
        table.run(endpoint, request)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

#[derive(Clone)]
struct TestPeer {
    table: Arc<Table>,
    addr: Option<SocketAddr>,
}

impl Peer for TestPeer {
    fn addr(&self) -> Option<SocketAddr> {
        self.addr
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
        self.table.route(index)
    }
}
