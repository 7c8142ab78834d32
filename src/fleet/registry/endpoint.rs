//! The HTTP side that the built-in registries share.
//!
//! No error quotes the registry's URL, a query or the body of a reply. A typing mistake can put a
//! credential into the URL's host or path, a query can hold a token, and a reply can echo it.

use std::time::Duration;
use std::{fs, io};

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::de::DeserializeOwned;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

use super::url::{Url, invalid};
use crate::fleet::agent::direct_agent;

/// Short enough that a beat that hangs leaves the drain's hook time to deregister.
const TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Endpoint {
    agent: ureq::Agent,
    base: String,
    headers: HeaderMap,
}

pub(super) enum Payload {
    Empty,
    Json(serde_json::Value),
    Form(String),
}

pub(super) struct Reply {
    pub status: StatusCode,
    pub body: Vec<u8>,
    /// The method and path that this answers, for errors.
    call: String,
}

impl Endpoint {
    pub fn new(url: &mut Url, default_port: u16, default_path: &str) -> io::Result<Self> {
        if url.credentials.is_some() && is_traffic_logged() {
            return Err(invalid(
                "has credentials, which ureq would log at the trace level; keep the targets ureq \
                 and ureq_proto at debug or above, as RUST_LOG=trace,ureq=debug does",
            ));
        }
        let base = url.base(default_port, default_path);
        let roots = match url.take_option("ca") {
            Some(path) if base.starts_with("https") => read_roots(&path)?,
            Some(_) => return Err(invalid("has a ca but no TLS; add +https to its scheme")),
            None => RootCerts::WebPki,
        };
        let config = direct_agent()
            .timeout_global(Some(TIMEOUT))
            .accept("application/json")
            .tls_config(TlsConfig::builder().root_certs(roots).build())
            // A registry may close an idle connection just as the deregistration is sent on it.
            .max_idle_connections(0);
        Ok(Self { agent: config.build().into(), base, headers: HeaderMap::new() })
    }

    /// Sends this header with every call.
    pub fn authenticate(&mut self, name: HeaderName, secret: &str) -> io::Result<()> {
        let mut secret = HeaderValue::from_str(secret)
            .map_err(|_| invalid("has a control character in its credentials"))?;
        secret.set_sensitive(true);
        self.headers.insert(name, secret);
        Ok(())
    }

    /// Any status is a reply; an error means that none came.
    pub fn call(&self, method: Method, target: &str, payload: Payload) -> io::Result<Reply> {
        let path = target.split_once('?').map_or(target, |(path, _)| path);
        let call = format!("the registry's {method} {path}");
        match self.exchange(method, target, payload) {
            Ok((status, body)) => Ok(Reply { status, body, call }),
            Err(error) => Err(io::Error::other(format!("{call}: {}", error.into_io()))),
        }
    }

    fn exchange(
        &self,
        method: Method,
        target: &str,
        payload: Payload,
    ) -> Result<(StatusCode, Vec<u8>), ureq::Error> {
        let mut request =
            http::Request::builder().method(method).uri(format!("{}{target}", self.base));
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let (content_type, body) = match payload {
            Payload::Empty => (None, String::new()),
            Payload::Json(json) => (Some("application/json"), json.to_string()),
            Payload::Form(form) => (Some("application/x-www-form-urlencoded"), form),
        };
        if let Some(content_type) = content_type {
            request = request.header(header::CONTENT_TYPE, content_type);
        }
        let mut response = self.agent.run(request.body(body)?)?;
        // ureq undoes gzip, which Netflix's Eureka server always applies, and stops at 10 MB.
        Ok((response.status(), response.body_mut().read_to_vec()?))
    }
}

impl Reply {
    pub fn success(&self) -> io::Result<()> {
        let advice = match self.status.as_u16() {
            200..=299 => return Ok(()),
            401 | 403 => "; check the credentials in the registry URL",
            300..=399 | 404 => "; check the scheme and path of the registry URL",
            _ => "",
        };
        Err(self.unexpected(&format!("{}{advice}", self.status)))
    }

    pub fn success_or_not_found(&self) -> io::Result<()> {
        match self.status {
            StatusCode::NOT_FOUND => Ok(()),
            _ => self.success(),
        }
    }

    pub fn json<T: DeserializeOwned>(&self) -> io::Result<T> {
        self.success()?;
        serde_json::from_slice(&self.body).map_err(|_| self.not_this_api())
    }

    pub fn not_this_api(&self) -> io::Error {
        self.unexpected("something that is not this registry's API")
    }

    pub fn unexpected(&self, answer: &str) -> io::Error {
        let message = format!("{} answered {answer}", self.call);
        io::Error::new(io::ErrorKind::InvalidData, message)
    }
}

/// `text` as one segment of a path (RFC 3986, section 3.3).
pub(super) fn segment(text: &str) -> PercentEncode<'_> {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
    utf8_percent_encode(text, ESCAPED)
}

/// At the trace level, the first of these modules logs each query, and the second every byte.
fn is_traffic_logged() -> bool {
    ["ureq::util", "ureq_proto::util"]
        .into_iter()
        .any(|module| log::log_enabled!(target: module, log::Level::Trace))
}

fn read_roots(path: &str) -> io::Result<RootCerts> {
    let pem = fs::read(path)
        .map_err(|error| invalid(&format!("names a ca file that can't be read: {error}")))?;
    let certificates: Vec<_> = parse_pem(&pem)
        .map_while(Result::ok)
        .filter_map(|item| match item {
            PemItem::Certificate(certificate) => Some(certificate),
            _ => None,
        })
        .collect();
    if certificates.is_empty() {
        return Err(invalid("names a ca file that holds no PEM certificate"));
    }
    Ok(RootCerts::new_with_certs(&certificates))
}
