//! Cookies, plain and signed.

use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fmt, io};

use cookie::CookieJar;
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderName, HeaderValue};

use crate::config::invalid;
use crate::{Request, Response, Result};

/// Browsers drop a cookie whose name and value together are longer than this.
const MAX_LENGTH: usize = 4096;

/// How long a signed cookie with no `max_age` is accepted.
const DEFAULT_LIFETIME: cookie::time::Duration = cookie::time::Duration::WEEK;

/// A cookie to be set with [`Response::with_cookie`].
///
/// By default it is `HttpOnly`, `Secure` and `SameSite=Lax`, has the path `/`, and lasts until the
/// browser closes. The value may be any text: it is percent-encoded on the way. A site that is
/// served over plain HTTP needs [`secure(false)`](Self::secure), or browsers drop the cookie.
///
/// ```
/// use lameduck::web::{Cookie, CookieKey};
/// use lameduck::{Response, Router};
///
/// let key = CookieKey::new("at least 32 random bytes, from a secret store")?;
/// let app = Router::new()
///     .post("/sign-in", |req| {
///         let cookie = Cookie::new("user", "ada").signed(&*req.state()?);
///         Response::redirect("/").with_cookie(cookie)
///     })
///     .get("/", |req| {
///         let user = req.signed_cookie("user", &*req.state()?);
///         Ok(Response::text(user.unwrap_or("nobody".into())))
///     })
///     .state(key);
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Cookie {
    /// Its `Secure` is unset unless the app has chosen. See [`Self::is_secure`].
    inner: cookie::Cookie<'static>,
    key: Option<CookieKey>,
    /// The `cookie` crate would leave out a path or a domain that it can't write, with no error.
    has_invalid_scope: bool,
}

/// With which requests from other sites a browser sends a cookie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SameSite {
    /// With none.
    Strict,
    /// Only when the user follows a link. Another site's forms and scripts can't post with it.
    Lax,
    /// With all. Browsers accept this only for a `Secure` cookie.
    None,
}

/// The secret that signs cookies. Every replica needs the same one.
#[derive(Clone)]
pub struct CookieKey(cookie::Key);

impl CookieKey {
    /// Derives a key from a random secret, such as the output of `openssl rand -hex 32`.
    ///
    /// # Errors
    ///
    /// The secret is shorter than 32 bytes.
    pub fn new(secret: impl AsRef<[u8]>) -> io::Result<Self> {
        match secret.as_ref() {
            secret if secret.len() >= 32 => Ok(Self(cookie::Key::derive_from(secret))),
            _ => Err(invalid(
                "the secret for cookies is under 32 bytes; make one with `openssl rand -hex 32`"
                    .into(),
            )),
        }
    }
}

impl Cookie {
    /// A cookie with the safe defaults.
    pub fn new(name: &str, value: impl Into<String>) -> Self {
        let builder = cookie::Cookie::build((name.to_owned(), value.into()));
        let inner = builder.path("/").http_only(true).build();
        Self { inner, key: None, has_invalid_scope: false }.same_site(SameSite::Lax)
    }

    /// Removes the cookie of this name. Give it the path, the domain and the `SameSite` that the
    /// cookie has.
    ///
    /// It works over HTTPS and plain HTTP alike, because it is `Secure` only where browsers demand
    /// that: with `SameSite=None` and the prefixes `__Secure-` and `__Host-`.
    pub fn removal(name: &str) -> Self {
        Self::new(name, "").max_age(Duration::ZERO)
    }

    /// Signs the name, the value and the time of expiry, for [`Request::signed_cookie`]. The
    /// client can still read the value.
    ///
    /// With no [`max_age`](Self::max_age) it expires after 7 days, even if the browser stays open.
    pub fn signed(mut self, key: &CookieKey) -> Self {
        self.key = Some(key.clone());
        self
    }

