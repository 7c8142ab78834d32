//! What `/metrics` shows.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::SocketAddr;
use std::process::Command;
use std::thread;

use crossbeam_channel::{Sender, unbounded};
use lameduck::{Lifecycle, Request, Response, Result, Router, Server};

use support::{App, Client, Testbed, config, eventually, get, ms};

/// Each series, spelled as on the page, with its value.
pub fn scrape(admin: SocketAddr) -> BTreeMap<String, f64> {
    let reply = get(admin, "/metrics");
    assert_eq!(reply.status, 200);
    let samples = reply.text().lines().filter(|line| !line.starts_with('#'));
    let mut all = BTreeMap::new();
    for (series, value) in samples.map(|line| line.rsplit_once(' ').unwrap()) {
        assert_eq!(all.insert(series.into(), value.parse().unwrap()), None, "{series} twice");
    }
    all
}

/// The labels and counts of `lameduck_requests_total`, without the zeros.
fn requests(admin: SocketAddr) -> Vec<String> {
    let counted = scrape(admin).into_iter().filter(|(_, count)| *count > 0.0);
    let line = |(series, count): (String, f64)| {
        Some(format!("{} {count}", series.strip_prefix("lameduck_requests_total")?))
    };
    counted.filter_map(line).collect()
}

fn hello(_: &mut Request) -> Result<Response> {
    Ok(Response::text("hello"))
}

/// `/block` returns when the sender is dropped.
fn blocking() -> (Sender<()>, Router) {
    let (release, released) = unbounded();
    let block = move |req: &mut Request| released.recv().map_or_else(|_| hello(req), |()| panic!());
    (release, Router::new().get("/block", block))
}

#[test]
fn requests_are_counted_by_pattern_and_status() {
    let users = Router::new().get("/{id}", hello).post("/{id}", hello);
    let routes = Router::new().nest("/users", users).get("/panic", |_| panic!("as asked"));
    let app = App::start(config().max_body(4), routes);
    for path in ["/users/1", "/users/2?q=3", "/panic", "/nowhere"] {
        get(app.addr, path);
    }
    Client::connect(app.addr).post("/users/3", "").unwrap();
    Client::connect(app.addr).post("/users/3", "too long").unwrap();
    Client::connect(app.addr).post("/panic", "").unwrap();
    Client::connect(app.addr).send("not http\r\n\r\n").unwrap().reply().unwrap();
    let expected = [
        r#"{route="/panic",status="405"} 1"#,
        r#"{route="/panic",status="500"} 1"#,
        r#"{route="/users/{id}",status="200"} 3"#,
        r#"{route="/users/{id}",status="413"} 1"#,
        r#"{route="unmatched",status="400"} 1"#,
        r#"{route="unmatched",status="404"} 1"#,
    ];
    assert_eq!(requests(app.admin), expected);
}

