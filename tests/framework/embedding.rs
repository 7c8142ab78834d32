//! A host program that keeps its main thread, its listener and its own work.

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Barrier, mpsc};
use std::thread;

use lameduck::{Config, Lifecycle, Response, Router, Server, State};

use crate::{says, serve};
use support::{App, Client, PATIENCE, await_refusal, config, eventually, get};

fn hello() -> Router {
    Router::new().get("/", says("hello"))
}

fn probes(addr: SocketAddr) -> [u16; 3] {
    ["/livez", "/startupz", "/readyz"].map(|path| get(addr, path).status)
}

/// Routes whose handler meets the test at the barrier twice: when it starts, and before it ends.
fn paced() -> (Router, Arc<Barrier>) {
    let barrier = Arc::new(Barrier::new(2));
    let handler = barrier.clone();
    let routes = Router::new().get("/", move |_| {
        handler.wait();
        handler.wait();
        Ok(Response::text("done"))
    });
    (routes, barrier)
}

#[test]
fn the_hosts_listener_is_served_and_its_other_handle_outlives_the_drain() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr().unwrap();
    for _generation in 0..2 {
        let life = Lifecycle::new(&config());
        let server =
            Server::from_listener(listener.try_clone().unwrap(), &config(), &life).unwrap();
        assert_eq!(server.local_addr(), addr);
        server.serve(hello()).unwrap();
        assert_eq!(get(addr, "/").text(), "hello");
        life.drain();
        assert!(life.wait().is_clean());
    }
}

#[test]
fn with_no_routes_the_probes_follow_the_hosts_own_work() {
    let life = Lifecycle::new(&config());
    let server = Server::bind(&config(), &life).unwrap();
    let admin = server.admin_addr().unwrap();
    assert_eq!(probes(admin), [200, 503, 503]);
    server.serve(Router::new()).unwrap();
    assert_eq!(probes(admin), [200, 200, 200]);

    let job = life.claim("job").unwrap();
    life.drain();
    await_refusal(server.local_addr());
    assert_eq!((probes(admin), life.state()), ([200, 200, 503], State::Draining));
    drop(job);
    assert!(life.wait().is_clean());
}

#[test]
fn a_lifecycle_needs_no_server() {
    let life = Lifecycle::new(&config());
    let (told, tidings) = mpsc::channel();
    let (host, hook) = (life.clone(), told.clone());
    life.on_stop("close", move |_| Ok(hook.send("closed")?));
    life.ready();
    let hold = life.hold("loop");
    thread::spawn(move || {
        while host.sleep(PATIENCE * 10) {}
        told.send("loop ended").unwrap();
        drop(hold);
    });
    life.drain();
    assert!(life.wait().is_clean());
    assert_eq!(Vec::from_iter(tidings), ["loop ended", "closed"]);
}

#[test]
fn two_servers_on_one_lifecycle_are_ready_together_and_drain_together() {
    let life = Lifecycle::new(&config());
    let [public, private] = [(); 2].map(|()| Server::bind(&config(), &life).unwrap());
    public.serve(hello()).unwrap();
    assert_eq!(get(public.local_addr(), "/readyz").status, 503);
    let (routes, handler) = paced();
    private.serve(routes).unwrap();
    assert_eq!(get(public.local_addr(), "/").text(), "hello");

    let mut client = Client::connect(private.local_addr());
    client.send_get("/").unwrap();
    handler.wait();
    life.drain();
    for server in [&public, &private] {
        await_refusal(server.local_addr());
    }
    assert_eq!(life.state(), State::Draining);
    handler.wait();
    assert_eq!(client.reply().unwrap().text(), "done");
    assert!(life.wait().is_clean());
}

#[test]
fn two_servers_with_a_lifecycle_each_know_nothing_of_each_other() {
    let (leaving, staying) = (serve(hello()), serve(hello()));
    leaving.life.drain();
    assert!(leaving.life.wait().is_clean());
    assert_eq!(probes(staying.addr), [200; 3]);
    assert!(!get(staying.addr, "/").closes());
}

