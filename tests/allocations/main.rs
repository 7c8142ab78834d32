//! Counts the server's allocations. The allocator counts every thread of the process, so this
//! program has one test, and its client allocates nothing.

use std::alloc::System;
use std::hint::black_box;
use std::io::{Read, Write};
use std::net::TcpStream;

use lameduck::{Response, Router};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use support::{App, Client, config};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const BODY: &str = "Hello, World!";
const BATCH: usize = 50;

#[test]
fn a_keep_alive_get_allocates_nothing_for_itself() {
    assert!(allocations(|| drop(black_box(Box::new(0)))) > 0, "the allocator does not count");

    let routes = Router::new().get("/", |_| Ok(Response::text(BODY))).get("/users/{id}", |req| {
        assert_eq!(req.param::<u32>("id")?, 42);
        Ok(Response::text(BODY))
    });
    let app = App::start(config(), routes);
    let client = Client::connect(app.addr);
    let counts = ["/", "/users/42"].map(|path| per_request(client.stream(), path));
    println!("allocations without and with a parameter: {counts:?}");
    assert!(counts[0] == 0.0 && counts[1] <= 1.0, "too many allocations: {counts:?}");
}

/// The mean of the best batch. The first batch fills buffers, and on a busy machine a handler can
/// seem slow and be sent to the pool for a while.
fn per_request(stream: &TcpStream, path: &str) -> f64 {
    let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n");
    let batch = || (0..BATCH).for_each(|_| exchange(stream, &request));
    let fewest = (0..40).map(|_| allocations(batch)).min().unwrap();
    fewest as f64 / BATCH as f64
}

fn allocations(work: impl FnOnce()) -> usize {
    let region = Region::new(ALLOCATOR);
    work();
    let change = region.change();
    change.allocations + change.reallocations
}

fn exchange(mut stream: &TcpStream, request: &str) {
    stream.write_all(request.as_bytes()).unwrap();
    let (mut buffer, mut filled) = ([0; 512], 0);
    while !buffer[..filled].ends_with(BODY.as_bytes()) {
        let count = stream.read(&mut buffer[filled..]).unwrap();
        assert!(count > 0, "the response was {:?}", String::from_utf8_lossy(&buffer[..filled]));
        filled += count;
    }
    assert!(buffer.starts_with(b"HTTP/1.1 200 "));
}
