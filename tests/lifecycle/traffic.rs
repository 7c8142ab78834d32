//! Uneven traffic from a load balancer that is late, against a real process.

use std::ops::Range;
use std::thread;
use std::time::Instant;

use support::{Client, Signal, Testbed, get, ms};

/// An empty variable counts as unset.
const DEFAULTS: [(&str, &str); 3] = [("DRAIN_MIN", ""), ("DRAIN_QUIET", ""), ("DRAIN_IDLE", "")];

/// What happens at a time, in milliseconds from SIGTERM.
#[derive(Clone, Copy)]
enum Event {
    Get(&'static str),
    Signal(Signal),
}

fn every(gap: usize, during: Range<i64>) -> Vec<(i64, Event)> {
    during.step_by(gap).map(|at| (at, Event::Get("/"))).collect()
}

fn pause(during: Range<i64>) -> Vec<(i64, Event)> {
    vec![(during.start, Event::Signal(Signal::STOP)), (during.end, Event::Signal(Signal::CONT))]
}

/// Plays the events with a new connection for each request, and no retry. Returns how many requests
/// failed, and of how many.
fn play(server: &Testbed, mut events: Vec<(i64, Event)>) -> (usize, usize) {
    events.push((0, Event::Signal(Signal::TERM)));
    events.sort_by_key(|(at, _)| *at);
    let (start, first, addr) = (Instant::now(), events[0].0, server.addr);
    let mut requests = Vec::new();
    for (at, event) in events {
        thread::sleep((start + ms((at - first) as u64)).saturating_duration_since(Instant::now()));
        match event {
            Event::Signal(signal) => server.signal(signal),
            Event::Get(target) => requests.push(thread::spawn(move || {
                let reply = Client::try_connect(addr).and_then(|mut client| client.get(target));
                reply.is_ok_and(|reply| reply.status == 200)
            })),
        }
    }
    let sent = requests.len();
    (requests.into_iter().map(|request| usize::from(!request.join().unwrap())).sum(), sent)
}

#[test]
#[ignore = "slow"]
fn no_kind_of_traffic_loses_a_request_with_the_default_settings() {
    let bursts = every(3000, -6500..8000).repeat(20);
    let polls = [-500, 5550].map(|at| (at, Event::Get("/sleep?ms=6000"))).repeat(50);
    let kinds = [
        ("bursts of 20 every 3 s", bursts),
        ("one request every 5 s", every(5000, -6100..14_000)),
        ("a lull", [every(10, -1000..5500), every(10, 6700..10_000)].concat()),
        ("dense, then sparse", [every(10, -1000..4500), every(1500, 200..10_000)].concat()),
        ("long polls", polls),
        ("a lag of 20 s", every(100, -1000..20_000)),
        ("a pause", [every(50, -1000..10_000), pause(4500..6000)].concat()),
    ];
    let runs = kinds.map(|(kind, events)| {
        let mut server = Testbed::start(&DEFAULTS);
        thread::spawn(move || {
            let (failed, sent) = play(&server, events);
            let is_clean = server.wait().success() && !server.log().contains("still arriving");
            println!("{kind}: {failed} of {sent} failed; {}", server.await_log("drain 3/6: "));
            (failed > 0 || !is_clean).then_some(kind)
        })
    });
    assert_eq!(Vec::from_iter(runs.into_iter().filter_map(|run| run.join().unwrap())), [""; 0]);
}

/// The drain can't know that this request was the last, so it also warns of late traffic.
#[test]
#[ignore = "slow"]
fn one_request_in_20_s_is_served_when_routing_is_18_s_late() {
    let mut server = Testbed::start(&DEFAULTS);
    assert_eq!(play(&server, every(20_000, -22_100..18_000)), (0, 3));
    assert!(server.wait().success());
}

#[test]
fn a_pause_of_the_process_is_not_taken_for_silence() {
    let mut server = Testbed::start(&[("DRAIN_QUIET", "1s")]);
    let (failed, _) = play(&server, [every(50, -100..2200), pause(400..1900)].concat());
    assert_eq!(failed, 0);
    assert!(server.wait().success());
}

#[test]
fn an_idle_connection_is_closed_while_its_client_can_still_connect_again() {
    let mut server = Testbed::start(&[("DRAIN_MIN", "2500ms"), DEFAULTS[1], DEFAULTS[2]]);
    let mut idle = Client::connect(server.addr);
    idle.get("/").unwrap();
    // Ending these takes 2 s, which gives this test longer than a real client would need.
    let mut streams = Vec::from_iter((0..100).map(|_| Client::connect(server.addr)));
    streams.iter_mut().for_each(|client| _ = client.send_get("/events").unwrap().head().unwrap());
    server.signal(Signal::TERM);
    idle.assert_closed();
    assert_eq!(get(server.addr, "/").status, 200);
    server.signal(Signal::INT);
    assert!(server.wait().success());
}

#[test]
fn a_health_check_that_is_too_slow_for_the_drain_gets_one_warning() {
    let mut server = Testbed::start(&[("DRAIN_QUIET", ""), ("DRAIN_MAX", "100ms")]);
    let poll = |agent: &str| {
        let request = format!("GET /readyz HTTP/1.1\r\nHost: test\r\nUser-Agent: {agent}\r\n\r\n");
        Client::connect(server.addr).send(request).unwrap().reply().unwrap();
    };
    let warnings = || server.log().matches("127.0.0.1 checks readiness every").count();
    let start = Instant::now();
    // Two intervals have to agree, which can take more polls on a busy machine.
    while warnings() == 0 {
        assert!(start.elapsed() < support::PATIENCE);
        poll("Go-http-client/1.1");
        thread::sleep(ms(300));
    }
    poll("Go-http-client/1.1");
    server.signal(Signal::TERM);
    assert!(server.wait().success());
    assert_eq!(server.log().matches("checks readiness every").count(), 1);
    assert!(server.await_log("checks readiness every").contains("LAMEDUCK_GRACE="));
}
