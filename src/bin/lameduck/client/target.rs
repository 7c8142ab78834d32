//! The request that the drill sends over and over, whatever the protocol.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT, HOST};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, Method};

use super::delay::Delay;
use super::tls::Tls;
use crate::cli::{Options, Protocol};
use crate::error::Result;

#[derive(Debug, Clone)]
pub struct Target {
    pub protocol: Protocol,
    pub tls: Option<Tls>,
    pub delay: Option<Arc<Delay>>,
    pub method: Method,
    /// The value of the `Host` header, which is not among `headers`.
    pub host: String,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Target {
    pub fn new(options: &Options) -> Result<Self> {
        let protocol = options.protocol();
        let mut headers: HeaderMap = options.headers.iter().cloned().collect();
        let authority = options.url.as_ref().and_then(|url| url.authority());
        let host = match headers.remove(HOST) {
            Some(host) => String::from_utf8_lossy(host.as_bytes()).into_owned(),
            None => authority.map_or("localhost", Authority::as_str).into(),
        };
        if protocol == Protocol::Events {
            headers.entry(ACCEPT).or_insert(HeaderValue::from_static("text/event-stream"));
        }
        let tls = options.uses_tls().then(|| Tls::new(options.cacert.as_deref(), &host, protocol));
        Ok(Self {
            protocol,
            tls: tls.transpose()?,
            delay: options.round_trip.map(Delay::new).transpose()?,
            method: options.method(),
            host,
            path: options.path(),
            headers,
            body: options.body.clone().unwrap_or_default().into(),
        })
    }

    /// A readiness probe of the same server. It has neither the load's headers nor its delay.
    pub fn probe(&self, path: &str) -> Self {
        Self {
            // A server of HTTP/2 may speak nothing else.
            protocol: if self.protocol.is_stream() { Protocol::Http1 } else { self.protocol },
            tls: self.tls.clone(),
            delay: None,
            method: Method::GET,
            host: "localhost".into(),
            path: path.into(),
            headers: HeaderMap::new(),
            body: Bytes::new(),
        }
    }

    pub fn content_length(&self) -> Option<usize> {
        (!self.body.is_empty() || !self.method.is_safe()).then_some(self.body.len())
    }
}
