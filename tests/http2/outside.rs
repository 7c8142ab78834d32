//! Clients with other HTTP/2 libraries than the server's.

use std::fs;
use std::process::{Command, Output};

use lameduck::http::Method;
use lameduck::{Response, Router};
use support::{App, config};

use crate::setup::{MIB, noise, routes};

#[track_caller]
pub fn stdout_of(command: &mut Command) -> Vec<u8> {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let printed = || [&stdout, &stderr].map(|bytes| String::from_utf8_lossy(bytes)).concat();
    assert!(status.success(), "{command:?}: {}", printed());
    stdout
}

#[track_caller]
fn text_of(command: &mut Command) -> String {
    String::from_utf8(stdout_of(command)).unwrap()
}

fn pages() -> Router {
    routes()
        .any("/version", |req| Ok(Response::text(format!("{:?}", req.version()))))
        .upload(Method::POST, "/count", u64::MAX, |req| {
            Ok(Response::text(std::io::copy(&mut req.body(), &mut std::io::sink())?.to_string()))
        })
        .post("/close", |_| Response::text("bye").with_header("connection", "close"))
        .get("/events", |_| {
            let (sender, response) = Response::events();
            sender.send("an event")?;
            Ok(response)
        })
}

/// A server, and what a client needs in order to reach it.
struct Site {
    url: String,
    _app: App,
    /// The issuer of its certificate, if it speaks TLS.
    #[cfg(feature = "tls")]
    authority: Option<support::tls::Authority>,
}

impl Site {
    fn plain(routes: Router) -> Self {
        let app = App::start(config(), routes);
        Self {
            url: format!("http://{}", app.addr),
            _app: app,
            #[cfg(feature = "tls")]
            authority: None,
        }
    }

    #[cfg(feature = "tls")]
    fn secure(routes: Router) -> Self {
        let authority = support::tls::Authority::generate();
        let app = App::start(support::tls_config!(authority.issue("server")).workers(32), routes);
        Self { url: format!("https://{}", app.addr), _app: app, authority: Some(authority) }
    }

    fn each() -> Vec<Self> {
        vec![
            Self::plain(pages()),
            #[cfg(feature = "tls")]
            Self::secure(pages()),
        ]
    }

    fn client(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("no_proxy", "*");
        #[cfg(feature = "tls")]
        if let Some(authority) = &self.authority {
            for name in ["CURL_CA_BUNDLE", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"] {
                command.env(name, authority.cert());
            }
        }
        command
    }

    fn curl(&self, path: &str) -> Command {
        let mut curl = self.client("curl");
        let is_plain = self.url.starts_with("http:");
        curl.args(["-sS", if is_plain { "--http2-prior-knowledge" } else { "--http2" }]);
        curl.arg(format!("{}{path}", self.url));
        curl
    }
}

fn file_of(length: usize) -> (tempfile::NamedTempFile, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, noise(length)).unwrap();
    let path = file.path().to_str().unwrap().to_owned();
    (file, path)
}

#[test]
#[ignore = "needs curl"]
fn curl_uploads_downloads_and_reads_a_refusal_that_comes_before_its_body_is_sent() {
    let ((_small, small), (_large, large)) = (file_of(MIB), file_of(5 * MIB));
    for site in Site::each() {
        let post =
            |path, file| stdout_of(site.curl(path).arg("--data-binary").arg(format!("@{file}")));
        assert_eq!(text_of(&mut site.curl("/version")), "HTTP/2.0");
        assert_eq!(text_of(site.curl("/version").arg("--http1.1")), "HTTP/1.1");
        assert!(post("/echo", &small) == noise(MIB));
        assert_eq!(post("/count", &large), (5 * MIB).to_string().as_bytes());
        let refusal = String::from_utf8(post("/echo", &large)).unwrap();
        assert!(refusal.contains("body"), "{refusal}");
    }
}

#[test]
#[ignore = "needs curl"]
fn curl_is_answered_over_http_1_when_it_offers_h2c() {
    let site = Site::plain(pages());
    assert_eq!(text_of(site.curl("/version").arg("--http2")), "HTTP/1.1");
}

#[test]
#[ignore = "needs curl"]
fn a_response_has_the_fields_of_its_handler_but_none_that_http_2_forbids() {
    let site = Site::plain(Router::new().get("/", |_| {
        let mut response = Response::text("hello");
        for (name, value) in [
            ("set-cookie", "a=1"),
            ("set-cookie", " b=2\t"),
            ("content-length", "99"),
            ("transfer-encoding", "chunked"),
            ("connection", "keep-alive"),
            ("keep-alive", "timeout=5"),
            ("upgrade", "h2c"),
        ] {
            response.headers_mut().append(name, value.parse()?);
        }
        Ok(response)
    }));
    let head = text_of(site.curl("/").arg("--head"));
    let (dates, mut fields): (Vec<_>, Vec<_>) =
        head.trim().lines().skip(1).partition(|line| line.starts_with("date: "));
    fields.sort();
    let content_type = "content-type: text/plain; charset=utf-8";
    assert_eq!(fields, ["content-length: 5", content_type, "set-cookie: a=1", "set-cookie: b=2"]);
    assert_eq!(dates.len(), 1);
}

