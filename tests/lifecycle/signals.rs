//! What a process does on SIGTERM and SIGINT.

use std::io::{ErrorKind, Read};
use std::process::Command;
use std::thread;
use std::time::Instant;

use support::{Client, Process, Signal, Testbed, get, ms};

/// A request that the server has certainly begun, and that lacks the second half of its body.
fn half_a_request(server: &Testbed) -> Client {
    let mut client = Client::connect(server.addr);
    let head =
        "POST /echo HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";
    assert_eq!(client.send(head).unwrap().reply().unwrap().status, 100);
    client.send("ha").unwrap();
    client
}

#[test]
fn sigterm_finishes_a_half_received_request_and_logs_each_step_once() {
    let mut server = Testbed::start(&[]);
    let mut client = half_a_request(&server);
    server.signal(Signal::TERM);
    server.await_log("drain 4/6");
    server.signal(Signal::TERM);

    let reply = client.send("lf").unwrap().reply().unwrap();
    assert_eq!((reply.text(), reply.header("readonly")), ("half", Some("true")));
    assert!(reply.closes());
    client.assert_closed();
    assert!(server.wait().success());
    for step in 1..=6 {
        assert_eq!(server.log().matches(&format!("drain {step}/6")).count(), 1);
    }
}

#[test]
fn it_serves_for_as_long_as_requests_come_and_exits_soon_after() {
    let mut server =
        Testbed::start(&[("DRAIN_MIN", "300ms"), ("DRAIN_QUIET", "1s"), ("GRACE", "600s")]);
    server.signal(Signal::TERM);
    let start = Instant::now();
    while start.elapsed() < ms(1500) {
        assert_eq!(get(server.addr, "/").status, 200);
        thread::sleep(ms(20));
    }
    assert!(server.wait().success());
    assert!(!server.log().contains("still arriving"));
}

#[test]
fn probes_are_not_traffic() {
    let mut server = Testbed::start(&[("DRAIN_QUIET", "300ms"), ("GRACE", "600s")]);
    server.signal(Signal::TERM);
    support::eventually("the listener closes", || {
        Client::try_connect(server.addr).and_then(|mut client| client.get("/readyz")).is_err()
    });
    assert!(server.wait().success());
    assert!(server.log().contains("; 0 requests came"));
}

#[test]
fn traffic_that_never_stops_gets_a_warning_that_names_the_setting() {
    let mut server = Testbed::start(&[("DRAIN_QUIET", "10s"), ("DRAIN_MAX", "500ms")]);
    server.signal(Signal::TERM);
    while Client::try_connect(server.addr).and_then(|mut client| client.get("/")).is_ok() {}
    assert!(server.wait().success());
    let warning = server.await_log("traffic was still arriving");
    assert!(warning.contains("the last at") && warning.contains("raise LAMEDUCK_DRAIN_MAX"));
}

#[test]
fn waits_that_leave_no_time_to_finish_get_a_warning_at_start_up() {
    for (floor, warned) in [("60s", true), ("45s", false)] {
        let server = Testbed::start(&[("DRAIN_MIN", floor), ("GRACE", "75s")]);
        server.await_log("ready");
        assert_eq!(server.log().contains("abandons them at 60s"), warned, "{floor}");
    }
}

#[test]
fn sigint_skips_the_waits_and_finishes_the_work() {
    let mut server =
        Testbed::start(&[("DRAIN_MIN", "100s"), ("DRAIN_IDLE", "100s"), ("GRACE", "600s")]);
    let (_idle, mut client) = (Client::connect(server.addr), half_a_request(&server));
    server.signal(Signal::INT);
    server.await_log("drain 4/6");
    assert_eq!(client.send("lf").unwrap().reply().unwrap().text(), "half");
    drop(client);
    assert!(server.wait().success());
}

#[test]
fn sigint_logs_one_line_when_no_work_is_under_way() {
    let mut server = Testbed::start(&[]);
    server.signal(Signal::INT);
    assert!(server.wait().success());
    let log = server.log();
    assert!(log.contains("stopped at") && !log.contains("drain "), "{log}");
}

#[test]
fn a_second_sigint_abandons_the_work_and_the_exit_code_says_so() {
    let mut server = Testbed::start(&[("GRACE", "600s")]);
    let _client = half_a_request(&server);
    server.signal(Signal::INT);
    server.await_log("drain 4/6");
    server.signal(Signal::INT);
    assert_eq!(server.wait().code(), Some(1));
    assert!(server.await_log("drain 5/6").contains("abandoning 1 request;"));
    server.await_log("drain 6/6");
}

