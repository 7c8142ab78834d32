//! The consumer's side: ask for notices, and hand them to the balancers.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};
use std::{fmt, io};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderMap, HeaderValue, StatusCode};
use subtle::ConstantTimeEq;

use super::headers::{KEY, PORT};
use crate::app::{Error, Request, Response, Result};
use crate::fleet::discovery::{Isolation, Providers};
use crate::sync::lock;

/// A consumer's end of GoAway: its port, its random key, and the handler for `POST /goaway`.
///
/// One serves any number of [`Balancer`](crate::fleet::Balancer)s. Clones share everything.
///
/// ```
/// use lameduck::Router;
/// use lameduck::fleet::{Balancer, GoAway, Source};
///
/// let goaway = GoAway::new(8080)?;
/// let orders = Balancer::builder(Source::dns("localhost", 8081))
///     .goaway(&goaway)
///     .start()?;
/// let app = Router::new().post("/goaway", move |req| goaway.receive(req));
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct GoAway {
    port: u16,
    key: HeaderValue,
    /// Taken before the lock of a balancer's roster.
    balancers: Arc<Mutex<Vec<Weak<Providers>>>>,
}

impl GoAway {
    /// For a consumer that serves `POST /goaway` on `port`.
    ///
    /// # Errors
    ///
    /// When the port is 0, or the system gives no random bytes.
    pub fn new(port: u16) -> io::Result<Self> {
        if port == 0 {
            let advice = "GoAway can't call port 0; pass the port of the bound server";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, advice));
        }
        let mut random = [0; 16];
        getrandom::fill(&mut random)?;
        let key = BASE64_URL_SAFE_NO_PAD.encode(random);
        let mut key = HeaderValue::try_from(key).map_err(io::Error::other)?;
        key.set_sensitive(true);
        Ok(Self { port, key, balancers: Arc::default() })
    }

    /// Handles `POST /goaway`: every balancer that lists the provider isolates it.
    ///
    /// # Errors
    ///
    /// 403 without the key, and 400 without a valid `addr`. Neither changes anything.
    pub fn receive(&self, req: &Request) -> Result<Response> {
        let key = req.headers().get(KEY).map(HeaderValue::as_bytes);
        if !bool::from(key.unwrap_or_default().ct_eq(self.key.as_bytes())) {
            let message = "GoAway-Key is not the key that this consumer sent";
            return Err(Error::new(StatusCode::FORBIDDEN, message));
        }
        let provider: SocketAddr = req.query("addr")?;
        #[cfg(feature = "tracing")]
        let _span = tracing::info_span!(
            target: "lameduck::drain", "receive GoAway",
            %provider, traceparent = req.header(super::headers::TRACEPARENT)
        )
        .entered();
        for providers in lock(&self.balancers).iter().filter_map(Weak::upgrade) {
            providers.isolate(provider, Isolation::Leaving);
        }
        Ok(Response::new(StatusCode::NO_CONTENT))
    }

    pub(in crate::fleet) fn subscribe(&self, providers: &Arc<Providers>) {
        let mut balancers = lock(&self.balancers);
        balancers.retain(|balancer| balancer.strong_count() > 0);
        balancers.push(Arc::downgrade(providers));
    }

    pub(in crate::fleet) fn headers(&self) -> HeaderMap {
        HeaderMap::from_iter([(PORT, self.port.into()), (KEY, self.key.clone())])
    }
}

impl fmt::Debug for GoAway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GoAway").field("port", &self.port).finish_non_exhaustive()
    }
}
