//! Reloads and rollouts of real processes.

use support::{Testbed, eventually};

use crate::setup::Socket;

#[test]
fn a_reload_closes_with_1012_and_the_successor_takes_the_next_socket() {
    let mut server = Testbed::start(&[("RELOAD_SIGNAL", "SIGHUP")]);
    let mut socket = Socket::connect(server.addr);
    let _successor = server.reload();
    assert_eq!(socket.closed().0, 1012);
    eventually("the old process exits", || !server.is_running());
    assert!(server.exit_status().unwrap().success());
    assert_eq!(Socket::connect(server.addr).send("again").text(), "again");
}

#[cfg(feature = "cli")]
fn assert_drill_loses_nothing(options: &[&str], settings: &[(&str, &str)]) {
    let mut drill = std::process::Command::new(env!("CARGO_BIN_EXE_lameduck"));
    drill.args(["drill", "--json", "--protocol=websocket", "--path=/ws", "--lag=500ms"]);
    drill.arg("--rate=60").args(options).arg("--").arg(Testbed::path());
    drill.envs(settings.iter().map(|(name, value)| (format!("LAMEDUCK_{name}"), value)));
    let output = drill.env("LAMEDUCK_DRAIN_MIN", "1s").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    let result: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    println!("{result}");
    assert_eq!((&result["failed"], &result["lost"]), (&0.into(), &0.into()));
    assert!(result["sent"].as_u64() > Some(60));
}

#[test]
#[ignore = "takes several seconds"]
#[cfg(feature = "cli")]
fn the_drills_rollout_and_reload_lose_no_message() {
    assert_drill_loses_nothing(&["--scenario=rolling"], &[]);
    assert_drill_loses_nothing(&["--scenario=reload"], &[("RELOAD_SIGNAL", "SIGHUP")]);
}

#[test]
#[cfg(all(feature = "cli", feature = "tls"))]
fn the_drills_rollout_over_tls_loses_no_message() {
    let authority = support::tls::Authority::generate();
    let options = ["--scenario=rolling", "--cacert", &authority.path("ca.pem")];
    assert_drill_loses_nothing(&options, &authority.issue("server").settings());
}

#[test]
#[cfg(feature = "tls")]
fn over_tls_large_messages_pass_and_a_drain_ends_with_close_notify() {
    use crate::setup::{Echo, MIB, pattern};

    let authority = support::tls::Authority::generate();
    let echo = Echo::start(support::tls_config!(authority.issue("server")));
    let mut socket = Socket::open(authority.connect(echo.app.addr));
    for length in [0, 16_384, MIB] {
        assert!(socket.send(pattern(length)).read().into_data() == pattern(length));
    }
    echo.app.life.drain();
    assert_eq!((socket.text().as_str(), socket.close_frame().0), ("draining", 1012));
    socket.0.flush().unwrap();
    assert_eq!(std::io::Read::read(socket.0.get_mut(), &mut [0]).unwrap(), 0);
    assert!(echo.app.life.wait().is_clean());
}
