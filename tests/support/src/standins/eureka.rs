//! A Eureka server, as Netflix's `ApplicationResource`, `InstanceResource`,
//! `AbstractInstanceRegistry`, `Lease` and `ResponseCacheImpl` behave. Under `/eureka` it is Spring
//! Cloud's server. Under `/eureka/v2` it is Netflix's own, which has `GzipEncodingEnforcingFilter`.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::stub::{Answer, Call, Stub};

pub struct Eureka {
    pub stub: Stub,
    state: Arc<Mutex<State>>,
}

struct State {
    /// `user:password`, if the server asks for one.
    login: Option<&'static str>,
    /// By app and instance id.
    leases: BTreeMap<(String, String), Lease>,
    /// Status overrides, by instance id. A registration leaves them in place.
    overrides: HashMap<String, String>,
    /// The read-only response cache, by app. No write touches it.
    cache: HashMap<String, Vec<Value>>,
    cache_life: Duration,
    cache_filled: Instant,
}

struct Lease {
    info: Value,
    expires: Instant,
}

fn lease_duration(info: &Value) -> Duration {
    Duration::from_secs(info["leaseInfo"]["durationInSecs"].as_u64().unwrap_or(90))
}

impl Eureka {
    /// A real server's `cache_life` is 30 s.
    pub fn start(login: Option<&'static str>, cache_life: Duration) -> Self {
        let state = Arc::new(Mutex::new(State {
            login,
            leases: BTreeMap::new(),
            overrides: HashMap::new(),
            cache: HashMap::new(),
            cache_life,
            cache_filled: Instant::now(),
        }));
        let served = state.clone();
        Self { stub: Stub::start(move |call| served.lock().unwrap().answer(call)), state }
    }

    pub fn url(&self) -> String {
        let login = self.state.lock().unwrap().login.map(|login| format!("{login}@"));
        format!("eureka://{}{}", login.unwrap_or_default(), self.stub.addr)
    }

    /// The URL at which it behaves as Netflix's own server.
    pub fn netflix_url(&self) -> String {
        format!("{}/eureka/v2", self.url())
    }

    /// Loses everything, as a restart does.
    pub fn forget(&self) {
        let mut state = self.state.lock().unwrap();
        state.leases.clear();
        state.refill_cache();
    }

    /// Has the cache's timer fire now, so that listings stay as they are for its whole life.
    pub fn refill_cache(&self) {
        self.state.lock().unwrap().refill_cache();
    }
}

impl State {
    fn answer(&mut self, call: &Call) -> Answer {
        let basic = self.login.map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)));
        if basic.is_some() && call.header("authorization") != basic.as_deref() {
            return Answer::new(401, "");
        }
        self.leases.retain(|_, lease| Instant::now() < lease.expires);
        if let Some(rest) = call.path.strip_prefix("/eureka/v2/apps/") {
            return match (&*call.method, call.header("accept-encoding")) {
                ("GET", Some(codings)) if !codings.contains("gzip") => Answer::new(406, ""),
                ("GET", _) => self.answer_for_apps(rest, call).gzipped(),
                _ => self.answer_for_apps(rest, call),
            };
        }
        match call.path.strip_prefix("/eureka/apps/") {
            Some(rest) => self.answer_for_apps(rest, call),
            None => Answer::new(404, ""),
        }
    }

    fn answer_for_apps(&mut self, rest: &str, call: &Call) -> Answer {
        let mut segments = rest.split('/');
        let app = segments.next().unwrap_or_default().to_uppercase();
        let Some(id) = segments.next() else {
            return match &*call.method {
                "GET" => self.list(&app, call),
                "POST" => self.register(app, call),
                _ => Answer::new(405, ""),
            };
        };
        let key = (app, id.to_owned());
        let Some(lease) = self.leases.get_mut(&key) else {
            return Answer::new(404, "");
        };
        match (&*call.method, segments.next(), call.param("value")) {
            // `Lease.renew` adds the duration, and `Lease.isExpired` adds it again.
            ("PUT", None, _) => lease.expires = Instant::now() + 2 * lease_duration(&lease.info),
            ("PUT", Some("status"), Some(status)) => {
                _ = self.overrides.insert(key.1, status.into())
            }
            ("DELETE", None, _) => {
                self.overrides.remove(id);
                self.leases.remove(&key);
            }
            _ => return Answer::new(405, ""),
        }
        Answer::new(200, "")
    }

    fn register(&mut self, app: String, call: &Call) -> Answer {
        if call.header("content-type") != Some("application/json") {
            return Answer::new(415, "");
        }
        let info =
            serde_json::from_slice::<Value>(&call.body).unwrap_or_default()["instance"].take();
        let required = [
            "/instanceId",
            "/hostName",
            "/ipAddr",
            "/dataCenterInfo/name",
            "/dataCenterInfo/@class",
        ];
        let text = |field| info.pointer(field).and_then(Value::as_str).unwrap_or_default();
        if let Some(missing) = required.into_iter().find(|field| text(field).is_empty()) {
            return Answer::new(400, format!("Missing {missing}"));
        }
        if text("/app").to_uppercase() != app {
            return Answer::new(400, "Mismatched appName");
        }
        let key = (app, text("/instanceId").to_owned());
        let dirtied = |info: &Value| scalar(&info["lastDirtyTimestamp"]).parse::<u64>().ok();
        let info = match self.leases.remove(&key) {
            Some(held) if dirtied(&held.info) > dirtied(&info) => held.info,
            _ => info,
        };
        let expires = Instant::now() + lease_duration(&info);
        self.leases.insert(key, Lease { info, expires });
        Answer::new(204, "")
    }

    fn list(&mut self, app: &str, call: &Call) -> Answer {
        if self.cache_filled.elapsed() >= self.cache_life {
            self.refill_cache();
        }
        let instances = self.cache.entry(app.to_owned()).or_default();
        if instances.is_empty() {
            return Answer::new(404, "");
        }
        let application = json!({ "name": app, "instance": instances });
        if call.header("accept").is_some_and(|accept| accept.contains("json")) {
            let listing = json!({ "application": application });
            Answer::with_header(200, "Content-Type: application/json", listing)
        } else {
            let listing = xml("application", &application);
            Answer::with_header(200, "Content-Type: application/xml", listing)
        }
    }

    fn refill_cache(&mut self) {
        self.cache.clear();
        self.cache_filled = Instant::now();
        for ((app, id), lease) in &self.leases {
            let mut info = lease.info.clone();
            if let Some(status) = self.overrides.get(id) {
                info["status"] = json!(status);
            }
            self.cache.entry(app.clone()).or_default().push(info);
        }
    }
}

/// Eureka's JSON mirrors its XML: `@name` is an attribute, and `$` is the text.
fn xml(tag: &str, value: &Value) -> String {
    let (mut attributes, mut content) = (String::new(), String::new());
    match value {
        Value::Array(items) => return items.iter().map(|item| xml(tag, item)).collect(),
        Value::Object(fields) => {
            for (name, value) in fields {
                match name.strip_prefix('@') {
                    Some(name) => attributes += &format!(r#" {name}="{}""#, scalar(value)),
                    None if name == "$" => content += &scalar(value),
                    None => content += &xml(name, value),
                }
            }
        }
        _ => content = scalar(value),
    }
    format!("<{tag}{attributes}>{content}</{tag}>")
}

fn scalar(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
