//! Why a request was not served: one message for the client, or another for the log.

use std::error::Error as StdError;
use std::{fmt, io};

use http::StatusCode;

use super::rejection::Rejection;

/// What handlers and hooks return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The error of a handler or a hook.
///
/// [`Error::new`] speaks to the client. Anything that `?` converts (a std error, a string, anyhow)
/// goes to the log, and the client gets a bare 500.
///
/// ```
/// use lameduck::{Error, Request, Response, Result, http::StatusCode};
///
/// fn motd(req: &mut Request) -> Result<Response> {
///     if req.header("authorization").is_none() {
///         return Err(Error::new(StatusCode::UNAUTHORIZED, "sign in first"));
///     }
///     Ok(Response::text(std::fs::read_to_string("/etc/motd")?))
/// }
/// ```
pub struct Error(Audience);

enum Audience {
    Client(StatusCode, String),
    Log(Box<dyn StdError + Send + Sync>),
}

impl Error {
    /// An error that is answered with `status`, and `message` as plain text.
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self(Audience::Client(status, message.into()))
    }

    pub(crate) fn bad_request(message: String) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn is_for_log(&self) -> bool {
        matches!(self.0, Audience::Log(_))
    }

    pub(super) fn for_client(&self) -> (StatusCode, &str) {
        match &self.0 {
            Audience::Client(status, message) => (*status, message),
            Audience::Log(_) => (StatusCode::INTERNAL_SERVER_ERROR, "internal server error"),
        }
    }
}

// `Error` is not a std error itself, or this would overlap with `From<T> for T`.
impl<E: Into<Box<dyn StdError + Send + Sync>>> From<E> for Error {
    fn from(error: E) -> Self {
        let error = error.into();
        // A failed read of an upload is the client's doing, however it was wrapped on the way.
        let rejection = causes(&*error)
            .find_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref());
        match rejection {
            Some(&Rejection { status, cause }) => Self::new(status, cause),
            None => Self(Audience::Log(error)),
        }
    }
}

fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Audience::Client(_, message) => f.write_str(message),
            Audience::Log(error) => {
                write!(f, "{error}")?;
                causes(&**error).skip(1).try_for_each(|cause| write!(f, ": {cause}"))
            }
        }
    }
}

/// `main` and `unwrap` print errors with `Debug`, so that shows the sentence too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Audience::Client(status, message) => write!(f, "{status}: {message}"),
            Audience::Log(_) => write!(f, "{self}"),
        }
    }
}
