//! Stopping, reloading and rolling out a server that speaks TLS.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, thread};

use support::tls;
use support::{Signal, eventually};

use crate::setup::{hello, start, start_testbed};

#[test]
fn a_reload_under_load_loses_nothing() {
    let (authority, mut server) =
        start_testbed(&[("RELOAD_SIGNAL", "SIGHUP"), ("DRAIN_IDLE", "2s")]);
    let (addr, config) = (server.addr, authority.client_config(None));
    let is_over = AtomicBool::new(false);
    let call = |requests_per_connection| {
        let mut client = tls::connect(addr, config.clone()).unwrap();
        for _ in 0..requests_per_connection {
            let reply = client.get("/sleep?ms=5").unwrap();
            assert_eq!(reply.text(), "slept");
            if reply.closes() {
                return client.assert_closed();
            }
        }
    };
    let _successor = thread::scope(|scope| {
        for requests in [1, 1, 20, 20] {
            let (is_over, call) = (&is_over, &call);
            let deadline = std::time::Instant::now() + support::PATIENCE;
            scope.spawn(move || {
                while !is_over.load(Relaxed) && std::time::Instant::now() < deadline {
                    call(requests);
                }
            });
        }
        call(20);
        let successor = server.reload();
        eventually("the old process exits", || !server.is_running());
        call(20);
        is_over.store(true, Relaxed);
        successor
    });
    assert!(server.exit_status().unwrap().success());
}

#[test]
fn a_reload_into_a_broken_key_fails_and_the_old_process_serves_on() {
    let (authority, server) = start_testbed(&[("RELOAD_SIGNAL", "SIGHUP")]);
    fs::write(authority.path("server.key"), "").unwrap();
    server.signal(Signal::HUP);
    server.await_log("the reload failed");
    server.await_log("has no private key");
    assert_eq!(authority.connect(server.addr).get("/").unwrap().status, 200);
}

#[test]
#[cfg(feature = "cli")]
fn the_drills_rollout_over_https_loses_nothing() {
    let authority = tls::Authority::generate();
    let pair = authority.issue("server");
    let mut drill = std::process::Command::new(env!("CARGO_BIN_EXE_lameduck"));
    drill.args(["drill", "--json", "--scenario=rolling", "--lag=500ms", "--rate=100", "--cacert"]);
    drill.arg(authority.cert()).arg("--").arg(support::Testbed::path());
    drill.env("LAMEDUCK_TLS_CERT", pair.cert).env("LAMEDUCK_TLS_KEY", pair.key);
    let output = drill.env("LAMEDUCK_DRAIN_MIN", "1s").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let result: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((&result["failed"], &result["lost"]), (&0.into(), &0.into()), "{result}");
    assert!(result["sent"].as_u64() > Some(100), "{result}");
    assert_eq!(result["scenarios"][0]["left_ms"].as_array().unwrap().len(), 3);
}

/// It runs again as a process of its own, where no other test has threads.
#[test]
fn no_thread_of_tls_outlives_its_server() {
    support::alone(|| {
        let threads = || {
            let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
            let names = tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok());
            names.filter(|name| matches!(name.trim(), "lameduck-tls" | "lameduck-certs")).count()
        };
        let (_authority, app) = start(|config| config.loops(2), hello());
        eventually("the threads have their names", || threads() == 3);
        app.life.drain();
        assert!(app.life.wait().is_clean());
        eventually("the threads end", || threads() == 0);
    });
}
