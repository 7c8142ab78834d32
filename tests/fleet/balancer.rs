//! The consumer's half, against real providers and against stubs that misbehave.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lameduck::fleet::{Balancer, BalancerBuilder, Beat, Instance, Registry, Source};

use crate::common::{Provider, call};
use support::Port;
use support::standins::stub::{Answer, Stub};
use support::{Signal, Testbed, config, eventually};

/// Lists what it is told to, and fails when that is `None`.
#[derive(Default)]
struct Listing(Mutex<(Option<Vec<SocketAddr>>, usize)>);

impl Listing {
    fn of(addrs: &[SocketAddr]) -> Arc<Self> {
        Arc::new(Self(Mutex::new((Some(addrs.to_vec()), 0))))
    }

    fn set(&self, addrs: Option<&[SocketAddr]>) {
        *self.0.lock().unwrap() = (addrs.map(Vec::from), 0);
    }

    fn times_asked(&self) -> usize {
        self.0.lock().unwrap().1
    }

    fn balancer(self: &Arc<Self>) -> BalancerBuilder {
        Balancer::builder(Source::registry(self.clone(), "orders"))
    }
}

impl Registry for Listing {
    fn list(&self, _: &str) -> io::Result<Vec<SocketAddr>> {
        let (addrs, asked) = &mut *self.0.lock().unwrap();
        *asked += 1;
        addrs.clone().ok_or(ErrorKind::ConnectionRefused.into())
    }

    fn register(&self, _: &Instance) -> io::Result<()> {
        unreachable!("a balancer only lists")
    }

    fn beat(&self, _: &Instance) -> io::Result<Beat> {
        unreachable!("a balancer only lists")
    }

    fn deregister(&self, _: &Instance) -> io::Result<()> {
        unreachable!("a balancer only lists")
    }
}

fn without_channels(addrs: &[SocketAddr]) -> BalancerBuilder {
    Balancer::builder(Source::fixed(addrs.to_vec())).channels(false)
}

#[test]
fn a_request_arrives_whole_whatever_its_method() {
    let provider = Stub::always(Answer::with_header(302, "Location: /elsewhere", "moved"));
    let balancer = without_channels(&[provider.addr]).start().unwrap();
    for (method, body) in [("GET", ""), ("POST", "tea"), ("DELETE", "tea"), ("PURGE", "")] {
        let request = http::Request::builder().method(method).uri("http://orders/a%20b?c=d");
        let response = balancer.send(&request.header("x-e", "f").body(body).unwrap()).unwrap();
        assert_eq!(response.status(), 302);
        assert_eq!(io::read_to_string(response.into_body()).unwrap(), "moved");

        let call = provider.calls().pop().unwrap();
        assert_eq!((&*call.method, &*call.path, &*call.body), (method, "/a b", body.as_bytes()));
        assert_eq!((call.param("c"), call.header("x-e")), (Some("d"), Some("f")));
    }
    assert_eq!(provider.calls().len(), 4);
}

#[test]
fn the_header_isolates_a_provider_and_refreshes_the_list() {
    let leaving = Provider::start(config().drain_min(Duration::from_secs(60)));
    let [staying, new] = [(); 2].map(|()| Provider::start(config()));
    let listing = Listing::of(&[leaving.addr, staying.addr]);
    let balancer = listing.balancer().channels(false).refresh(Duration::MAX).start().unwrap();
    assert_eq!(balancer.available().len(), 2);

    listing.set(Some(&[leaving.addr, staying.addr, new.addr]));
    leaving.life.drain();
    for _ in 0..2 {
        assert_eq!(call(&balancer).unwrap(), 200);
    }
    assert!(!balancer.available().contains(&leaving.addr));
    eventually("the new provider is listed", || balancer.available().contains(&new.addr));
}

#[test]
fn the_channel_tells_a_consumer_that_never_calls() {
    let [leaving, staying] = [(); 2].map(|()| Provider::start(config()));
    let balancer = Balancer::builder(Source::fixed([leaving.addr, staying.addr])).start().unwrap();
    assert_eq!(balancer.available().len(), 2);
    leaving.life.drain();
    eventually("it is isolated", || balancer.available() == [staying.addr]);
}

