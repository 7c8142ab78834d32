//! In a reload, connections move to the new process and their clients notice nothing.

use std::io::{BufReader, ErrorKind};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Instant;

use lameduck::Response;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use support::load::{Traffic, under_load_of};
use support::{Client, Signal, Testbed, await_all_read, eventually};
use tempfile::TempDir;

use crate::programs::{hello, install, install_script, let_load_run, program, released, routes};
use crate::reload::{Deployment, reloadable};
use crate::service::Service;

const HALF_A_POST: &str = "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\n\r\na";

/// A program with [`routes`], and `GET /peer`.
fn telling_its_peer() -> Command {
    let mut command = program(|| {
        let peer =
            |req: &mut lameduck::Request| Ok(Response::text(format!("{:?}", req.peer_addr())));
        lameduck::run(routes().get("/peer", peer))
    });
    reloadable(&mut command);
    command
}

fn answered(service: &Service) -> Client {
    let mut client = Client::connect(service.addr());
    assert_eq!(client.get("/").unwrap().status, 200);
    client
}

#[test]
fn an_idle_connection_moves_with_its_peer_address() {
    let mut service = Service::start(&mut telling_its_peer(), Stdio::null());
    let [mut used, mut unused] =
        [(); 2].map(|()| Client::connect_from([127, 0, 0, 9], service.addr()));
    let mut admin = Client::connect(service.admin_addr());
    let peer = used.get("/peer").unwrap().body;
    for _reload in 0..2 {
        service.reload();
        assert_eq!(used.get("/pid").unwrap().text(), service.current.to_string());
        assert_eq!(used.get("/peer").unwrap().body, peer);
        assert_eq!(admin.get("/readyz").unwrap().status, 200);
    }
    assert_eq!(unused.get("/pid").unwrap().text(), service.current.to_string());
}

#[test]
fn a_connection_on_a_unix_socket_moves_too() {
    let (mut command, folder) = (telling_its_peer(), TempDir::new().unwrap());
    let path = folder.path().join("app.sock");
    command.env("LAMEDUCK_ADDR", format!("unix:{}", path.display()));
    let mut service = Service::start(&mut command, Stdio::null());
    let mut client = Client(BufReader::new(UnixStream::connect(path).unwrap()));
    client.get("/pid").unwrap();
    service.reload();
    assert_eq!(client.get("/pid").unwrap().text(), service.current.to_string());
    assert_eq!(client.get("/peer").unwrap().text(), "None");
}

#[test]
fn a_busy_connection_is_answered_and_then_follows_with_its_unparsed_bytes() {
    let mut service = Service::start(&mut telling_its_peer(), Stdio::null());
    let [mut busy, mut in_head] = [service.addr(); 2].map(Client::connect);
    busy.send(HALF_A_POST).unwrap();
    in_head.send("GET /p").unwrap();
    await_all_read(service.addr());

    let old = service.hand_over(|service| service.signal(Signal::HUP));
    service.await_log("stopped accepting");
    let reply =
        busy.send("bGET /pid HTTP/1.1\r\nHost: test\r\n\r\nGET /p").unwrap().reply().unwrap();
    assert_eq!((reply.text(), reply.closes()), ("ab", false));
    assert_eq!(busy.reply().unwrap().text(), service.current.to_string());
    assert_eq!(service.wait_for(old), Some(0));
    for mut client in [busy, in_head] {
        let reply = client.send("id HTTP/1.1\r\nHost: test\r\n\r\n").unwrap().reply().unwrap();
        assert_eq!(reply.text(), service.current.to_string());
    }
}

#[test]
fn reloads_renew_neither_the_idle_time_nor_the_age_of_a_connection() {
    let settings = [("LAMEDUCK_IDLE_TIMEOUT", "1s"), ("LAMEDUCK_MAX_CONNECTION_AGE", "1s")];
    let mut deployment = Deployment::of(hello(), &settings);
    let service = &mut deployment.service;
    let (idle, mut used) = (answered(service), Some(answered(service)));
    idle.stream().set_nonblocking(true).unwrap();
    eventually("the one is closed as idle, and the other as old", || {
        service.reload();
        used.take_if(|client| client.get("/").unwrap().closes());
        used.is_none() && idle.stream().peek(&mut [0]).is_ok()
    });
}

