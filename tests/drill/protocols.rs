//! TLS, HTTP/2 and event streams, against Node.

use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::{Ended, QUICK, SERVERS, command};

const HTTP2: &str = "--protocol=http2";
const EVENTS: [&str; 2] = ["--protocol=events", "--path=/events"];

fn drill_of(protocol: &str, flaw: &str, options: &[&str]) -> Command {
    let server = ["node", &format!("{SERVERS}/protocols.js"), protocol, flaw];
    command(&[&QUICK, options].concat(), &server)
}

pub fn run(protocol: &str, flaw: &str, options: &[&str]) -> Ended {
    Ended::of(&mut drill_of(protocol, flaw, options))
}

/// A folder of certificates: `ca` and `other` are self-signed, and `ca` has signed `localhost`.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
                      -addext subjectAltName=DNS:localhost";
        for (name, extra) in [("ca", ""), ("other", ""), ("localhost", signed)] {
            let arguments = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
                 -keyout {name}.key -out {name}.pem {extra}"
            );
            let mut openssl = Command::new("openssl");
            let made = openssl.current_dir(&folder).args(arguments.split_whitespace()).output();
            assert!(made.as_ref().unwrap().status.success(), "{made:?}");
        }
        Self(folder)
    }

    /// Drills a server that has the certificate `served`, and trusts `trusted`.
    fn run(&self, protocol: &str, served: &str, trusted: &str, options: &[&str]) -> Ended {
        let cacert = format!("--cacert={trusted}.pem");
        let mut drill = drill_of(protocol, "none", &[options, &[&cacert]].concat());
        drill.env("CERT", format!("{served}.pem")).env("KEY", format!("{served}.key"));
        Ended::of(drill.current_dir(&self.0))
    }
}

#[test]
#[ignore = "needs node and openssl"]
fn every_protocol_runs_over_tls_with_a_ca_or_a_self_signed_certificate() {
    let certificates = Certificates::new();
    certificates.run("http1", "ca", "ca", &[]).exits(0).says(&["with status 200"]);
    certificates.run("http2", "localhost", "ca", &[HTTP2]).exits(0).says(&["with status 200"]);
    certificates.run("events", "localhost", "ca", &EVENTS).exits(0).says(&["with status 200"]);
}

#[test]
#[ignore = "needs node and openssl"]
fn a_certificate_from_another_ca_or_for_another_name_is_refused() {
    let certificates = Certificates::new();
    certificates.run("http1", "localhost", "other", &[]).gives_up("UnknownIssuer");
    certificates.run("http1", "ca", "other", &[]).gives_up("TLS failed");
    certificates
        .run("http1", "localhost", "ca", &["-H", "Host: shop"])
        .gives_up("not valid for name");
}

#[test]
#[ignore = "needs node"]
fn http2_passes_with_goaway_and_bodies_larger_than_its_windows() {
    let body = "x".repeat(100_000);
    let options = [HTTP2, "--json", "--path=/?length=100000&ms=100", "--body", &body];
    let result = run("http2", "none", &options).exits(0).json();
    assert_eq!(result["scenarios"][0]["statuses"], json!({"200": result["sent"]}));
    assert!(!result.to_string().contains("GOAWAY"), "{result}");
}

#[test]
#[ignore = "needs node"]
fn http2_with_no_goaway_fails() {
    run("http2", "exits-early", &[HTTP2, "--path=/?ms=300"])
        .exits(1)
        .says(&["  - ", "send GOAWAY"]);
}

#[test]
#[ignore = "needs node"]
fn a_server_that_does_not_speak_http2_is_named_at_once() {
    run("http1", "none", &[HTTP2]).gives_up("cannot be probed: /readyz gives no HTTP/2 answer");
}

#[test]
#[ignore = "needs node"]
fn an_event_stream_that_is_ended_and_resumed_passes() {
    let result = run("events", "none", &[&EVENTS[..], &["--json"]].concat()).exits(0).json();
    assert!(result["scenarios"][0]["streams_ended"].as_u64() >= Some(1), "{result}");
}

#[test]
#[ignore = "needs node"]
fn an_event_stream_that_is_cut_fails() {
    for flaw in ["exits-early", "ends-inside-an-event"] {
        run("events", flaw, &EVENTS).exits(1).says(&["cut streams", "between two events"]);
    }
}

#[test]
#[ignore = "needs node"]
fn an_event_stream_that_skips_events_when_it_is_resumed_fails() {
    run("events", "skips-events", &EVENTS).exits(1).says(&["lost messages", "Last-Event-ID"]);
}

#[test]
#[ignore = "needs node"]
fn a_route_that_is_no_stream_stops_the_drill() {
    for protocol in ["--protocol=events", "--protocol=websocket"] {
        run("events", "none", &[protocol])
            .exits(1)
            .says(&["stopped before deploying"])
            .says(&["answered with no stream", "check --path and --protocol"]);
    }
}
