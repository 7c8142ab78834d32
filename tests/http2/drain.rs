//! The two GOAWAYs, and everything that leads to them.

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::Duration;

use lameduck::{Response, Router, State};
use support::{App, PATIENCE, await_refusal, config, eventually, ms};

use crate::client::*;
use crate::setup::{Latch, MIB, noise, routes};

#[track_caller]
fn assert_ends_cleanly(app: &App) {
    eventually("the drain ends", || app.life.state() == State::Stopped);
    let report = app.life.wait();
    assert!(report.is_clean(), "{report:?}");
}

/// With these, only a client or the server's own decision can end a drain in time.
fn patient() -> lameduck::Config {
    config().grace(PATIENCE * 20).stall_timeout(PATIENCE * 20)
}

#[test]
fn a_drain_sends_two_goaways_and_finishes_every_stream() {
    let latch = Latch::default();
    let app = App::start(patient(), routes().get("/wait", latch.handler()));
    let mut client = Client::with_window(app.addr, 1000);
    let running = client.start_get("/wait");
    let sending = client.start_get(&format!("/bytes?n={MIB}"));
    let receiving = client.start_post("/echo", &[]);
    client.round_trip();
    app.life.drain();
    client.until(|it| it.go_aways.len() == 2);
    assert_eq!(client.go_aways, [(MAX, NO_ERROR), (receiving, NO_ERROR)]);

    let too_late = client.start_get("/wait");
    client.send(&frame(DATA, END_STREAM, receiving, b"late"));
    client.grant(sending, MIB as u32);
    assert_eq!(client.reply(receiving).whole(), (200, "late"));
    assert!(client.reply(sending).body == noise(MIB));
    latch.open();
    assert_eq!(client.reply(running).whole(), (200, "released"));
    assert_eq!(client.await_close().len(), 2);
    assert_eq!((client.so_far(too_late).status, latch.arrivals()), (0, 1));
    assert_ends_cleanly(&app);
}

#[test]
fn a_request_that_crosses_the_first_goaway_is_served_after_the_listener_has_closed() {
    let app = App::start(patient(), routes());
    let mut client = Client::connect(app.addr);
    client.get("/");
    app.life.drain();
    await_refusal(app.addr);
    assert_eq!(client.post("/echo", b"order").whole(), (200, "order"));
    assert_eq!(client.await_close(), [(MAX, NO_ERROR), (3, NO_ERROR)]);
    assert_ends_cleanly(&app);
}

#[test]
fn a_client_that_is_in_the_middle_of_its_preface_gets_to_send_its_request() {
    let app = App::start(patient(), routes());
    let mut client = Client::silent(TcpStream::connect(app.addr).unwrap());
    client.send(&opening(MAX)[..20]);
    // The server's settings show that it has switched. They may be answered only after the preface.
    client.socket().peek(&mut [0]).unwrap();
    app.life.drain();
    await_refusal(app.addr);
    client.send(&opening(MAX)[20..]);
    assert_eq!(client.get("/").whole(), (200, "hello"));
    assert_eq!(client.await_close().last(), Some(&(1, NO_ERROR)));
    assert_ends_cleanly(&app);
}

#[test]
fn an_idle_client_that_answers_does_not_make_the_drain_wait_for_the_idle_window() {
    let app = App::start(patient().drain_idle(PATIENCE * 2), routes());
    let mut client = Client::connect(app.addr);
    client.get("/");
    app.life.drain();
    client.await_close();
    assert_ends_cleanly(&app);
}

#[test]
fn a_client_that_ignores_the_goaway_has_its_new_streams_refused_and_is_then_closed() {
    let app = App::start(patient(), routes());
    let mut client = Client::connect(app.addr);
    client.answers_pings = false;
    let open = client.start_post("/echo", &[]);
    client.round_trip();
    app.life.drain();
    eventually("a stream is refused", || client.get("/").reset == Some(REFUSED_STREAM));
    client.end(open);
    assert_eq!(client.reply(open).status, 200);
    assert_eq!(client.await_close().len(), 2);
    assert_ends_cleanly(&app);
}

#[test]
#[cfg(target_os = "linux")]
fn a_dead_idle_client_neither_holds_the_drain_nor_counts_as_lost() {
    let app = App::start(patient(), routes());
    let mut client = Client::connect(app.addr);
    client.get("/");
    // This acknowledges the response, and the server has nothing to say to it.
    client.grant(1, 1);
    support::await_all_read(app.addr);
    // The filter's one instruction drops every packet that comes to the client's socket.
    let drop_all = socket2::SockFilter::new(0x06, 0, 0, 0);
    socket2::SockRef::from(client.socket()).attach_filter(&[drop_all]).unwrap();
    app.life.drain();
    assert_ends_cleanly(&app);
}

#[test]
fn a_new_connection_gets_one_request_while_the_drain_keeps_serving() {
    let app = App::start(patient().drain_min(PATIENCE * 2).drain_max(PATIENCE * 2), routes());
    let mut old = Client::connect(app.addr);
    old.get("/");
    app.life.drain();
    old.await_close();
    let mut client = Client::connect(app.addr);
    client.round_trip();
    assert_eq!(client.go_aways, []);
    assert_eq!(client.get("/").whole(), (200, "hello"));
    assert_eq!(client.await_close(), [(MAX, NO_ERROR), (1, NO_ERROR)]);
}

