//! Clients that are slow, stalled or silent.

use std::sync::mpsc;
use std::thread;

use support::{App, PATIENCE, config, eventually, ms};

use crate::client::*;
use crate::setup::{Latch, routes};

#[test]
fn a_head_that_never_ends_closes_the_connection_even_beside_a_running_stream() {
    let latch = Latch::default();
    let app = App::start(config().header_timeout(ms(1000)), routes().get("/wait", latch.handler()));
    let head = encode(&pseudo_fields("GET", "/"));
    let unfinished =
        [&frame(HEADERS, 0, 3, &head)[..], &frame(HEADERS, END_HEADERS, 3, &head)[..12]];
    let clients = unfinished.map(|bytes| {
        let mut client = Client::connect(app.addr);
        client.start_get("/wait");
        client.round_trip();
        client.send(bytes);
        client
    });
    for mut client in clients {
        assert_eq!(client.await_close(), [(1, ENHANCE_YOUR_CALM)]);
    }
    latch.open();
}

#[test]
fn a_short_head_that_would_decode_to_more_than_the_budget_has_left_is_refused_at_once() {
    let config = config().max_buffered(200_000).header_timeout(PATIENCE * 20);
    let app = App::start(config, routes());
    let mut holder = Client::connect(app.addr);
    let id = holder.start_post("/echo", &[]);
    holder.send_data(id, &[0; 10_000]);
    holder.round_trip();
    // Each of these bytes stands for the field `accept` of the static table.
    let mut client = Client::connect(app.addr);
    client.send(&frame(HEADERS, 0, 1, &[0x93; 3000]));
    assert_eq!(client.await_close(), [(0, ENHANCE_YOUR_CALM)]);
}

#[test]
fn a_request_body_that_stalls_or_trickles_gets_a_408() {
    let app = App::start(config().stall_timeout(ms(300)), routes());
    let mut client = Client::connect(app.addr);
    let [stalled, trickling] = [(); 2].map(|()| client.start_post("/echo", &[]));
    eventually("the trickle is refused", || {
        client.send_data(trickling, b"x");
        thread::sleep(ms(20));
        client.round_trip();
        client.so_far(trickling).is_whole
    });
    for id in [stalled, trickling] {
        client.reply(id).assert_refusal(408, "stalled");
    }
    assert_eq!(client.get("/").status, 200);
}

#[test]
fn a_response_that_gets_no_window_is_reset_even_while_others_move() {
    let app = App::start(config().stall_timeout(ms(300)), routes());
    let mut client = Client::with_window(app.addr, 1000);
    assert_eq!(client.get("/download").reset, Some(CANCEL));
    let stalled = client.start_get("/download");
    eventually("the response is reset", || {
        assert_eq!(client.get("/bytes?n=1000").status, 200);
        client.so_far(stalled).reset == Some(CANCEL)
    });
}

#[test]
fn the_response_of_a_client_that_stops_reading_is_given_up() {
    let (ended, endings) = mpsc::channel();
    let routes = routes().wrap(move |req, next| {
        let ended = ended.clone();
        Ok(next.run(req).on_end(move |ending| ended.send(ending.is_complete()).unwrap()))
    });
    let app = App::start(config().stall_timeout(ms(300)), routes);
    for window in [MAX, 20_000] {
        let mut client = Client::narrow(app.addr, window);
        let id = client.start_get("/download");
        client.until(|it| it.so_far(id).status == 200);
        assert_eq!(endings.recv_timeout(PATIENCE), Ok(false));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_window_that_takes_longer_than_the_stall_timeout_to_arrive_is_no_stall() {
    const WINDOW: usize = 400_000;
    let app = App::start(config().stall_timeout(ms(1000)), routes());
    let mut client = Client::with_window(app.addr, WINDOW as u32);
    socket2::SockRef::from(client.socket()).set_recv_buffer_size(65_536).unwrap();
    let id = client.start_get(&format!("/bytes?n={}", WINDOW + 1));
    while client.so_far(id).body.len() < WINDOW {
        client.read_frame();
        thread::sleep(ms(if client.so_far(id).body.len() < WINDOW * 2 / 3 { 100 } else { 0 }));
    }
    client.grant(id, 1);
    assert!(client.reply(id).is_whole);
}