#[test]
fn a_stuck_handler_does_not_keep_the_process_past_its_grace() {
    let mut server = Testbed::start(&[("GRACE", "1s")]);
    let mut client = Client::connect(server.addr);
    client.send_get("/sleep?ms=600000").unwrap();
    server.signal(Signal::TERM);
    assert_eq!(server.wait().code(), Some(1));
    assert!(client.reply().is_err());
}

#[test]
fn one_worker_answers_a_slow_request_and_the_20_behind_it() {
    let mut server = Testbed::start(&[("WORKERS", "1")]);
    let mut clients: Vec<_> = (0..21).map(|_| Client::connect(server.addr)).collect();
    for (n, client) in clients.iter_mut().enumerate() {
        client.send_get(if n == 0 { "/sleep?ms=300" } else { "/sleep?ms=1" }).unwrap();
    }
    server.signal(Signal::TERM);
    for mut client in clients {
        assert_eq!(client.reply().unwrap().status, 200);
    }
    assert!(server.wait().success());
}

#[test]
fn connections_in_the_accept_queue_are_served() {
    let mut server = Testbed::start(&[]);
    server.signal(Signal::STOP);
    let mut clients: Vec<_> = (0..100).map(|_| Client::connect(server.addr)).collect();
    clients.iter_mut().for_each(|client| _ = client.send_get("/").unwrap());
    server.signal(Signal::TERM);
    server.signal(Signal::CONT);
    for mut client in clients {
        assert_eq!(client.reply().unwrap().status, 200);
    }
    assert!(server.wait().success());
}

#[test]
fn a_bad_setting_stops_start_up_with_a_sentence() {
    let mut server = Process::spawn(Command::new(Testbed::path()).env("LAMEDUCK_GRACE", "soon"));
    assert_eq!(server.wait().code(), Some(1));
    assert!(server.log().contains("LAMEDUCK_GRACE is not a duration; write 30s or 500ms"));
}

#[test]
fn an_address_in_use_is_named_with_its_setting() {
    let first = Testbed::start(&[]);
    let mut second =
        Process::spawn(Command::new(Testbed::path()).env("LAMEDUCK_ADDR", first.addr.to_string()));
    assert_eq!(second.wait().code(), Some(1));
    assert!(second.await_log(&format!("can't listen on {}", first.addr)).contains("LAMEDUCK_ADDR"));
}

/// nginx speaks HTTP/1.0 to its upstreams unless it is told otherwise.
#[test]
fn a_body_that_only_the_close_ends_does_not_look_whole_when_the_process_goes() {
    for signal in [Signal::TERM, Signal::KILL] {
        let mut server = Testbed::start(&[("GRACE", "500ms")]);
        let mut client = Client::connect(server.addr);
        client.send("GET /stream?chunks=5&ms=60000 HTTP/1.0\r\n\r\n").unwrap().head().unwrap();
        server.signal(signal);
        assert!(!server.wait().success());
        let end = client.0.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert_eq!(end, Err(ErrorKind::ConnectionReset), "{signal:?}");
    }
}

#[test]
fn sigint_is_a_full_drain_where_the_platform_stops_a_process_with_it() {
    let mut server =
        Testbed::start(&[("PLATFORM", "fly"), ("DRAIN_MIN", "100s"), ("GRACE", "600s")]);
    server.signal(Signal::INT);
    assert!(server.await_log("drain 2/6").contains("serving for 100s more"));
    assert_eq!(["/readyz", "/"].map(|path| get(server.addr, path).status), [503, 200]);
    server.signal(Signal::INT);
    assert!(server.wait().success());
}

#[test]
fn the_advice_for_traffic_that_never_stops_fits_the_platform() {
    for (platform, advice) in [("systemd", "socket unit"), ("supervisord", "fcgi-program")] {
        let settings = [("PLATFORM", platform), ("DRAIN_QUIET", "10s"), ("DRAIN_MAX", "500ms")];
        let server = Testbed::start(&settings);
        server.signal(Signal::TERM);
        while Client::try_connect(server.addr).and_then(|mut client| client.get("/")).is_ok() {}
        let warning = server.await_log("traffic was still arriving");
        assert!(warning.contains(advice) && !warning.contains("DRAIN_MAX"), "{warning}");
    }
}
