//! Running out of connections, descriptors and threads.

use std::process::Command;
use std::thread;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::{
    MIB, NO_TIMEOUTS, assert_probes_pass, assert_service_resumes, assert_shed, crowd, post_head,
    take_turn,
};
use support::await_all_read;
use support::{Client, Signal, Testbed, eventually, get, ms};

const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";

fn limit(server: &Testbed, resource: Resource, current: Option<u64>) {
    let limit = Rlimit { current, ..getrlimit(resource) };
    prlimit(Pid::from_raw(server.id() as i32), resource, limit).unwrap();
}

/// Each loop takes descriptors and threads, so here their number must not follow the machine's CPUs.
fn loops() -> String {
    std::env::var("LAMEDUCK_LOOPS").unwrap_or("2".into())
}

/// With an empty `MAX_CONNECTIONS` the limit comes first, and with a high one the descriptors end.
fn with_64_descriptors(max_connections: &str) -> Testbed {
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 64 && exec "$0""#]).arg(Testbed::path());
    let settings = [("MAX_CONNECTIONS", max_connections), ("LOOPS", &loops())];
    Testbed::start_as(&mut command, &[NO_TIMEOUTS, settings].concat())
}

#[track_caller]
fn assert_no_spin(server: &Testbed) {
    let before = server.cpu_time();
    thread::sleep(ms(500));
    assert!(server.cpu_time() - before < 10);
}

#[test]
fn at_the_limit_the_longest_idle_connection_makes_room() {
    // On two loops, connections that were answered within microseconds may go idle in either order.
    let server = Testbed::start(&[("MAX_CONNECTIONS", "3"), ("LOOPS", "1")]);
    let [mut busy, mut newer, mut older] = [(); 3].map(|()| Client::connect(server.addr));
    busy.send(post_head(2) + "h").unwrap();
    older.get("/livez").unwrap();
    newer.get("/livez").unwrap();

    assert_eq!(get(server.addr, "/").status, 200);
    older.assert_closed();
    assert_eq!(newer.get("/").unwrap().status, 200);
    assert_eq!(busy.send("i").unwrap().reply().unwrap().text(), "hi");
    server.await_log("LAMEDUCK_MAX_CONNECTIONS");
}

#[test]
fn watchers_of_the_channel_leave_half_of_the_connections_to_requests() {
    let server = Testbed::start(&[("MAX_CONNECTIONS", "4")]);
    let watch = || {
        let mut client = Client::connect(server.addr);
        (client.send_get("/readyz?watch").unwrap().head().unwrap().status, client)
    };
    let [first, second, third] = [(); 3].map(|()| watch());
    assert_eq!([first.0, second.0, third.0], [200, 200, 503]);
    assert_eq!(get(server.addr, "/").status, 200);

    drop(first);
    eventually("its place is free", || watch().0 == 200);
}

#[test]
#[ignore = "slow"]
fn slow_bodies_past_the_limit_never_take_the_places_of_probes() {
    let _turn = take_turn();
    let limited = Testbed::start(&[&NO_TIMEOUTS[..], &[("MAX_CONNECTIONS", "20")]].concat());
    for server in [limited, with_64_descriptors(""), with_64_descriptors("1000")] {
        let mut clients = crowd(server.addr, 200, post_head(2) + "h");
        await_all_read(server.addr);
        assert_probes_pass(server.addr);
        assert_probes_pass(server.admin);
        assert_shed(&get(server.addr, "/"));
        assert_no_spin(&server);

        assert_eq!(clients[0].send("i").unwrap().reply().unwrap().text(), "hi");
        drop(clients);
        assert_service_resumes(server.addr);
    }
}

#[test]
fn with_64_descriptors_those_queued_are_served_with_no_new_connection_to_wake_the_loop() {
    let _turn = take_turn();
    for max_connections in ["", "1000"] {
        let mut server = with_64_descriptors(max_connections);
        // Stopped, it finds all of them in its accept queue, and gets one event for the lot.
        server.signal(Signal::STOP);
        let silent = crowd(server.addr, 190, "");
        let queued = crowd(server.addr, 10, GET);
        server.signal(Signal::CONT);
        server.await_log(if max_connections.is_empty() { "limit" } else { "out of descriptors" });
        drop(silent);
        queued.into_iter().for_each(|mut client| assert_eq!(client.reply().unwrap().status, 200));

        assert_no_spin(&server);
        server.signal(Signal::TERM);
        assert!(server.wait().success());
    }
}

#[test]
fn probes_pass_when_the_app_has_taken_every_descriptor() {
    let server = Testbed::start(&[]);
    let descriptors = server.descriptors();
    limit(&server, Resource::Nofile, Some(descriptors as u64));
    assert_probes_pass(server.addr);
    assert_probes_pass(server.admin);
    server.await_log("out of descriptors");
    assert_no_spin(&server);

    limit(&server, Resource::Nofile, Some(256));
    assert_service_resumes(server.addr);
    assert_probes_pass(server.admin);
    eventually("the reserve is back", || server.descriptors() == descriptors);
}

/// Its threads have stacks of 1 GiB, and its address space has no room for one more. Unlike a limit
/// on processes, that binds root too.
fn out_of_threads() -> Testbed {
    let mut command = Command::new(Testbed::path());
    command.env("RUST_MIN_STACK", (1024 * MIB).to_string());
    let server = Testbed::start_as(&mut command, &[("LOOPS", &loops())]);
    limit(&server, Resource::As, Some((server.address_space() + 768 * MIB) as u64));
    server
}

#[test]
fn out_of_threads_requests_wait_for_those_that_there_are() {
    let server = out_of_threads();
    let (threads, sleep) = (server.threads(), "GET /sleep?ms=200 HTTP/1.1\r\nHost: a\r\n\r\n");
    let clients = crowd(server.addr, 10, sleep);
    server.await_log("out of threads");
    assert_probes_pass(server.addr);
    clients.into_iter().for_each(|mut client| assert_eq!(client.reply().unwrap().status, 200));
    assert_eq!(server.threads(), threads);

    limit(&server, Resource::As, getrlimit(Resource::As).current);
    let _clients = crowd(server.addr, 10, sleep);
    eventually("the pool grows again", || server.threads() > threads);
}

#[test]
fn out_of_threads_a_drain_still_finishes_every_request() {
    let mut server = out_of_threads();
    let clients = crowd(server.addr, 5, "GET /sleep?ms=100 HTTP/1.1\r\nHost: a\r\n\r\n");
    server.signal(Signal::TERM);
    clients.into_iter().for_each(|mut client| assert_eq!(client.reply().unwrap().status, 200));
    assert!(server.wait().success());
}

fn under_ulimit(limit: &str) -> Testbed {
    let mut command = Command::new("sh");
    command.args(["-c", &format!(r#"ulimit {limit} && exec "$0""#)]).arg(Testbed::path());
    Testbed::start_as(&mut command, &[("LOOPS", &loops())])
}

#[test]
fn a_soft_limit_on_descriptors_is_raised() {
    let _turn = take_turn();
    let server = under_ulimit("-S -n 256");
    let mut clients = crowd(server.addr, 600, GET);
    clients.iter_mut().for_each(|client| assert_eq!(client.reply().unwrap().status, 200));
    assert_eq!(clients[0].get("/").unwrap().status, 200, "the first was not closed for room");
}
