//! `lameduck::testing`, used as an app's own tests would use it.

use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use lameduck::http::{self, Method};
use lameduck::testing::{Client, Drain};
use lameduck::{Config, Lifecycle, Response, Router, State};

use crate::{says, send, serve};

fn routes() -> Router {
    Router::new()
        .post("/echo/{n}", |req| Ok(Response::text(req.text()?.repeat(req.param("n")?))))
        .get("/reader", |_| Ok(Response::reader(io::repeat(b'x').take(100_000))))
        .get("/events", |_| {
            let (sender, response) = Response::events();
            sender.send("first")?;
            Ok(response)
        })
        .get("/panic", |_| panic!("on purpose"))
        .upload(Method::PUT, "/upload", 4, |req| {
            Ok(Response::text(io::read_to_string(req.body())?))
        })
        .upload(Method::PUT, "/misread", 4, |req| Ok(Response::text(req.text()?.to_owned())))
        .wrap(|req, next| next.run(req).with_header("x-wrapped", "yes"))
}

/// A Ready lifecycle whose waits would outlast any test, and the names of its hooks as they run.
fn app() -> (Lifecycle, Receiver<&'static str>) {
    let hour = Duration::from_secs(3600);
    let life = Lifecycle::new(&Config::default().grace(hour * 10).drain_min(hour));
    let (ran, hooks) = mpsc::channel();
    let hook = |name| {
        let ran = ran.clone();
        move |_| Ok(ran.send(name)?)
    };
    life.on_stop("database", hook("database"));
    life.on_stop("broker", hook("broker"));
    life.on_drain("registry", hook("registry"));
    life.ready();
    (life, hooks)
}

#[test]
fn the_test_client_gets_what_a_real_client_gets() {
    let (client, app) = (Client::new(routes()).unwrap(), serve(routes()));
    for (method, target, body, status) in [
        ("POST", "/echo/2", "ab", 200),
        ("POST", "/echo/x", "ab", 400),
        ("GET", "/echo/2", "", 405),
        ("GET", "/nowhere", "", 404),
        ("GET", "/reader", "", 200),
        ("GET", "/events", "", 200),
        ("GET", "/panic", "", 500),
        ("PUT", "/upload", "1234", 200),
        ("PUT", "/upload", "12345", 413),
        ("PUT", "/misread", "1234", 500),
    ] {
        let real = send(app.addr, &format!("{method} {target}"), &[], body);
        let test =
            client.send(http::Request::builder().method(method).uri(target).body(body).unwrap());
        assert_eq!((test.status().as_u16(), real.status), (status, status), "{method} {target}");
        assert!(*test.body() == real.body, "{method} {target}");
        for name in ["content-type", "allow", "x-wrapped"] {
            let value = test.headers().get(name).map(|value| value.to_str().unwrap());
            assert_eq!(value, real.header(name), "{name} of {method} {target}");
        }
    }
}

#[test]
fn the_test_client_refuses_the_routes_that_a_server_would() {
    assert!(Client::new(routes().get("/reader", says(""))).is_err());
    assert!(Client::new(routes().get("/readyz", says(""))).is_err());
}

#[test]
fn a_test_drain_takes_the_real_order_with_none_of_the_waits() {
    let (life, hooks) = app();
    let job = life.claim("job");
    let drain = Drain::start(&life);
    assert_eq!(Vec::from_iter(hooks.try_iter()), ["registry"]);
    assert_eq!((life.state(), drain.holds()), (State::Draining, vec!["job".into()]));
    assert!(life.claim("another").is_none());

    drop(job);
    assert!(drain.finish().is_clean());
    assert_eq!(Vec::from_iter(hooks.try_iter()), ["broker", "database"]);
    assert_eq!(life.state(), State::Stopped);
}

#[test]
fn a_test_drain_can_be_cut_with_work_left_and_still_cleans_up() {
    let (life, hooks) = app();
    let _stuck = life.hold("stuck");
    let report = Drain::start(&life).cut();
    assert_eq!(Vec::from_iter(report.abandoned()), ["the hold `stuck`"]);
    assert_eq!(Vec::from_iter(hooks.try_iter()), ["registry", "broker", "database"]);
}

#[test]
fn the_test_client_sends_forms_and_has_a_peer_when_given_one() {
    let routes = Router::new().post("/", |req| {
        Ok(Response::text(format!("{} {:?}", req.form::<String>("a b")?, req.client_ip())))
    });
    let client = Client::new(routes).unwrap();
    assert_eq!(client.post_form("/", &[("a b", "1&2=+")]).body(), b"1&2=+ None");
    let client = client.peer(([192, 0, 2, 7], 1));
    assert_eq!(client.post_form("/", &[("a b", "")]).body(), b" Some(192.0.2.7)");
}

