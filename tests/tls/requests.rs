//! HTTP/1.1 keeps its promises inside TLS.

use std::io::{Read, Write};
use std::{io, thread};

use lameduck::{Response, Router};
use rustls::ClientConfig;
use support::{Client, await_all_read, eventually, get, ms, tls};

use crate::setup::{MIB, hello, narrow, pattern, start, start_testbed, take_records};

#[test]
fn bodies_of_every_size_come_back_unchanged() {
    let (authority, app) = start(|config| config, hello());
    for mut client in [authority.connect(app.addr), narrow(&authority, app.addr)] {
        for length in [0, 1, 16_383, 16_384, 16_385, 65_535, 65_536, 65_537, MIB] {
            let body = pattern(length);
            assert!(client.post("/echo", &body).unwrap().body == body, "{length}");
        }
    }
}

#[test]
fn files_readers_and_writers_reach_a_slow_client_unchanged() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, pattern(MIB)).unwrap();
    let routes = Router::new()
        .get("/file", move |_| Response::file(file.reopen()?))
        .get("/reader", |_| Ok(Response::reader(io::Cursor::new(pattern(MIB)))))
        .get("/writer", |_| Ok(Response::writer(|out| Ok(out.write_all(&pattern(MIB))?))));
    let (authority, app) = start(|config| config, routes);
    let mut client = narrow(&authority, app.addr);
    for path in ["/file", "/reader", "/writer"] {
        assert!(client.get(path).unwrap().body == pattern(MIB), "{path}");
    }
}

#[test]
fn pipelined_requests_are_answered_however_their_records_are_split() {
    let (authority, app) = start(|config| config, hello());
    let mut client = authority.connect(app.addr);
    for piece in [1, 7, 100, usize::MAX] {
        let stream = client.0.get_mut();
        for _ in 0..3 {
            stream.conn.writer().write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
        }
        for bytes in take_records(&mut stream.conn).chunks(piece) {
            stream.sock.write_all(bytes).unwrap();
            thread::yield_now();
        }
        (0..3).for_each(|_| assert_eq!(client.reply().unwrap().text(), "hello"));
    }
}

#[test]
fn the_client_can_update_its_keys() {
    let (authority, app) = start(|config| config, hello());
    let mut client = authority.connect(app.addr);
    for _ in 0..3 {
        client.0.get_mut().conn.refresh_traffic_keys().unwrap();
        assert_eq!(client.get("/").unwrap().text(), "hello");
    }
}

#[test]
fn a_forged_record_ends_the_connection_and_is_not_handled() {
    let (authority, app) = start(|config| config, hello());
    let mut client = authority.connect(app.addr);
    assert_eq!(client.get("/").unwrap().status, 200);
    let stream = client.0.get_mut();
    stream.conn.writer().write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
    let mut record = take_records(&mut stream.conn);
    record[10] ^= 1;
    stream.sock.write_all(&record).unwrap();
    let error = client.reply().unwrap_err();
    assert!(error.to_string().contains("BadRecordMac"), "{error}");
}

#[test]
fn a_record_that_takes_longer_than_the_stall_timeout_to_arrive_is_progress() {
    let (authority, app) = start(|config| config.stall_timeout(ms(1000)), hello());
    let mut client = authority.connect(app.addr);
    client.send("POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 16000\r\n\r\n").unwrap();
    let stream = client.0.get_mut();
    stream.conn.writer().write_all(&pattern(16_000)).unwrap();
    for bytes in take_records(&mut stream.conn).chunks(500) {
        stream.sock.write_all(bytes).unwrap();
        thread::sleep(ms(50));
    }
    assert!(client.reply().unwrap().body == pattern(16_000));
}

#[test]
fn a_client_that_stops_reading_is_given_up() {
    let (authority, server) = start_testbed(&[("STALL_TIMEOUT", "200ms")]);
    let mut client = narrow(&authority, server.addr);
    client.send_get("/download?n=1000000000").unwrap();
    server.await_log("a client has stopped reading its response");
    assert!(client.0.read_to_end(&mut Vec::new()).is_err());
}

#[test]
fn records_that_lack_their_last_byte_stay_within_the_budget() {
    let (authority, server) = start_testbed(&[("MAX_BUFFERED", "1MiB"), ("HEADER_TIMEOUT", "1h")]);
    let (config, at_first) = (authority.client_config(None), server.descriptors());
    let connect = |config: &ClientConfig| tls::connect(server.addr, config.clone()).unwrap();
    let mut clients: Vec<_> = (0..150).map(|_| connect(&config)).collect();
    for stream in clients.iter_mut().map(|client| client.0.get_mut()) {
        stream.conn.writer().write_all(&[b'G'; 16_000]).unwrap();
        stream.sock.write_all(take_records(&mut stream.conn).split_last().unwrap().1).unwrap();
    }
    await_all_read(server.addr);
    // The first 4 KiB of each are free.
    let fit = MIB / (16_000 - 4096);
    eventually("the others are closed", || server.descriptors() <= at_first + fit);
    assert!(server.descriptors() >= at_first + fit - 1);
    server.await_log("no room for a TLS record");
    assert_eq!(connect(&config).get("/readyz").unwrap().status, 200);
}

#[test]
fn plain_http_gets_a_400_that_says_why_and_the_admin_listener_stays_plain() {
    let (_authority, server) = start_testbed(&[]);
    assert_eq!(server.await_log("listening on https://"), server.addr.to_string());
    let mut client = Client::connect(server.addr);
    let reply = client.post("/echo", pattern(100_000)).unwrap();
    assert_eq!(reply.status, 400);
    assert_eq!(reply.text(), "this is plain HTTP, on a port that speaks TLS; use https://\n");
    client.assert_closed();
    assert_eq!(get(server.admin, "/readyz").status, 200);
}
