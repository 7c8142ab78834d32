//! The gateway as a process, between a client that never retries and real providers.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use lameduck::http::{self, StatusCode};
use lameduck::{Config, Lifecycle, Report, Response, Router, Server};

struct App {
    life: Lifecycle,
    server: Server,
}

impl App {
    fn start(routes: Router) -> Self {
        let config = Config::default().addr((Ipv4Addr::LOCALHOST, 0)).goaway(true);
        let config = config.drain_min(Duration::ZERO);
        let life = Lifecycle::new(&config);
        let server = Server::bind(&config, &life).unwrap();
        server.serve(routes).unwrap();
        Self { life, server }
    }

    fn stop(&self) -> Report {
        self.life.drain();
        self.life.wait()
    }
}

/// A Consul that lists these as `orders` whatever becomes of them, and nobody as `stock`.
fn registry_of(providers: &[&App]) -> App {
    let entries = providers.iter().map(|provider| {
        let port = provider.server.local_addr().port();
        format!(r#"{{"Node": {{"Address": "127.0.0.1"}}, "Service": {{"Port": {port}}}}}"#)
    });
    let listing = format!("[{}]", Vec::from_iter(entries).join(","));
    let routes = Router::new()
        .get("/orders", move |_| Ok(Response::text(listing.clone())))
        .get("/stock", |_| Ok(Response::text("[]")));
    App::start(Router::new().nest("/v1/health/service", routes))
}

struct Gateway {
    child: Child,
    addr: SocketAddr,
}

impl Gateway {
    fn start(registry: &App) -> Self {
        let mut child = Command::new(env!("CARGO_BIN_EXE_gateway"))
            .env("GATEWAY_REGISTRY", format!("consul://{}", registry.server.local_addr()))
            .env("GATEWAY_SERVICES", "orders, stock")
            .envs([("LAMEDUCK_ADDR", "127.0.0.1:0"), ("RUST_LOG", "info")])
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let addr = log.find_map(|line| line.split_once("listening on http://")?.1.parse().ok());
        log.find(|line| line.ends_with("] ready"));
        thread::spawn(move || log.for_each(|line| eprintln!("{line}")));
        Self { child, addr: addr.expect("the gateway starts") }
    }

    fn send(&self, method: &str, target: &str, headers: &[(&str, &str)]) -> http::Response<String> {
        let uri = format!("http://{}{target}", self.addr);
        let mut request = http::Request::builder().method(method).uri(uri);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build();
        let body = if method == "POST" { "tea" } else { "" };
        let response = agent.new_agent().run(request.body(body).unwrap()).unwrap();
        response.map(|mut body| body.read_to_string().unwrap())
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

#[test]
fn a_call_is_passed_on_without_what_concerns_one_hop() {
    let provider = App::start(Router::new().fallback(|req| {
        let [kept, dropped] = ["x-kept", "x-hop"].map(|name| req.header(name).unwrap_or("-"));
        let seen = format!("{} {} {kept} {dropped} {}", req.method(), req.uri(), req.text()?);
        Response::text(seen).with_status(StatusCode::CREATED).with_header("ReadOnly", "true")
    }));
    let registry = registry_of(&[&provider]);
    let gateway = Gateway::start(&registry);

    let headers = [("x-kept", "1"), ("x-hop", "2"), ("connection", "x-hop")];
    let response = gateway.send("POST", "/orders/a%2Fb/c?d=%20", &headers);
    assert_eq!(response.status(), 201);
    assert_eq!(response.body(), "POST /a%2Fb/c?d=%20 1 - tea");
    assert!(!response.headers().contains_key("readonly"));

    assert_eq!(gateway.send("GET", "/orders", &[]).body(), "GET / - - ");
    assert_eq!(gateway.send("HEAD", "/orders/", &[]).status(), 201);
    assert_eq!(gateway.send("GET", "/orders/readyz?watch", &[]).status(), 502);
    assert_eq!(gateway.send("GET", "/stock/7", &[]).status(), 503);
    assert_eq!(gateway.send("GET", "/other/7", &[]).status(), 404);
    assert_eq!(gateway.send("POST", "/goaway?addr=127.0.0.1:1", &[]).status(), 403);
}

#[test]
fn one_users_cookie_never_goes_with_another_users_call() {
    // This compiles only with ureq's feature `cookies`, which Cargo then gives the gateway too.
    ureq::agent().cookie_jar_lock().release();
    let provider = App::start(Router::new().fallback(|req| {
        let cookies = req.headers().get_all("cookie").iter().map(|value| value.to_str().unwrap());
        Response::text(String::from_iter(cookies)).with_header("Set-Cookie", "session=ann; Path=/")
    }));
    let registry = registry_of(&[&provider]);
    let gateway = Gateway::start(&registry);

    assert_eq!(gateway.send("GET", "/orders", &[]).headers()["set-cookie"], "session=ann; Path=/");
    assert_eq!(gateway.send("GET", "/orders", &[]).body(), "");
    assert_eq!(gateway.send("GET", "/orders", &[("cookie", "session=bob")]).body(), "session=bob");
}

#[test]
fn each_call_is_handled_once_while_the_registry_is_down_and_providers_leave() {
    let handled = Arc::new(AtomicUsize::new(0));
    let [staying, first, second] = [(); 3].map(|()| {
        let handled = handled.clone();
        App::start(Router::new().post("/", move |_| {
            handled.fetch_add(1, Ordering::SeqCst);
            Ok(Response::text("made"))
        }))
    });
    let registry = registry_of(&[&staying, &first, &second]);
    let gateway = Gateway::start(&registry);
    drop(registry);

    let mut sent = 0;
    let mut order = || {
        // As a load balancer in front of the gateway would send it.
        let response = gateway.send("POST", "/orders", &[("x-forwarded-for", "192.0.2.7")]);
        assert_eq!(response.body(), "made");
        sent += 1;
    };
    (0..3).for_each(|_| order());
    thread::scope(|scope| {
        let leaving = [&first, &second].map(|provider| scope.spawn(|| provider.stop()));
        while !leaving.iter().all(|drain| drain.is_finished()) {
            order();
        }
        for report in leaving.map(|drain| drain.join().unwrap()) {
            assert!(report.to_string().contains("GoAway told 1 of 1 consumers"), "{report}");
        }
    });
    (0..3).for_each(|_| order());
    assert_eq!(handled.load(Ordering::SeqCst), sent);
}
