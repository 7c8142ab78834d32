//! What a drain does with each kind of open connection.

use std::io::Read;
use std::sync::mpsc;
use std::time::Instant;

use lameduck::{Response, Router, State};

use crate::turnstile::Turnstile;
use support::{App, Client, Signal, Testbed, config, get, ms};

/// Longer than any test waits, and short enough for the grace that goes with it.
const LONG_IDLE: &[(&str, &str)] = &[("DRAIN_IDLE", "100s"), ("GRACE", "600s")];

#[test]
fn a_busy_connection_is_told_to_close_by_its_next_response() {
    let mut server = Testbed::start(LONG_IDLE);
    let mut client = Client::connect(server.addr);
    let before = client.get("/").unwrap();
    assert_eq!((before.closes(), before.header("readonly")), (false, None));

    server.signal(Signal::TERM);
    server.await_log("drain 1/6");
    let after = client.get("/").unwrap();
    assert_eq!((after.status, after.closes(), after.header("readonly")), (200, true, Some("true")));
    client.assert_closed();
    assert!(server.wait().success());
}

#[test]
fn a_request_on_an_open_connection_is_served_in_each_step() {
    let waits = [("DRAIN_MIN", "200ms")];
    let mut server = Testbed::start(&[LONG_IDLE, &waits].concat());
    let clients = [1, 2, 3, 4].map(|step| (step, Client::connect(server.addr)));
    server.signal(Signal::TERM);
    for (step, mut client) in clients {
        server.await_log(&format!("drain {step}/6"));
        assert_eq!(client.post("/", "order").unwrap().text(), "order");
    }
    assert!(server.wait().success());
}

#[test]
fn only_the_last_response_of_a_pipelined_batch_closes() {
    let turnstile = Turnstile::default();
    let app = App::start(config(), turnstile.routes());
    let mut client = Client::connect(app.addr);
    client.send_get("/held").unwrap();
    turnstile.await_arrivals(1);
    client.send("GET / HTTP/1.1\r\nHost: test\r\n\r\n".repeat(2)).unwrap();
    app.life.drain();
    turnstile.open();

    for last in [false, false, true] {
        let reply = client.reply().unwrap();
        assert_eq!(
            (reply.status, reply.header("readonly"), reply.closes()),
            (200, Some("true"), last)
        );
    }
    client.assert_closed();
}

#[test]
fn a_finished_response_does_not_wait_for_a_blocking_one_pipelined_behind_it() {
    let turnstile = Turnstile::default();
    let app = App::start(config(), turnstile.routes());
    let mut client = Client::connect(app.addr);
    client
        .send("GET / HTTP/1.1\r\nHost: test\r\n\r\nGET /held HTTP/1.1\r\nHost: test\r\n\r\n")
        .unwrap();
    assert_eq!(client.reply().unwrap().text(), "quick");
    turnstile.open();
    assert_eq!(client.reply().unwrap().text(), "held");
}

#[test]
fn silent_and_idle_connections_cost_drain_idle_and_no_more() {
    let times = [
        ("DRAIN_MIN", "100ms"),
        ("DRAIN_IDLE", "300ms"),
        ("HEADER_TIMEOUT", "600s"),
        ("GRACE", "600s"),
    ];
    let mut server = Testbed::start(&times);
    let (mut silent, mut idle) = (Client::connect(server.addr), Client::connect(server.addr));
    let start = Instant::now();
    idle.get("/").unwrap();
    server.signal(Signal::TERM);
    silent.assert_closed();
    idle.assert_closed();
    assert!(start.elapsed() >= ms(300));
    assert!(server.wait().success());
}

