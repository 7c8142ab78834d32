use std::sync::Mutex;

use lameduck::{Router, access_log};

use crate::{says, send, serve};
use support::{App, alone, get};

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
        send(app.addr, "GET /hello?token=secret", &["User-Agent: curl/8"], "");
        get(app.addr, "/readyz");
        get(app.addr, "/nowhere");
        let mut lines = take_lines(&app);
        lines.sort();
        let [hello, nowhere] = lines.try_into().unwrap();
        assert!(hello.starts_with(r#"lameduck::access: 127.0.0.1 GET "/hello" 200 "#), "{hello}");
        assert!(hello.ends_with(r#"ms "curl/8""#) && !hello.contains("secret"), "{hello}");
        assert!(nowhere.contains(r#""/nowhere" 404 "#), "{nowhere}");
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
        assert!(take_lines(&app)[0].ends_with(r#" "a\" 500 \"b""#));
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
        let millis = line.split_once(" 200 ").unwrap().1.strip_suffix("ms \"-\"").unwrap();
        assert!(millis.parse::<f64>().unwrap() >= 50.0, "{line}");
        assert!(support::Client::connect(app.addr).get("/fails").is_err());
        assert!(await_line("\"/fails\" 200 ").ends_with(" aborted after 0 bytes"));
    });
}

#[test]
fn likely_mistakes_in_a_router_get_a_warning_at_start_up() {
    alone(|| {
        let _logger = logged_app();
        let _app = serve(Router::new().get("/users/<int:id>", says("")).state(1_u8).state(2_u8));
        assert!(await_line("/users/<int:id>").contains("/users/{id}"));
        await_line("two states of the type u8");
    });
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
        assert!(line.contains("\"/slow\" 504 ") && line.ends_with("ms \"-\""), "{line}");
    });
}
