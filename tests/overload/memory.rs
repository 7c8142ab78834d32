//! `MAX_BUFFERED` bounds what clients can make the server hold, by whatever means.

use lameduck::{Response, Router};

use crate::{
    MIB, NO_TIMEOUTS, assert_probes_pass, assert_shed, crowd, narrow, post_head, take_turn,
};
use support::await_all_read;
use support::{App, Client, PATIENCE, Testbed, eventually, get};

/// For the allocator, the threads, and each connection's own few KiB.
const OVERHEAD: usize = 16 * MIB;

#[test]
#[ignore = "slow: sends 900 MB"]
fn nine_hundred_bodies_that_lack_their_last_byte_stay_within_the_budget() {
    let _turn = take_turn();
    let server = Testbed::start(&NO_TIMEOUTS);
    let (memory, request) = (server.peak_memory(), post_head(1_000_000) + &"x".repeat(999_999));
    let mut clients: Vec<_> = (0..900).map(|_| Client::connect(server.addr)).collect();
    // Side by side, so that all the buffers grow at once.
    for part in request.as_bytes().chunks(250_000) {
        clients.iter_mut().for_each(|client| _ = client.send(part));
    }
    await_all_read(server.addr);
    let taken = server.peak_memory() - memory;
    assert!((128 * MIB..256 * MIB).contains(&taken), "{} MiB", taken / MIB);
    assert_probes_pass(server.addr);
    assert_eq!(Client::connect(server.addr).post("/echo", [0; 50_000]).unwrap().status, 200);

    let mut served = 0;
    for mut client in clients {
        let _ = client.send("x");
        match client.reply().unwrap() {
            reply if reply.status == 200 => served += usize::from(reply.body.len() == 1_000_000),
            reply => assert_shed(&reply),
        }
    }
    assert!((128..256).contains(&served), "{served}");
    eventually("the memory is given back", || server.memory() < memory + 2 * OVERHEAD);
    assert_eq!(Client::connect(server.addr).post("/echo", vec![0; 2 * MIB]).unwrap().status, 200);
}

#[test]
#[ignore = "slow: sends 3,600 heads of 60 kB"]
fn large_heads_and_the_buffers_that_they_pin_stay_within_the_budget() {
    let _turn = take_turn();
    let padding = format!("\r\nX: {}\r\n", "x".repeat(60_000));
    for bytes in [
        format!("GET / HTTP/1.1{padding}"),
        post_head(9).replacen("\r\n", &padding, 1),
        format!("GET / HTTP/1.1{padding}Host: a\r\n\r\nG"),
        "\r\n".repeat(30_000) + "G",
    ] {
        let server = Testbed::start(&[&NO_TIMEOUTS[..], &[("MAX_BUFFERED", "4MiB")]].concat());
        let memory = server.peak_memory();
        let mut clients: Vec<_> = (0..900).map(|_| Client::connect(server.addr)).collect();
        clients.iter_mut().for_each(|client| _ = client.send(&bytes));
        await_all_read(server.addr);
        let taken = server.peak_memory() - memory;
        assert!(taken < 4 * MIB + OVERHEAD, "{} MiB for {:?}", taken / MIB, &bytes[..20]);
        assert_probes_pass(server.addr);
        assert_eq!(get(server.addr, "/").status, 200);
    }
}

#[test]
fn responses_that_nobody_reads_stay_within_the_budget_and_shut_out_no_small_request() {
    let _turn = take_turn();
    let settings = [("MAX_BUFFERED", "32MiB"), ("WORKERS", "1")];
    let server = Testbed::start(&[NO_TIMEOUTS, settings].concat());
    let memory = server.peak_memory();
    let mut clients = crowd(server.addr, 200, "GET /bytes?n=2000000 HTTP/1.1\r\nHost: a\r\n\r\n");
    let heads = clients.iter_mut().map(|client| client.head().unwrap());
    let refused: Vec<_> = heads.filter(|head| head.status != 200).collect();
    refused.iter().for_each(assert_shed);
    assert_eq!(200 - refused.len(), 28 * MIB / 2_000_000);
    assert!(server.peak_memory() < memory + 32 * MIB + OVERHEAD);

    assert_probes_pass(server.addr);
    assert_eq!(Client::connect(server.addr).post("/echo", [0; 50_000]).unwrap().status, 200);
    drop(clients);
    eventually("there is room again", || get(server.addr, "/bytes?n=2000000").status == 200);
}

#[test]
fn streams_that_nobody_reads_count_against_the_budget() {
    let routes = Router::new().get("/", |_| Ok(Response::reader(std::io::repeat(0))));
    let app = App::start(support::config().max_buffered(MIB).stall_timeout(PATIENCE * 2), routes);
    let mut clients = Vec::from_iter((0..120).map(|_| narrow(app.addr)));
    let statuses = clients.iter_mut().map(|it| it.send_get("/").unwrap().head().unwrap().status);
    // Each holds a part of 16 to 64 KiB, in a buffer that may be twice as large.
    let served = statuses.filter(|&status| status == 200).count();
    assert!((8..=86).contains(&served), "{served}");
}

