//! A request, as a handler sees it.

use std::any::type_name;
use std::fmt;
use std::io::{self, Cursor, Read};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, RETRY_AFTER};
use http::{Extensions, HeaderMap, HeaderValue, Method, Uri, Version};

use super::body::drop_catching_panic;
use super::coding;
use super::error::{Error, Result};
use super::forwarded;
use super::head::Head;
use super::peer::{Peer, Reservation, RouteInfo};
use super::rejection::Rejection;
use super::request_id::{self, REQUEST_ID};

/// A request. It owns its data, and its body has arrived whole unless its route is an
/// [upload](crate::Router::upload).
pub struct Request {
    head: Head,
    /// Most handlers look at single headers, so the map is built on first use.
    headers: OnceLock<Box<HeaderMap>>,
    body: Content,
    /// The body without its content coding, once that has been asked for.
    decoded: OnceLock<Box<Decoded>>,
    extensions: Extensions,
    route_index: Option<usize>,
    peer: Option<Arc<dyn Peer>>,
    /// The id of a request that came with none. It is made on first use.
    own_id: OnceLock<Box<str>>,
    /// Whether the log has a line for its 5xx, so that each middleware does not add another.
    pub(super) has_logged_failure: bool,
}

struct Decoded {
    body: Box<[u8]>,
    _reservation: Option<Box<dyn Reservation>>,
}

enum Content {
    Empty,
    /// The body has arrived whole.
    Gathered(Cursor<Bytes>),
    /// The body of an upload route, which is read as it arrives.
    Streamed(Box<dyn Read + Send + Sync>),
}

impl Request {
    pub(crate) fn new(head: Head, peer: Option<Arc<dyn Peer>>) -> Self {
        Self {
            head,
            headers: OnceLock::new(),
            body: Content::Empty,
            decoded: OnceLock::new(),
            extensions: Extensions::new(),
            route_index: None,
            peer,
            own_id: OnceLock::new(),
            has_logged_failure: false,
        }
    }

    /// A copy with no body and no extensions, for a refusal that is made while the handler runs.
    pub(crate) fn copy_head(&self) -> Self {
        Self {
            route_index: self.route_index,
            own_id: Box::<str>::from(self.id()).into(),
            ..Self::new(self.head.clone(), self.peer.clone())
        }
    }

    /// Drops the body, and whatever may run the user's code as it is dropped. It keeps the head, and
    /// the charge for a decoded body, which stands in for the response until that has been charged.
    #[inline]
    pub(crate) fn strip(&mut self) {
        self.body = Content::Empty;
        if let Some(decoded) = self.decoded.get_mut() {
            decoded.body = Box::default();
        }
        if self.headers.get().is_some() || !self.extensions.is_empty() {
            let users_values = (self.headers.take(), std::mem::take(&mut self.extensions));
            drop_catching_panic("an extension of a request", users_values);
        }
    }

    /// Gives up the charge for a decoded body.
    pub(crate) fn end_reservation(&mut self) {
        self.decoded.take();
    }

    /// Makes a stripped request like a new one but for its head, which a parser is to overwrite.
    #[inline]
    pub(crate) fn clear(&mut self) {
        debug_assert!(self.headers.get().is_none() && self.extensions.is_empty());
        // Every field is named, so that a new one can't carry over to another client's request.
        let Self {
            head: _,
            headers: _,
            body: _,
            extensions: _,
            decoded,
            route_index,
            peer,
            own_id,
            has_logged_failure,
        } = self;
        decoded.take();
        own_id.take();
        (*route_index, *peer, *has_logged_failure) = (None, None, false);
    }

    pub(crate) fn head(&self) -> &Head {
        &self.head
    }

    pub(crate) fn head_mut(&mut self) -> &mut Head {
        &mut self.head
    }

    pub(crate) fn set_peer(&mut self, peer: Arc<dyn Peer>) {
        self.peer = Some(peer);
    }

    /// Keeps the id that middleware may have put in the headers, for when those are stripped.
    pub(crate) fn keep_id(&mut self) {
        if self.headers.get().is_some() {
            self.own_id = Box::<str>::from(self.id()).into();
        }
    }

    pub(crate) fn peer(&self) -> Option<&dyn Peer> {
        self.peer.as_deref()
    }

    /// The method.
    #[must_use]
    pub fn method(&self) -> &Method {
        &self.head.method
    }