#[test]
fn a_drain_ends_event_streams_properly_and_cuts_one_that_gets_no_window() {
    let (opened, senders) = mpsc::channel();
    let routes = routes().get("/events", move |_| {
        let (sender, response) = Response::events();
        sender.send("first")?;
        opened.send(sender)?;
        Ok(response)
    });
    let app = App::start(patient(), routes);
    let mut client = Client::with_window(app.addr, 0);
    let [read, stalled] = [(); 2].map(|()| client.start_get("/events"));
    let watch = client.start_get("/readyz?watch");
    [read, watch].into_iter().for_each(|id| client.grant(id, MIB as u32));
    client.until(|it| [read, stalled, watch].iter().all(|&id| it.so_far(id).status == 200));
    app.life.drain();
    assert!(client.reply(read).whole().1.contains("data: first\n\n"));
    assert!(client.reply(watch).is_whole);
    assert_eq!(client.reply(stalled).reset, Some(CANCEL));
    assert_ends_cleanly(&app);
    drop(senders);
}

#[test]
fn a_drain_that_runs_out_of_time_names_the_stream_and_refuses_the_one_that_waits() {
    let latch = Latch::default();
    let app =
        App::start(config().grace(ms(2000)).workers(1), routes().get("/wait", latch.handler()));
    let mut client = Client::connect(app.addr);
    client.start_get("/wait");
    latch.await_arrivals(1);
    let queued = client.start_get("/");
    client.round_trip();
    app.life.drain();
    client.reply(queued).assert_refusal(503, "was not handled");
    let report = app.life.wait();
    assert!(report.notes().any(|work| work.contains("GET /wait")), "{report:?}");
    latch.open();
}

#[test]
fn old_age_and_a_handler_that_asks_to_close_send_the_same_two_goaways() {
    let close = |_: &mut _| Response::text("bye").with_header("connection", "close");
    let app = App::start(config(), routes().get("/close", close));
    let mut client = Client::connect(app.addr);
    assert_eq!(client.get("/close").whole(), (200, "bye"));
    assert_eq!(client.await_close(), [(MAX, NO_ERROR), (1, NO_ERROR)]);

    let app = App::start(config().max_connection_age(ms(100)), routes());
    let mut client = Client::connect(app.addr);
    let answered = keep_busy(&mut client, "/");
    assert_eq!(client.go_aways, [(MAX, NO_ERROR), (2 * answered as u32 - 1, NO_ERROR)]);
}

/// Keeps four requests open until it reads a GOAWAY. Each must be answered. Returns their number.
pub fn keep_busy(client: &mut Client, path: &str) -> usize {
    let (mut open, mut answered) = (VecDeque::new(), 0);
    loop {
        while client.go_aways.is_empty() && open.len() < 4 {
            open.push_back(client.start_get(path));
        }
        let Some(id) = open.pop_front() else { break };
        assert_eq!(client.reply(id).whole().0, 200);
        answered += 1;
    }
    client.await_close();
    answered
}

/// Returns how many requests it has had answered. An idle client sends one more after `pause`, without
/// a look at its socket, which is the request that HTTP/1.1 can lose.
fn run_client(addr: SocketAddr, start: &Barrier, pause: Option<Duration>) -> usize {
    let mut client = Client::connect(addr);
    let first = client.get("/");
    start.wait();
    assert_eq!(first.status, 200);
    let Some(pause) = pause else { return 1 + keep_busy(&mut client, "/") };
    thread::sleep(pause);
    assert_eq!(client.get("/").whole().0, 200);
    client.await_close();
    2
}

#[test]
#[ignore = "takes some seconds"]
fn two_hundred_drains_of_busy_and_idle_connections_lose_nothing() {
    let (mut rng, mut total) = (fastrand::Rng::with_seed(1), 0);
    let mut pause = || Duration::from_micros(rng.u64(..8000));
    for _ in 0..200 {
        let handled = Arc::new(AtomicUsize::new(0));
        let counter = handled.clone();
        let routes = Router::new().get("/", move |_| {
            // Some run inline, and others on a worker.
            thread::sleep(ms((counter.fetch_add(1, SeqCst) % 16 == 15).into()));
            Ok(Response::text("done"))
        });
        let (app, start) = (App::start(patient(), routes), &Barrier::new(7));
        let addr = app.addr;
        let answered: usize = thread::scope(|scope| {
            let clients = [None, None, Some(pause()), Some(pause()), Some(pause()), Some(pause())]
                .map(|pause| scope.spawn(move || run_client(addr, start, pause)));
            start.wait();
            thread::sleep(pause() / 2);
            app.life.drain();
            clients.map(|client| client.join().unwrap()).iter().sum()
        });
        assert_ends_cleanly(&app);
        assert_eq!(handled.load(SeqCst), answered);
        total += answered;
    }
    eprintln!("{total} requests were sent and answered");
}
