//! The scenarios with one server on one port.

use std::fs;

use crate::{Ended, SERVERS, drill};

fn host(scenario: &str, startup_ms: &str, options: &[&str]) -> Ended {
    let options = [&["--scenario", scenario, "--rate=60"], options].concat();
    drill(&options, &["node", &format!("{SERVERS}/host.js"), startup_ms])
}

#[test]
#[ignore = "needs node"]
fn a_restart_refuses_connections_and_the_remedy_fits_one_host() {
    host("restart", "200", &[])
        .exits(1)
        .says(&["refused connections", "after SIGTERM", "socket-restart"])
        .never_says("routing")
        .never_says("readiness");
}

#[test]
#[ignore = "needs node"]
fn with_the_socket_held_a_restart_loses_nothing_and_its_stall_is_shown() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let options = ["--json", "--timeout=30s", "--report", file.path().to_str().unwrap()];
    let result = host("socket-restart", "2000", &options).exits(0).json();
    assert!(result["scenarios"][0]["slowest_ms"].as_u64() >= Some(1900), "{result}");

    let page = fs::read_to_string(file.path()).unwrap();
    for wanted in ["process 2", "slowest request", r#"<path class="latency""#, " GMT"] {
        assert!(page.contains(wanted), "no {wanted:?} in\n{page}");
    }
    for unwanted in ["fail readiness", "load balancer"] {
        assert!(!page.contains(unwanted), "{unwanted:?} in\n{page}");
    }
}

#[test]
#[ignore = "needs node"]
fn a_server_that_ignores_the_held_socket_is_told_so() {
    let server = ["node", &format!("{SERVERS}/node.js"), "none"];
    drill(&["--scenario=socket-restart"], &server).gives_up("LISTEN_FDS");
}

#[test]
#[ignore = "needs node"]
#[cfg(target_os = "linux")]
fn a_reload_is_followed_from_the_old_process_to_its_successor() {
    host("reload", "200", &["--reload-signal=USR2"]).exits(0).never_says("warning: no process");
}

#[test]
#[ignore = "needs gunicorn"]
#[cfg(target_os = "linux")]
fn gunicorn_takes_the_socket_and_reloads_its_workers() {
    let server = ["env", "PYTHONDONTWRITEBYTECODE=1", "gunicorn", "--chdir", SERVERS, "wsgi:app"];
    drill(&["--scenario=socket-restart,reload", "--rate=30"], &server)
        .exits(0)
        .never_says("warning: no process")
        .never_says("warning: the reload");
}

#[test]
#[ignore = "needs node"]
fn dying_of_the_reload_signal_is_named() {
    host("reload", "0", &[]).exits(1).says(&["after SIGHUP: the server ended", "--reload-signal"]);
}

#[test]
#[ignore = "slow"]
#[cfg(target_os = "linux")]
fn a_server_that_takes_the_reload_signal_for_a_stop_fails() {
    drill(&["--scenario=reload", "--rate=60"], &[support::example("hello").to_str().unwrap()])
        .exits(1)
        .says(&["the reload did not happen"])
        .says(&["LAMEDUCK_RELOAD_SIGNAL=SIGHUP"]);
}

#[test]
#[ignore = "needs nginx, and is slow"]
#[cfg(target_os = "linux")]
fn a_round_trip_shows_requests_that_cross_a_close() {
    let options =
        ["--scenario=reload", "--round-trip=200ms", "--connections=6", "--rate=120", "--body=a"];
    let folder = tempfile::TempDir::new().unwrap();
    let script = r#"echo "daemon off; pid pid; error_log stderr; events {} http { access_log off;
        $(printf '%s_temp_path temp; ' client_body fastcgi proxy scgi uwsgi)
        server { listen 127.0.0.1:$PORT; return 200; } }" >"$0/conf"; exec nginx -p "$0" -c conf"#;
    drill(&options, &["sh", "-c", script, folder.path().to_str().unwrap()])
        .exits(1)
        .says(&["kept-alive connections"]);
    let testbed = support::Testbed::path().to_str().unwrap();
    drill(&options, &["env", "LAMEDUCK_RELOAD_SIGNAL=SIGHUP", testbed]).exits(0);
}

#[test]
#[ignore = "needs node"]
fn a_reload_that_replaces_nothing_is_a_warning() {
    host("reload", "0", &["--reload-signal=WINCH"])
        .exits(0)
        .says(&["warning: no process", "SIGWINCH"]);
}

#[test]
#[ignore = "needs node"]
fn a_restart_that_falls_in_a_gap_of_the_load_is_a_warning() {
    host("restart", "0", &["--gaps=10m"])
        .exits(0)
        .says(&["No request failed, but only by chance."])
        .says(&["warning: the port was closed", "by chance"])
        .says(&["warning: no request was sent", "--gaps"]);
}

#[test]
#[ignore = "needs node"]
fn a_rolling_update_of_one_replica_points_to_the_scenarios_for_one_host() {
    host("rolling", "0", &["--replicas=1", "--lag=0"]).says(&["note: rolling", "socket-restart"]);
}
