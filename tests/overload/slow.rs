//! Clients that send or read slowly, or not at all.

use std::io::{self, Read, Write};
use std::{fs, thread};

use lameduck::http::Method;
use lameduck::{Response, Router};
use rustix::process::{Resource, Signal, getrlimit};

use crate::{MIB, NO_TIMEOUTS, assert_probes_pass, crowd, narrow, post_head, take_turn};
use support::await_all_read;
use support::{App, Client, PATIENCE, Testbed, eventually, get, ms};

/// With one worker, serves while 10,000 clients have sent `bytes` and do no more. There are fewer
/// only if the machine has no descriptors or socket memory for so many.
fn outlasts_a_crowd(bytes: &str) {
    let _turn = take_turn();
    let descriptors = getrlimit(Resource::Nofile).current.unwrap() as usize;
    let tcp_memory = fs::read_to_string("/proc/sys/net/ipv4/tcp_mem").unwrap_or_default();
    let pages = tcp_memory.split_whitespace().next().map_or(usize::MAX, |it| it.parse().unwrap());
    let size = 10_000.min(descriptors * 2 / 3).min(pages / 25);

    let settings = [("WORKERS", "1"), ("MAX_QUEUED", "10000")];
    let server = Testbed::start(&[NO_TIMEOUTS, settings].concat());
    let (memory, threads, descriptors) =
        (server.peak_memory(), server.threads(), server.descriptors());
    let clients = crowd(server.addr, size, bytes);
    await_all_read(server.addr);

    assert_eq!(get(server.addr, "/").status, 200);
    assert_probes_pass(server.addr);
    assert!(server.descriptors() >= descriptors + size, "the crowd is still there");
    assert_eq!(server.threads(), threads);
    let each = (server.peak_memory() - memory) / size;
    assert!(each < 4096, "{each} bytes for each");

    drop(clients);
    eventually("the descriptors are back", || server.descriptors() == descriptors);
}

#[test]
#[ignore = "slow: opens 10,000 connections"]
fn ten_thousand_silent_connections_hold_no_worker() {
    outlasts_a_crowd("");
}

#[test]
fn ten_thousand_idle_connections_hold_no_worker() {
    outlasts_a_crowd("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
}

#[test]
#[ignore = "slow: opens 10,000 connections"]
fn ten_thousand_slow_heads_hold_no_worker() {
    outlasts_a_crowd("GET / HTTP/1.1\r\nHost: a\r\nX: ");
}

#[test]
#[ignore = "slow: opens 10,000 connections"]
fn ten_thousand_slow_bodies_hold_no_worker_and_their_declared_length_no_memory() {
    outlasts_a_crowd(&(post_head(2 * MIB) + "123456789"));
}

#[test]
#[ignore = "slow: opens 10,000 connections"]
fn ten_thousand_slow_readers_hold_no_worker() {
    outlasts_a_crowd("GET /bytes?n=1000000 HTTP/1.1\r\nHost: a\r\n\r\n");
}

fn routes() -> Router {
    Router::new()
        .get("/", |_| Ok(Response::text("hello")))
        .get("/whole", |_| Ok(Response::bytes(vec![0; 8 * MIB])))
        .get("/reader", |_| Ok(Response::reader(io::repeat(0))))
        .post("/echo", |req| Ok(Response::bytes(req.bytes()?.to_vec())))
        .upload(Method::POST, "/upload", u64::MAX, |req| {
            Ok(Response::text(io::copy(&mut req.body(), &mut io::sink())?.to_string()))
        })
}

#[test]
fn a_slow_reader_of_a_stream_holds_no_worker() {
    let app = App::start(support::config().workers(1).stall_timeout(PATIENCE * 2), routes());
    let mut readers = crowd(app.addr, 10, "GET /reader HTTP/1.1\r\nHost: a\r\n\r\n");
    readers.iter_mut().for_each(|reader| assert_eq!(reader.head().unwrap().status, 200));
    assert_eq!(get(app.addr, "/").status, 200);
}

#[test]
fn a_body_that_keeps_moving_may_take_longer_than_the_timeout() {
    let app = App::start(support::config().stall_timeout(ms(1500)), routes());
    let mut senders = ["echo", "upload"].map(|route| {
        let mut client = Client::connect(app.addr);
        client.send(post_head(40_000).replace("echo", route)).unwrap();
        client
    });
    let mut reader = narrow(app.addr);
    reader.send_get("/whole").unwrap().head().unwrap();
    for _ in 0..40 {
        thread::sleep(ms(100));
        senders.iter_mut().for_each(|sender| _ = sender.send([0; 1000]).unwrap());
        reader.0.read_exact(&mut [0; 4000]).unwrap();
    }
    senders.iter_mut().for_each(|sender| assert_eq!(sender.reply().unwrap().status, 200));
    reader.0.read_exact(&mut vec![0; 200_000]).unwrap();
}

#[test]
fn a_client_that_pipelines_for_ever_and_reads_nothing_is_held_back_and_then_reset() {
    let check = |target: &str| {
        let server = Testbed::start(&[("WORKERS", "1"), ("STALL_TIMEOUT", "1s")]);
        let (memory, client) = (server.peak_memory(), narrow(server.addr));
        let batch = format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n").repeat(1000);
        thread::scope(|scope| {
            let flood = scope.spawn(|| {
                (0..10_000).try_for_each(|_| client.stream().write_all(batch.as_bytes()))
            });
            assert_probes_pass(server.addr);
            assert_eq!(get(server.addr, "/").status, 200);
            let error = flood.join().unwrap().unwrap_err().kind();
            assert!(matches!(error, io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe));
        });
        server.await_log("stopped reading");
        assert!(server.peak_memory() < memory + 8 * MIB);
    };
    // Each spends most of its time waiting for the timeout.
    thread::scope(|scope| {
        for target in ["/", "/bytes?n=16000", "/stream?chunks=3", "/livez"] {
            scope.spawn(move || check(target));
        }
    });
}

#[test]
fn a_pause_of_the_server_times_out_no_client_whose_bytes_came_in_time() {
    let _turn = take_turn();
    let server = Testbed::start(&[("HEADER_TIMEOUT", "2s"), ("LOOPS", "1")]);
    // They are more than one poll reports.
    let mut clients = crowd(server.addr, 300, "GET / HTTP/1.1\r\n");
    await_all_read(server.addr);
    server.signal(Signal::STOP);
    eventually("the server has stopped", || {
        fs::read_to_string(format!("/proc/{}/stat", server.id())).unwrap().contains(") T")
    });
    clients.iter_mut().for_each(|client| _ = client.send("Host: a\r\n\r\n").unwrap());
    thread::sleep(ms(2100));
    server.signal(Signal::CONT);
    clients.iter_mut().for_each(|client| assert_eq!(client.reply().unwrap().status, 200));
}
