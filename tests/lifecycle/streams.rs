//! How a drain ends endless streams.

use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use lameduck::{Config, EventSender, Response, Router, State};
use support::{App, Client, PATIENCE, Signal, Testbed, config, eventually, get, ms};

fn with_stream(config: Config) -> (App, Client, EventSender) {
    let (opened, senders) = mpsc::channel();
    let routes = Router::new().get("/", move |_| {
        let (sender, response) = Response::events();
        opened.send(sender)?;
        Ok(response)
    });
    let app = App::start(config, routes);
    let mut client = Client::connect(app.addr);
    socket2::SockRef::from(client.stream()).set_recv_buffer_size(4096).unwrap();
    client.send_get("/").unwrap().head().unwrap();
    (app, client, senders.recv().unwrap())
}

/// An event stream whose client has stopped reading.
fn with_stalled_stream(config: Config) -> (App, Client, EventSender) {
    let (app, client, sender) = with_stream(config);
    // This is more than the client's kernel takes, and too little for the server to give it up.
    for _ in 0..16 {
        sender.send(&"x".repeat(16_000)).unwrap();
        thread::sleep(ms(5));
    }
    (app, client, sender)
}

#[test]
fn a_stream_whose_client_has_stopped_reading_neither_holds_the_drain_nor_counts_as_lost() {
    let (app, _client, _sender) =
        with_stalled_stream(config().grace(PATIENCE * 20).stall_timeout(PATIENCE * 20));
    app.life.drain();
    eventually("the drain ends", || app.life.state() == State::Stopped);
    assert!(app.life.wait().is_clean());
}

#[test]
#[cfg(target_os = "linux")]
fn a_stream_whose_client_acknowledges_nothing_is_closed_without_a_drain() {
    let (_app, _client, sender) = with_stalled_stream(config().stall_timeout(ms(1000)));
    eventually("the stream is closed", || !sender.is_open());
}

/// A quiet event stream whose client has lost its network: its kernel drops every packet for it.
#[cfg(target_os = "linux")]
fn with_vanished_client(config: Config) -> (App, Client, EventSender) {
    let (app, client, sender) = with_stream(config);
    let keep_no_byte = socket2::SockFilter::new((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, 0);
    socket2::SockRef::from(client.stream()).attach_filter(&[keep_no_byte]).unwrap();
    (app, client, sender)
}

#[test]
#[cfg(target_os = "linux")]
fn a_stream_whose_client_has_vanished_neither_holds_the_drain_nor_counts_as_lost() {
    let (app, _client, _sender) =
        with_vanished_client(config().grace(PATIENCE * 20).stall_timeout(PATIENCE * 20));
    app.life.drain();
    eventually("the drain ends", || app.life.state() == State::Stopped);
    assert!(app.life.wait().is_clean());
}

#[test]
#[cfg(target_os = "linux")]
fn one_small_event_finds_a_client_that_has_vanished() {
    let (_app, _client, sender) = with_vanished_client(config().stall_timeout(ms(300)));
    sender.send("anyone there?").unwrap();
    eventually("the stream is closed", || !sender.is_open());
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "waits 15 s for a heartbeat"]
fn a_heartbeat_finds_a_client_that_has_vanished_and_spares_one_that_has_not() {
    let config = config().stall_timeout(ms(1000));
    let (_app, _client, to_living) = with_stream(config.clone());
    let (_app, _client, to_vanished) = with_vanished_client(config);
    eventually("the stream is closed", || !to_vanished.is_open());
    assert!(to_living.is_open());
}

#[test]
fn streams_end_one_after_another_and_reconnections_are_still_served() {
    const STREAMS: usize = 100;
    let mut server = Testbed::start(&[("DRAIN_QUIET", "")]);
    let (ended, endings) = mpsc::channel();
    for _ in 0..STREAMS {
        let (mut client, ended) = (Client::connect(server.addr), ended.clone());
        client.send_get("/events").unwrap().head().unwrap();
        thread::spawn(move || {
            while client.chunk().unwrap().is_some() {}
            ended.send(Instant::now()).unwrap();
        });
    }
    drop(ended);
    server.signal(Signal::TERM);
    let first = endings.recv().unwrap();
    assert_eq!(get(server.addr, "/").status, 200);

    // They are 20 ms apart on average, so the middle half takes about a second.
    let mut endings: Vec<_> = endings.iter().chain([first]).collect();
    endings.sort();
    assert_eq!(endings.len(), STREAMS);
    let middle_half = endings[STREAMS * 3 / 4] - endings[STREAMS / 4];
    assert!(middle_half > ms(400), "{middle_half:?}");
    assert!(server.wait().success());
}

#[test]
fn ctrl_c_ends_the_streams_that_were_to_end_later() {
    let mut server = Testbed::start(&[("GRACE", "600s")]);
    let clients: Vec<_> = (0..500)
        .map(|_| {
            let mut client = Client::connect(server.addr);
            client.send_get("/events").unwrap().head().unwrap();
            client
        })
        .collect();
    server.signal(Signal::TERM);
    server.await_log("drain 4/6");
    let start = Instant::now();
    server.signal(Signal::INT);
    clients.into_iter().for_each(|mut client| while client.chunk().unwrap().is_some() {});
    assert!(server.wait().success());
    assert!(start.elapsed() < ms(9000), "they were spread over 10 s");
}
