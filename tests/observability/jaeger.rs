//! `examples/jaeger` against real Jaeger.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use serde_json::Value;

use crate::fleet::consumer::Mechanisms;
use crate::fleet::scenario::Scenario;
use crate::program::{api, await_ready};
use crate::recorder;
use support::Port;
use support::standins::eureka::Eureka;
use support::{Client, Process, Signal, Testbed, eventually, ms};

const ENDPOINT: &str = "OTEL_EXPORTER_ZIPKIN_ENDPOINT";

static EXAMPLE: LazyLock<PathBuf> = LazyLock::new(|| {
    let built = support::cargo()
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["build", "--quiet", "--package", "jaeger"])
        .args(if cfg!(debug_assertions) { None } else { Some("--release") })
        .status();
    assert!(built.unwrap().success(), "the example does not build");
    // This is PROFILE/deps/TEST.
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("jaeger")
});

struct Jaeger {
    _process: Process,
    query: Port,
    zipkin: Port,
}

/// A span as Jaeger has it.
#[derive(Debug)]
struct Span {
    /// Its ancestors and itself, each as `service:name`.
    path: String,
    json: Value,
}

impl Jaeger {
    fn start() -> Self {
        let [query, zipkin, admin, collector] = [(); 4].map(|()| Port::reserve());
        let mut command = Command::new("jaeger-all-in-one");
        for (flag, port) in [
            ("query.http-server", &query),
            ("collector.zipkin", &zipkin),
            ("admin.http", &admin),
            ("collector.grpc-server", &collector),
        ] {
            command.arg(format!("--{flag}.host-port={}", port.addr));
        }
        // What is of no use here can't be turned off.
        for flag in [
            "query.grpc-server.host-port",
            "collector.http-server.host-port",
            "http-server.host-port",
            "processor.jaeger-binary.server-host-port",
            "processor.jaeger-compact.server-host-port",
            "processor.zipkin-compact.server-host-port",
        ] {
            command.arg(format!("--{flag}=127.0.0.1:0"));
        }
        // One worker stores spans in order, so a trace is whole once its root is there.
        command.args(["--collector.num-workers=1", "--collector.queue-size=10000"]);
        command.env("JAEGER_DISABLED", "true");
        let process = Process::spawn(&mut command);
        await_ready(admin.addr, "/");
        await_ready(query.addr, "/api/services");
        Self { _process: process, query, zipkin }
    }

    fn endpoint(&self) -> String {
        format!("http://{}/api/v2/spans", self.zipkin.addr)
    }

    fn traces(&self, service: &str) -> Vec<Vec<Span>> {
        let traces =
            api(self.query.addr, "/api/traces", &[("service", service), ("limit", "1000")]);
        let spans = |trace: &Value| {
            let span = |json: &Value| Span { path: path(trace, json), json: json.clone() };
            items(&trace["spans"]).map(span).collect()
        };
        items(&traces).map(spans).collect()
    }
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn text(string: &Value) -> &str {
    string.as_str().unwrap()
}

fn path(trace: &Value, span: &Value) -> String {
    let service = text(&trace["processes"][text(&span["processID"])]["serviceName"]);
    let own = format!("{service}:{}", text(&span["operationName"]));
    let parent = &span["references"][0]["spanID"];
    match items(&trace["spans"]).find(|other| other["spanID"] == *parent) {
        Some(parent) => format!("{} > {own}", path(trace, parent)),
        None => own,
    }
}

impl Span {
    fn tag(&self, key: &str) -> Option<&Value> {
        items(&self.json["tags"]).find(|tag| tag["key"] == key).map(|tag| &tag["value"])
    }

    fn failed(&self) -> bool {
        self.tag("error").is_some()
    }

