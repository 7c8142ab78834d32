//! GoAway on the wire, from each end, and then both ends together.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};

use lameduck::fleet::{Balancer, GoAway, Source};
use lameduck::{Lifecycle, Router, Server};
use socket2::{Domain, Socket, Type};

use crate::common::{Provider, call, local, request};
use support::Port;
use support::config;
use support::standins::stub::{Answer, Stub};

fn ask(provider: &Provider, consumer: SocketAddr, more: &[(&str, &str)]) {
    let port = consumer.port().to_string();
    let headers = [&[("GoAway-Port", &*port)], more].concat();
    assert_eq!(request(provider.addr, "GET /", &headers).status, 200);
}

fn willing() -> Stub {
    Stub::always(Answer::new(204, ""))
}

#[test]
fn a_consumer_gets_one_notice_with_its_latest_key_and_without_the_token() {
    let (provider, consumer) = (Provider::start(config().goaway(true).token("hunter2")), willing());
    ask(&provider, consumer.addr, &[("GoAway-Key", "old")]);
    ask(&provider, consumer.addr, &[("GoAway-Key", "new")]);
    let report = provider.stop();
    assert_eq!(report.notes().collect::<Vec<_>>(), ["GoAway told 1 of 1 consumers"]);

    let [notice] = &consumer.calls()[..] else { panic!("{:?}", consumer.calls()) };
    assert_eq!((&*notice.method, &*notice.path), ("POST", "/goaway"));
    assert_eq!(notice.param("addr"), Some(&*provider.addr.to_string()));
    assert_eq!(notice.header("goaway-key"), Some("new"));
    assert!(!format!("{notice:?}").contains("hunter2"));
}

#[test]
fn a_notice_names_the_advertised_address() {
    let provider = Provider::start(config().goaway(true).advertise("[::1]:80"));
    let consumer = willing();
    ask(&provider, consumer.addr, &[]);
    provider.stop();
    assert_eq!(consumer.calls()[0].param("addr"), Some("[::1]:80"));
}

#[test]
fn nobody_is_called_unless_goaway_is_on() {
    let (provider, consumer) = (Provider::start(config()), willing());
    ask(&provider, consumer.addr, &[]);
    provider.stop();
    assert!(consumer.calls().is_empty());
}

#[test]
fn a_forwarded_request_asks_for_nothing() {
    let (provider, consumer) = (Provider::start(config().goaway(true)), willing());
    for header in ["Forwarded", "X-Forwarded-For", "X-Real-IP", "Via"] {
        ask(&provider, consumer.addr, &[(header, "127.0.0.1")]);
    }
    provider.stop();
    assert!(consumer.calls().is_empty());
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs all of 127/8 on loopback")]
fn a_request_from_a_sidecar_asks_for_nothing() {
    let provider = Provider::start(config().goaway(true));
    let istio = Ipv4Addr::new(127, 0, 0, 6);
    let own_pod = [Stub::start_at(istio, |_| Answer::new(204, "")), willing()];

    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from((istio, 0)).into()).unwrap();
    socket.connect(&provider.addr.into()).unwrap();
    let port = own_pod[0].addr.port();
    write!(&socket, "GET / HTTP/1.0\r\nGoAway-Port: {port}\r\n\r\n").unwrap();
    assert!(io::read_to_string(socket).unwrap().ends_with("served"));
    ask(&provider, own_pod[1].addr, &[("l5d-client-id", "web.shop.serviceaccount")]);

    assert!(provider.stop().to_string().contains("GoAway told 0 of 0"));
    assert!(own_pod.iter().all(|stub| stub.calls().is_empty()));
}

#[test]
fn a_server_that_is_dropped_without_a_drain_tells_its_consumers() {
    let (provider, consumer) = (Provider::start(config().goaway(true)), willing());
    ask(&provider, consumer.addr, &[]);
    drop(provider);
    assert_eq!(consumer.calls().len(), 1);
}

