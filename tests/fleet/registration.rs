//! A provider's life in a registry, also in one that misbehaves.

use std::io;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use lameduck::fleet::{self, Beat, Instance, Registry};
use lameduck::{Config, Lifecycle, Server};
use rustix::process::{Pid, kill_process_group};

use crate::common::{Provider, app, local, request};
use support::Port;
use support::standins::eureka::Eureka;
use support::standins::nacos::{Api, Nacos};
use support::standins::stub::{Answer, Stub};
use support::{Process, Signal, Testbed, config, eventually, get};

fn joining(url: impl Into<String>) -> Config {
    config().registry(url).service("orders")
}

#[test]
fn a_mistake_in_the_settings_stops_start_up_and_names_the_variable() {
    let consul = || joining("consul://127.0.0.1:1");
    for (config, variable) in [
        (joining("zookeeper://127.0.0.1:1"), "LAMEDUCK_REGISTRY"),
        (consul().service(" "), "LAMEDUCK_SERVICE"),
        (consul().addr(([0, 0, 0, 0], 0)), "LAMEDUCK_ADVERTISE"),
        (config().goaway(true).advertise("0.0.0.0"), "LAMEDUCK_ADVERTISE"),
    ] {
        let error = Server::bind(&config, &Lifecycle::new(&config)).unwrap_err();
        assert!(error.to_string().contains(variable), "{error}");
    }
}

#[test]
fn the_advertised_address_is_the_one_registered() {
    let nacos = Nacos::start(Api::V1, None);
    let provider = Provider::start(joining(nacos.url()).advertise("127.0.0.9"));
    let call = nacos.stub.await_calls(1, |call| call.method == "POST");
    let port = provider.addr.port().to_string();
    assert_eq!((call.param("ip"), call.param("port")), (Some("127.0.0.9"), Some(&*port)));
}

