//! The consumer's side: spreads calls over the providers of a service.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;

use super::client::{CallError, Client};
use super::discovery::{self, Isolation, Providers, Source};
use super::goaway::GoAway;

/// Spreads calls over a service's providers in turn, and isolates those that are leaving or
/// not ready.
///
/// [`send`](Self::send) makes a call. With another HTTP client, [`pick`](Self::pick) a provider,
/// add the [`headers`](Self::headers), and [`observe`](Self::observe) the response.
///
/// Clones share everything. The background threads end when the last clone is dropped.
///
/// ```no_run
/// use lameduck::fleet::{self, Balancer, Source};
///
/// let consul = fleet::registry("consul://127.0.0.1:8500")?;
/// let orders = Balancer::builder(Source::registry(consul, "orders")).start()?;
///
/// let response = orders.send(&http::Request::post("/orders").body("tea")?)?;
/// println!("{}", std::io::read_to_string(response.into_body())?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Balancer {
    providers: Arc<Providers>,
    headers: HeaderMap,
    client: Client,
    retries: usize,
}

impl Balancer {
    /// The default settings for a balancer over `source`.
    pub fn builder(source: Source) -> BalancerBuilder {
        BalancerBuilder {
            discovery: discovery::Settings {
                source,
                refresh_interval: Duration::from_secs(30),
                isolation_time: Duration::from_secs(150),
                watch_channels: true,
            },
            goaway: None,
            timeout: Duration::from_secs(30),
            retries: 2,
        }
    }

    /// Sends `request` to a provider over plain HTTP. Of its URI, the path and query are used.
    ///
    /// When no connection can be made, another provider is tried. A request that may have been
    /// handled is never sent again. Any status is a response, and no redirect is followed.
    /// No cookie is kept and no body is decoded. Reading a body that was cut short is an error.
    /// In a handler behind the tracing middleware, the request's trace and id are passed on.
    ///
    /// # Errors
    ///
    /// `NotFound` when no provider is listed, `TimedOut` when one takes too long, `InvalidInput`
    /// when the request's headers misstate its body, or whatever else broke the last attempt.
    pub fn send<B: AsRef<[u8]>>(
        &self,
        request: &http::Request<B>,
    ) -> io::Result<http::Response<impl Read + Send + 'static + use<B>>> {
        let mut tried = Vec::new();
        let mut provider = self.pick()?;
        loop {
            let error = match self.client.send(provider, request, self.headers_for(request)) {
                Ok(response) => {
                    self.observe(provider, response.headers());
                    return Ok(response);
                }
                Err(CallError::Unreachable(error)) => name_provider(provider, error),
                Err(CallError::Failed(error)) => return Err(name_provider(provider, error)),
            };
            self.unreachable(provider);
            tried.push(provider);
            if tried.len() > self.retries {
                return Err(error);
            }
            provider = self.providers.pick(&tried).or(Err(error))?;
        }
    }

    /// The headers of `request`, with this balancer's own in place of any of the same name.
    fn headers_for<B>(&self, request: &http::Request<B>) -> HeaderMap {
        let mut headers = request.headers().clone();
        headers.extend(self.headers.clone());
        #[cfg(feature = "tracing")]
        crate::trace::propagate(&mut headers);
        headers
    }

    /// The provider whose turn it is. When all are isolated, one of them is picked all the same.
    ///
    /// Just after the start, this waits up to 5 s for the first listing.
    ///
    /// # Errors
    ///
    /// `NotFound` when no provider is listed.
    pub fn pick(&self) -> io::Result<SocketAddr> {
        self.providers.pick(&[])
    }

    /// The headers that ask a provider for a GoAway. Add them to every request.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// Isolates `provider` if the headers of its response say `ReadOnly: true`.
    pub fn observe(&self, provider: SocketAddr, headers: &HeaderMap) {
        let read_only = headers.get("readonly").map(|value| value.as_bytes());
        if read_only.is_some_and(|value| value.eq_ignore_ascii_case(b"true")) {
            self.providers.isolate(provider, Isolation::Leaving);
        }
    }

    /// Isolates `provider` for 10 s because no connection to it could be made.
    pub fn unreachable(&self, provider: SocketAddr) {
        self.providers.isolate(provider, Isolation::Unreachable);
    }

    /// The providers that are listed and not isolated. Waits as [`pick`](Self::pick) does.
    pub fn available(&self) -> Vec<SocketAddr> {
        self.providers.available()
    }
}

fn name_provider(provider: SocketAddr, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("calling {provider}: {error}"))
}

/// The settings of a [`Balancer`], from [`Balancer::builder`].
#[derive(Debug)]
#[must_use = "call start() to get the balancer"]
pub struct BalancerBuilder {
    discovery: discovery::Settings,
    goaway: Option<GoAway>,
    timeout: Duration,
    retries: usize,
}

impl BalancerBuilder {
    /// Asks providers to send their notice to `goaway`. By default none is asked for.
    pub fn goaway(mut self, goaway: &GoAway) -> Self {
        self.goaway = Some(goaway.clone());
        self
    }

    /// Whether to watch each listed provider's channel, which takes a connection and a thread for
    /// each. On by default.
    pub fn channels(mut self, watch: bool) -> Self {
        self.discovery.watch_channels = watch;
        self
    }

    /// How long the list is cached when no provider leaves. 30 s by default, and 250 ms at least.
    pub fn refresh(mut self, interval: Duration) -> Self {
        self.discovery.refresh_interval = interval;
        self
    }

    /// How long a provider that is leaving stays isolated. This must outlast every cache between
    /// the registry and the balancer. 150 s by default.
    pub fn isolation(mut self, duration: Duration) -> Self {
        self.discovery.isolation_time = duration;
        self
    }

    /// How long [`Balancer::send`] waits for the head of a response, and for each read and write.
    /// 30 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How many other providers [`Balancer::send`] tries when it can't connect. 2 by default.
    pub fn retries(mut self, retries: usize) -> Self {
        self.retries = retries;
        self
    }

    /// Starts listing in the background, so a source that is down doesn't hold up start-up.
    ///
    /// # Errors
    ///
    /// When the thread that lists can't be started.
    pub fn start(self) -> io::Result<Balancer> {
        let providers = discovery::start(self.discovery)?;
        let mut headers = HeaderMap::new();
        if let Some(goaway) = self.goaway {
            goaway.subscribe(&providers);
            headers = goaway.headers();
        }
        Ok(Balancer {
            providers,
            headers,
            client: Client::new(self.timeout),
            retries: self.retries,
        })
    }
}
