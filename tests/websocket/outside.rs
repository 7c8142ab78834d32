//! Node's own WebSocket, which shares no code with the server. `examples/board` is tested in Chromium.

use std::process::Command;

use support::{Process, Signal, Testbed};

fn talk_and_drain(node: &mut Command, scheme: &str, mut server: Testbed) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/websocket/client.js");
    node.args(["--experimental-websocket", script, &format!("{scheme}://{}/ws", server.addr)]);
    let mut node = Process::spawn(node);
    node.await_log("echoed");
    server.signal(Signal::TERM);
    assert_eq!(node.await_log("closed: "), "1012 true the server is restarting");
    assert!(node.wait().success() && server.wait().success());
}

#[test]
#[ignore = "needs node"]
fn node_gets_its_echoes_and_a_clean_close() {
    talk_and_drain(&mut Command::new("node"), "ws", Testbed::start(&[]));
}

#[test]
#[ignore = "needs node"]
#[cfg(feature = "tls")]
fn node_gets_the_same_over_tls() {
    let authority = support::tls::Authority::generate();
    let server = Testbed::start(&authority.issue("server").settings());
    talk_and_drain(
        Command::new("node").env("NODE_EXTRA_CA_CERTS", authority.cert()),
        "wss",
        server,
    );
}