#[test]
fn dropping_a_server_finishes_its_requests_and_leaves_the_lifecycle_to_the_others() {
    let (routes, handler) = paced();
    let App { life, server, addr, .. } = serve(routes);
    let other = Server::bind(&config(), &life).unwrap();
    other.serve(hello()).unwrap();
    let mut client = Client::connect(addr);
    client.send_get("/").unwrap();
    handler.wait();

    let dropping = thread::spawn(move || drop(server));
    await_refusal(addr);
    assert!(!dropping.is_finished());
    handler.wait();
    assert_eq!(client.reply().unwrap().text(), "done");
    dropping.join().unwrap();

    assert_eq!(probes(other.local_addr()), [200; 3]);
    life.drain();
    assert!(life.wait().is_clean());
}

#[test]
fn dropping_a_server_with_a_stuck_handler_returns_and_makes_the_report_unclean() {
    let (routes, handler) = paced();
    let App { life, server, addr, .. } = App::start(config().grace(support::ms(500)), routes);
    let mut client = Client::connect(addr);
    client.send_get("/").unwrap();
    handler.wait();
    drop(server);
    life.drain();
    assert_eq!(Vec::from_iter(life.wait().abandoned()), ["1 request"]);
    handler.wait();
}

#[test]
fn waiting_when_every_server_was_dropped_stops_with_a_report_that_says_so() {
    let config = Config::default().addr(([127, 0, 0, 1], 0));
    let life = Lifecycle::new(&config);
    let (closed, is_closed) = mpsc::channel();
    life.on_stop("database", move |_| Ok(closed.send(())?));
    Server::bind(&config, &life).unwrap().serve(hello()).unwrap();
    let job = life.hold("job");

    let waiting = thread::spawn({
        let life = life.clone();
        move || life.wait()
    });
    eventually("a drain begins", || life.state() >= State::Draining);
    drop(job);
    let report = waiting.join().unwrap();
    let [cause] = Vec::from_iter(report.abandoned())[..] else { panic!("{report}") };
    assert!(cause.contains("every `Server` was dropped"), "{cause}");
    assert!(is_closed.try_recv().is_ok());
}

#[test]
fn a_server_that_cannot_bind_does_not_keep_the_lifecycle_from_being_ready() {
    let life = Lifecycle::new(&config());
    let server = Server::bind(&config(), &life).unwrap();
    let error = Server::bind(&Config::default().addr(server.local_addr()), &life).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::AddrInUse);
    server.serve(hello()).unwrap();
    assert_eq!(life.state(), State::Ready);
}

#[test]
fn a_server_is_not_ready_before_it_has_routes_or_once_it_is_dropped() {
    let life = Lifecycle::new(&config());
    life.ready();
    let server = Server::bind(&config(), &life).unwrap();
    let (addr, admin) = (server.local_addr(), server.admin_addr().unwrap());
    assert_eq!(probes(admin), [200, 503, 503]);
    let mut watcher = Client::connect(admin);
    watcher.send_get("/readyz?watch").unwrap().head().unwrap();

    let (routes, handler) = paced();
    server.serve(routes).unwrap();
    assert_eq!(probes(admin), [200; 3]);
    assert!(watcher.chunk().unwrap().unwrap().starts_with(b"event: ready"));

    let mut client = Client::connect(addr);
    client.send_get("/").unwrap();
    handler.wait();
    let dropping = thread::spawn(move || drop(server));
    await_refusal(addr);
    let leaving = probes(admin);
    handler.wait();
    dropping.join().unwrap();
    assert_eq!(leaving, [200, 200, 503]);
}

#[test]
fn a_dropped_server_waits_for_the_grace_of_its_lifecycle() {
    let life = Lifecycle::new(&config().grace(support::ms(200)));
    let server = Server::bind(&config().grace(PATIENCE * 100), &life).unwrap();
    let (routes, handler) = paced();
    server.serve(routes).unwrap();
    let mut client = Client::connect(server.local_addr());
    client.send_get("/").unwrap();
    handler.wait();
    let dropping = thread::spawn(move || drop(server));
    eventually("the drop returns", || dropping.is_finished());
    handler.wait();
}

