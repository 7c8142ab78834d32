//! Reloads and rollouts of real processes that are spoken to over HTTP/2.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::{fs, thread};

use support::load::under_load;
use support::{Process, Signal, Testbed, eventually, get};

use crate::client::{Client, MAX, NO_ERROR};
use crate::drain::keep_busy;

#[test]
fn a_reload_sends_busy_and_idle_connections_to_the_successor_and_loses_nothing() {
    let mut server = Testbed::start(&[("RELOAD_SIGNAL", "SIGHUP")]);
    let [mut idle, mut busy] = [(); 2].map(|()| {
        let mut client = Client::connect(server.addr);
        assert_eq!(client.get("/").status, 200);
        client
    });
    let busy = thread::spawn(move || keep_busy(&mut busy, "/sleep?ms=5"));
    let _successor = server.reload();
    assert_eq!(idle.await_close(), [(MAX, NO_ERROR), (1, NO_ERROR)]);
    assert_ne!(busy.join().unwrap(), 0);
    eventually("the old process exits", || !server.is_running());
    assert!(server.exit_status().unwrap().success());
    assert_eq!(Client::connect(server.addr).get("/").status, 200);
}

#[test]
#[ignore = "needs haproxy"]
fn nothing_fails_behind_haproxy_that_speaks_http_2_and_never_retries() {
    let ports = [(); 2].map(|()| support::Port::reserve());
    let start =
        |n: usize| Testbed::start(&[("ADDR", &ports[n].addr.to_string()), ("DRAIN_MIN", "2s")]);
    let mut replicas = [0, 1].map(start);
    let config = tempfile::NamedTempFile::new().unwrap();
    let text = format!(
        "global\nmaxconn 500\nnbthread 1\n\
         defaults\nmode http\nretries 0\nretry-on none\nno option redispatch\nhttp-reuse always\n\
         timeout connect 30s\ntimeout client 30s\ntimeout server 30s\ntimeout check 30s\n\
         listen app\nbind fd@0\nbalance roundrobin\noption httpchk GET /readyz\n\
         http-request return status 200 content-type text/plain lf-string %[nbsrv] if {{ path /up }}\n\
         http-response deny if !{{ res.ver 2.0 }}\n\
         default-server proto h2 check check-proto h2 inter 200 fall 2 rise 1\n\
         server a {}\nserver b {}\n",
        ports[0].addr, ports[1].addr,
    );
    fs::write(&config, text).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr().unwrap();
    let mut haproxy = Command::new("haproxy");
    haproxy.args(["-db", "-f"]).arg(config.path());
    let _haproxy = Process::spawn_with_stdin(&mut haproxy, OwnedFd::from(listener));
    let await_replicas =
        |count| eventually("HAProxy's checks agree", || get(addr, "/up").text() == count);

    await_replicas("2");
    let roll = || {
        for (n, replica) in replicas.iter_mut().enumerate() {
            replica.signal(Signal::TERM);
            assert!(replica.wait().success());
            await_replicas("1");
            *replica = start(n);
            await_replicas("2");
        }
    };
    let tally = under_load(|| addr, roll);
    assert_eq!(tally.failures, [""; 0]);
    assert!(tally.late > 0, "no request met a drain");
    eprintln!("{tally}");
}

/// Runs the drill's rollout of three replicas of the testbed over HTTP/2.
#[cfg(feature = "cli")]
fn assert_rollout_loses_nothing(adjust: impl FnOnce(&mut Command)) {
    let mut drill = Command::new(env!("CARGO_BIN_EXE_lameduck"));
    drill.args(["drill", "--json", "--protocol=http2", "--scenario=rolling", "--lag=500ms"]);
    adjust(drill.arg("--rate=50").env("LAMEDUCK_DRAIN_MIN", "1s"));
    let output = crate::outside::stdout_of(drill.arg("--").arg(Testbed::path()));
    let result: serde_json::Value = serde_json::from_slice(&output).unwrap();
    assert_eq!([&result["failed"], &result["lost"]], [0, 0], "{result}");
    assert_eq!(result["warnings"], serde_json::json!([]));
    assert_eq!(result["scenarios"][0]["left_ms"].as_array().unwrap().len(), 3);
    assert!(result["sent"].as_u64() > Some(100), "{result}");
    eprintln!("none of {} requests failed", result["sent"]);
}

#[test]
#[ignore = "takes some seconds"]
#[cfg(feature = "cli")]
fn the_drills_rollout_by_prior_knowledge_loses_nothing() {
    assert_rollout_loses_nothing(|_| {});
}

#[test]
#[cfg(all(feature = "cli", feature = "tls"))]
fn the_drills_rollout_through_alpn_loses_nothing() {
    let authority = support::tls::Authority::generate();
    let pair = authority.issue("server");
    assert_rollout_loses_nothing(|drill| {
        drill.arg("--cacert").arg(authority.cert());
        drill.env("LAMEDUCK_TLS_CERT", pair.cert).env("LAMEDUCK_TLS_KEY", pair.key);
    });
}
