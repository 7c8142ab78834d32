//! A few connections can carry hundreds of requests, and still shut nobody out.

use std::io;

use lameduck::Response;
use support::{App, Testbed, config, get};

use crate::client::*;
use crate::setup::{Latch, routes};

#[test]
fn three_connections_that_read_a_hundred_streams_slowly_shut_out_no_other_route() {
    let begun = Latch::default();
    begun.open();
    let counter = begun.clone();
    let routes = routes().get("/rows", move |_| {
        let counter = counter.clone();
        Ok(Response::writer(move |out| {
            counter.wait();
            Ok(io::copy(&mut io::repeat(b'x'), out).map(drop)?)
        }))
    });
    let app = App::start(config(), routes);
    let _slow = [(); 3].map(|()| {
        let mut client = Client::with_window(app.addr, 100);
        (0..100).for_each(|_| _ = client.start_get("/rows"));
        client
    });
    begun.await_arrivals(256);
    assert_eq!(get(app.addr, "/").status, 200);
    assert_eq!(get(app.addr, "/download?n=100000").body.len(), 100_000);
}

#[test]
#[cfg(feature = "web")]
fn gzipped_forms_count_with_their_decoded_size_and_leave_room_for_small_ones() {
    use std::io::Write;

    use crate::setup::MIB;

    let routes = routes().post("/form", |req| Ok(Response::text(req.text()?.to_owned())));
    // A tenth of the default sizes, which is as good and quicker.
    let app = App::start(config().max_buffered(25 * MIB), routes);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    gzip.write_all(&vec![b'x'; 300_000]).unwrap();
    let form = gzip.finish().unwrap();
    let mut served = 0;
    let _slow = [(); 2].map(|()| {
        let mut client = Client::with_window(app.addr, 1000);
        let ids = [(); 100].map(|()| {
            let id = client.start_post("/form", &[("content-encoding", "gzip")]);
            client.send_data(id, &form);
            client.end(id);
            id
        });
        client.until(|it| ids.iter().all(|&id| it.so_far(id).status != 0));
        for id in ids {
            match client.so_far(id).status {
                200 => served += 1,
                _ => client.reply(id).assert_refusal(503, "held in memory"),
            }
        }
        client
    });
    assert!((15 * MIB..=25 * MIB).contains(&(served * 300_000)), "{served}");
    assert_eq!(Client::connect(app.addr).post("/form", b"hi").whole(), (200, "hi"));
    assert_eq!(support::Client::connect(app.addr).post("/form", "hi").unwrap().text(), "hi");
}

#[test]
fn a_spike_of_five_thousand_quick_requests_after_slow_ones_is_served_whole() {
    let server = Testbed::start(&[]);
    let mut clients = [(); 50].map(|()| Client::connect(server.addr));
    clients[..30].iter_mut().for_each(|it| assert_eq!(it.get("/sleep?ms=5").status, 200));
    let ids = clients.each_mut().map(|client| [(); 100].map(|()| client.start_get("/")));
    for (client, ids) in clients.iter_mut().zip(ids) {
        ids.into_iter().for_each(|id| assert_eq!(client.reply(id).status, 200));
    }
}

#[test]
fn a_request_that_h2_turns_away_or_closes_the_connection_for_is_logged_with_its_likely_cause() {
    let server = Testbed::start(&[]);
    let mut client = Client::connect(server.addr);
    assert_eq!(client.post("/echo", b"ordinary").status, 200);
    assert_eq!(client.get("/?q=\"a\"").reset, Some(PROTOCOL_ERROR));
    server.await_log("unescaped `\"` in its target");

    client.start("GET", "/", &[("x-odd", "\u{1}")]);
    assert_eq!(client.await_close()[0].1, PROTOCOL_ERROR);
    server.await_log("have a proxy speak HTTP/1.1");
}
