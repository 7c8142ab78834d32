//! Consul's agent API, with a TTL check that the heartbeats keep passing.
//!
//! A call under `/v1/agent` acts only on the agent that receives it, while a listing shows the
//! whole cluster. So the URL must name one agent. If it reaches several, one of them can report
//! that the instance is gone while another still lists it, and this client checks for that.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use http::{HeaderName, Method, StatusCode};
use serde::Deserialize;
use serde_json::json;

use super::api::{Beat, Instance, Registry};
use super::endpoint::{Endpoint, Payload, segment};
use super::host::resolve;
use super::url::Url;
use crate::logging::warn;

/// How many times to deregister while the instance stays listed. Each call is a new connection,
/// which a load balancer in front of several agents can send to the right one.
const MAX_DEREGISTRATIONS: usize = 12;

pub(super) struct Consul {
    endpoint: Endpoint,
    beat_interval: Duration,
}

impl Consul {
    pub fn new(url: &mut Url) -> io::Result<Self> {
        let mut endpoint = Endpoint::new(url, 8500, "")?;
        if let Some(credentials) = &url.credentials {
            // Both `TOKEN@` and `:TOKEN@` are in use for a secret without a name.
            let token = match credentials.password.as_str() {
                "" => &credentials.user,
                password => password,
            };
            endpoint.authenticate(HeaderName::from_static("x-consul-token"), token)?;
        }
        Ok(Self { endpoint, beat_interval: url.take_beat_interval(Duration::from_secs(5))? })
    }

    fn passing_entries(&self, service: &str) -> io::Result<Vec<Entry>> {
        let path = format!("/v1/health/service/{}?passing", segment(service));
        self.endpoint.call(Method::GET, &path, Payload::Empty)?.json()
    }

    /// The name of a node under which consumers still find `instance`.
    fn node_that_lists(&self, instance: &Instance) -> io::Result<Option<String>> {
        let (id, entries) = (instance.id(), self.passing_entries(instance.service())?);
        Ok(entries.into_iter().find(|entry| entry.service.id == id).map(|entry| entry.node.node))
    }

    /// The agent updates the catalog before it answers.
    fn deregister_from_agent(&self, instance: &Instance) -> io::Result<()> {
        let path = format!("/v1/agent/service/deregister/{}", segment(&instance.id()));
        let reply = self.endpoint.call(Method::PUT, &path, Payload::Empty)?;
        // With ACLs on, old agents say this with a 500.
        if reply.body.starts_with(b"Unknown service") {
            return Ok(());
        }
        reply.success_or_not_found()
    }
}

impl Registry for Consul {
    fn register(&self, instance: &Instance) -> io::Result<()> {
        let service = Payload::Json(json!({
            "ID": instance.id(),
            "Name": instance.service(),
            "Address": instance.addr().ip(),
            "Port": instance.addr().port(),
            // Spring's clients choose between HTTP and HTTPS by this.
            "Meta": { "secure": instance.is_secure.to_string() },
            "Check": {
                "TTL": "15s",
                "Status": "passing",
                "DeregisterCriticalServiceAfter": "1m",
            },
        }));
        let path = "/v1/agent/service/register";
        self.endpoint.call(Method::PUT, path, service)?.success()
    }

    fn beat(&self, instance: &Instance) -> io::Result<Beat> {
        let path = format!("/v1/agent/check/pass/service:{}", segment(&instance.id()));
        let reply = self.endpoint.call(Method::PUT, &path, Payload::Empty)?;
        match reply.status {
            // Old agents answer 500 for a check that they don't know.
            StatusCode::NOT_FOUND | StatusCode::INTERNAL_SERVER_ERROR => {
                if let Ok(Some(node)) = self.node_that_lists(instance) {
                    warn!("{}", listed_elsewhere(&node));
                }
                Ok(Beat::Forgotten)
            }
            _ => reply.success().map(|()| Beat::Renewed),
        }
    }

    // Maintenance mode would also hide the instance, but it outlives a restart.
    fn deregister(&self, instance: &Instance) -> io::Result<()> {
        let mut attempts = 0;
        loop {
            self.deregister_from_agent(instance)?;
            attempts += 1;
            match self.node_that_lists(instance)? {
                None => return Ok(()),
                Some(node) if attempts == MAX_DEREGISTRATIONS => {
                    return Err(listed_elsewhere(&node));
                }
                Some(_) => {}
            }
        }
    }

    fn list(&self, service: &str) -> io::Result<Vec<SocketAddr>> {
        Ok(self.passing_entries(service)?.iter().filter_map(Entry::addr).collect())
    }

    fn beat_interval(&self) -> Duration {
        self.beat_interval
    }
}

fn listed_elsewhere(node: &str) -> io::Error {
    io::Error::other(format!(
        "Consul still lists the instance on the node {node:?}, but the agent that answered does \
         not have it; the registry URL must name one agent, and not several behind one name"
    ))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    node: Node,
    service: Service,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Node {
    /// The node's name.
    node: String,
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Service {
    #[serde(rename = "ID")]
    id: String,
    /// Empty if it is the node's.
    address: String,
    port: u16,
}

impl Entry {
    fn addr(&self) -> Option<SocketAddr> {
        let host = match self.service.address.as_str() {
            "" => &self.node.address,
            own => own,
        };
        resolve(host, self.service.port)
    }
}