    /// The target. What a URI may not hold, such as UTF-8, has been percent-encoded, and the
    /// path is that of [`path`](Self::path).
    #[must_use]
    pub fn uri(&self) -> &Uri {
        self.head.target.uri()
    }

    /// The path of the target, not decoded, in the one spelling that routing uses too: `%7E` has
    /// become `~`, and `%c3` has become `%C3` (RFC 3986 §6.2.2).
    #[must_use]
    #[inline]
    pub fn path(&self) -> &str {
        self.head.target.path()
    }

    /// The query, still encoded.
    #[inline]
    pub(crate) fn query_text(&self) -> Option<&str> {
        self.head.target.query()
    }

    /// HTTP/1.0, HTTP/1.1 or, with the feature `http2`, HTTP/2.
    #[must_use]
    pub fn version(&self) -> Version {
        self.head.version
    }

    /// All the headers.
    #[must_use]
    pub fn headers(&self) -> &HeaderMap {
        self.headers.get_or_init(|| Box::new(self.head.headers()))
    }

    /// The headers, for middleware to change before the handler sees them.
    pub fn headers_mut(&mut self) -> &mut HeaderMap {
        let _built = self.headers();
        self.headers.get_mut().expect("the map has been built")
    }

    /// The first value of a header, if there is one and it is UTF-8.
    #[must_use]
    pub fn header(&self, name: impl AsRef<str>) -> Option<&str> {
        str::from_utf8(self.header_bytes(name.as_ref())?).ok()
    }

    /// The id by which logs, traces and error responses name this request. It is the caller's
    /// `X-Request-Id`, if that has up to 128 letters, digits and `-_.:=+/@`, and otherwise random.
    #[must_use]
    pub fn id(&self) -> &str {
        let given = self.header(REQUEST_ID).filter(|id| request_id::is_acceptable(id));
        given.unwrap_or_else(|| self.own_id.get_or_init(request_id::generate))
    }

    /// Once there is a map, middleware may have changed it.
    fn header_bytes(&self, name: &str) -> Option<&[u8]> {
        match self.headers.get() {
            Some(headers) => headers.get(name).map(HeaderValue::as_bytes),
            None => self.head.header(name),
        }
    }