#[test]
#[cfg(feature = "tls")]
fn a_provider_that_serves_tls_is_registered_as_secure() {
    let authority = support::tls::Authority::generate();
    let pair = authority.issue("localhost");
    let registration_in = |kind: &str| {
        let stub = Stub::always(Answer::new(200, "ok"));
        let config = support::tls_config!(pair).registry(format!("{kind}://{}", stub.addr));
        let provider = Provider::start(config.service("orders"));
        (stub.await_calls(1, |_| true), provider.addr.port())
    };
    let json = |body: &[u8]| serde_json::from_slice::<serde_json::Value>(body).unwrap();

    assert_eq!(json(&registration_in("consul").0.body)["Meta"]["secure"], "true");
    assert_eq!(registration_in("nacos").0.param("metadata"), Some(r#"{"secure":"true"}"#));
    let (call, port) = registration_in("eureka");
    let instance = &json(&call.body)["instance"];
    assert_eq!(instance["port"]["@enabled"], "false");
    assert_eq!(instance["securePort"], serde_json::json!({ "$": port, "@enabled": "true" }));
}

#[test]
fn a_reload_leaves_the_address_registered_and_tells_no_consumer() {
    /// Kills the successor too, which is not this test's child.
    struct Group(Pid);
    impl Drop for Group {
        fn drop(&mut self) {
            kill_process_group(self.0, Signal::KILL).ok();
        }
    }
    let (eureka, consumer) =
        (Eureka::start(None, Duration::ZERO), Stub::always(Answer::new(204, "")));
    let mut old = Testbed::start_as(
        Command::new(Testbed::path()).process_group(0),
        &[
            ("REGISTRY", &eureka.url()),
            ("SERVICE", "orders"),
            ("GOAWAY", "true"),
            ("RELOAD_SIGNAL", "SIGHUP"),
        ],
    );
    let _group = Group(Pid::from_raw(old.id().try_into().unwrap()).unwrap());
    eureka.stub.await_calls(1, |call| call.method == "POST");
    request(old.addr, "GET /", &[("GoAway-Port", &consumer.addr.port().to_string())]);

    old.signal(Signal::HUP);
    eventually("the old process exits", || !old.is_running());
    eureka.stub.await_calls(2, |call| call.method == "POST");
    assert!(eureka.stub.calls().iter().all(|call| call.method != "DELETE"));
    assert!(consumer.calls().is_empty());
    assert_eq!(fleet::registry(&eureka.url()).unwrap().list("orders").unwrap(), [old.addr]);
}

#[test]
fn a_drain_during_warm_up_never_registers() {
    let eureka = Eureka::start(None, Duration::ZERO);
    let config = joining(eureka.url()).goaway(true);
    let life = Lifecycle::new(&config);
    let server = Server::bind(&config, &life).unwrap();
    life.drain();
    assert!(life.wait().is_clean());
    server.serve(app()).unwrap();
    assert!(eureka.stub.calls().is_empty());
}

#[test]
fn a_registry_that_calls_back_on_being_told_is_served() {
    let (port, (served, statuses)) = (Port::reserve(), mpsc::channel());
    let addr = port.addr;
    let eureka = Stub::start(move |call| {
        if call.method == "DELETE" {
            served.send(get(addr, "/").status).unwrap();
        }
        Answer::new(200, "")
    });
    let provider = Provider::start_on(port, joining(format!("eureka://{}", eureka.addr)));
    eureka.await_calls(1, |call| call.method == "POST");
    assert!(provider.stop().is_clean());
    assert_eq!(statuses.try_iter().collect::<Vec<_>>(), [200]);
}

#[test]
fn a_registry_that_is_down_silent_or_talking_nonsense_costs_nothing() {
    let down = Port::reserve();
    let broken = [
        Answer::never(),
        Answer::Stall("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{".into()),
        Answer::Bytes("\0\0 not HTTP\r\n\r\n".into()),
        Answer::new(500, "<html>"),
    ];
    let broken = broken.map(Stub::always);
    std::thread::scope(|scope| {
        for addr in broken.iter().map(|stub| stub.addr).chain([down.addr]) {
            for kind in ["consul", "eureka", "nacos"] {
                scope.spawn(move || {
                    let provider = Provider::start(joining(format!("{kind}://{addr}")));
                    for path in ["/livez", "/startupz", "/readyz", "/"] {
                        assert_eq!(provider.status_of(path), 200, "{kind} {path}");
                    }
                    assert!(provider.stop().is_clean());
                });
            }
        }
    });
}

#[test]
fn a_registry_that_never_answers_is_in_the_report() {
    let silent = Stub::always(Answer::never());
    let config = joining(format!("consul://{}", silent.addr)).grace(Duration::from_secs(4));
    let provider = Provider::start(config);
    silent.await_calls(1, |_| true);
    let report = provider.stop();
    assert!(report.is_clean() && report.to_string().contains("`registry`"), "{report}");
}

#[test]
fn a_registration_that_failed_is_tried_again() {
    let busy = Stub::always(Answer::new(503, ""));
    let _provider = Provider::start(joining(format!("eureka://{}?beat=10ms", busy.addr)));
    busy.await_calls(3, |call| call.method == "POST");
}

#[test]
fn a_provider_registers_again_in_a_registry_that_restarted() {
    let eureka = Eureka::start(None, Duration::ZERO);
    let _provider = Provider::start(joining(eureka.url() + "?beat=10ms"));
    eureka.stub.await_calls(1, |call| call.method == "PUT");
    eureka.forget();
    eureka.stub.await_calls(2, |call| call.method == "POST");
}

#[test]
fn a_server_that_is_dropped_without_a_drain_leaves_at_once() {
    let eureka = Eureka::start(None, Duration::ZERO);
    let provider = Provider::start(joining(eureka.url()));
    eureka.stub.await_calls(1, |call| call.method == "POST");
    let life = provider.life.clone();
    drop(provider);
    let methods = || Vec::from_iter(eureka.stub.calls().into_iter().map(|call| call.method));
    assert_eq!(methods(), ["POST", "DELETE"]);

    // A successor may have the address by now, so the drain must not remove it again.
    life.drain();
    life.wait();
    assert_eq!(methods(), ["POST", "DELETE"]);
}

#[test]
fn credentials_are_in_no_log_line() {
    let login = Some("me:hunter2");
    let (eureka, nacos) = (Eureka::start(login, Duration::ZERO), Nacos::start(Api::V3, login));
    let echo = Stub::start(|call| Answer::new(403, format!("{call:?}")));
    for (stub, url) in [
        (&eureka.stub, eureka.url()),
        (&nacos.stub, nacos.url()),
        (&echo, format!("consul://hunter2@{}", echo.addr)),
        (&echo, format!("nacos://me:hunter2@{}", echo.addr)),
    ] {
        let earlier = stub.calls().len();
        let mut provider = Process::spawn(Command::new(Testbed::path()).envs([
            ("LAMEDUCK_ADDR", "127.0.0.1:0"),
            ("LAMEDUCK_REGISTRY", &format!("{url}?beat=10ms")),
            ("LAMEDUCK_SERVICE", "orders"),
            ("RUST_LOG", "trace,ureq=debug"),
        ]));
        stub.await_calls(earlier + 5, |_| true);
        provider.signal(Signal::INT);
        assert!(provider.wait().success());
        let log = provider.log();
        assert!(log.contains("regist") && log.contains("DEBUG"), "{log}");
        // The last is `me:hunter2` as Basic authentication encodes it.
        for secret in ["hunter2", "issued-token", "bWU6aHVudGVyMg"] {
            assert!(!log.contains(secret), "{log}");
        }
    }
}

/// At that level, ureq logs every byte that it sends.
#[test]
fn credentials_are_not_sent_while_the_log_would_show_them() {
    let stub = Stub::start(|_| Answer::new(403, ""));
    let start = |url: String| {
        Process::spawn(Command::new(Testbed::path()).envs([
            ("LAMEDUCK_ADDR", "127.0.0.1:0"),
            ("LAMEDUCK_REGISTRY", &url),
            ("LAMEDUCK_SERVICE", "orders"),
            ("RUST_LOG", "trace"),
        ]))
    };
    for kind in ["consul", "eureka", "nacos"] {
        let mut provider = start(format!("{kind}://me:hunter2@{}", stub.addr));
        support::eventually("it ends or calls", || {
            !provider.is_running() || !stub.calls().is_empty()
        });
        assert!(stub.calls().is_empty(), "the credentials were sent");
        assert!(!provider.wait().success());
        assert!(provider.log().contains("ureq=debug"));
    }
    let _without_credentials = start(format!("consul://{}", stub.addr));
    stub.await_calls(1, |_| true);
}

#[test]
fn an_error_quotes_no_part_of_the_registrys_url() {
    let stub = Stub::start(|_| Answer::new(403, ""));
    for kind in ["consul", "eureka", "nacos"] {
        let registry = lameduck::fleet::registry(&format!("{kind}://{}/hunter2", stub.addr));
        let error = registry.unwrap().list("orders").unwrap_err().to_string();
        assert!(error.contains("403"), "{error}");
        assert!(!error.contains("hunter2") && !error.contains("127.0.0.1"), "{error}");
    }
}

/// Reports each call as it returns. Its first beat starts the drain, and then does as told.
struct Own {
    life: Lifecycle,
    calls: mpsc::Sender<&'static str>,
    beat: fn() -> Beat,
}

impl Registry for Own {
    fn register(&self, _: &Instance) -> io::Result<()> {
        self.calls.send("register").map_err(io::Error::other)
    }

    fn beat(&self, _: &Instance) -> io::Result<Beat> {
        self.life.drain();
        let beat = (self.beat)();
        self.calls.send("beat").map(|()| beat).map_err(io::Error::other)
    }

    fn deregister(&self, _: &Instance) -> io::Result<()> {
        self.calls.send("deregister").map_err(io::Error::other)
    }

    fn list(&self, _: &str) -> io::Result<Vec<SocketAddr>> {
        unreachable!("a provider doesn't list")
    }

    fn beat_interval(&self) -> Duration {
        Duration::from_millis(1)
    }
}

fn calls_when_the_drain_meets(beat: fn() -> Beat) -> Vec<&'static str> {
    let (life, (calls, called)) = (Lifecycle::new(&config()), mpsc::channel());
    let own = Arc::new(Own { life: life.clone(), calls, beat });
    fleet::register(&life, own, Instance::new("orders", local(1))).unwrap();
    life.ready();
    life.wait();
    called.try_iter().collect()
}

#[test]
fn the_deregistration_comes_after_a_slow_beat_and_nothing_comes_after_it() {
    let calls = calls_when_the_drain_meets(|| {
        std::thread::sleep(Duration::from_millis(200));
        Beat::Forgotten
    });
    assert_eq!(calls, ["register", "beat", "deregister"]);
}

#[test]
fn a_beat_that_panics_does_not_keep_the_instance_listed() {
    assert_eq!(calls_when_the_drain_meets(|| panic!("a bug")), ["register", "deregister"]);
}
