//! Eureka's REST API.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Method, StatusCode, header};
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Beat, Instance, Registry};
use super::endpoint::{Endpoint, Payload, segment};
use super::host::{addresses, resolve};
use super::url::{Credentials, Url};
use crate::logging::warn;

pub(super) struct Eureka {
    endpoint: Endpoint,
    beat_interval: Duration,
}

impl Eureka {
    pub fn new(url: &mut Url) -> io::Result<Self> {
        let mut endpoint = Endpoint::new(url, 8761, "/eureka")?;
        if let Some(Credentials { user, password }) = &url.credentials {
            let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
            endpoint.authenticate(header::AUTHORIZATION, &format!("Basic {encoded}"))?;
        }
        Ok(Self { endpoint, beat_interval: url.take_beat_interval(Duration::from_secs(30))? })
    }
}

impl Registry for Eureka {
    fn register(&self, instance: &Instance) -> io::Result<()> {
        // Eureka ignores a registration that is older than the one it holds.
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let (port, is_secure) = (instance.addr().port(), instance.is_secure);
        let info = Payload::Json(json!({ "instance": {
            "instanceId": instance.id(),
            "app": instance.service().to_uppercase(),
            "vipAddress": instance.service(),
            "secureVipAddress": instance.service(),
            "hostName": host_name(instance.addr().ip()),
            "ipAddr": instance.addr().ip(),
            "port": { "$": port, "@enabled": (!is_secure).to_string() },
            "securePort": { "$": if is_secure { port } else { 443 }, "@enabled": is_secure.to_string() },
            "status": "UP",
            "dataCenterInfo": {
                "@class": "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo",
                "name": "MyOwn",
            },
            // Eureka counts the duration twice once a lease has been renewed.
            "leaseInfo": { "renewalIntervalInSecs": 30, "durationInSecs": 90 },
            "lastDirtyTimestamp": now.to_string(),
        }}));
        let path = app_path(instance.service());
        self.endpoint.call(Method::POST, &path, info)?.success()
    }

    fn beat(&self, instance: &Instance) -> io::Result<Beat> {
        let path = instance_path(instance);
        let reply = self.endpoint.call(Method::PUT, &path, Payload::Empty)?;
        match reply.status {
            StatusCode::NOT_FOUND => Ok(Beat::Forgotten),
            _ => reply.success().map(|()| Beat::Renewed),
        }
    }

    // OUT_OF_SERVICE would also hide the instance, but it outlives a restart.
    fn deregister(&self, instance: &Instance) -> io::Result<()> {
        let path = instance_path(instance);
        let reply = self.endpoint.call(Method::DELETE, &path, Payload::Empty)?;
        reply.success_or_not_found()
    }

    fn list(&self, service: &str) -> io::Result<Vec<SocketAddr>> {
        let path = app_path(service);
        let reply = self.endpoint.call(Method::GET, &path, Payload::Empty)?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(Vec::new());
        }
        let entries = match reply.json::<Listing>()?.application.instance {
            Entries::Many(entries) => entries,
            Entries::One(entry) => vec![entry],
        };
        Ok(callable_addrs(service, entries))
    }

    fn beat_interval(&self) -> Duration {
        self.beat_interval
    }
}

/// Spring's clients put the host name into a URL as it is, so an IPv6 address needs its brackets.
fn host_name(ip: IpAddr) -> String {
    match ip {
        IpAddr::V4(ip) => ip.to_string(),
        IpAddr::V6(ip) => format!("[{ip}]"),
    }
}

/// An address does not say whether it speaks TLS, so a listing has only one kind: the plain ports,
/// or the secure ones if no instance has a plain port.
fn callable_addrs(service: &str, mut entries: Vec<Entry>) -> Vec<SocketAddr> {
    entries.retain(|entry| entry.status == "UP");
    let any_is_plain = entries.iter().any(|entry| entry.plain_port().is_some());
    let port_of = if any_is_plain { Entry::plain_port } else { Entry::secure_port };
    let skipped = entries.iter().filter(|entry| port_of(entry).is_none()).count();
    if any_is_plain && skipped > 0 {
        warn!("skipping {skipped} instances of {service:?} that have no plain HTTP port");
    }
    entries.iter().filter_map(|entry| entry.addr(port_of(entry)?)).collect()
}

fn app_path(service: &str) -> String {
    format!("/apps/{}", segment(&service.to_uppercase()))
}

fn instance_path(instance: &Instance) -> String {
    let app = app_path(instance.service());
    format!("{app}/{}", segment(&instance.id()))
}

#[derive(Deserialize)]
struct Listing {
    application: Application,
}

#[derive(Deserialize)]
struct Application {
    instance: Entries,
}

/// Eureka's older JSON is translated from XML, so a list of one is not an array.
#[derive(Deserialize)]
#[serde(untagged)]
enum Entries {
    Many(Vec<Entry>),
    One(Entry),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    #[serde(default)]
    host_name: String,
    ip_addr: String,
    status: String,
    #[serde(default)]
    port: Value,
    #[serde(default)]
    secure_port: Value,
}

impl Entry {
    fn secure_port(&self) -> Option<u16> {
        enabled_port(&self.secure_port, false)
    }

    /// A Spring app that serves TLS lists its one port as both, unless it is told otherwise.
    fn plain_port(&self) -> Option<u16> {
        enabled_port(&self.port, true).filter(|&port| Some(port) != self.secure_port())
    }

    /// Spring's clients call the host name, and behind NAT only that works. The IP address stands
    /// in for a name that is of no use here: a pod's own name, or `localhost`.
    fn addr(&self, port: u16) -> Option<SocketAddr> {
        let by_ip = resolve(&self.ip_addr, port);
        let is_local = by_ip.is_some_and(|addr| addr.ip().is_loopback());
        let by_name = addresses(&self.host_name, port).unwrap_or_default().into_iter();
        by_name
            .filter(|addr| is_local || !addr.ip().is_loopback())
            .min_by_key(|&addr| Some(addr) != by_ip)
            .or(by_ip)
    }
}

/// Reads `{"$": 8080, "@enabled": "true"}`. Either value may come with or without quotes.
fn enabled_port(port: &Value, enabled_by_default: bool) -> Option<u16> {
    let field = |name| port[name].to_string().replace('"', "");
    let is_enabled = field("@enabled").parse().unwrap_or(enabled_by_default);
    field("$").parse().ok().filter(|_| is_enabled)
}
