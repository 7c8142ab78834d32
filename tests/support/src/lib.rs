//! What the integration tests share: real processes, a server in this process, and a raw client.
//!
//! Servers take `LAMEDUCK_LOOPS` from the environment, so the suite can be run with any number. With
//! a list such as `TEST_LOOPS=1,4`, one run covers several numbers.

pub mod child;
mod client;
mod key;
pub mod load;
mod port;
mod process;
pub mod standins;
pub mod tls;
mod vitals;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use client::{Client, Reply, get};
use lameduck::{Config, Lifecycle, Router, Server};
pub use port::Port;
pub use process::{Process, Signal, Successor, Testbed, alone, cargo, example};
pub use vitals::await_all_read;

/// How long a test waits for something that should come at once. Only a failing test sees it end.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Waits for a condition that no event announces.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    eventually_ok(|| if holds() { Ok(()) } else { Err(format!("never happened: {what}")) });
}

/// Waits until `check` succeeds. If it never does, its last error is the test's failure.
#[track_caller]
fn eventually_ok(mut check: impl FnMut() -> Result<(), String>) {
    let deadline = Instant::now() + PATIENCE;
    while let Err(why) = check() {
        assert!(Instant::now() < deadline, "{why}");
        thread::sleep(ms(2));
    }
}

/// A closed listener can still accept for a moment: a child that another test is starting holds a
/// copy of it until `exec`. And its port may have gone to another test.
#[track_caller]
pub fn await_refusal(addr: SocketAddr) {
    eventually("connections are refused", || Client::try_connect(addr).is_err());
}

/// This test's number of event loops, if `TEST_LOOPS` lists some. The test's name decides, so a
/// failure can be repeated.
fn loops() -> Option<usize> {
    let list = env::var("TEST_LOOPS").ok()?;
    let choices: Vec<_> = list.split(',').collect();
    let sum: usize = thread::current().name().unwrap_or_default().bytes().map(usize::from).sum();
    Some(choices[sum % choices.len()].trim().parse().expect("TEST_LOOPS is a list such as 1,4"))
}

/// Free loopback ports, and the usual drain with each of its waits set to zero.
pub fn config() -> Config {
    let any = (Ipv4Addr::LOCALHOST, 0);
    let mut config = Config::from_env().unwrap().addr(any).admin_addr(any);
    if let Some(loops) = loops() {
        config = config.loops(loops);
    }
    config.drain_min(ms(0)).drain_quiet(ms(0)).drain_idle(ms(0))
}

/// A Ready server in this process.
pub struct App {
    pub life: Lifecycle,
    pub server: Server,
    pub addr: SocketAddr,
    pub admin: SocketAddr,
}

impl App {
    pub fn start(config: Config, routes: Router) -> Self {
        let life = Lifecycle::new(&config);
        let server = Server::bind(&config, &life).unwrap();
        server.serve(routes).unwrap();
        Self { addr: server.local_addr(), admin: server.admin_addr().unwrap(), life, server }
    }
}