#[test]
#[ignore = "needs nghttp"]
fn nghttp_is_served_with_tiny_windows_padding_and_a_continued_head() {
    let (_file, path) = file_of(100_000);
    for site in Site::each() {
        let mut nghttp = site.client("nghttp");
        nghttp.args(["--window-bits=8", "--padding=100", "--continuation", "--data", &path]);
        assert!(stdout_of(nghttp.arg(format!("{}/echo", site.url))) == noise(100_000));
    }
}

#[test]
#[ignore = "needs h2load"]
fn h2load_sees_no_failure_at_the_limit_of_streams() {
    let (_file, path) = file_of(20_000);
    for site in Site::each() {
        for (route, options) in [("/", &[][..]), ("/echo", &["--data", &path])] {
            let mut h2load = site.client("h2load");
            h2load
                .args(["-n2000", "-c4", "-m100"])
                .args(options)
                .arg(format!("{}{route}", site.url));
            let report = text_of(&mut h2load);
            assert!(report.contains("Application protocol: h2"), "{report}");
            assert!(report.contains("2000 succeeded, 0 failed"), "{report}");
        }
    }
}

#[test]
#[ignore = "needs node"]
fn node_runs_requests_side_by_side_and_is_told_to_go_away() {
    let script = "
        const session = require('node:http2').connect(process.argv[1]);
        const { text } = require('node:stream/consumers');
        const goAways = [];
        session.on('goaway', (code, last) => goAways.push(`${code}:${last}`));
        const post = (path, body) => text(session.request({ ':method': 'POST', ':path': path }).end(body));
        (async () => {
            const bodies = Array.from({ length: 150 }, (_, n) => `${n},`.repeat(1000));
            const echoes = await Promise.all(bodies.map((body) => post('/echo', body)));
            console.log(echoes.filter((echo, n) => echo === bodies[n]).length);
            console.log(await text(session.request({ ':path': '/events' })).then((it) => it.includes('an event')));
            session.on('close', () => console.log(goAways[0]));
            console.log(await post('/close'));
        })();";
    for site in Site::each() {
        let output = text_of(site.client("node").args(["-e", script, &site.url]));
        let mut lines = Vec::from_iter(output.lines());
        lines.sort();
        assert_eq!(lines, ["0:2147483647", "150", "bye", "true"]);
    }
}

#[test]
#[ignore = "needs chromium and openssl"]
#[cfg(feature = "tls")]
fn chromium_gets_every_answer_on_connections_that_are_sent_away() {
    // The image keeps the page loading, and so keeps Chromium from printing it, until the script ends.
    const PAGE: &str = "<body><img src=/wait><script type=module>
        const post = (path, body) => fetch(path, { method: 'POST', body }).then((it) => it.text());
        try {
            let echoed = 0;
            for (let round = 0; round < 5; round++) {
                const bodies = Array.from({ length: 20 }, (_, n) => `${round} ${n},`.repeat(500));
                const calls = bodies.map((body) => post('/together', body));
                echoed += (await Promise.all(calls)).filter((it, n) => it === bodies[n]).length;
            }
            document.body.append(`${echoed} over ${await post('/version')}`);
        } catch (error) {
            document.body.append(`failed: ${error}`);
        }
        await post('/done');
    </script>";
    let (latch, round) = (crate::setup::Latch::default(), std::sync::Barrier::new(20));
    let routes = pages()
        // Chromium fails a request that it has given to a connection and not yet begun when a GOAWAY
        // comes, without sending it. So the GOAWAY comes when all of a round's requests have arrived.
        .post("/together", move |req| {
            let response = Response::bytes(req.bytes()?.to_vec());
            match round.wait().is_leader() {
                true => response.with_header("connection", "close"),
                false => Ok(response),
            }
        })
        .get("/page", |_| Ok(Response::html(PAGE)))
        .get("/wait", latch.handler())
        .post("/done", move |_| {
            latch.open();
            Ok(Response::text("done"))
        });
    let site = Site::secure(routes);
    let mut chromium = site.authority.as_ref().unwrap().chromium("server");
    let page = text_of(chromium.args(["--dump-dom", &format!("{}/page", site.url)]));
    assert!(page.contains("100 over HTTP/2.0"), "{page}");
}