#[test]
fn when_the_successor_dies_the_old_process_closes_what_it_still_has_in_good_order() {
    let mut deployment = Deployment::of(Testbed::path(), &[]);
    let service = &mut deployment.service;
    let (mut idle, mut busy) = (answered(service), answered(service));
    busy.send(HALF_A_POST).unwrap();
    await_all_read(service.addr());
    let old = service.hand_over(|service| service.signal(Signal::HUP));
    service.await_log("stopped accepting");
    service.signal(Signal::KILL);
    support::await_refusal(service.addr());

    idle.assert_closed();
    let reply = busy.send("b").unwrap().reply().unwrap();
    assert_eq!(reply.text(), "ab");
    busy.assert_closed();
    drop(busy);
    assert_eq!(service.wait_for(old), Some(0));
}

#[test]
fn a_connection_that_is_busy_through_two_reloads_is_told_to_close() {
    let mut deployment = Deployment::of(Testbed::path(), &[]);
    let service = &mut deployment.service;
    let mut busy = answered(service);
    busy.send(HALF_A_POST).unwrap();
    await_all_read(service.addr());
    service.hand_over(|service| service.signal(Signal::HUP));
    service.hand_over(|service| service.signal(Signal::HUP));
    service.await_log("stopped at");
    let reply = busy.send("b").unwrap().reply().unwrap();
    assert_eq!((reply.text(), reply.closes()), ("ab", true));
}

#[test]
fn a_successor_at_its_limit_closes_the_connections_that_it_has_no_room_for() {
    let mut deployment = Deployment::of(hello(), &[]);
    let clients = Vec::from_iter((0..40).map(|_| answered(&deployment.service)));
    install_script(&deployment.link, &format!("LAMEDUCK_MAX_CONNECTIONS=8 exec {:?}", hello()));
    deployment.service.reload();
    let is_open = |client: &Client| {
        client.stream().set_nonblocking(true).unwrap();
        let peeked = client.stream().peek(&mut [0]).map_err(|error| error.kind());
        client.stream().set_nonblocking(false).unwrap();
        assert!(matches!(peeked, Ok(0) | Err(ErrorKind::WouldBlock)), "{peeked:?}");
        peeked.is_err()
    };
    eventually("room is made", || clients.iter().filter(|it| is_open(it)).count() == 8);
    for mut client in clients.into_iter().filter(is_open) {
        assert_eq!(client.get("/").unwrap().status, 200);
    }
}

#[test]
#[ignore = "needs 11,000 descriptors"]
fn ten_thousand_idle_connections_move() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let mut deployment = Deployment::of(hello(), &[("LAMEDUCK_MAX_CONNECTIONS", "10100")]);
    let service = &mut deployment.service;
    let mut clients = Vec::from_iter((0..10_000).map(|_| answered(service)));
    for _reload in 0..3 {
        let start = Instant::now();
        service.reload();
        assert_eq!(clients[9_999].get("/").unwrap().status, 200);
        println!("from the signal to the old process's exit: {:.2?}", start.elapsed());
        assert!(clients.iter_mut().all(|client| client.get("/").unwrap().status == 200));
    }
}

#[test]
#[ignore = "builds the last release"]
fn reloads_from_and_to_the_last_release_lose_nothing_and_leave_no_connection_unread() {
    let mut deployment = Deployment::of(&released("hello"), &[]);
    let addr = deployment.service.addr();
    let reload_back_and_forth = || {
        for next in [hello().into(), released("hello"), hello().into()] {
            let_load_run();
            let mut idle = answered(&deployment.service);
            install(&deployment.link, &next);
            deployment.service.reload();
            idle.assert_closed();
        }
        let mut idle = answered(&deployment.service);
        deployment.service.reload();
        assert_eq!(idle.get("/").unwrap().status, 200);
    };
    let tally = under_load_of(Traffic::Hello, || addr, reload_back_and_forth);
    assert_eq!(tally.failures, [""; 0]);
}
