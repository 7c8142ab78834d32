//! Providers for the tests, in this process and in their own.

use std::io;
use std::net::SocketAddr;

use lameduck::fleet::Balancer;
use lameduck::{Config, Lifecycle, Report, Response, Router, Server};

use support::Port;
use support::{Client, Reply, Testbed, config, get};

pub fn local(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

pub fn app() -> Router {
    Router::new().get("/", |_| Ok(Response::text("served")))
}

/// A provider in this process.
pub struct Provider {
    pub addr: SocketAddr,
    pub life: Lifecycle,
    port: Port,
    _server: Server,
}

impl Provider {
    pub fn start(config: Config) -> Self {
        Self::start_on(Port::reserve(), config)
    }

    pub fn start_on(port: Port, config: Config) -> Self {
        let config = config.addr(port.addr);
        let life = Lifecycle::new(&config);
        let server = Server::bind(&config, &life).unwrap();
        server.serve(app()).unwrap();
        Self { addr: port.addr, life, port, _server: server }
    }

    pub fn status_of(&self, path: &str) -> u16 {
        get(self.addr, path).status
    }

    pub fn stop(&self) -> Report {
        self.life.drain();
        self.life.wait()
    }

    /// Another provider at the same address.
    pub fn restart(self) -> Self {
        self.stop();
        Self::start_on(self.port, config())
    }
}

/// A provider in a process of its own.
pub fn registered(port: &Port, registry: &str, service: &str) -> Testbed {
    let addr = port.addr.to_string();
    Testbed::start(&[("ADDR", &addr), ("REGISTRY", registry), ("SERVICE", service)])
}

/// The status of a `GET /` through the balancer.
pub fn call(balancer: &Balancer) -> io::Result<u16> {
    Ok(balancer.send(&http::Request::new(""))?.status().as_u16())
}

/// `start` is a method and a target.
pub fn request(addr: SocketAddr, start: &str, headers: &[(&str, &str)]) -> Reply {
    let fields: String =
        headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!("{start} HTTP/1.1\r\nHost: test\r\n{fields}\r\n");
    Client::connect(addr).send(head).unwrap().reply().unwrap()
}
