//! A Nacos server, as `InstanceController` (v1), `InstanceOpenApiController` (v3),
//! `InstanceOperatorClientImpl` and `TrafficReviseFilter` of Nacos 3.0 behave.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::stub::{Answer, Call, Stub};

const UNHEALTHY_AFTER: Duration = Duration::from_secs(15);
const REMOVED_AFTER: Duration = Duration::from_secs(30);

/// The versions of the API that a server has.
#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    V1,
    V3,
    /// As in Nacos 3.0 and 3.1.
    Both,
}

pub struct Nacos {
    pub stub: Stub,
    state: Arc<Mutex<State>>,
}

struct State {
    api: Api,
    /// `user:password`, if the server asks for one.
    login: Option<&'static str>,
    /// Whether the server's status is DOWN, as it is while it starts or has no leader.
    is_down: bool,
    /// Which token is valid.
    epoch: u32,
    /// The cluster and last beat of each instance.
    instances: BTreeMap<(Service, String, u16), (String, Instant)>,
}

/// Namespace, group and name.
type Service = [String; 3];

impl Nacos {
    pub fn start(api: Api, login: Option<&'static str>) -> Self {
        let state = Arc::new(Mutex::new(State {
            api,
            login,
            is_down: false,
            epoch: 0,
            instances: BTreeMap::new(),
        }));
        let served = state.clone();
        Self { stub: Stub::start(move |call| served.lock().unwrap().answer(call)), state }
    }

    pub fn url(&self) -> String {
        let login = self.state.lock().unwrap().login.map(|login| format!("{login}@"));
        format!("nacos://{}{}", login.unwrap_or_default(), self.stub.addr)
    }

    pub fn set_down(&self, is_down: bool) {
        self.state.lock().unwrap().is_down = is_down;
    }

    /// Loses every instance and token, and comes back speaking `api`.
    pub fn restart_as(&self, api: Api) {
        let mut state = self.state.lock().unwrap();
        state.instances.clear();
        state.epoch += 1;
        state.api = api;
    }
}

impl State {
    fn answer(&mut self, call: &Call) -> Answer {
        let api = match self.api {
            Api::Both if call.path.starts_with("/nacos/v3/") => Api::V3,
            Api::Both => Api::V1,
            only => only,
        };
        let (login_path, instance_path) = match api {
            Api::V3 => ("/nacos/v3/auth/user/login", "/nacos/v3/client/ns/instance"),
            _ => ("/nacos/v1/auth/login", "/nacos/v1/ns/instance"),
        };
        let token = format!("issued-token-{}", self.epoch);
        if call.path == login_path && call.method == "POST" {
            let [user, password] =
                ["username", "password"].map(|name| call.param(name).unwrap_or(""));
            // With authentication off there is no user at all, so every login fails.
            return match self.login == Some(&format!("{user}:{password}")) {
                true => Answer::new(200, json!({ "accessToken": token, "tokenTtl": 18000 })),
                false => Answer::new(403, "user not found!"),
            };
        }
        let Some(action) = call.path.strip_prefix(instance_path) else {
            // Version 3 answers 410 where version 1 is switched off.
            return Answer::new(if self.api == Api::V3 { 410 } else { 404 }, "");
        };
        // The filter that reports this covers only v1.
        if self.is_down && api == Api::V1 {
            return Answer::new(503, "server is DOWN now, please try again later!");
        }
        if self.login.is_some() && call.param("accessToken") != Some(&token) {
            return Answer::new(403, json!({ "code": 10001, "message": "access denied" }));
        }
        self.instances.retain(|_, (_, beaten)| beaten.elapsed() < REMOVED_AFTER);
        self.act(api, action, call).unwrap_or_else(|| {
            Answer::new(400, json!({ "code": 10000, "message": "parameter missing" }))
        })
    }

    fn act(&mut self, api: Api, action: &str, call: &Call) -> Option<Answer> {
        let service = [
            call.param("namespaceId").unwrap_or("public"),
            call.param("groupName").unwrap_or("DEFAULT_GROUP"),
            call.param("serviceName")?,
        ]
        .map(str::to_owned);
        let cluster = call.param("clusterName").unwrap_or("DEFAULT");
        if (&*call.method, action) == ("GET", "/list") {
            return Some(match api {
                Api::V3 => success(self.hosts(&service, Some(cluster))),
                _ => Answer::new(
                    200,
                    json!({ "hosts": self.hosts(&service, call.param("clusters")) }),
                ),
            });
        }
        let key = (service, call.param("ip")?.to_owned(), call.param("port")?.parse().ok()?);
        let mut beat =
            || self.instances.get_mut(&key).map(|(_, at)| *at = Instant::now()).is_some();
        Some(match (api, &*call.method, action) {
            (Api::V1, "PUT", "/beat") => {
                let code = if beat() { 10200 } else { 20404 };
                Answer::new(200, json!({ "code": code, "clientBeatInterval": 5000 }))
            }
            (Api::V3, "POST", "") if call.param("heartBeat") == Some("true") => match beat() {
                true => success(json!("ok")),
                false => {
                    Answer::new(200, json!({ "code": 21003, "message": "instance not found" }))
                }
            },
            (_, "POST", "") => {
                self.instances.insert(key, (cluster.to_owned(), Instant::now()));
                ok(api)
            }
            (_, "DELETE", "") => {
                self.instances.remove(&key);
                ok(api)
            }
            _ => Answer::new(405, ""),
        })
    }

    fn hosts(&self, service: &Service, only_cluster: Option<&str>) -> Value {
        (self.instances.iter())
            .filter(|((of, ..), (cluster, _))| {
                of == service && only_cluster.is_none_or(|only| only == cluster)
            })
            .map(|((_, ip, port), (cluster, beaten))| {
                json!({
                    "ip": ip, "port": port, "clusterName": cluster, "weight": 1.0,
                    "healthy": beaten.elapsed() < UNHEALTHY_AFTER, "enabled": true,
                })
            })
            .collect()
    }
}

fn ok(api: Api) -> Answer {
    match api {
        Api::V3 => success(json!("ok")),
        _ => Answer::new(200, "ok"),
    }
}

fn success(data: Value) -> Answer {
    Answer::new(200, json!({ "code": 0, "message": "success", "data": data }))
}
