//! The spans, the header and the count of what a provider tells its fleet.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use crossbeam_channel::{Sender, bounded};
use lameduck::fleet::{self, Balancer, Beat, GoAway, Instance, Registry, Source};
use lameduck::http::{self, StatusCode};
use lameduck::{Lifecycle, Response, Router, Server};

use crate::metrics::scrape;
use crate::recorder::{self, Closed, trace_with};
use crate::spans::errors;
use support::{App, Client, config, eventually};

/// Sets these providers' spans apart from those of other tests.
const ADVERTISED: &str = "127.0.0.2";

fn provider() -> App {
    recorder::install();
    App::start(
        config().goaway(true).advertise(ADVERTISED),
        Router::new().get("/", |_| Ok(Response::text("hello"))),
    )
}

/// A consumer that has called `provider`.
fn consumer_of(provider: &App) -> Server {
    let server = Server::bind(&config(), &Lifecycle::new(&config())).unwrap();
    let goaway = GoAway::new(server.local_addr().port()).unwrap();
    let balancer = Balancer::builder(Source::fixed([provider.addr])).goaway(&goaway);
    server.serve(Router::new().post("/goaway", move |req| goaway.receive(req))).unwrap();
    balancer.start().unwrap().send(&http::Request::new("")).unwrap();
    server
}

/// One that asks for a notice, and answers it with 404.
fn deaf_consumer_of(provider: &App) -> App {
    let app = App::start(config(), Router::new());
    let request = format!("GET / HTTP/1.1\r\nHost: a\r\nGoAway-Port: {}\r\n\r\n", app.addr.port());
    let reply = Client::connect(provider.addr).send(request).unwrap().reply().unwrap();
    assert_eq!(reply.status, StatusCode::OK);
    app
}

/// Drains `provider`, and returns the spans that its notices have at each end.
fn drain(provider: &App) -> [Vec<Closed>; 2] {
    provider.life.drain();
    provider.life.wait();
    let addr = format!("{ADVERTISED}:{}", provider.addr.port());
    let spans = recorder::take(|span| span.field("provider") == Some(&addr));
    ["drain > announce > goaway > send GoAway", "receive GoAway"]
        .map(|path| spans.iter().filter(|span| span.path == path).cloned().collect())
}

fn traceparents(spans: &[Closed]) -> Vec<&str> {
    let mut all = Vec::from_iter(spans.iter().map(|span| span.field("traceparent").unwrap()));
    all.sort_unstable();
    all
}

#[test]
fn each_notice_has_a_span_at_both_ends_in_one_trace() {
    let provider = provider();
    let _consumers = [consumer_of(&provider), consumer_of(&provider)];
    let [sent, received] = drain(&provider);
    assert_eq!(traceparents(&sent), traceparents(&received));
    let parts = |text: &str| Vec::from_iter(text.split('-').map(str::to_owned));
    let [first, second] = <[_; 2]>::try_from(traceparents(&sent)).unwrap().map(parts);
    assert_eq!(Vec::from_iter(first.iter().map(String::len)), [2, 32, 16, 2]);
    assert!(first[1] == second[1] && first[2] != second[2], "{first:?} {second:?}");
}

#[test]
fn the_apps_tracer_is_asked_inside_the_span_of_the_call() {
    const GIVEN: &str = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01";
    let provider = provider();
    provider.life.traceparent_from(|| {
        (tracing::Span::current().metadata()?.name() == "send GoAway").then(|| GIVEN.into())
    });
    let _consumer = consumer_of(&provider);
    let [sent, received] = drain(&provider);
    assert_eq!([traceparents(&sent), traceparents(&received)], [[GIVEN]; 2]);
}

#[test]
fn a_faulty_tracer_costs_no_notice() {
    let tracers: [fn() -> Option<String>; 3] =
        [|| None, || Some("a\r\nb: c".into()), || panic!("as asked")];
    for tracer in tracers {
        let provider = provider();
        provider.life.traceparent_from(tracer);
        let _consumer = consumer_of(&provider);
        let [_, received] = drain(&provider);
        assert!(traceparents(&received).pop().unwrap().starts_with("00-"));
    }
}

#[test]
fn a_consumer_that_was_not_told_shows_in_the_count_and_in_its_span() {
    let provider = provider();
    let _told = [consumer_of(&provider), consumer_of(&provider)];
    let deaf = deaf_consumer_of(&provider);
    let hold = provider.life.hold("test");
    provider.life.drain();
    let count = |outcome| {
        scrape(provider.admin)[&format!(r#"lameduck_goaway_notices_total{{outcome="{outcome}"}}"#)]
    };
    eventually("the notices are counted", || [count("told"), count("untold")] == [2.0, 1.0]);
    drop(hold);
    let [mut sent, _] = drain(&provider);
    sent.retain(|span| span.field("error").is_some());
    let [failed] = &*sent else { panic!("{sent:?}") };
    assert_eq!(failed.field("consumer").unwrap(), deaf.addr.to_string());
    assert!(failed.field("error").unwrap().contains("404"), "{failed:?}");
}

/// Says when it has an instance, and never lets one go.
struct Clinging(Sender<()>);

impl Registry for Clinging {
    fn register(&self, _: &Instance) -> io::Result<()> {
        self.0.send(()).map_err(io::Error::other)
    }

    fn beat(&self, _: &Instance) -> io::Result<Beat> {
        Ok(Beat::Renewed)
    }

    fn deregister(&self, _: &Instance) -> io::Result<()> {
        Err(io::Error::other("no"))
    }

    fn list(&self, _: &str) -> io::Result<Vec<SocketAddr>> {
        Ok(Vec::new())
    }
}

#[test]
fn a_deregistration_has_a_span_with_its_outcome() {
    let provider = provider();
    let (entered, listed) = bounded(1);
    let instance = Instance::new("clung", provider.addr);
    fleet::register(&provider.life, Arc::new(Clinging(entered)), instance).unwrap();
    listed.recv().unwrap();
    drain(&provider);
    let expected =
        ["drain > announce > registry > deregister: no", "drain > announce > registry: failed: no"];
    assert_eq!(errors(&trace_with("service", "clung")), expected);
}
