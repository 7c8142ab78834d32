use std::process::Command;
use std::sync::Mutex;

use lameduck::http::StatusCode;
use lameduck::{Error, Router, access_log};

use crate::{says, send, serve};
use support::{App, Process, alone, get};

struct Recorder(Mutex<Vec<String>>);

static LOG: Recorder = Recorder(Mutex::new(Vec::new()));

impl log::Log for Recorder {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().unwrap().push(format!("{}: {}", record.target(), record.args()));
    }

    fn flush(&self) {}
}

/// An app whose log is recorded from now on.
fn logged_app() -> App {
    let routes = (Router::new().get("/hello", says("hi")))
        .get("/fail/{why}", |req| Err(req.param::<String>("why")?.into()));
    let app = serve(routes.wrap(access_log));
    log::set_logger(&LOG).unwrap();
    log::set_max_level(log::LevelFilter::Info);
    app
}

/// Takes the lines, once every request has ended and so has been logged.
fn take_lines(app: &App) -> Vec<String> {
    support::eventually("all have ended", || {
        get(app.admin, "/requests").text().lines().count() == 1
    });
    std::mem::take(&mut LOG.0.lock().unwrap())
}

#[test]
fn the_access_log_has_a_line_for_each_request_but_no_query_and_no_probe() {
    alone(|| {
        let app = logged_app();
        send(app.addr, "GET /hello?token=secret", &["User-Agent: curl/8", "X-Request-Id: r1"], "");
        get(app.addr, "/readyz");
        let unknown = send(app.addr, "GET /nowhere", &["X-Request-Id: not plain"], "");
        let mut lines = take_lines(&app);
        lines.sort();
        let [hello, nowhere] = lines.try_into().unwrap();
        assert!(hello.starts_with(r#"lameduck::access: 127.0.0.1 GET "/hello" 200 "#), "{hello}");
        assert!(hello.ends_with(r#"ms "curl/8" id=r1"#) && !hello.contains("secret"), "{hello}");
        assert!(nowhere.contains(r#""/nowhere" 404 "#), "{nowhere}");
        let id = unknown.header("x-request-id").unwrap();
        assert!(id.len() == 32 && nowhere.ends_with(id), "{nowhere}");
    });
}

#[test]
fn a_clients_control_characters_forge_no_log_line() {
    alone(|| {
        let app = logged_app();
        let is_plain = |line: &String| line.chars().all(|c| c.is_ascii_graphic() || c == ' ');
        // Those that HTTP lets into a header: a tab, NEL, CSI, a line separator and a change of
        // direction.
        for odd in ['\t', '\u{85}', '\u{9b}', '\u{2028}', '\u{202e}'] {
            send(app.addr, "GET /hello", &[&format!("User-Agent: a{odd}b")], "");
            let lines = take_lines(&app);
            assert!(lines.len() == 1 && is_plain(&lines[0]), "{lines:?}");
        }
        for byte in (0..=0x20).chain([0x7f]).map(char::from) {
            get(app.addr, &format!("/fail/a%{:02X}b", byte as u8));
            send(app.addr, &format!("GET /a{byte}b"), &[], "");
            send(app.addr, "GET /hello", &[&format!("User-Agent: a{byte}b")], "");
            let lines = take_lines(&app);
            assert!(lines.len() >= 2 && lines.iter().all(is_plain), "{lines:?}");
        }
        send(app.addr, "GET /hello", &[r#"User-Agent: a" 500 "b"#], "");
        assert!(take_lines(&app)[0].contains(r#" "a\" 500 \"b" id="#));
    });
}

/// Waits for a line that another thread logs.
fn await_line(naming: &str) -> String {
    let find = || LOG.0.lock().unwrap().iter().find(|line| line.contains(naming)).cloned();
    support::eventually(naming, || find().is_some());
    find().unwrap()
}

#[test]
fn a_streamed_body_is_logged_when_it_ends_and_says_if_it_was_aborted() {
    alone(|| {
        let _logger = logged_app();
        let routes = Router::new().wrap(access_log).get("/{outcome}", |req| {
            let fails = req.path() == "/fails";
            Ok(lameduck::Response::writer(move |_| {
                std::thread::sleep(support::ms(50));
                if fails { Err("broken".into()) } else { Ok(()) }
            }))
        });
        let app = serve(routes);
        get(app.addr, "/whole");
        let line = await_line("\"/whole\" 200 ");
        let millis = line.split_once(" 200 ").unwrap().1.split_once("ms \"-\"").unwrap().0;
        assert!(millis.parse::<f64>().unwrap() >= 50.0, "{line}");
        assert!(support::Client::connect(app.addr).get("/fails").is_err());
        assert!(await_line("\"/fails\" 200 ").ends_with(" aborted after 0 bytes"));
    });
}

#[test]
fn every_5xx_is_logged_once_with_its_id_and_a_cause_that_the_client_does_not_see() {
    alone(|| {
        let _logger = logged_app();
        let failure = |status| Error::new(StatusCode::from_u16(status).unwrap(), "public");
        let routes = Router::new()
            .get("/new", move |_| Err(failure(500)))
            .get("/cause", move |_| Err(failure(503).with_cause("private")))
            .get("/client", move |_| Err(failure(409).with_cause("private")))
            .get("/caught", |_| Err(std::fmt::Error.into()))
            .get("/response", |_| Ok(lameduck::Response::new(StatusCode::BAD_GATEWAY)))
            .catch(move |_: &std::fmt::Error| Err(failure(502)))
            .wrap(|req, next| Ok(next.run(req)));
        let app = serve(routes);
        for (path, logged) in [
            ("/new", "public (500"),
            ("/cause", "public: private (503"),
            ("/client", "public: private (409"),
            ("/caught", "public: an error occurred when formatting an argument (502"),
            ("/response", "the app gave this status (502"),
        ] {
            let reply = send(app.addr, &format!("GET {path}"), &["X-Request-Id: r1"], "");
            assert!(["public\n", ""].contains(&reply.text()), "{}", reply.text());
            let mut lines = take_lines(&app);
            lines.retain(|line| line.contains("GET /"));
            let [line] = lines.try_into().unwrap();
            assert!(line.ends_with(&format!("GET {path}: {logged}, id=r1)")), "{line}");
        }
    });
}

#[test]
fn run_logs_at_the_level_and_in_the_format_of_the_environment() {
    let start = |variables: &[(&str, &str)]| {
        let mut command = Command::new(support::example("hello"));
        command.env("LAMEDUCK_ADDR", "127.0.0.1:0").env("LAMEDUCK_TOKEN", "hunter2");
        Process::spawn(command.env("LAMEDUCK_TYPO", "1").envs(variables.iter().copied()))
    };
    let text = start(&[("RUST_LOG", "info"), ("LAMEDUCK_WORKERS", "7")]);
    let settings = text.await_log("] settings: ");
    assert!(settings.contains(" WORKERS=7 ") && settings.contains(" TOKEN=set "), "{settings}");
    assert!(text.log().starts_with("[20") && !text.log().contains("hunter2"), "{}", text.log());

    let mut json =
        start(&[("RUST_LOG", "warn"), ("LAMEDUCK_LOG", "JSON"), ("LAMEDUCK_PLATFORM", "none")]);
    json.await_log("LAMEDUCK_TYPO");
    json.signal(support::Signal::KILL);
    json.wait();
    for line in json.log().lines() {
        let line: serde_json::Value = serde_json::from_str(line).unwrap();
        assert!(line["time"].is_string() && line["message"].is_string(), "{line}");
        assert_eq!(line["level"], "WARN");
    }

    let mut wrong = start(&[("LAMEDUCK_LOG", "xml")]);
    assert!(!wrong.wait().success());
    assert_eq!(
        wrong.await_log("Error: "),
        "LAMEDUCK_LOG is not a format of logs; write text or json"
    );
}

#[test]
fn the_access_log_has_the_status_that_the_client_got_when_its_handler_timed_out() {
    alone(|| {
        let _logger = logged_app();
        let (release, released) = crossbeam_channel::bounded::<()>(0);
        let routes =
            Router::new().wrap(access_log).timeout(support::ms(50)).get("/slow", move |_| {
                let _ = released.recv();
                Ok(lameduck::Response::text("too late"))
            });
        let app = serve(routes);
        assert_eq!(get(app.addr, "/slow").status, 504);
        drop(release);
        let line = await_line("\"/slow\" ");
        assert!(line.contains("\"/slow\" 504 ") && !line.contains("aborted"), "{line}");
    });
}

#[test]
fn a_forwarding_header_that_is_ignored_is_logged_once_with_the_setting_to_change() {
    alone(|| {
        let routes = Router::new().get("/", says("hi")).wrap(access_log);
        let app = App::start(support::config().trusted_proxies(["127.0.0.1"]), routes);
        log::set_logger(&LOG).unwrap();
        log::set_max_level(log::LevelFilter::Info);
        for _ in 0..3 {
            send(app.addr, "GET /", &["Forwarded: for=192.0.2.7"], "");
        }
        app.life.drain();
        assert!(app.life.wait().is_clean());
        let lines = LOG.0.lock().unwrap();
        let advice = lines.iter().filter(|line| line.contains("LAMEDUCK_CLIENT_IP_HEADER"));
        assert_eq!(advice.count(), 1, "{lines:?}");
    });
}