#[test]
fn a_provider_that_says_unready_is_avoided_for_as_long_as_that_lasts() {
    let provider = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (unready, ready) = (provider.local_addr().unwrap(), Provider::start(config()));
    let balancer = Balancer::builder(Source::fixed([unready, ready.addr]));
    // With this, anything that expires has expired at once.
    let balancer = balancer.isolation(Duration::ZERO).refresh(Duration::ZERO).start().unwrap();
    let (mut channel, _) = provider.accept().unwrap();
    channel.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n").unwrap();
    channel.write_all(b"event: unready\ndata: unready\n\n").unwrap();
    eventually("it is avoided", || balancer.available() == [ready.addr]);
    channel.write_all(b"event: ready\ndata: ready\n\n").unwrap();
    eventually("it is back", || balancer.available().len() == 2);
}

#[test]
fn a_shut_gate_takes_a_provider_out_of_turn_until_it_opens_or_is_dropped() {
    let [gated, other] = [(); 2].map(|()| Provider::start(config()));
    let gate = gated.life.gate("cache");
    gate.shut("it is cold");
    let balancer = Balancer::builder(Source::fixed([gated.addr, other.addr])).start().unwrap();
    let await_avoided = || eventually("it is avoided", || balancer.available() == [other.addr]);
    let await_back = || eventually("it is back", || balancer.available().len() == 2);

    await_avoided();
    assert_eq!([(); 2].map(|()| balancer.pick().unwrap()), [other.addr; 2]);
    gate.open();
    await_back();
    gate.shut("it is cold again");
    await_avoided();
    drop(gate);
    await_back();
}

#[test]
fn a_gate_that_opens_during_the_drain_is_not_announced() {
    let provider = Provider::start(config().drain_min(Duration::from_millis(200)));
    let gate = provider.life.gate("cache");
    let mut channel = std::net::TcpStream::connect(provider.addr).unwrap();
    channel.set_read_timeout(Some(support::PATIENCE)).unwrap();
    channel.write_all(b"GET /readyz?watch HTTP/1.0\r\n\r\n").unwrap();
    // The heartbeat's comments would keep the read timeout from ever ending a failing test.
    let lines = BufReader::new(channel).lines().map(Result::unwrap);
    let lines = lines.inspect(|line| assert!(!line.starts_with(':'), "the event never came"));
    let mut events = lines.filter_map(|line| Some(line.strip_prefix("event: ")?.to_owned()));

    assert_eq!(events.next().unwrap(), "ready");
    gate.shut("it is cold");
    assert_eq!(events.next().unwrap(), "unready");
    provider.life.drain();
    assert_eq!(events.next().unwrap(), "readonly");
    gate.open();
    assert_eq!(events.next(), None);
}

#[test]
fn a_broken_channel_shows_a_crash() {
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked";
    let crashing = Stub::always(Answer::Bytes(format!("{head}\r\n\r\ne\r\nevent: ready\n\n\r\n")));
    let balancer = Balancer::builder(Source::fixed([crashing.addr])).start().unwrap();
    eventually("it is isolated", || balancer.available().is_empty());
}

#[test]
fn a_provider_without_a_channel_stays_available() {
    let foreign = Stub::always(Answer::new(404, ""));
    let balancer = Balancer::builder(Source::fixed([foreign.addr])).start().unwrap();
    foreign.await_calls(1, |call| call.path == "/readyz");
    assert_eq!(call(&balancer).unwrap(), 404);
    assert_eq!(balancer.available(), [foreign.addr]);
}

#[test]
fn a_provider_that_was_too_busy_for_a_channel_is_soon_asked_again() {
    let busy = Stub::always(Answer::new(503, ""));
    let balancer = Balancer::builder(Source::fixed([busy.addr])).start().unwrap();
    busy.await_calls(3, |call| call.path == "/readyz");
    assert_eq!(balancer.available(), [busy.addr]);
}

#[test]
fn a_new_process_at_an_isolated_address_is_used_at_once() {
    let old = Provider::start(config());
    let balancer = Balancer::builder(Source::fixed([old.addr])).start().unwrap();
    old.life.drain();
    eventually("it is isolated", || balancer.available().is_empty());
    let new = old.restart();
    eventually("it is back", || balancer.available() == [new.addr]);
}

#[test]
fn with_every_provider_isolated_one_is_still_called() {
    let provider = Stub::always(Answer::with_header(200, "ReadOnly: true", ""));
    let balancer = without_channels(&[provider.addr]).start().unwrap();
    assert_eq!(call(&balancer).unwrap(), 200);
    assert_eq!(balancer.available(), []);
    assert_eq!(call(&balancer).unwrap(), 200);
}

