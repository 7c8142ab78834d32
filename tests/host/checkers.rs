//! Stops behind real load balancers, with the default settings on both sides.

use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use support::{Client, eventually, ms};
use tempfile::TempDir;

use crate::programs::{free_addr, hello, shipped};
use crate::proxies::{caddy, haproxy, traefik};
use crate::service::Service;
use crate::systemd::Systemd;

/// A shipped configuration, without the lines that make its health checks quicker than the default.
struct Proxy {
    example: &'static str,
    tuning: &'static [&'static str],
    command: fn(&TempDir, SocketAddr, String) -> Command,
    /// How long after its start it has surely checked often enough to be known as regular.
    known_after: Duration,
}

const HAPROXY: Proxy = Proxy {
    example: "proxies/haproxy.cfg",
    tuning: &[" inter 1s fall 2 rise 1"],
    command: haproxy,
    known_after: ms(6500),
};

const CADDY: Proxy = Proxy {
    example: "proxies/Caddyfile",
    tuning: &["health_interval 1s"],
    command: caddy,
    known_after: ms(32_000),
};

/// Its first check comes only after one interval.
const TRAEFIK: Proxy = Proxy {
    example: "proxies/traefik.yml",
    tuning: &["interval: 1s", "timeout: 900ms"],
    command: traefik,
    known_after: ms(64_000),
};

struct Balancer {
    addr: SocketAddr,
    _process: Service,
    _folder: TempDir,
}

impl Proxy {
    fn start(&self, instances: [SocketAddr; 2]) -> Balancer {
        let [first, second] = instances.map(|addr| addr.to_string());
        let mut replacements = vec![("127.0.0.1:8081", &*first), ("127.0.0.1:8082", &*second)];
        replacements.extend(self.tuning.iter().map(|line| (*line, "")));
        let (folder, addr) = (TempDir::new().unwrap(), free_addr());
        let mut command = (self.command)(&folder, addr, shipped(self.example, &replacements));
        let process = Service::spawn(command.stdout(Stdio::null()), Stdio::null());
        eventually("the proxy listens", || Client::try_connect(addr).is_ok());
        Balancer { addr, _process: process, _folder: folder }
    }

    /// No event shows a check that passes.
    fn let_it_check(&self) {
        thread::sleep(self.known_after);
    }
}

impl Balancer {
    fn serves(&self) -> bool {
        let reply = Client::try_connect(self.addr).and_then(|mut client| client.get("/hello/you"));
        reply.is_ok_and(|reply| reply.status == 200)
    }

    /// Sends a request every `gap` while `during` runs and for 3 s more, and asserts that none fails.
    fn assert_serves<T>(&self, row: &str, gap: Duration, during: impl FnOnce() -> T) -> T {
        eventually("the proxy has its routes", || self.serves());
        let (stop, stopped) = mpsc::channel::<()>();
        let (addr, mut requests) = (self.addr, Vec::new());
        let sender = thread::spawn(move || {
            while stopped.recv_timeout(gap) == Err(RecvTimeoutError::Timeout) {
                let reply = Client::try_connect(addr).and_then(|mut it| it.get("/hello/you"));
                requests.push(reply.is_ok_and(|reply| reply.status == 200));
            }
            requests
        });
        let result = during();
        thread::sleep(ms(3000));
        drop(stop);
        let requests = sender.join().unwrap();
        let failed = requests.iter().filter(|is_served| !**is_served).count();
        println!("{row}: {failed} of {} failed", requests.len());
        assert!(failed == 0 && !requests.is_empty(), "{row}");
        result
    }
}

fn instance() -> Service {
    Service::start(Command::new(hello()).env("LAMEDUCK_ADDR", "127.0.0.1:0"), Stdio::null())
}

fn timed(row: &str, stop: impl FnOnce()) -> Duration {
    let start = Instant::now();
    stop();
    println!("{row}: the stop took {:.2?}", start.elapsed());
    start.elapsed()
}

fn an_idle_service_behind_haproxy(row: &str) {
    let (mut leaving, staying) = (instance(), instance());
    let balancer = HAPROXY.start([leaving.addr(), staying.addr()]);
    HAPROXY.let_it_check();
    timed(row, || leaving.stop());
    // Each instance would get one of these at once, if HAProxy still counted on both.
    assert!((0..4).all(|_| balancer.serves()), "{row}");
    assert!(leaving.await_log("drain 3/6").contains("every health checker was told"));
}

fn one_request_a_second_behind_haproxy(row: &str) {
    let (mut leaving, staying) = (instance(), instance());
    let took = HAPROXY.start([leaving.addr(), staying.addr()]).assert_serves(row, ms(1000), || {
        HAPROXY.let_it_check();
        timed(row, || leaving.stop())
    });
    assert!(took < ms(8000), "{}", leaving.log());
}

fn a_stop_under_systemd(row: &str, proxy: &Proxy, has_socket_unit: bool) {
    let (systemd, staying) = (Systemd::start(has_socket_unit, ""), instance());
    let units = if has_socket_unit { &["stop", "hello.socket"][..] } else { &["stop"] };
    proxy.start([systemd.addr, staying.addr()]).assert_serves(row, ms(50), || {
        proxy.let_it_check();
        timed(row, || drop(systemd.systemctl(units)));
    });
    assert_eq!(systemd.show("Result"), "success");
    assert!(systemd.log().contains("every health checker was told"), "{row}");
}

fn a_lone_instance_restarted_behind_haproxy(row: &str) {
    let systemd = Systemd::start(true, "");
    // Nothing listens at the second address, so HAProxy takes that out at its first check.
    let balancer = HAPROXY.start([systemd.addr, free_addr()]);
    HAPROXY.let_it_check();
    let took = balancer
        .assert_serves(row, ms(50), || timed(row, || drop(systemd.systemctl(&["restart"]))));
    assert!(took < ms(4000) && !systemd.log().contains("can't ask"), "{took:?}");
}

/// The rows spend their time waiting for health checks, so they run side by side.
#[test]
#[ignore = "needs haproxy, caddy, traefik and systemd, and takes 100 s"]
fn no_request_fails_behind_health_checkers_with_their_default_settings() {
    let rows: [(_, fn(&str)); 6] = [
        ("idle behind HAProxy", an_idle_service_behind_haproxy),
        ("one request a second behind HAProxy", one_request_a_second_behind_haproxy),
        ("Caddy", |row| a_stop_under_systemd(row, &CADDY, false)),
        ("Traefik", |row| a_stop_under_systemd(row, &TRAEFIK, false)),
        ("the shipped units behind HAProxy", |row| a_stop_under_systemd(row, &HAPROXY, true)),
        ("a lone restart behind HAProxy", a_lone_instance_restarted_behind_haproxy),
    ];
    let runs = rows.map(|(row, test)| (row, thread::spawn(move || test(row))));
    let failed = runs.into_iter().filter_map(|(row, run)| run.join().is_err().then_some(row));
    assert_eq!(Vec::from_iter(failed), [""; 0]);
}
