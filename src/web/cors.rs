//! Cross-origin resource sharing, as the Fetch standard defines it.

use std::io;
use std::sync::Arc;

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

use super::lists;
use crate::app::{AllowedOrigins, Origin};
use crate::config::invalid;
use crate::{Error, Next, Request, Response, Result, Router};

/// For how many seconds a browser may reuse the answer to a preflight.
const PREFLIGHT_MAX_AGE: u32 = 600;

/// The origins whose pages may call an app, with any method and any headers.
///
/// ```
/// use lameduck::{Router, web::Cors};
///
/// let app = Router::new().cors(Cors::new(["https://app.example.com"])?);
/// # std::io::Result::Ok(())
/// ```
///
/// It decides what a browser lets a page read. It is no access control: a plain form of any site
/// still reaches the handlers.
#[derive(Clone, Debug)]
pub struct Cors {
    origins: AllowedOrigins,
    credentials: bool,
    exposed: Vec<HeaderName>,
}

impl Cors {
    /// Allows calls without cookies from these origins, such as `https://app.example.com`, or from
    /// all with `*`.
    ///
    /// # Errors
    ///
    /// An origin that is not a scheme and a host, with or without a port.
    pub fn new(origins: impl IntoIterator<Item: AsRef<str>>) -> io::Result<Self> {
        let origins =
            AllowedOrigins::parse(origins).map_err(|error| invalid(format!("the CORS {error}")))?;
        Ok(Self { origins, credentials: false, exposed: Vec::new() })
    }

    /// Like [`new`](Self::new), and the calls may carry the user's cookies.
    ///
    /// # Errors
    ///
    /// As for `new`, and `*`, which would let every site act as the user.
    pub fn with_credentials(origins: impl IntoIterator<Item: AsRef<str>>) -> io::Result<Self> {
        let cors = Self::new(origins)?;
        if cors.origins.allows_all() {
            return Err(invalid("CORS with credentials needs a list of origins, not `*`".into()));
        }
        Ok(Self { credentials: true, ..cors })
    }

    /// Lets pages read this header of a response. They can always read `Content-Type` and a few
    /// others, but not `Location` or `Retry-After`, for example.
    #[must_use]
    pub fn expose(mut self, header: HeaderName) -> Self {
        self.exposed.push(header);
        self
    }

    /// The value of `Access-Control-Allow-Origin` for this request, if it is to have one.
    fn allowed_origin(&self, request: &Request) -> Option<HeaderValue> {
        if self.origins.allows_all() {
            return Some(HeaderValue::from_static("*"));
        }
        // A browser compares the answer with what it has sent, so that spelling goes back.
        let sent = request.headers().get(ORIGIN)?;
        let origin = Origin::from_header(sent.to_str().ok()?);
        self.origins.allows(origin.as_ref()).then(|| sent.clone())
    }

    fn add_headers(&self, request: &Request, headers: &mut HeaderMap) {
        if !self.origins.allows_all() {
            lists::add_vary(headers, "origin");
        }
        let Some(origin) = self.allowed_origin(request) else { return };
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        if self.credentials {
            headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        }
        for name in &self.exposed {
            headers.append(ACCESS_CONTROL_EXPOSE_HEADERS, name.clone().into());
        }
    }

    fn respond(&self, request: &mut Request, next: Next<'_>) -> Result<Response> {
        let is_preflight = request.method() == Method::OPTIONS
            && request.headers().contains_key(ORIGIN)
            && request.headers().contains_key(ACCESS_CONTROL_REQUEST_METHOD);
        let mut response = if is_preflight { self.preflight(request)? } else { next.run(request) };
        self.add_headers(request, response.headers_mut());
        Ok(response)
    }

    fn preflight(&self, request: &Request) -> Result<Response> {
        if self.allowed_origin(request).is_none() {
            return Err(Error::new(StatusCode::FORBIDDEN, "this origin is not allowed by CORS"));
        }
        let mut response = Response::new(StatusCode::NO_CONTENT);
        let headers = response.headers_mut();
        for (asked, allowed) in [
            (ACCESS_CONTROL_REQUEST_METHOD, ACCESS_CONTROL_ALLOW_METHODS),
            (ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_ALLOW_HEADERS),
        ] {
            for value in request.headers().get_all(asked) {
                headers.append(&allowed, value.clone());
            }
        }
        headers.insert(ACCESS_CONTROL_MAX_AGE, PREFLIGHT_MAX_AGE.into());
        Ok(response)
    }
}

impl Router {
    /// Answers preflights, and adds CORS headers to this router's responses and to the server's
    /// refusals of its requests. Needs the feature `web`.
    ///
    /// It is middleware, so add it before any that asks for credentials: a preflight has none.
    pub fn cors(self, cors: Cors) -> Self {
        let cors = Arc::new(cors);
        let for_refusals = Arc::clone(&cors);
        self.wrap(move |request, next| cors.respond(request, next))
            .on_refusal(move |request, headers| for_refusals.add_headers(request, headers))
    }
}
