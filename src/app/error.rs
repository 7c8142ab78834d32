//! Why a request was not served: either a message for the client, or a cause for the log.

use std::error::Error as StdError;
use std::{fmt, io, iter};

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::rejection::Rejection;

/// What handlers and hooks return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The error of a handler or a hook.
///
/// The message of [`Error::new`] is sent to the client. Anything that `?` converts (a std error, a
/// string, anyhow) goes to the log, and the client gets a bare 500, unless
/// [`Router::catch`](crate::Router::catch) gives its type another response.
///
/// ```
/// use lameduck::{Error, Request, Response, Result, http::StatusCode};
///
/// fn motd(req: &mut Request) -> Result<Response> {
///     if req.header("authorization").is_none() {
///         let error = Error::new(StatusCode::UNAUTHORIZED, "sign in first");
///         return Err(error.with_header("www-authenticate", "Bearer"));
///     }
///     Ok(Response::text(std::fs::read_to_string("/etc/motd")?))
/// }
/// ```
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: Kind,
    headers: HeaderMap,
}

#[derive(Debug)]
enum Kind {
    /// The status and the message are sent to the client.
    Client(StatusCode, String),
    /// The cause is logged, and never sent.
    Internal(Box<dyn StdError + Send + Sync>),
}

impl Error {
    /// An error that is answered with `status`, and `message` as plain text.
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self::of(Kind::Client(status, message.into()))
    }

    fn of(kind: Kind) -> Self {
        Self(Box::new(Details { kind, headers: HeaderMap::new() }))
    }

    pub(crate) fn bad_request(message: String) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// The status that was given to [`new`](Self::new), or that of a client's fault in reading a
    /// body, or else 500. [`Router::catch`](crate::Router::catch) may still replace such a 500.
    #[must_use]
    pub fn status(&self) -> StatusCode {
        self.0.for_client().0
    }

    /// Adds a header to its response, such as `WWW-Authenticate` or `Retry-After`. If the name or
    /// the value is not valid, the error becomes a 500 that says so in the log.
    #[must_use]
    pub fn with_header(
        mut self,
        name: impl TryInto<HeaderName>,
        value: impl TryInto<HeaderValue>,
    ) -> Self {
        let (Ok(name), Ok(value)) = (name.try_into(), value.try_into()) else {
            return format!("a header of this error is not valid: {self}").into();
        };
        self.0.headers.append(name, value);
        self
    }

    pub(super) fn headers(&self) -> &HeaderMap {
        &self.0.headers
    }

    /// Wraps it in a std error, so that it can pass through anyhow, `Box<dyn Error>`, `io::Error`
    /// or an enum of your own. When `?` converts that back, the status, message and headers return.
    ///
    /// ```
    /// use lameduck::{Error, http::StatusCode};
    ///
    /// let passing = std::io::Error::other(Error::new(StatusCode::GONE, "sold").into_std());
    /// assert_eq!(Error::from(passing).status(), StatusCode::GONE);
    /// ```
    #[must_use]
    pub fn into_std(self) -> WrappedError {
        WrappedError(Carrier(self.0))
    }

    pub(crate) fn is_internal(&self) -> bool {
        matches!(self.0.kind, Kind::Internal(_))
    }

    pub(crate) fn for_client(&self) -> (StatusCode, &str) {
        self.0.for_client()
    }

    /// The error that `?` converted and its causes, outermost first.
    pub(crate) fn causes(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        self.0.cause().into_iter().flat_map(chain)
    }
}

impl Details {
    fn for_client(&self) -> (StatusCode, &str) {
        match &self.kind {
            Kind::Client(status, message) => (*status, message),
            Kind::Internal(_) => (StatusCode::INTERNAL_SERVER_ERROR, "internal server error"),
        }
    }

    fn cause(&self) -> Option<&(dyn StdError + 'static)> {
        match &self.kind {
            Kind::Client(..) => None,
            Kind::Internal(cause) => Some(&**cause),
        }
    }
}

// `Error` is not a std error itself, or this would overlap with `From<T> for T`.
impl<E: Into<Box<dyn StdError + Send + Sync>>> From<E> for Error {
    fn from(error: E) -> Self {
        let error = error.into();
        if let Some(rejection) = chain(&*error).find_map(|it| it.downcast_ref::<Rejection>()) {
            return Self::new(rejection.status, rejection.cause);
        }
        let carried = chain(&*error).find_map(|it| it.downcast_ref::<Carrier>()).map(|it| &*it.0);
        let headers = carried.map(|details| details.headers.clone()).unwrap_or_default();
        let kind = match carried.map(|details| &details.kind) {
            Some(Kind::Client(status, message)) => Kind::Client(*status, message.clone()),
            _ => Kind::Internal(error),
        };
        Self(Box::new(Details { kind, headers }))
    }
}

/// An error and its sources. `io::Error::source` skips the error that it wraps, so this adds it.
fn chain<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    iter::successors(Some(error), |&error| {
        match error.downcast_ref().and_then(io::Error::get_ref) {
            Some(wrapped) => Some(wrapped),
            None => error.source(),
        }
    })
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(cause) = self.0.cause() else { return f.write_str(self.0.for_client().1) };
        write!(f, "{cause}")?;
        iter::successors(cause.source(), |&error| error.source())
            .try_for_each(|source| write!(f, ": {source}"))
    }
}

/// `main` and `unwrap` print errors with `Debug`, so that shows the sentence too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.kind {
            Kind::Client(status, message) => write!(f, "{status}: {message}"),
            Kind::Internal(_) => write!(f, "{self}"),
        }
    }
}

/// An [`Error`] in the form of a std error. See [`Error::into_std`].
#[derive(Debug)]
pub struct WrappedError(Carrier);

/// The source of a [`WrappedError`], by which it is recognised. Wrappers such as anyhow's and
/// `#[error(transparent)]` hide the type of the error that they hold, but not that of its source.
#[derive(Debug)]
struct Carrier(Box<Details>);

impl From<Error> for WrappedError {
    fn from(error: Error) -> Self {
        error.into_std()
    }
}

impl fmt::Display for WrappedError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.0.for_client().1)
    }
}

impl StdError for WrappedError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&self.0)
    }
}

impl fmt::Display for Carrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "status {}", self.0.for_client().0.as_u16())
    }
}

impl StdError for Carrier {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.cause()
    }
}
