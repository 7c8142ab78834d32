//! Why a request was not served: a message for the client, a cause for the log, or both.

use std::any::Any;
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
    /// The status and the message for the client. An error that `?` has converted has none.
    public: Option<(StatusCode, String)>,
    field: Option<String>,
    headers: HeaderMap,
    /// It is logged, and never sent.
    cause: Option<Cause>,
}

type Cause = Box<dyn StdError + Send + Sync>;

impl Error {
    /// An error that is answered with `status` and `message`: as plain text, or in the
    /// [app's format](crate::Router::format_errors). A 5xx is logged too.
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let public = Some((status, message.into()));
        Self(Box::new(Details { public, field: None, headers: HeaderMap::new(), cause: None }))
    }

    /// Sets a cause that is logged and never sent. It can be anything that `?` converts.
    ///
    /// ```
    /// # use lameduck::{Error, http::StatusCode};
    /// let prices = std::fs::read("prices.csv").map_err(|why| {
    ///     Error::new(StatusCode::SERVICE_UNAVAILABLE, "there are no prices yet").with_cause(why)
    /// });
    /// ```
    #[must_use]
    pub fn with_cause(mut self, cause: impl Into<Error>) -> Self {
        let mut cause = cause.into();
        let converted = cause.0.cause.take_if(|_| cause.0.public.is_none());
        self.0.cause = Some(converted.unwrap_or_else(|| cause.to_string().into()));
        self
    }

    /// Keeps the error that a catcher has replaced with this one, for the log.
    pub(super) fn because_of(self, caught: Self) -> Self {
        match &self.0.cause {
            Some(own) => {
                let both = format!("{own}: {caught}");
                self.with_cause(both)
            }
            None => self.with_cause(caught),
        }
    }

    /// Names the parameter or field at fault, for the [app's format](crate::Router::format_errors).
    /// The errors of `Request::query`, `Request::json` and their like have one already.
    #[must_use]
    pub fn with_field(mut self, name: impl Into<String>) -> Self {
        self.0.field = Some(name.into());
        self
    }

    pub(super) fn field(&self) -> Option<&str> {
        self.0.field.as_deref()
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

    /// Whether the log should have it: it is the server's fault, or has a cause that nobody else sees.
    pub(crate) fn is_worth_logging(&self) -> bool {
        self.status().is_server_error() || self.0.cause.is_some()
    }

    pub(crate) fn for_client(&self) -> (StatusCode, &str) {
        self.0.for_client()
    }

    /// The error that `?` converted and its causes, outermost first. An error whose response has
    /// been chosen gives none.
    pub(crate) fn causes(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        self.0.cause().filter(|_| self.0.public.is_none()).into_iter().flat_map(chain)
    }
}

impl Details {
    fn for_client(&self) -> (StatusCode, &str) {
        match &self.public {
            Some((status, message)) => (*status, message),
            None => (StatusCode::INTERNAL_SERVER_ERROR, "internal server error"),
        }
    }

    fn cause(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self.cause.as_deref()?)
    }
}

// `Error` is not a std error itself, or this would overlap with `From<T> for T`.
impl<E: Into<Box<dyn StdError + Send + Sync>> + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        let error = into_cause(error);
        if let Some(rejection) = chain(&*error).find_map(|it| it.downcast_ref::<Rejection>()) {
            return Self::new(rejection.status, rejection.cause);
        }
        let Some(Carrier(carried)) = chain(&*error).find_map(|it| it.downcast_ref()) else {
            let (headers, cause) = (HeaderMap::new(), Some(error));
            return Self(Box::new(Details { public: None, field: None, headers, cause }));
        };
        Self(Box::new(Details {
            public: carried.public.clone(),
            field: carried.field.clone(),
            headers: carried.headers.clone(),
            cause: carried.cause.is_some().then_some(error),
        }))
    }
}

/// anyhow's own conversion boxes a private wrapper, which would hide the error's type from `catch`.
fn into_cause<E: Into<Cause> + 'static>(error: E) -> Cause {
    let mut slot = Some(error);
    match (&mut slot as &mut dyn Any).downcast_mut().and_then(Option::<anyhow::Error>::take) {
        Some(error) => error.reallocate_into_boxed_dyn_error_without_backtrace(),
        None => slot.expect("only an error of anyhow's is taken").into(),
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
        let message = self.0.public.iter().map(|(_, message)| message as &dyn fmt::Display);
        let causes = iter::successors(self.0.cause(), |&error| error.source());
        for (index, part) in message.chain(causes.map(|it| it as &dyn fmt::Display)).enumerate() {
            write!(f, "{}{part}", if index == 0 { "" } else { ": " })?;
        }
        Ok(())
    }
}

/// `main` and `unwrap` print errors with `Debug`, so that shows the sentence too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.public {
            Some((status, _)) => write!(f, "{status}: {self}"),
            None => write!(f, "{self}"),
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