#[test]
fn probes_and_admin_calls_are_not_counted() {
    let app = App::start(config(), Router::new().get("/", hello));
    for addr in [app.addr, app.admin] {
        let mut client = Client::connect(addr);
        for path in ["/", "/livez", "/readyz", "/startupz"] {
            client.get(path).unwrap();
        }
    }
    get(app.admin, "/metrics");
    Client::connect(app.admin).send("not http\r\n\r\n").unwrap().reply().unwrap();
    assert_eq!(requests(app.admin), [r#"{route="/",status="200"} 1"#]);
}

#[test]
fn no_path_or_method_of_a_client_makes_a_series() {
    let app = App::start(config(), Router::new().get("/files/{*rest}", hello));
    let mut client = Client::connect(app.addr);
    client.post("/files/a", "").unwrap();
    let before = Vec::from_iter(scrape(app.admin).into_keys());
    for n in 0..100 {
        for line in [format!("GET /{n}"), format!("GET /files/{n}"), format!("M{n} /files/a")] {
            client.send(format!("{line} HTTP/1.1\r\nHost: h{n}\r\n\r\n")).unwrap().reply().unwrap();
        }
    }
    assert_eq!(Vec::from_iter(scrape(app.admin).into_keys()), before);
}

#[test]
fn no_request_is_lost_between_threads() {
    let app = App::start(config(), Router::new().get("/", hello));
    thread::scope(|scope| {
        for mut client in (0..8).map(|_| Client::connect(app.addr)) {
            scope.spawn(move || (0..250).for_each(|_| _ = client.get("/").unwrap()));
        }
    });
    assert_eq!(requests(app.admin), [r#"{route="/",status="200"} 2000"#]);
    assert_eq!(scrape(app.admin)[r#"lameduck_request_duration_seconds_count{route="/"}"#], 2000.0);
}

#[test]
fn a_full_pool_shows_on_a_page_that_does_not_wait_for_it() {
    let (release, routes) = blocking();
    let app = App::start(config().workers(1).max_queued(1), routes);
    let mut clients = ["lameduck_busy_workers", "lameduck_queue_depth"].map(|gauge| {
        let mut client = Client::connect(app.addr);
        client.send_get("/block").unwrap();
        eventually(gauge, || scrape(app.admin)[gauge] == 1.0);
        client
    });
    assert_eq!(scrape(app.admin)["lameduck_connections"], 2.0);
    assert_eq!(get(app.addr, "/block").status, 503);
    assert_eq!(scrape(app.admin)[r#"lameduck_shed_requests_total{limit="queued"}"#], 1.0);
    assert_eq!(requests(app.admin), [r#"{route="/block",status="503"} 1"#]);

    // The one that is queued spends this time outside its handler.
    thread::sleep(ms(60));
    drop(release);
    clients.iter_mut().for_each(|client| _ = client.reply().unwrap());
    let page = scrape(app.admin);
    let latency = |part: &str| page[&format!("lameduck_request_duration_seconds_{part}")];
    assert_eq!(latency(r#"bucket{route="/block",le="+Inf"}"#), 3.0);
    assert!(latency(r#"bucket{route="/block",le="0.05"}"#) <= 1.0);
    assert!(latency(r#"sum{route="/block"}"#) >= 0.12);

    drop(clients);
    for gauge in ["lameduck_connections", "lameduck_busy_workers", "lameduck_queue_depth"] {
        eventually(gauge, || scrape(app.admin)[gauge] == 0.0);
    }
}

#[test]
fn exactly_one_state_is_1() {
    let config = config();
    let life = Lifecycle::new(&config);
    let server = Server::bind(&config, &life).unwrap();
    let states = || {
        let page = scrape(server.admin_addr().unwrap());
        ["starting", "ready", "draining", "stopped"]
            .map(|state| page[&format!(r#"lameduck_state{{state="{state}"}}"#)])
    };
    assert_eq!(states(), [1.0, 0.0, 0.0, 0.0]);
    server.serve(Router::new()).unwrap();
    assert_eq!(states(), [0.0, 1.0, 0.0, 0.0]);
    let _hold = life.hold("test");
    life.drain();
    assert_eq!(states(), [0.0, 0.0, 1.0, 0.0]);
}

#[test]
fn a_drain_shows_its_late_requests_and_the_step_under_way() {
    let app = App::start(config(), Router::new().get("/", hello));
    let (announce, announced) = unbounded::<()>();
    app.life.on_drain("test", move |_| Ok(announced.recv()?));
    let _hold = app.life.hold("test");
    get(app.addr, "/");
    app.life.drain();
    get(app.addr, "/");
    get(app.addr, "/readyz");
    let page = scrape(app.admin);
    assert_eq!(page["lameduck_late_requests_total"], 1.0);
    assert!(page["lameduck_drain_last_request_seconds"] > 0.0);

    let step =
        |name| scrape(app.admin)[&format!(r#"lameduck_drain_step_seconds{{step="{name}"}}"#)];
    eventually("the announcement's time rises", || step("announce") > 0.02);
    announce.send(()).unwrap();
    eventually("step 5 begins", || step("finish") > 0.0);
    let (announcing, finishing) = (step("announce"), step("finish"));
    eventually("its time rises", || step("finish") > finishing);
    assert_eq!((step("announce"), step("clean up")), (announcing, 0.0));
}

#[test]
fn the_page_is_on_the_admin_listener_only_and_takes_get() {
    let testbed = Testbed::start(&[]);
    let page = get(testbed.admin, "/metrics");
    assert_eq!(page.header("content-type"), Some("text/plain; version=0.0.4; charset=utf-8"));
    assert!(page.text().contains("lameduck_state{state=\"ready\"} 1\n"));
    assert_eq!(get(testbed.addr, "/metrics").status, 404);
    assert_eq!(Client::connect(testbed.admin).post("/metrics", "").unwrap().status, 405);
}

/// One of each type, with text that has to be escaped.
fn add_own_series(life: &Lifecycle) {
    let metrics = life.metrics();
    for (shop, count) in [("web", 2), ("a\"b\\c\nd", 3)] {
        metrics.counter("orders_total", "Orders\nplaced.", &[("shop", shop)]).unwrap().add(count);
    }
    let stock = metrics.gauge("stock", "Items in stock.", &[]).unwrap();
    stock.set(5.0);
    stock.add(-1.5);
    metrics.histogram("order_bytes", "Sizes.", &[], &[10.0, 100.0]).unwrap().observe(50.0);
}

#[test]
fn an_app_adds_its_own_series() {
    let app = App::start(config(), Router::new());
    add_own_series(&app.life);
    let page = scrape(app.admin);
    assert_eq!(page[r#"orders_total{shop="web"}"#], 2.0);
    assert_eq!(page[r#"orders_total{shop="a\"b\\c\nd"}"#], 3.0);
    assert_eq!(page["stock"], 3.5);
    assert_eq!(page[r#"order_bytes_bucket{le="10"}"#], 0.0);
    assert_eq!(page[r#"order_bytes_bucket{le="100"}"#], 1.0);
}

#[test]
fn a_series_that_would_spoil_the_page_is_refused_by_name() {
    // The default limit would change as other tests start their servers, which share it.
    let app = App::start(config().max_connections(100), Router::new());
    add_own_series(&app.life);
    let steady =
        || Vec::from_iter(scrape(app.admin).into_iter().filter(|it| !it.0.starts_with("process_")));
    let (before, metrics) = (steady(), app.life.metrics());
    let gauge = |name, help, labels| (name, metrics.gauge(name, help, labels).unwrap_err());
    let histogram = |name, labels, bounds| {
        (name, metrics.histogram(name, "Help.", labels, bounds).unwrap_err())
    };
    for (name, error) in [
        gauge("two words", "Help.", &[]),
        gauge("", "Help.", &[]),
        gauge("lameduck_state", "Help.", &[]),
        gauge("helpless", "", &[]),
        gauge("labelled", "Help.", &[("a-b", "c")]),
        gauge("labelled", "Help.", &[("__name__", "c")]),
        gauge("labelled", "Help.", &[("a", "b"), ("a", "c")]),
        gauge("stock", "Items in stock.", &[]),
        gauge("stock", "Items in stock.", &[("a", "b")]),
        gauge("orders_total", "Orders\nplaced.", &[("shop", "other")]),
        gauge("order_bytes_sum", "Help.", &[]),
        histogram("sizes", &[("le", "1")], &[1.0]),
        histogram("sizes", &[], &[]),
        histogram("sizes", &[], &[2.0, 1.0]),
        histogram("sizes", &[], &[f64::NAN]),
    ] {
        assert!(error.to_string().contains(&format!("{name:?}")), "{error}");
    }
    assert_eq!(steady(), before);
}

#[test]
#[ignore = "needs promtool"]
fn promtool_finds_no_fault_in_the_page() {
    let app = App::start(config(), Router::new().get("/a\"b\\c/é/{id}", hello));
    add_own_series(&app.life);
    get(app.addr, "/nowhere");
    let _hold = app.life.hold("test");
    app.life.drain();
    let page = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&page, get(app.admin, "/metrics").body).unwrap();
    let mut promtool = Command::new("promtool");
    let checked = promtool.args(["check", "metrics"]).stdin(File::open(&page).unwrap());
    let checked = checked.output().unwrap();
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
}

#[test]
fn requests_in_flight_their_wait_and_clients_that_left_are_shown() {
    let (release, routes) = blocking();
    let app = App::start(config().workers(1), routes);
    let value = |series: &str| scrape(app.admin)[series];
    let in_flight = || value(r#"lameduck_requests_in_flight{route="/block"}"#);
    assert_eq!([in_flight(), value("lameduck_oldest_request_seconds")], [0.0; 2]);

    let [mut leaving, mut waiting] = [(); 2].map(|()| Client::connect(app.addr));
    leaving.send_get("/block").unwrap();
    eventually("one runs", || value("lameduck_busy_workers") == 1.0);
    waiting.send_get("/block").unwrap();
    eventually("one waits", || value("lameduck_queue_depth") == 1.0);
    leaving.reset();
    thread::sleep(ms(100));
    assert!(in_flight() == 2.0 && value("lameduck_oldest_request_seconds") >= 0.1);

    drop(release);
    assert_eq!(waiting.reply().unwrap().status, 200);
    eventually("none is in flight", || in_flight() == 0.0);
    assert_eq!(value(r#"lameduck_client_left_total{route="/block"}"#), 1.0);
    assert!(value("lameduck_queue_wait_seconds_sum") >= 0.1);
}

#[test]
fn the_series_that_alerts_read_exist_before_their_first_request() {
    let routes = Router::new().get("/a", hello).get("/b", hello).with(|it| it.timeout(ms(100)));
    let app = App::start(config(), routes);
    let page = scrape(app.admin);
    for (route, status) in [("/a", 500), ("/a", 503), ("/b", 504), ("unmatched", 503)] {
        let series = format!(r#"lameduck_requests_total{{route="{route}",status="{status}"}}"#);
        assert_eq!(page.get(&series), Some(&0.0), "{series}");
    }
}

#[test]
fn a_nested_fallback_such_as_a_folder_counts_under_its_prefix() {
    let app = App::start(config(), Router::new().nest("/static", Router::new().fallback(hello)));
    get(app.addr, "/static/css/site.css");
    assert_eq!(requests(app.admin), [r#"{route="/static/{*fallback}",status="200"} 1"#]);
}

#[cfg(target_os = "linux")]
#[test]
fn the_page_has_the_series_of_the_process_unless_the_app_has_made_its_own() {
    let app = App::start(config(), Router::new());
    app.life.metrics().gauge("process_open_fds", "Our own.", &[]).unwrap().set(-1.0);
    let page = scrape(app.admin);
    assert!(page["process_resident_memory_bytes"] > 0.0);
    assert!(page.contains_key("process_cpu_seconds_total"));
    assert_eq!(page["process_open_fds"], -1.0);
}

#[test]
fn labels_take_their_values_at_run_time_and_their_series_are_bounded() {
    let app = App::start(config(), Router::new());
    let metrics = app.life.metrics();
    let sold = metrics.labeled_counter("sold_total", "Sold.", ["a", "b"], 3).unwrap();
    let long = "x".repeat(257);
    for values in [[&*long, ""], ["12", "3"], ["1", "23"], ["\"\n", ""], ["4", "5"], ["12", "3"]] {
        sold.with(values).add(1);
    }
    let page = scrape(app.admin).into_iter();
    let shown = page.filter_map(|(it, n)| Some(format!("{} {n}", it.strip_prefix("sold_total")?)));
    let expected = [
        r#"{a="1",b="23"} 1"#,
        r#"{a="12",b="3"} 2"#,
        r#"{a="\"\n",b=""} 1"#,
        r#"{a="other",b="other"} 2"#,
    ];
    assert_eq!(Vec::from_iter(shown), expected);

    metrics.labeled_gauge("stock", "Stock.", ["a"], 1).unwrap().with(["x"]).set(4.0);
    metrics.labeled_histogram("size", "Size.", ["a"], 1, &[1.0]).unwrap().with(["x"]).observe(2.0);
    let page = scrape(app.admin);
    assert_eq!([page[r#"stock{a="x"}"#], page[r#"size_sum{a="x"}"#]], [4.0, 2.0]);
    assert!(metrics.labeled_histogram("bad", "Bad.", ["le"], 1, &[1.0]).is_err());
}