    /// What a call that was made in this span has carried.
    fn traceparent(&self) -> String {
        format!("00-{:0>32}-{}-01", text(&self.json["traceID"]), text(&self.json["spanID"]))
    }
}

fn start_example(name: &str, env: &[(&str, &str)], settings: &[(&str, &str)]) -> Testbed {
    let mut command = Command::new(&*EXAMPLE);
    Testbed::start_as(command.env("OTEL_SERVICE_NAME", name).envs(env.iter().copied()), settings)
}

fn stop(mut example: Testbed) -> String {
    example.signal(Signal::TERM);
    assert!(example.wait().success());
    example.log()
}

#[test]
#[ignore = "needs jaeger-all-in-one"]
fn a_whole_drain_is_flushed_before_the_exit_and_the_consumer_joins_it() {
    let (jaeger, registry) = (Jaeger::start(), Eureka::start(None, Duration::ZERO));
    // No batch leaves on schedule, so all that Jaeger gets was flushed.
    let env = [(ENDPOINT, &*jaeger.endpoint()), ("OTEL_BSP_SCHEDULE_DELAY", "3600000")];
    let fleet = [("GOAWAY", "true"), ("REGISTRY", &registry.url()), ("SERVICE", "stock")];
    let provider = start_example("stock", &env, &fleet);
    provider.await_log("registered \"stock\"");
    let upstream = provider.addr.to_string();
    let consumer = start_example("shop", &[env[0], env[1], ("UPSTREAM", &upstream)], &[]);
    assert_eq!(Client::connect(consumer.addr).post("/relay", "tea").unwrap().text(), "tea");
    stop(provider);
    stop(consumer);

    let notice = "stock:drain > stock:announce > stock:goaway > stock:send GoAway";
    let expected = [
        "stock:drain",
        "stock:drain > stock:announce",
        "stock:drain > stock:announce > stock:goaway",
        notice,
        &format!("{notice} > shop:/goaway"),
        &format!("{notice} > shop:/goaway > shop:receive GoAway"),
        "stock:drain > stock:announce > stock:registry",
        "stock:drain > stock:announce > stock:registry > stock:deregister",
        "stock:drain > stock:clean up",
        "stock:drain > stock:clean up > stock:goodbye",
        "stock:drain > stock:finish",
        "stock:drain > stock:keep serving",
        "stock:drain > stock:stop accepting",
    ];
    let stored = || jaeger.traces("stock").iter().flatten().count();
    eventually("Jaeger has stored the spans", || stored() >= expected.len());
    let [trace] = <[_; 1]>::try_from(jaeger.traces("stock")).unwrap();
    let mut paths = Vec::from_iter(trace.iter().map(|span| &span.path));
    paths.sort();
    assert_eq!(paths, expected);
    assert!(!trace.iter().any(Span::failed), "{trace:?}");
}

#[test]
#[ignore = "needs jaeger-all-in-one"]
fn a_request_through_a_gateway_is_one_trace_that_joins_its_callers() {
    const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    const CALLER: &str = "10f067aa0ba902b7";
    let jaeger = Jaeger::start();
    let env = (ENDPOINT, &*jaeger.endpoint());
    let provider = start_example("stock", &[env], &[]);
    let gateway = start_example("shop", &[env, ("UPSTREAM", &provider.addr.to_string())], &[]);
    let mut client = Client::connect(gateway.addr);
    let untraced = client.get("/shop/milk").unwrap();
    let headers = format!("Host: a\r\ntraceparent: 00-{TRACE}-{CALLER}-01");
    client.send(format!("GET /shop/tea HTTP/1.1\r\n{headers}\r\n\r\n")).unwrap();
    let traced = client.reply().unwrap();
    drop(client);
    stop(gateway);
    stop(provider);

    let outer = "shop:GET /shop/{item}";
    let inner = format!("{outer} > stock:GET /stock/{{item}}");
    let mut traces = Vec::new();
    eventually("both requests have a span of the provider under the gateway's", || {
        traces = jaeger.traces("stock");
        traces.retain(|trace| trace.iter().any(|span| span.path == inner));
        traces.len() == 2
    });
    for (reply, has_caller) in [(untraced, false), (traced, true)] {
        assert_eq!(reply.text(), "in stock");
        let id = reply.header("x-request-id").unwrap();
        let has_id = |span: &&Span| span.tag("request.id").is_some_and(|it| it == id);
        let mut spans = Vec::from_iter(traces.iter().flatten().filter(has_id));
        spans.sort_by_key(|span| &span.path);
        assert_eq!(Vec::from_iter(spans.iter().map(|span| &span.path)), [outer, &inner]);
        assert_eq!(spans[1].json["traceID"] == TRACE, has_caller);
        assert_eq!(spans[0].json["references"][0]["spanID"] == CALLER, has_caller);
        assert_eq!(spans[1].tag("http.response.status_code").unwrap(), "200");
        assert_eq!(spans[1].tag("span.kind").unwrap(), "server");
    }
}

#[test]
#[ignore = "needs jaeger-all-in-one"]
fn a_notice_that_is_refused_is_an_error_in_jaeger() {
    let jaeger = Jaeger::start();
    let provider = start_example("stock", &[(ENDPOINT, &jaeger.endpoint())], &[("GOAWAY", "true")]);
    // The provider itself has no `/goaway`.
    let port = provider.addr.port();
    let request = format!("POST / HTTP/1.1\r\nHost: a\r\nGoAway-Port: {port}\r\n\r\n");
    Client::connect(provider.addr).send(request).unwrap().reply().unwrap();
    stop(provider);
    eventually("the span is marked", || {
        let marked = |span: &Span| span.path.ends_with(":send GoAway") && span.failed();
        jaeger.traces("stock").iter().flatten().any(marked)
    });
}

#[test]
#[ignore = "slow: builds the example and OpenTelemetry"]
fn a_collector_that_never_answers_does_not_keep_the_example_from_a_clean_exit() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}/", silent.local_addr().unwrap());
    let log = stop(start_example("stock", &[(ENDPOINT, &endpoint)], &[]));
    assert!(log.contains("spans may be lost") || log.contains("were not exported"), "{log}");
}