#[test]
fn a_large_response_that_is_read_only_after_the_listener_closed_arrives_whole() {
    // The smaller ones fit in the kernel's buffers, so only their acknowledgement is waited for.
    for length in [64_000_000, 2_000_000, 500_000] {
        let mut server = Testbed::start(&[]);
        let mut client = Client::connect(server.addr);
        client.send_get(&format!("/bytes?n={length}")).unwrap().head().unwrap();
        server.signal(Signal::TERM);
        server.await_log("drain 4/6");
        assert!(Client::try_connect(server.addr).is_err());

        // Input that meets a closed socket would bring a reset, and that would cut the response.
        client.send("\r\n").unwrap();
        let mut body = Vec::new();
        assert_eq!(client.0.read_to_end(&mut body).unwrap(), length);
        drop(client);
        assert!(server.wait().success());
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_response_that_was_written_and_never_acknowledged_counts_as_abandoned() {
    let routes = Router::new().get("/", |_| Ok(Response::bytes(vec![0; 500_000])));
    let app = App::start(config().grace(ms(500)), routes);
    let mut client = Client::connect(app.addr);
    client.send_get("/").unwrap().head().unwrap();
    app.life.drain();
    assert_eq!(Vec::from_iter(app.life.wait().abandoned()), ["1 request"]);
}

#[test]
fn a_small_response_that_could_not_be_written_counts_as_abandoned() {
    let (handled, handlings) = mpsc::channel();
    let routes = Router::new().get("/", move |_| {
        handled.send(())?;
        Ok(Response::bytes(&[0; 15_000]))
    });
    let app = App::start(config().grace(ms(500)), routes);
    // One request at a time, so that none is pipelined behind the response that finds no room.
    let mut client = Client::connect(app.addr);
    for sent in 0.. {
        client.send_get("/").unwrap();
        // The first hundred are more than the client's buffer takes, and may be slow to come.
        if handlings.recv_timeout(if sent < 100 { ms(2000) } else { ms(300) }).is_err() {
            break;
        }
    }
    app.life.drain();
    assert_eq!(Vec::from_iter(app.life.wait().abandoned()), ["1 request"]);
}

#[test]
fn a_finite_stream_is_finished_and_an_endless_one_ends_between_events() {
    let mut server = Testbed::start(&[]);
    let (mut finite, mut endless) = (Client::connect(server.addr), Client::connect(server.addr));
    finite.send_get("/stream?chunks=5&ms=50").unwrap().head().unwrap();
    endless.send_get("/events").unwrap().head().unwrap();
    server.signal(Signal::TERM);

    let body = |mut client: Client| {
        let chunks: Vec<_> = std::iter::from_fn(|| client.chunk().unwrap()).collect();
        client.assert_closed();
        String::from_utf8(chunks.concat()).unwrap()
    };
    assert_eq!(body(finite), "chunk 1\nchunk 2\nchunk 3\nchunk 4\nchunk 5\n");
    let events = body(endless);
    assert!(!events.is_empty() && events.replace("data: tick\n\n", "").is_empty(), "{events:?}");
    assert!(server.wait().success());
    server.await_log("drain 6/6");
}

#[test]
fn a_handler_whose_client_has_left_is_waited_for() {
    let turnstile = Turnstile::default();
    let app = App::start(config().grace(ms(500)), turnstile.routes());
    let mut client = Client::connect(app.addr);
    client.send_get("/held").unwrap();
    turnstile.await_arrivals(1);
    client.reset();
    app.life.drain();
    assert_eq!(Vec::from_iter(app.life.wait().abandoned()), ["1 request"]);
    turnstile.open();
}

#[test]
fn a_request_that_is_still_queued_at_the_cut_is_never_handled() {
    let turnstile = Turnstile::default();
    let app = App::start(config().workers(1).grace(ms(500)), turnstile.routes());
    let mut clients = [Client::connect(app.addr), Client::connect(app.addr)];
    clients.iter_mut().for_each(|client| _ = client.send_get("/held").unwrap());
    turnstile.await_arrivals(1);
    let hook = turnstile.clone();
    app.life.on_stop("frees the worker", move |_| {
        hook.open();
        Ok(())
    });
    app.life.drain();
    assert_eq!(Vec::from_iter(app.life.wait().abandoned()), ["2 requests"]);
    assert_eq!(turnstile.arrivals(), 1);
}

#[test]
fn the_report_gives_each_step_and_the_last_request() {
    let turnstile = Turnstile::default();
    let app = App::start(config().drain_min(ms(50)), turnstile.routes());
    app.life.on_drain("pause", turnstile.hook());
    let start = Instant::now();
    app.life.drain();
    get(app.addr, "/");
    let answered = start.elapsed();
    turnstile.open();

    let report = app.life.wait();
    assert_eq!(app.life.state(), State::Stopped);
    assert!(report.last_request().unwrap() <= answered);
    let steps: Vec<_> = report.steps().collect();
    assert!(steps.len() == 6 && steps[2].0 == "keep serving" && steps[2].1 >= ms(50), "{report}");
}
