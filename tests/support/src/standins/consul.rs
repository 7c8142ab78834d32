//! Several Consul agents behind one address. Each agent knows only the services that were
//! registered with it, and all of them list the whole catalog.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::stub::{Answer, Call, Stub};

pub struct Consul {
    pub stub: Stub,
    state: Arc<Mutex<State>>,
}

struct State {
    /// The agents that take the next calls under `/v1/agent`, in turn and over and over.
    rotation: Vec<usize>,
    /// By agent and service id.
    services: BTreeMap<(usize, String), Value>,
}

impl Consul {
    /// Every call goes to agent 0 until [`balance_over`](Self::balance_over).
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State { rotation: vec![0], services: BTreeMap::new() }));
        let served = state.clone();
        Self { stub: Stub::start(move |call| served.lock().unwrap().answer(call)), state }
    }

    pub fn url(&self) -> String {
        format!("consul://{}", self.stub.addr)
    }

    pub fn balance_over(&self, agents: &[usize]) {
        self.state.lock().unwrap().rotation = agents.to_vec();
    }
}

impl State {
    fn answer(&mut self, call: &Call) -> Answer {
        if let Some(name) = call.path.strip_prefix("/v1/health/service/") {
            return Answer::new(200, self.catalog(name));
        }
        let agent = self.rotation[0];
        self.rotation.rotate_left(1);
        let is_known = if call.path == "/v1/agent/service/register" {
            let service: Value = serde_json::from_slice(&call.body).unwrap();
            self.services.insert((agent, service["ID"].as_str().unwrap().into()), service);
            true
        } else if let Some(id) = call.path.strip_prefix("/v1/agent/check/pass/service:") {
            self.services.contains_key(&(agent, id.into()))
        } else if let Some(id) = call.path.strip_prefix("/v1/agent/service/deregister/") {
            self.services.remove(&(agent, id.into())).is_some()
        } else {
            false
        };
        Answer::new(if is_known { 200 } else { 404 }, "")
    }

    fn catalog(&self, name: &str) -> Value {
        let services = self.services.iter().filter(|(_, service)| service["Name"] == name);
        services
            .map(|((agent, _), service)| {
                let node = json!({ "Node": format!("agent-{agent}"), "Address": "127.0.0.1" });
                json!({ "Node": node, "Service": service })
            })
            .collect()
    }
}
