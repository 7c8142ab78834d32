//! One consumer: a balancer, a server that takes notices, and a thread that calls without retrying.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lameduck::fleet::{self, Balancer, GoAway, Source};
use lameduck::{Config, Lifecycle, Router, Server};

use support::Port;

pub const SERVICE: &str = "orders";

/// What consumers heed, besides the registry.
#[derive(Clone, Copy)]
pub struct Mechanisms {
    pub header: bool,
    pub channel: bool,
    pub goaway: bool,
}

impl Mechanisms {
    pub const NONE: Self = Self { header: false, channel: false, goaway: false };
    pub const ALL: Self = Self { header: true, channel: true, goaway: true };
}

pub struct Consumer {
    pub balancer: Balancer,
    /// When each provider's first GoAway came.
    pub notices: Arc<Mutex<HashMap<SocketAddr, Instant>>>,
    mechanisms: Mechanisms,
    agent: ureq::Agent,
    life: Lifecycle,
    _server: Server,
}

pub struct Call {
    pub began: Instant,
    pub ended: Instant,
    pub provider: Option<SocketAddr>,
    pub failure: Option<String>,
}

impl Consumer {
    pub fn start(registry: &str, mechanisms: Mechanisms) -> io::Result<Self> {
        let port = Port::reserve();
        let goaway = GoAway::new(port.addr.port())?;
        // It asks often, so that its list is as stale as the registry's cache and no staler.
        let mut balancer = Balancer::builder(Source::registry(fleet::registry(registry)?, SERVICE))
            .refresh(Duration::from_secs(1))
            .channels(mechanisms.channel);
        if mechanisms.goaway {
            balancer = balancer.goaway(&goaway);
        }

        let notices = Arc::new(Mutex::new(HashMap::new()));
        let received = notices.clone();
        let app = Router::new().post("/goaway", move |req| {
            let response = goaway.receive(req)?;
            received.lock().unwrap().entry(req.query("addr")?).or_insert_with(Instant::now);
            Ok(response)
        });
        let config = Config::default().addr(port.addr).drain_min(Duration::ZERO);
        let life = Lifecycle::new(&config);
        let server = Server::bind(&config, &life)?;
        server.serve(app)?;

        let agent = ureq::Agent::config_builder()
            .proxy(None)
            .timeout_recv_response(Some(Duration::from_secs(30)))
            .max_idle_connections(1024);
        let (balancer, agent) = (balancer.start()?, agent.build().into());
        Ok(Self { balancer, notices, mechanisms, agent, life, _server: server })
    }

    /// Calls until [`stop`](Self::stop).
    pub fn call_every(&self, pause: Duration) -> Vec<Call> {
        let mut calls = Vec::new();
        loop {
            let began = Instant::now();
            let provider = self.balancer.pick().ok();
            let outcome = provider.map_or(Err("no provider is listed".into()), |to| self.call(to));
            let failure = outcome.err().map(|error| error.to_string());
            calls.push(Call { began, ended: Instant::now(), provider, failure });
            if !self.life.sleep(pause.saturating_sub(began.elapsed())) {
                return calls;
            }
        }
    }

    /// Not `Balancer::send`, which always heeds the header and shuns a provider that refused.
    fn call(&self, provider: SocketAddr) -> Result<(), Box<dyn std::error::Error>> {
        let mut request = self.agent.post(format!("http://{provider}/"));
        for (name, value) in self.balancer.headers() {
            request = request.header(name, value);
        }
        let mut response = request.send("an order")?;
        if self.mechanisms.header {
            self.balancer.observe(provider, response.headers());
        }
        response.body_mut().read_to_vec()?;
        Ok(())
    }

    pub fn stop(&self) {
        self.life.drain();
    }
}