#[test]
fn a_request_with_an_effect_is_refused_before_its_handler_or_not_at_all() {
    let (ran, runs) = std::sync::mpsc::channel();
    let routes = Router::new().post("/", move |_| {
        ran.send(())?;
        Ok(Response::bytes(vec![0; MIB]))
    });
    let config = support::config().workers(1).max_buffered(4 * MIB).stall_timeout(PATIENCE * 2);
    let app = App::start(config, routes);
    let mut clients: Vec<_> = (0..8).map(|_| narrow(app.addr)).collect();
    let statuses = clients.iter_mut().map(|client| {
        client.send("POST / HTTP/1.1\r\nHost: a\r\n\r\n").unwrap().head().unwrap().status
    });
    assert_eq!(Vec::from_iter(statuses), [200, 200, 200, 200, 200, 503, 503, 503]);
    assert_eq!(runs.try_iter().count(), 5);
    assert_probes_pass(app.addr);
}

#[test]
fn subscribers_that_do_not_read_are_dropped_before_one_that_does() {
    let (opened, senders) = std::sync::mpsc::channel();
    let routes = Router::new().post("/echo", |req| Ok(Response::bytes(req.bytes()?.to_vec())));
    let routes = routes.get("/events", move |_| {
        let (sender, response) = Response::events();
        opened.send(sender)?;
        Ok(response)
    });
    let app = App::start(support::config().max_buffered(MIB).stall_timeout(PATIENCE * 2), routes);
    let subscribe = |mut client: Client| {
        client.send_get("/events").unwrap().head().unwrap();
        (client, senders.recv().unwrap())
    };
    let stalled: Vec<_> = (0..20).map(|_| subscribe(narrow(app.addr))).collect();
    let (mut reader, to_reader) = subscribe(Client::connect(app.addr));

    // No client falls the 1 MiB behind that would end its stream anyway, and no two events are equal.
    for round in 0..40 {
        let event = |number| format!("{round} {number} {}", "x".repeat(10_000));
        stalled.iter().enumerate().for_each(|(number, (_, to))| _ = to.send(&event(number)));
        to_reader.send(&event(99)).unwrap();
        assert_eq!(reader.chunk().unwrap().unwrap(), format!("data: {}\n\n", event(99)).as_bytes());
    }
    let still_open = stalled.iter().filter(|(_, sender)| sender.is_open()).count();
    assert!(still_open < 5, "{still_open}");
    assert_eq!(Client::connect(app.addr).post("/echo", [0; 50_000]).unwrap().status, 200);
}

#[test]
fn a_route_that_has_overdrawn_the_budget_shuts_out_no_small_request_to_another() {
    let routes = Router::new()
        .post("/large", |_| Ok(Response::bytes(vec![0; MIB])))
        .post("/echo", |req| Ok(Response::bytes(req.bytes()?.to_vec())));
    let app = App::start(support::config().max_buffered(4 * MIB), routes);
    let mut unread = Vec::new();
    eventually("the budget is overdrawn", || {
        let mut client = narrow(app.addr);
        let head = client.send("POST /large HTTP/1.1\r\nHost: a\r\n\r\n").unwrap().head().unwrap();
        unread.push(client);
        head.status == 503
    });
    assert_eq!(Client::connect(app.addr).post("/echo", "hi").unwrap().text(), "hi");
}

#[test]
fn downloads_of_files_are_not_refused_for_memory_that_they_do_not_hold() {
    let _turn = take_turn();
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(16 * MIB as u64).unwrap();
    let routes = Router::new().get("/", move |_| Response::file(file.reopen()?));
    // At 64 KiB each, 16 would fit.
    let app = App::start(support::config().max_buffered(MIB), routes);
    let mut clients = crowd(app.addr, 200, "GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    clients.iter_mut().for_each(|client| assert_eq!(client.head().unwrap().status, 200));
}

#[test]
fn the_kernel_holds_little_for_a_client_that_does_not_read() {
    let routes = Router::new().get("/", |_| Ok(Response::bytes(vec![0; 8 * MIB])));
    let app = App::start(support::config(), routes);
    let mut client = Client::connect(app.addr);
    client.send_get("/").unwrap().head().unwrap();
    // The server writes until its socket is full, before it turns to anything else on that loop.
    (0..20).for_each(|_| assert_probes_pass(app.addr));

    let ends =
        [app.addr, client.stream().local_addr().unwrap()].map(|it| format!(":{:04X}", it.port()));
    let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let mut sockets = sockets.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let socket = sockets.find(|it| it[1].ends_with(&ends[0]) && it[2].ends_with(&ends[1])).unwrap();
    let unsent = usize::from_str_radix(&socket[4][..8], 16).unwrap();
    assert!((1..MIB / 2).contains(&unsent), "{unsent}");
}