    /// Keeps it for this long. Once that has passed, a signed cookie is refused even if the client
    /// still sends it.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.inner.set_max_age(age.try_into().unwrap_or(cookie::time::Duration::MAX));
        self
    }

    /// Sends it only with requests under this path, which begins with a slash.
    pub fn path(mut self, path: &str) -> Self {
        self.has_invalid_scope |= !is_attribute_value(path) || !path.starts_with('/');
        self.inner.set_path(path.to_owned());
        self
    }

    /// Sends it to this domain and all below it, in place of only the host that set it.
    pub fn domain(mut self, domain: &str) -> Self {
        self.has_invalid_scope |= !is_attribute_value(domain) || domain.contains([':', '/']);
        self.inner.set_domain(domain.to_owned());
        self
    }

    /// Sets `SameSite`.
    pub fn same_site(mut self, same_site: SameSite) -> Self {
        self.inner.set_same_site(match same_site {
            SameSite::Strict => cookie::SameSite::Strict,
            SameSite::Lax => cookie::SameSite::Lax,
            SameSite::None => cookie::SameSite::None,
        });
        self
    }

    /// With `false`, it also works over plain HTTP.
    pub fn secure(mut self, secure: bool) -> Self {
        self.inner.set_secure(secure);
        self
    }

    /// With `false`, the page's scripts can read it.
    pub fn http_only(mut self, http_only: bool) -> Self {
        self.inner.set_http_only(http_only);
        self
    }

    /// A browser ignores a `Secure` line that comes over plain HTTP. So a removal, which has
    /// nothing to protect, is `Secure` only if it must be.
    fn is_secure(&self) -> bool {
        let is_removal = self.inner.max_age().is_some_and(|age| age.whole_seconds() == 0);
        self.inner.secure().unwrap_or(!is_removal || self.need_for_secure().is_some())
    }

    /// The rule by which browsers accept this cookie only if it is `Secure`.
    fn need_for_secure(&self) -> Option<&'static str> {
        let name = self.inner.name().to_ascii_lowercase();
        if self.inner.same_site() == Some(cookie::SameSite::None) {
            Some("with SameSite=None it must be Secure")
        } else if name.starts_with("__secure-") || name.starts_with("__host-") {
            Some("with this prefix it must be Secure")
        } else {
            None
        }
    }

    /// The combinations of attributes that browsers refuse without a word.
    fn broken_rule(&self) -> Option<&'static str> {
        let (cookie, name) = (&self.inner, self.inner.name().to_ascii_lowercase());
        let is_for_whole_host = cookie.domain().is_none() && cookie.path() == Some("/");
        if !self.is_secure() {
            self.need_for_secure()
        } else if name.starts_with("__host-") && !is_for_whole_host {
            Some("with this prefix it must have the path / and no domain")
        } else {
            None
        }
    }

    fn into_header(mut self) -> Result<HeaderValue> {
        self.inner.set_secure(self.is_secure());
        let name = self.inner.name().to_owned();
        // A name is a token, as a header's is, and must need no percent-encoding.
        if HeaderName::try_from(&name).is_err() || name.contains(['#', '%', '^', '`', '|']) {
            return Err(format!("{name:?} is not a valid name for a cookie").into());
        }
        if self.has_invalid_scope {
            return Err(format!(
                "the path or domain of the cookie {name} is not valid; write them like /shop and \
                 example.com"
            )
            .into());
        }
        if let Some(rule) = self.broken_rule() {
            return Err(format!("browsers would drop the cookie {name}: {rule}").into());
        }
        let cookie = match &self.key {
            Some(key) => sign(self.inner, key),
            None => self.inner,
        };
        if cookie.encoded().stripped().to_string().len() > MAX_LENGTH {
            return Err(
                format!("the cookie {name} is over 4 KiB, so browsers would drop it").into()
            );
        }
        Ok(cookie.encoded().to_string().try_into()?)
    }
}

fn is_attribute_value(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b';')
}

/// The `cookie` crate signs only the value. So the value becomes `NAME:EXPIRY:VALUE`, or else a
/// client could move it to a cookie of another name, or keep it for ever.
fn sign(mut cookie: cookie::Cookie<'static>, key: &CookieKey) -> cookie::Cookie<'static> {
    let name = cookie.name().to_owned();
    let lifetime = cookie.max_age().unwrap_or(DEFAULT_LIFETIME);
    let expiry = unix_time().saturating_add_signed(lifetime.whole_seconds());
    cookie.set_value(format!("{name}:{expiry}:{}", cookie.value()));
    let mut jar = CookieJar::new();
    jar.signed_mut(&key.0).add(cookie);
    jar.get(&name).expect("it was just added").clone()
}

fn verify(cookie: cookie::Cookie<'_>, key: &CookieKey) -> Option<String> {
    let cookie = CookieJar::new().signed(&key.0).verify(cookie.into_owned())?;
    let (name, rest) = cookie.value().split_once(':')?;
    let (expiry, value) = rest.split_once(':')?;
    let is_current = expiry.parse().is_ok_and(|end: u64| unix_time() < end);
    (name == cookie.name() && is_current).then(|| value.to_owned())
}

fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

impl Request {
    /// The value of a cookie, decoded. The client can have put anything there. Needs the feature
    /// `web`.
    #[must_use]
    pub fn cookie(&self, name: &str) -> Option<String> {
        Some(self.cookies_named(name).next()?.value().to_owned())
    }

    /// The value of a [signed](Cookie::signed) cookie, unless it is missing, changed or expired.
    /// Needs the feature `web`.
    #[must_use]
    pub fn signed_cookie(&self, name: &str, key: &CookieKey) -> Option<String> {
        self.cookies_named(name).find_map(|cookie| verify(cookie, key))
    }

    /// Other apps on the same domain set cookies too, so one that is malformed is skipped.
    fn cookies_named(&self, name: &str) -> impl Iterator<Item = cookie::Cookie<'_>> {
        let lines = self.headers().get_all(COOKIE).into_iter();
        let pairs = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
        // The name is compared undecoded, or `%5F_Host-` would pass for the prefix `__Host-`.
        let named = move |pair: &&str| pair.split('=').next().is_some_and(|it| it.trim() == name);
        (pairs.filter_map(|pair| str::from_utf8(pair).ok()).filter(named))
            .filter_map(|pair| cookie::Cookie::parse_encoded(pair).ok())
    }
}

impl Response {
    /// Adds a `Set-Cookie` header. Needs the feature `web`.
    ///
    /// # Errors
    ///
    /// A 500 if the name, path or domain is not valid, or if browsers would drop the cookie: it is
    /// over 4 KiB, or breaks the rules of `SameSite=None`, `__Secure-` or `__Host-`.
    pub fn with_cookie(mut self, cookie: Cookie) -> Result<Self> {
        self.headers_mut().append(SET_COOKIE, cookie.into_header()?);
        Ok(self)
    }
}

/// Leaves out the value, which may be a credential.
impl fmt::Debug for Cookie {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cookie").field("name", &self.inner.name()).finish_non_exhaustive()
    }
}

impl fmt::Debug for CookieKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CookieKey").finish_non_exhaustive()
    }
}