#[test]
#[ignore = "needs jaeger-all-in-one"]
fn every_notice_of_a_small_scale_in_is_in_jaeger() {
    scale_in(12, 10);
}

#[test]
#[ignore = "needs jaeger-all-in-one, and --release on an idle machine"]
fn manual_every_notice_of_108_providers_is_in_jaeger() {
    scale_in(120, 108);
}

/// The consumers are in this process, so their spans say which notices came, and with which ids.
fn scale_in(providers: usize, leaving: usize) {
    recorder::install();
    let jaeger = Jaeger::start();
    // A provider that gives up on its spans says so only in a warning.
    let log = ("RUST_LOG", "error,jaeger=warn");
    let env = [(ENDPOINT, &*jaeger.endpoint()), ("OTEL_SERVICE_NAME", "orders"), log];
    let scenario = Scenario {
        program: EXAMPLE.clone(),
        env: env.map(|(name, value)| (name.into(), value.into())).into(),
        providers,
        leaving,
        pauses: [10, 10, 10, 10, 10, 2000, 2000, 2000].map(ms).into(),
        mechanisms: Mechanisms::ALL,
        warm_up: ms(60 * providers as u64),
        stale: Duration::MAX,
        load: Duration::ZERO,
    };
    let outcome = scenario.run().unwrap();
    assert!(outcome.failures.is_empty() && outcome.unclean_exits == 0, "{outcome:?}");
    assert!(outcome.pairs >= leaving, "{outcome:?}");
    let last = outcome.notices.iter().max();
    assert_eq!(
        outcome.notices.len(),
        outcome.pairs,
        "the last notice came after {last:?}; a provider that is short of CPU gives up after 2 s"
    );

    // Those that stayed were stopped afterwards, by SIGINT.
    let mut traces = Vec::new();
    let is_hook = |span: &Span| span.path == "orders:drain > orders:clean up > orders:goodbye";
    eventually("each provider's trace has its root and its last hook", || {
        traces = jaeger.traces("orders");
        traces.iter().filter(|trace| trace.iter().any(is_hook)).count() == providers
    });
    let left = |trace: &&Vec<Span>| {
        trace.iter().any(|span| span.tag("cause").is_some_and(|cause| cause == "SIGTERM"))
    };
    let traces = Vec::from_iter(traces.iter().filter(left));
    assert_eq!(traces.len(), leaving);

    let spans = || traces.iter().copied().flatten();
    let named = |name| spans().filter(move |span| span.json["operationName"] == name);
    assert_eq!(named("deregister").count(), leaving);
    let errors = spans().filter(|span| span.failed());
    let errors = errors.map(|span| format!("{}: {:?}", span.path, span.tag("error.message")));
    assert_eq!(BTreeSet::from_iter(errors), BTreeSet::new());
    let sent = BTreeSet::from_iter(named("send GoAway").map(Span::traceparent));
    let ids =
        BTreeSet::from_iter(spans().map(|span| format!("{:0>32}", text(&span.json["traceID"]))));
    let received = recorder::take(|span| {
        let trace = span.field("traceparent").and_then(|header| header.split('-').nth(1));
        span.path == "receive GoAway" && trace.is_some_and(|trace| ids.contains(trace))
    });
    let received = received.iter().map(|span| span.field("traceparent").unwrap().to_owned());
    assert_eq!(sent, received.collect());
    assert!(sent.len() >= outcome.pairs);
    println!("{} notices in {leaving} traces of {} spans", sent.len(), spans().count());
}
