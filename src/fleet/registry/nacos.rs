//! Nacos's HTTP API: v1, which servers have up to 3.1, and v3, which they have from 3.0.
//!
//! Every call tries v1 first. On a server that has both, only v1 reports that the server is down,
//! forwards a write to the node that owns the instance, and lists every cluster. The choice is not
//! remembered, so neither a passing error nor an upgrade can leave a client on the wrong version.

use std::io;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use http::{Method, StatusCode};
use serde::Deserialize;

use super::api::{Beat, Instance, Registry};
use super::endpoint::{Endpoint, Payload, Reply};
use super::host::resolve;
use super::url::{Credentials, Url};
use crate::sync::lock;

// Codes in the body of a reply whose status is 200.
const V1_OK: u32 = 10200;
const V1_NOT_FOUND: u32 = 20404;
const V3_OK: u32 = 0;
const V3_NOT_FOUND: u32 = 21003;

type Params = Vec<(&'static str, String)>;

pub(super) struct Nacos {
    endpoint: Endpoint,
    beat_interval: Duration,
    /// The namespace, group and cluster, as far as the URL names them.
    scope: Params,
    credentials: Option<Credentials>,
    /// From the last login. No other lock is taken while this one is held.
    token: Mutex<Option<String>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Api {
    V1,
    V3,
}

impl Api {
    fn instance_path(self) -> &'static str {
        match self {
            Self::V1 => "/v1/ns/instance",
            Self::V3 => "/v3/client/ns/instance",
        }
    }

    fn login_path(self) -> &'static str {
        match self {
            Self::V1 => "/v1/auth/login",
            Self::V3 => "/v3/auth/user/login",
        }
    }
}

#[derive(Clone, Copy)]
enum Operation {
    Register,
    Beat,
    Deregister,
    List,
}

impl Operation {
    /// The method, what follows the instance path, and any parameter that selects the operation.
    fn request(self, api: Api) -> (Method, &'static str, Option<(&'static str, &'static str)>) {
        match self {
            Self::Register => (Method::POST, "", None),
            // This sends no `beat` parameter. With one, a heartbeat that arrives late would undo
            // the deregistration.
            Self::Beat if api == Api::V1 => (Method::PUT, "/beat", None),
            Self::Beat => (Method::POST, "", Some(("heartBeat", "true"))),
            Self::Deregister => (Method::DELETE, "", None),
            Self::List => (Method::GET, "/list", None),
        }
    }
}

impl Nacos {
    pub fn new(url: &mut Url) -> io::Result<Self> {
        let scope = [
            ("namespaceId", url.take_option("namespace")),
            ("groupName", url.take_option("group")),
            ("clusterName", url.take_option("cluster")),
        ];
        Ok(Self {
            endpoint: Endpoint::new(url, 8848, "/nacos")?,
            beat_interval: url.take_beat_interval(Duration::from_secs(5))?,
            scope: scope.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
            credentials: url.credentials.take(),
            token: Mutex::new(None),
        })
    }

    /// Makes a call in v1, or in v3 if the server lacks v1. Returns the version that answered.
    fn call(&self, operation: Operation, params: &Params) -> io::Result<(Api, Reply)> {
        let reply = self.call_in(Api::V1, operation, params)?;
        if !says_api_is_absent(&reply) {
            return Ok((Api::V1, reply));
        }
        Ok((Api::V3, self.call_in(Api::V3, operation, params)?))
    }

