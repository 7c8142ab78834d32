//! Clients with other TLS libraries than the server's.

use std::fs;
use std::io::Write;
use std::process::{Command, Output, Stdio};

use lameduck::Response;
use support::App;
use support::tls::Authority;

use crate::setup::{MIB, hello, pattern, start};

#[track_caller]
fn stdout_of(command: &mut Command) -> Vec<u8> {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    stdout
}

#[test]
#[ignore = "needs curl"]
fn curl_uploads_and_downloads_over_both_versions_with_a_client_certificate() {
    let authority = Authority::generate();
    let config = support::tls_config!(authority.issue("server")).tls_client_ca(authority.cert());
    let (app, client) = (App::start(config, hello()), authority.issue("client"));
    fs::write(authority.path("body"), pattern(MIB)).unwrap();
    for version in ["1.2", "1.3"] {
        let mut curl = Command::new("curl");
        curl.args(["-fsS", "--noproxy", "*", "--http1.1", "--tls-max", version, "--cacert"]);
        curl.arg(authority.cert()).arg(format!("https://{}/echo", app.addr));
        curl.args(["--data-binary", &format!("@{}", authority.path("body"))]);
        assert!(!curl.output().unwrap().status.success());
        curl.args(["--cert", &client.cert, "--key", &client.key]);
        assert!(stdout_of(&mut curl) == pattern(MIB), "{version}");
    }
}

#[test]
#[ignore = "needs openssl"]
fn openssl_sees_close_notify_after_a_whole_body_and_none_after_a_cut_one() {
    let routes = hello().get("/cut", |_| Ok(Response::sized_reader(&b"half"[..], 8)));
    let (authority, app) = start(|config| config, routes);
    for version in ["-tls1_2", "-tls1_3"] {
        for (path, body, is_whole) in [("/", "hello", true), ("/cut", "half", false)] {
            let mut openssl = Command::new("openssl");
            openssl.args(["s_client", "-msg", "-ign_eof", "-verify_return_error", version]);
            openssl.args(["-connect", &app.addr.to_string(), "-CAfile"]).arg(authority.cert());
            openssl.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
            let mut child = openssl.spawn().unwrap();
            let request = format!("GET {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
            child.stdin.take().unwrap().write_all(request.as_bytes()).unwrap();
            let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
            let is_notice = |line: &str| line.starts_with("<<<") && line.contains("close_notify");
            assert!(output.contains(body), "{output}");
            assert_eq!(output.lines().any(is_notice), is_whole, "{output}");
        }
    }
}

#[test]
#[ignore = "needs node"]
fn node_fetches_over_a_connection_that_it_keeps() {
    let routes =
        hello().get("/port", |req| Ok(Response::text(req.peer_addr().unwrap().to_string())));
    let (authority, app) = start(|config| config, routes);
    let script = "
        const https = require('node:https');
        const agent = new https.Agent({ keepAlive: true, maxSockets: 1 });
        for (const path of ['/', '/port', '/port']) {
            https.get(process.argv[1] + path, { agent }, (reply) => reply.on('data', (data) => console.log(`${data}`)));
        }";
    let mut node = Command::new("node");
    node.args(["-e", script, &format!("https://{}", app.addr)]);
    let output = stdout_of(node.env("NODE_EXTRA_CA_CERTS", authority.cert()));
    let lines: Vec<_> = str::from_utf8(&output).unwrap().lines().collect();
    assert!(matches!(lines[..], ["hello", first, second] if first == second), "{lines:?}");
}

#[test]
#[ignore = "needs chromium and openssl"]
fn chromium_loads_a_page_and_its_script() {
    let routes = hello()
        .get("/page", |_| Ok(Response::html("<body><script src=/script></script>")))
        .get("/script", |_| {
            Response::text("document.body.append(`secure: ${location.protocol}`)")
                .with_header("content-type", "text/javascript")
        });
    let (authority, app) = start(|config| config, routes);
    let mut chromium = authority.chromium("server");
    let page = stdout_of(chromium.args(["--dump-dom", &format!("https://{}/page", app.addr)]));
    let page = String::from_utf8_lossy(&page);
    assert!(page.contains("secure: https:"), "{page}");
}