#[test]
fn a_reload_is_refused_with_its_cause_while_the_hosts_listener_is_served() {
    let life = Lifecycle::new(&config());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = Server::from_listener(listener, &config(), &life).unwrap();
    server.serve(hello()).unwrap();
    let error = server.reload().unwrap_err().to_string();
    assert!(error.starts_with("no reload was started"), "{error}");
    assert!(error.contains("use `Server::bind`"), "{error}");
    assert_eq!(get(server.local_addr(), "/").text(), "hello");
}

#[test]
fn a_handler_can_pass_its_request_to_code_that_knows_only_the_http_crate() {
    use lameduck::http;

    fn existing(request: &http::Request<Vec<u8>>) -> http::Response<()> {
        let (body, tag) = (String::from_utf8_lossy(request.body()), &request.headers()["x-tag"]);
        let seen = format!("{} {} {tag:?} {body}", request.method(), request.uri());
        http::Response::builder().status(201).header("x-seen", seen).body(()).unwrap()
    }
    let app =
        serve(Router::new().post("/a", |req| Ok(Response::from_head(existing(&req.try_into()?)))));
    let reply = crate::send(app.addr, "POST /a?b=c", &["X-Tag: t"], "body");
    assert_eq!((reply.status, reply.text()), (201, ""));
    assert_eq!(reply.header("x-seen"), Some("POST /a?b=c \"t\" body"));
}

#[test]
#[cfg(feature = "tls")]
fn a_certificate_from_memory_is_served_and_only_a_good_one_replaces_it() {
    use support::tls::{Authority, certificates};

    let authority = Authority::generate();
    let (old, new) = (authority.issue("old"), authority.issue("new"));
    let read = |path: &str| std::fs::read(path).unwrap();
    let app = App::start(config().tls_pem(read(&old.cert), read(&old.key)), hello());
    let served = || {
        let client = authority.connect(app.addr);
        client.0.get_ref().conn.peer_certificates().unwrap().to_vec()
    };
    let mut open = authority.connect(app.addr);

    let error = app.server.replace_tls_pem(read(&new.cert), read(&old.key)).unwrap_err();
    assert!(error.to_string().contains("does not match"), "{error}");
    assert_eq!(served(), certificates(&old.cert));
    app.server.replace_tls_pem(read(&new.cert), read(&new.key)).unwrap();
    assert_eq!(served(), certificates(&new.cert));
    assert_eq!(open.get("/").unwrap().text(), "hello");

    let error = serve(hello()).server.replace_tls_pem(read(&new.cert), read(&new.key));
    assert!(error.unwrap_err().to_string().contains("does not speak TLS"));
}

#[test]
#[cfg(feature = "metrics")]
fn the_hosts_registry_is_on_the_metrics_page_and_cannot_spoil_it() {
    let app = serve(hello());
    let (metrics, registry) = (app.life.metrics(), prometheus::Registry::new());
    metrics.counter("shared_total", "From lameduck.", &[]).unwrap().add(1);
    for name in ["own_total", "shared_total"] {
        let counter = prometheus::IntCounter::new(name, "From the host.").unwrap();
        counter.inc_by(7);
        registry.register(Box::new(counter)).unwrap();
    }
    metrics.include(|| Err("this one fails".into()));
    metrics.include(|| panic!("this one panics"));
    metrics.include(|| Ok("unended{a=\"b c\"} 1\n# EOF".into()));
    metrics
        .include(move || Ok(prometheus::TextEncoder::new().encode_to_string(&registry.gather())?));

    let page = get(app.admin, "/metrics");
    let page = page.text();
    assert!(page.contains("\nshared_total 1\n") && page.contains("\nlameduck_state{"), "{page}");
    let end = "\nunended{a=\"b c\"} 1\n\
               # HELP own_total From the host.\n# TYPE own_total counter\nown_total 7\n";
    assert!(page.split("# HELP process_").next().unwrap().ends_with(end), "{page}");
}