    /// Logs in only when the server refuses the call. Authentication is off by default, and such a
    /// server has no user to log in as.
    fn call_in(&self, api: Api, operation: Operation, params: &Params) -> io::Result<Reply> {
        let (method, suffix, extra_param) = operation.request(api);
        let send = |token: Option<&str>| {
            let query = form_urlencoded::Serializer::new(String::new())
                .extend_pairs(params.iter().chain(&self.scope))
                .extend_pairs(extra_param)
                .extend_pairs(token.map(|token| ("accessToken", token)))
                .finish();
            let target = format!("{}{suffix}?{query}", api.instance_path());
            self.endpoint.call(method.clone(), &target, Payload::Empty)
        };
        let token = lock(&self.token).clone();
        let reply = send(token.as_deref())?;
        let is_refused = matches!(reply.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        let Some(credentials) = self.credentials.as_ref().filter(|_| is_refused) else {
            return Ok(reply);
        };
        let login = self.log_in(api, credentials)?;
        if says_api_is_absent(&login) {
            return Ok(login);
        }
        let Login { access_token } = login.json()?;
        *lock(&self.token) = Some(access_token.clone());
        send(Some(&access_token))
    }

    fn log_in(&self, api: Api, credentials: &Credentials) -> io::Result<Reply> {
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("username", &credentials.user)
            .append_pair("password", &credentials.password)
            .finish();
        self.endpoint.call(Method::POST, api.login_path(), Payload::Form(form))
    }

    /// Registers or deregisters.
    fn change(&self, operation: Operation, instance: &Instance) -> io::Result<()> {
        let (api, reply) = self.call(operation, &params(instance))?;
        reply.success()?;
        match api {
            Api::V1 if reply.body.trim_ascii() == b"ok" => Ok(()),
            Api::V1 => Err(reply.not_this_api()),
            Api::V3 => match reply.json::<Outcome>()?.code {
                V3_OK => Ok(()),
                code => Err(reply.unexpected(&format!("code {code}"))),
            },
        }
    }
}

impl Registry for Nacos {
    fn register(&self, instance: &Instance) -> io::Result<()> {
        self.change(Operation::Register, instance)
    }

    fn beat(&self, instance: &Instance) -> io::Result<Beat> {
        let (_, reply) = self.call(Operation::Beat, &params(instance))?;
        match reply.json::<Outcome>()?.code {
            V1_OK | V3_OK => Ok(Beat::Renewed),
            V1_NOT_FOUND | V3_NOT_FOUND => Ok(Beat::Forgotten),
            code => Err(reply.unexpected(&format!("code {code}"))),
        }
    }

    // `enabled=false` would also hide the instance, but it outlives a restart.
    fn deregister(&self, instance: &Instance) -> io::Result<()> {
        self.change(Operation::Deregister, instance)
    }

    fn list(&self, service: &str) -> io::Result<Vec<SocketAddr>> {
        let mut params = vec![("serviceName", service.to_owned())];
        // v1 takes `clusterName` to register, but `clusters` to list.
        let cluster = self.scope.iter().find(|(name, _)| *name == "clusterName");
        params.extend(cluster.map(|(_, cluster)| ("clusters", cluster.clone())));
        let (_, reply) = self.call(Operation::List, &params)?;
        Ok(reply.json::<Listing>()?.hosts.iter().filter_map(Host::usable_addr).collect())
    }

    fn beat_interval(&self) -> Duration {
        self.beat_interval
    }
}

/// Nacos answers 410 for an API that is switched off, and 501 or 404 for one that it doesn't have.
/// Its catch-all exception handler can also turn Spring's "No static resource" into a 500.
fn says_api_is_absent(reply: &Reply) -> bool {
    match reply.status {
        StatusCode::NOT_FOUND | StatusCode::GONE | StatusCode::NOT_IMPLEMENTED => true,
        StatusCode::INTERNAL_SERVER_ERROR => {
            String::from_utf8_lossy(&reply.body).contains("No static resource")
        }
        _ => false,
    }
}

fn params(instance: &Instance) -> Params {
    let mut params = vec![
        ("serviceName", instance.service().to_owned()),
        ("ip", instance.addr().ip().to_string()),
        ("port", instance.addr().port().to_string()),
        ("ephemeral", "true".to_owned()),
    ];
    // Spring's clients choose between HTTP and HTTPS by this.
    params.extend(instance.is_secure.then(|| ("metadata", r#"{"secure":"true"}"#.to_owned())));
    params
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Login {
    access_token: String,
}

#[derive(Deserialize)]
struct Outcome {
    code: u32,
}

#[derive(Deserialize)]
struct Listing {
    /// v3 calls them `data`.
    #[serde(alias = "data")]
    hosts: Vec<Host>,
}

#[derive(Deserialize)]
struct Host {
    ip: String,
    port: u16,
    healthy: Option<bool>,
    enabled: Option<bool>,
    weight: Option<f64>,
}

impl Host {
    /// A weight of zero is how Nacos's console takes an instance out of rotation.
    fn usable_addr(&self) -> Option<SocketAddr> {
        if self.healthy == Some(false) || self.enabled == Some(false) || self.weight == Some(0.0) {
            return None;
        }
        resolve(&self.ip, self.port)
    }
}