#[test]
fn consumers_that_hang_refuse_or_have_gone_delay_no_other_and_are_named() {
    let provider = Provider::start(config().goaway(true));
    // Told in turn, these alone would take far longer than the announcements may.
    let hanging: Vec<_> = (0..20).map(|_| Stub::always(Answer::never())).collect();
    let (refusing, gone) = (Stub::always(Answer::new(403, "")), Port::reserve());
    let untold: Vec<_> =
        hanging.iter().map(|stub| stub.addr).chain([refusing.addr, gone.addr]).collect();
    let told = [(); 5].map(|()| willing());
    for &addr in untold.iter().chain(told.iter().map(|stub| &stub.addr)) {
        ask(&provider, addr, &[]);
    }

    let report = provider.stop();
    assert!(report.is_clean());
    let report = report.to_string();
    assert!(report.contains("GoAway told 5 of 27 consumers"), "{report}");
    assert!(untold.iter().all(|addr| report.contains(&format!("{addr} ("))), "{report}");
    assert!(told.iter().chain([&refusing]).all(|stub| stub.calls().len() == 1));
}

#[test]
fn the_longest_key_is_echoed_whole() {
    let (provider, consumer) = (Provider::start(config().goaway(true)), willing());
    let key = "k".repeat(256);
    ask(&provider, consumer.addr, &[("GoAway-Key", &key)]);
    provider.stop();
    assert_eq!(consumer.calls()[0].header("goaway-key"), Some(&*key));
}

#[test]
fn a_notice_is_sent_again_after_a_passing_failure() {
    let answers = std::sync::Mutex::new(vec![Answer::Bytes(String::new()), Answer::new(503, "")]);
    let consumer =
        Stub::start(move |_| answers.lock().unwrap().pop().unwrap_or(Answer::new(200, "")));
    let provider = Provider::start(config().goaway(true));
    ask(&provider, consumer.addr, &[]);
    assert!(provider.stop().to_string().contains("GoAway told 1 of 1"));
    assert_eq!(consumer.calls().len(), 3);
}

#[test]
fn a_notice_follows_no_redirect() {
    let (provider, elsewhere) = (Provider::start(config().goaway(true)), willing());
    let location = format!("Location: http://{}/goaway", elsewhere.addr);
    let consumer = Stub::always(Answer::with_header(302, &location, ""));
    ask(&provider, consumer.addr, &[]);
    assert!(provider.stop().to_string().contains("GoAway told 0 of 1"));
    assert!(elsewhere.calls().is_empty());
}

/// A balancer that can learn of a leaving provider only by GoAway, unless it calls again.
struct Consumer {
    addr: SocketAddr,
    balancer: Balancer,
    _server: Server,
}

impl Consumer {
    fn of(provider: SocketAddr) -> Self {
        let server = Server::bind(&config(), &Lifecycle::new(&config())).unwrap();
        let addr = server.local_addr();
        let goaway = GoAway::new(addr.port()).unwrap();
        let balancer = Balancer::builder(Source::fixed([provider])).channels(false).goaway(&goaway);
        server.serve(Router::new().post("/goaway", move |req| goaway.receive(req))).unwrap();
        Self { addr, balancer: balancer.start().unwrap(), _server: server }
    }

    fn key(&self) -> &str {
        self.balancer.headers()["goaway-key"].to_str().unwrap()
    }
}

#[test]
fn a_quiet_consumer_isolates_the_provider_that_tells_it() {
    let provider = Provider::start(config().goaway(true));
    let consumer = Consumer::of(provider.addr);
    assert_eq!(call(&consumer.balancer).unwrap(), 200);
    assert_eq!(consumer.balancer.available(), [provider.addr]);
    provider.stop();
    assert_eq!(consumer.balancer.available(), []);
}

#[test]
fn a_notice_without_its_key_or_its_address_changes_nothing() {
    let (consumer, other) = (Consumer::of(local(1)), Consumer::of(local(1)));
    let notify = |query: &str, key: Option<&str>| {
        let headers = Vec::from_iter(key.map(|key| ("GoAway-Key", key)));
        request(consumer.addr, &format!("POST /goaway{query}"), &headers).status
    };
    let (query, key) = ("?addr=127.0.0.1:1", consumer.key());
    for wrong in [None, Some(""), Some(&key[..8]), Some(other.key())] {
        assert_eq!(notify(query, wrong), 403, "{wrong:?}");
    }
    for wrong in ["", "?addr=", "?addr=orders"] {
        assert_eq!(notify(wrong, Some(key)), 400, "{wrong:?}");
    }
    assert_eq!(consumer.balancer.available(), [local(1)]);

    assert_eq!(notify(query, Some(key)), 204);
    assert_eq!(consumer.balancer.available(), []);
}

#[test]
fn the_key_stays_out_of_debug_output() {
    let consumer = Consumer::of(local(1));
    assert!(!format!("{:?}", consumer.balancer).contains(consumer.key()));
}