    /// The body as it was sent, from where the last read stopped. A body that was cut short, is too
    /// large or has stalled gives an error, which `?` turns into the fitting 4xx.
    pub fn body(&mut self) -> impl Read + '_ {
        &mut self.body
    }

    /// The whole body as it was sent. It can be asked for again, so middleware may look at it.
    ///
    /// # Errors
    ///
    /// A 500 on an upload route, whose body can only be read through [`body`](Self::body).
    pub fn bytes(&self) -> Result<&[u8]> {
        match &self.body {
            Content::Empty => Ok(&[]),
            Content::Gathered(body) => Ok(body.get_ref()),
            Content::Streamed(_) => Err("an upload is not gathered; read `req.body()`".into()),
        }
    }

    /// The whole body, without its `Content-Encoding`.
    pub(super) fn decoded_bytes(&self) -> Result<&[u8]> {
        let body = self.bytes()?;
        let is_plain = body.is_empty() || self.header_bytes(CONTENT_ENCODING.as_str()).is_none();
        let Some(coding) = (!is_plain).then(|| coding::content_coding(self.headers())).flatten()
        else {
            return Ok(body);
        };
        if let Some(decoded) = self.decoded.get() {
            return Ok(&decoded.body);
        }
        let mut reservation = self.peer.as_ref().and_then(|peer| peer.reservation());
        let mut reserve = |bytes| match &mut reservation {
            Some(reservation) => reservation.resize(bytes).map_err(|refusal| {
                Error::new(refusal.status, refusal.cause).with_header(RETRY_AFTER, "1")
            }),
            None => Ok(()),
        };
        let body =
            crate::DECODE_BODY(&coding, body, self.body_limit(), &mut reserve)?.into_boxed_slice();
        reserve(body.len())?;
        Ok(&self.decoded.get_or_init(|| Box::new(Decoded { body, _reservation: reservation })).body)
    }

    /// How much of this request's body may be held in memory.
    pub(crate) fn body_limit(&self) -> u64 {
        let own = self.route_info().and_then(|route| route.body_limit);
        own.or_else(|| Some(self.peer.as_ref()?.body_limit())).unwrap_or(0)
    }

    /// The pattern of the route that matched, such as `/orders/{id}`. Unlike the path, it is fit
    /// to be a label. The fallback of a nested router has `/prefix/{*fallback}`.
    #[must_use]
    pub fn route(&self) -> Option<&str> {
        self.route_info()?.pattern.as_deref()
    }

    /// The value of this type that was given to [`Router::state`](crate::Router::state).
    ///
    /// # Errors
    ///
    /// A 500 if there is none. The log names the type.
    pub fn state<T: Send + Sync + 'static>(&self) -> Result<Arc<T>> {
        let mut innermost_first =
            self.route_info().into_iter().flat_map(|it| it.states.iter().rev());
        (innermost_first.find_map(|states| states.get()))
            .ok_or_else(|| format!("`Router::state` was given no {}", type_name::<T>()).into())
    }

    /// Values that middleware has attached to this request.
    #[must_use]
    pub fn extensions(&self) -> &Extensions {
        &self.extensions
    }

    /// Where middleware attaches values for the handler, such as who the user is.
    pub fn extensions_mut(&mut self) -> &mut Extensions {
        &mut self.extensions
    }

    /// The other end of the connection. Behind a proxy, that is the proxy. A Unix socket has none.
    #[must_use]
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.peer.as_ref()?.addr()
    }

    /// The address of the client, looking through the proxies in `LAMEDUCK_TRUSTED_PROXIES`.
    ///
    /// If the peer is not one of them, this is the peer's address, whatever the headers say. If it
    /// is, this is the last address in `X-Forwarded-For` that is not a trusted proxy's.
    /// [`Config::client_ip_header`](crate::Config::client_ip_header) can choose another header, and
    /// no header but that one counts. It is `None` if that entry is no address. It is `None` too for
    /// the peer of a Unix socket, unless that is trusted and names a client.
    #[must_use]
    pub fn client_ip(&self) -> Option<IpAddr> {
        let peer = self.peer.as_deref()?;
        let nearest = peer.addr().map(|addr| addr.ip());
        if !peer.is_trusted_proxy(nearest) {
            return nearest;
        }
        forwarded::client_ip(self.headers(), nearest, peer)
    }

    /// The address at which the client reached this server.
    #[must_use]
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.peer.as_ref()?.local_addr()
    }

    /// The scheme of the connection. The one in a target is only what the client claims.
    pub(crate) fn scheme(&self) -> &'static str {
        if self.peer.as_ref().is_some_and(|peer| peer.is_tls()) { "https" } else { "http" }
    }

    /// Whether the client has closed or reset the connection, so that a long handler can give up.
    ///
    /// TCP shows no difference between a client that has gone and one that has closed only its
    /// sending half. The response is sent in either case.
    #[must_use]
    pub fn client_left(&self) -> bool {
        self.peer.as_ref().is_some_and(|peer| peer.left())
    }

    /// The time at which this request is given up: the end of its route's
    /// [timeout](crate::Router::timeout), or the deadline of a drain that has begun.
    #[must_use]
    pub fn deadline(&self) -> Option<Instant> {
        self.peer.as_ref()?.deadline()
    }

    /// Gives the request a body that has arrived whole.
    #[inline]
    pub(crate) fn set_body(&mut self, body: Bytes) {
        if !body.is_empty() {
            self.body = Content::Gathered(Cursor::new(body));
        }
    }

    /// Gives the request a body that is still arriving. A read that fails because of the client
    /// must return an `io::Error` that wraps a `Rejection`.
    pub(crate) fn set_upload(&mut self, upload: Box<dyn Read + Send + Sync>) {
        self.body = Content::Streamed(upload);
    }

    pub(crate) fn set_route(&mut self, index: usize) {
        self.route_index = Some(index);
    }

    /// The index of the route, once the request has been routed.
    pub(crate) fn route_index(&self) -> Option<usize> {
        self.route_index
    }

    pub(super) fn route_info(&self) -> Option<&RouteInfo> {
        Some(self.peer.as_ref()?.route(self.route_index?))
    }
}

impl Read for Content {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Empty => Ok(0),
            Self::Gathered(body) => body.read(buffer),
            Self::Streamed(upload) => upload.read(buffer).map_err(keep_status),
        }
    }
}

/// Wraps a client's fault so that it keeps its status on the way through anyhow too.
fn keep_status(error: io::Error) -> io::Error {
    match error.get_ref() {
        Some(cause) if cause.is::<Rejection>() => {
            io::Error::new(error.kind(), Error::from(error).into_std())
        }
        _ => error,
    }
}

/// Leaves out the query and the headers, where credentials travel.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Request").field("method", self.method()).field("path", &self.path()))
            .finish_non_exhaustive()
    }
}