#[test]
fn the_test_client_keeps_cookies_only_when_asked_to() {
    let routes = || {
        Router::new()
            .post("/set", |req| Response::text("").with_header("set-cookie", req.text()?))
            .fallback(|req| Ok(Response::text(req.header("cookie").unwrap_or("").to_owned())))
    };
    let (keeping, plain) =
        (Client::new(routes()).unwrap().keep_cookies(), Client::new(routes()).unwrap());
    for line in ["a=1", "b=2; Secure; path=/in", "c=3", "c=; Max-Age=0"] {
        keeping.post("/set", line);
        plain.post("/set", line);
    }
    assert_eq!(keeping.get("/in/x").body(), b"b=2; a=1");
    assert_eq!(keeping.get("/inn").body(), b"a=1");
    keeping.post("/set", "a=; Expires=Thu, 01 Jan 1970 00:00:00 GMT");
    assert_eq!(keeping.get("/").body(), b"");
    assert_eq!(plain.get("/in").body(), b"");
}

#[test]
fn the_test_client_meets_the_servers_limits_and_timeouts() {
    let (release, released) = crossbeam_channel::bounded::<()>(0);
    let routes = || {
        let released = released.clone();
        (Router::new().post("/", says("taken")))
            .get("/stuck", move |_| Ok(Response::text(format!("{:?}", released.recv()))))
            .with(|route| route.timeout(Duration::from_millis(20)))
            .get("/quick", says("in time"))
            .with(|route| route.timeout(Duration::from_secs(600)))
            .format_errors(|problem| Ok(Response::text(problem.status().as_str().to_owned())))
    };
    let (client, large) = (Client::new(routes()).unwrap(), vec![0; (2 << 20) + 1]);
    assert_eq!(client.post("/", &large[1..]).body(), b"taken");
    assert_eq!(client.post("/", &*large).status(), 413);
    assert_eq!(client.get("/stuck").status(), 504);
    assert_eq!(client.get("/quick").body(), b"in time");
    assert_eq!(client.get("/readyz").status(), 200);
    let roomy = Client::with_config(routes(), &Config::default().max_body(3 << 20)).unwrap();
    assert_eq!(roomy.post("/", large).body(), b"taken");
    drop(release);
}

#[test]
fn the_test_client_passes_on_default_headers_and_extensions() {
    let routes = Router::new().get("/", |req| {
        Ok(Response::text(format!("{:?} {:?}", req.header("x-a"), req.extensions().get::<u8>())))
    });
    let client = Client::new(routes).unwrap().header("x-a", "default");
    assert_eq!(client.get("/").body(), br#"Some("default") None"#);
    let own = http::Request::get("/").header("x-a", "own").extension(7_u8).body("").unwrap();
    assert_eq!(client.send(own).body(), br#"Some("own") Some(7)"#);
}

#[test]
fn the_test_client_streams_large_bodies_and_returns_from_an_endless_stream() {
    let (opened, senders) = mpsc::channel();
    let routes = Router::new()
        .upload(Method::PUT, "/copy", 1 << 30, |req| {
            let text = io::read_to_string(req.body())?;
            Ok(Response::writer(move |out| Ok(out.write_all(text.as_bytes())?)))
        })
        .get("/events", move |_| {
            let (sender, response) = Response::events();
            sender.send("first")?;
            opened.send(sender)?;
            Ok(response)
        })
        .get("/broken", |_| Ok(Response::writer(|_| Err("on purpose".into()))));
    let (client, text) = (Client::new(routes).unwrap(), "abc".repeat(1 << 20));
    for header in [("accept", "*/*"), ("transfer-encoding", "chunked"), ("expect", "100-continue")]
    {
        let request = http::Request::put("/copy").header(header.0, header.1).body(&*text).unwrap();
        assert!(client.send(request).body() == text.as_bytes(), "{header:?}");
    }
    assert_eq!(client.get("/events").body(), b"data: first\n\n");
    assert!(!senders.recv().unwrap().is_open());
    let broken = std::panic::AssertUnwindSafe(|| client.get("/broken"));
    assert!(std::panic::catch_unwind(broken).is_err());
}

#[test]
fn a_client_gets_all_of_a_finite_event_stream() {
    let routes = Router::new().post("/words", |_| {
        let (sender, response) = Response::events();
        std::thread::spawn(move || {
            for word in ["one", "two"] {
                // Each word comes after the server has run out of things to do.
                std::thread::sleep(support::ms(20));
                sender.send(word).unwrap();
            }
        });
        Ok(response)
    });
    let response = Client::new(routes).unwrap().post("/words", "");
    assert_eq!(response.body(), b"data: one\n\ndata: two\n\n");
}