#[test]
fn with_every_provider_isolated_a_stale_registry_is_asked_until_it_has_another() {
    let old = Stub::always(Answer::with_header(200, "ReadOnly: true", ""));
    let (new, listing) = (Port::reserve(), Listing::of(&[old.addr]));
    let balancer = listing.balancer().channels(false).refresh(Duration::MAX).start().unwrap();
    call(&balancer).unwrap();
    eventually("the notice has caused a refresh", || listing.times_asked() >= 2);
    listing.set(Some(&[new.addr]));
    eventually("the successor is listed", || balancer.available() == [new.addr]);
}

#[test]
fn isolation_expires() {
    let provider = Stub::always(Answer::with_header(200, "ReadOnly: true", ""));
    let balancer = without_channels(&[provider.addr]).isolation(Duration::from_millis(50));
    let balancer = balancer.start().unwrap();
    call(&balancer).unwrap();
    eventually("it is back", || balancer.available() == [provider.addr]);
}

#[test]
fn the_last_list_outlives_its_registry() {
    let provider = Provider::start(config());
    let listing = Listing::of(&[provider.addr]);
    let balancer = listing.balancer().refresh(Duration::ZERO).start().unwrap();
    assert_eq!(call(&balancer).unwrap(), 200);
    for down_or_restarted in [None, Some(&[][..])] {
        listing.set(down_or_restarted);
        eventually("it has been asked twice", || listing.times_asked() >= 2);
        assert_eq!(call(&balancer).unwrap(), 200);
    }
}

#[test]
fn a_balancer_starts_while_its_registry_is_down() {
    let (provider, listing) = (Provider::start(config()), Arc::<Listing>::default());
    let balancer = listing.balancer().start().unwrap();
    assert_eq!(call(&balancer).unwrap_err().kind(), ErrorKind::NotFound);
    listing.set(Some(&[provider.addr]));
    eventually("a call succeeds", || call(&balancer).is_ok());
}

#[test]
fn the_longest_durations_mean_for_ever() {
    let provider = Stub::always(Answer::with_header(200, "ReadOnly: true", ""));
    let balancer = without_channels(&[provider.addr]).timeout(Duration::MAX);
    let balancer = balancer.isolation(Duration::MAX).refresh(Duration::MAX).start().unwrap();
    assert_eq!(call(&balancer).unwrap(), 200);
    assert_eq!(balancer.available(), []);
}

#[test]
fn a_killed_process_is_isolated_without_a_call() {
    let (port, staying) = (Port::reserve(), Provider::start(config()));
    let doomed = Testbed::start(&[("ADDR", &port.addr.to_string())]);
    let balancer = Balancer::builder(Source::fixed([doomed.addr, staying.addr])).start().unwrap();
    assert_eq!(balancer.available().len(), 2);
    doomed.signal(Signal::KILL);
    eventually("it is isolated", || balancer.available() == [staying.addr]);
}

#[test]
fn dns_is_a_source() {
    let provider = Provider::start(config());
    let balancer = Balancer::builder(Source::dns("127.0.0.1", provider.addr.port()));
    assert_eq!(call(&balancer.start().unwrap()).unwrap(), 200);
}

#[test]
fn a_call_that_could_not_connect_goes_to_another_provider() {
    let (gone, live) = (Port::reserve(), Stub::always(Answer::new(200, "")));
    let failures = |retries| {
        let balancer = without_channels(&[gone.addr, live.addr]).retries(retries).start().unwrap();
        (0..4).filter(|_| call(&balancer).is_err()).count()
    };
    assert_eq!(failures(1), 0);
    assert_eq!(failures(0), 1);
}

#[test]
fn a_call_that_may_have_been_handled_is_never_sent_again() {
    for (answer, outcome) in [
        (Answer::Bytes(String::new()), Err(ErrorKind::UnexpectedEof)),
        (Answer::never(), Err(ErrorKind::TimedOut)),
        (Answer::new(503, ""), Ok(503)),
    ] {
        let providers = [(); 2].map(|()| Stub::always(answer.clone()));
        let balancer = without_channels(&providers.each_ref().map(|provider| provider.addr));
        let balancer = balancer.timeout(Duration::from_secs(2)).start().unwrap();
        assert_eq!(call(&balancer).map_err(|error| error.kind()), outcome);
        assert_eq!(providers.iter().flat_map(Stub::calls).count(), 1);
    }
}

#[test]
fn a_dropped_balancer_closes_its_channels() {
    let provider = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let balancer = Balancer::builder(Source::fixed(provider.local_addr())).start().unwrap();
    let (mut channel, _) = provider.accept().unwrap();
    channel.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n").unwrap();
    drop(balancer);
    channel.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let end = channel.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)), "{end:?}");
}
