//! Sockets that are passed in `LISTEN_FDS`. The test holds them, as a supervisor does.

use std::fs::File;
use std::io::{self, Read};
use std::net::TcpListener;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use lameduck::{Config, Lifecycle, Report, Server};
use support::load::{Traffic, under_load, under_load_of};
use support::{Client, Signal, get, ms};
use tempfile::TempDir;

use crate::programs::{
    DRAIN_MIN, activate, hello, let_load_run, listener, program, routes, served_by,
};
use crate::service::Service;
use crate::unix::get_over_unix;

fn hello_on(listener: &TcpListener) -> Service {
    let mut command = Command::new(hello());
    let stdin = activate(&mut command, &[listener]);
    Service::start(&mut command, stdin)
}

#[test]
fn restarts_lose_nothing_and_wait_for_no_balancer_or_idle_client() {
    let (listener, addr) = listener();
    let mut service = hello_on(&listener);
    let mut longest = Duration::ZERO;
    let restart_five_times = || {
        for _restart in 0..5 {
            let_load_run();
            let mut idle = Client::connect(addr);
            assert_eq!(idle.get("/").unwrap().status, 200);
            let start = Instant::now();
            service.stop();
            service = hello_on(&listener);
            longest = longest.max(start.elapsed());
        }
    };
    let tally = under_load_of(Traffic::Hello, || addr, restart_five_times);
    println!("{tally}; the longest restart took {longest:.2?}");
    assert_eq!(tally.failures, [""; 0]);
    assert!(longest < DRAIN_MIN, "{longest:?}");
}

/// Takes a copy of descriptor 3 with no `unsafe`, as a program that reads `LISTEN_FDS` itself would.
fn adopt_descriptor_3() -> io::Result<TcpListener> {
    use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};
    let this_process = pidfd_open(getpid(), PidfdFlags::empty())?;
    Ok(pidfd_getfd(this_process, 3, PidfdGetfdFlags::empty())?.into())
}

fn warm_up_for_a_second() -> io::Result<Report> {
    let config = Config::from_env()?;
    let life = Lifecycle::new(&config);
    life.drain_on_signals()?;
    let server = match env::var_os("ADOPTS_ITSELF") {
        Some(_) => Server::from_listener(adopt_descriptor_3()?, &config, &life)?,
        None => Server::bind(&config, &life)?,
    };
    thread::sleep(ms(1000));
    server.serve(routes())?;
    Ok(life.wait())
}

fn clients_wait_during_warm_up(mut command: Command) {
    let (listener, addr) = listener();
    let stdin = activate(&mut command, &[&listener]);
    let mut start = || Service::start(&mut command, stdin.try_clone().unwrap());
    let mut service = start();
    let mut took = Duration::ZERO;
    let restart = || {
        let_load_run();
        let stopped = Instant::now();
        service.stop();
        service = start();
        took = stopped.elapsed();
        assert_eq!(served_by(addr), Some(service.current));
        let_load_run();
    };
    let tally = under_load(|| addr, restart);
    println!("{tally}; the restart took {took:.2?}");
    assert_eq!(tally.failures, [""; 0]);
    assert!(tally.slowest > ms(500), "no request met the warm-up");
}

#[test]
fn clients_wait_in_the_queue_during_warm_up() {
    clients_wait_during_warm_up(program(warm_up_for_a_second));
}

#[test]
fn clients_wait_too_if_the_program_adopts_the_socket_itself() {
    let mut command = program(warm_up_for_a_second);
    command.env("ADOPTS_ITSELF", "1");
    clients_wait_during_warm_up(command);
}

#[test]
fn a_socket_that_the_program_has_adopted_is_not_taken_again() {
    let mut command = program(|| {
        let config = Config::from_env()?;
        let life = Lifecycle::new(&config);
        let first = Server::from_listener(adopt_descriptor_3()?, &config, &life)?;
        // Its address is that of the inherited socket, so it must now find that in use.
        let second = Server::bind(&config, &life).unwrap_err();
        assert_eq!(second.kind(), io::ErrorKind::AddrInUse);
        first.serve(routes())?;
        Ok(life.wait())
    });
    let (listener, addr) = listener();
    let stdin = activate(&mut command, &[&listener]);
    let service = Service::start(command.env("LAMEDUCK_ADDR", addr.to_string()), stdin);
    assert_eq!(served_by(addr), Some(service.current));
}

#[test]
fn a_listener_for_another_protocol_takes_its_socket_and_leaves_the_queue_to_the_next_process() {
    let mut command = program(|| {
        let config = Config::from_env()?;
        let life = Lifecycle::new(&config);
        life.drain_on_signals()?;
        let lines = lameduck::BlockingListener::bind("lines", "127.0.0.1:0", &config, &life)?;
        life.ready();
        while let Some(mut stream) = lines.accept() {
            io::Write::write_all(&mut stream, std::process::id().to_string().as_bytes())?;
        }
        Ok(life.wait())
    });
    let (listener, addr) = listener();
    let stdin = activate(&mut command, &[&listener]);
    for _start in 0..2 {
        let client = std::net::TcpStream::connect(addr).unwrap();
        client.set_read_timeout(Some(support::PATIENCE)).unwrap();
        let mut service =
            Service::start(command.env("LISTEN_FDNAMES", "lines"), stdin.try_clone().unwrap());
        assert_eq!(io::read_to_string(client).unwrap(), service.current.to_string());
        service.stop();
        service.await_log("new connections will wait for the successor");
    }
}

#[test]
fn sockets_are_told_apart_by_name_or_by_address() {
    let ((admin, admin_addr), (app, addr)) = (listener(), listener());
    let by_address = admin_addr.to_string();
    for (name, value) in [("LISTEN_FDNAMES", "admin:app"), ("LAMEDUCK_ADMIN_ADDR", &by_address)] {
        let mut command = Command::new(hello());
        let stdin = activate(&mut command, &[&admin, &app]);
        let mut service = Service::start(command.env(name, value), stdin);
        assert_eq!((service.addr(), service.admin_addr()), (addr, admin_addr));
        assert_eq!(get(addr, "/").status, 200);
        assert_eq!(get(admin_addr, "/").status, 404);
        assert_eq!(get(admin_addr, "/readyz").status, 200);
        service.stop();
    }
}

#[test]
fn the_app_serves_every_socket_of_its_unit_and_removes_no_file() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("app.sock");
    let ((tcp, addr), unix) = (listener(), UnixListener::bind(&path).unwrap());
    let mut command = Command::new(hello());
    let stdin = activate(&mut command, &[&unix, &tcp]);
    let mut service = Service::start(command.env("LISTEN_FDNAMES", "a.socket:a.socket"), stdin);
    assert_eq!(get(addr, "/").text(), "Hello, World!");
    assert_eq!(get_over_unix(&path, "/"), (200, "Hello, World!".into()));
    service.stop();
    UnixStream::connect(&path).expect("the socket stays open for the next process");
}

#[test]
fn an_address_that_was_set_is_kept_and_the_unused_socket_is_named() {
    let (listener, inherited) = listener();
    let mut command = Command::new(hello());
    let stdin = activate(&mut command, &[&listener]);
    let service = Service::start(command.env("LAMEDUCK_ADDR", "127.0.0.1:0"), stdin);
    assert_ne!(service.addr(), inherited);
    service.await_log(&format!("no server accepts from the inherited socket {inherited}"));
}

#[test]
fn what_is_not_a_listener_for_this_process_is_left_alone() {
    let (listener, addr) = listener();
    let mut of_another_process = Command::new("env");
    of_another_process.arg("LISTEN_PID=1").arg(hello());
    let stdin = activate(&mut of_another_process, &[&listener]);
    let mut service =
        Service::spawn(of_another_process.env("LAMEDUCK_ADDR", addr.to_string()), stdin);
    assert_eq!(service.wait(), Some(1));
    service.await_log("Address already in use");

    let mut command = Command::new(hello());
    let stdin = activate(&mut command, &[&File::open("/dev/null").unwrap()]);
    command.env("LISTEN_FDS", "4000000000").env("LISTEN_FDNAMES", "app");
    let service = Service::start(command.env("LAMEDUCK_ADDR", "127.0.0.1:0"), stdin);
    assert_eq!(get(service.addr(), "/").status, 200);
}

#[test]
#[ignore = "needs ss"]
fn the_supervisors_backlog_is_kept() {
    let (listener, addr) = listener();
    socket2::SockRef::from(&listener).listen(77).unwrap();
    let _service = hello_on(&listener);
    let mut ss = Command::new("ss");
    ss.args(["-Hltn", "src", &addr.to_string()]).stdout(Stdio::piped());
    let line = String::from_utf8(ss.output().unwrap().stdout).unwrap();
    assert_eq!(line.split_whitespace().nth(2), Some("77"), "{line}");
}

#[test]
fn it_accepts_until_the_request_under_way_is_finished_and_then_leaves_the_queue_to_the_successor() {
    let (listener, addr) = listener();
    let mut command = Command::new(support::Testbed::path());
    let stdin = activate(&mut command, &[&listener]);
    let mut service = Service::start(&mut command, stdin);
    let mut slow = Client::connect(addr);
    slow.send("POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\n\r\na").unwrap();
    support::await_all_read(addr);
    service.signal(Signal::TERM);
    service.await_log("drain 2/6");
    let mut later = Client::connect(addr);
    later.send("POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\n\r\nc").unwrap();
    support::await_all_read(addr);
    assert_eq!(slow.send("b").unwrap().reply().unwrap().text(), "ab");
    service.await_log("stopped accepting");
    let mut queued = Client::connect(addr);
    queued.send_get("/hello/next").unwrap();
    assert_eq!(later.send("d").unwrap().reply().unwrap().text(), "cd");
    drop((slow, later));
    assert_eq!(service.wait(), Some(0));

    let _successor = hello_on(&listener);
    assert_eq!(queued.reply().unwrap().text(), "Hello, next!");
}

#[test]
fn an_embedder_can_say_that_its_listener_is_shared() {
    let (listener, addr) = listener();
    let config = Config::default().admin_addr(([127, 0, 0, 1], 0));
    let life = Lifecycle::new(&config);
    let server = Server::from_shared_listener(listener.try_clone().unwrap(), &config, &life);
    let server = server.unwrap();
    let mut early = Client::connect(addr);
    early.send_get("/pid").unwrap();
    assert_eq!(get(server.admin_addr().unwrap(), "/startupz").status, 503);
    server.serve(routes()).unwrap();
    assert_eq!(early.reply().unwrap().status, 200, "it waited, and got no 503");

    let start = Instant::now();
    life.drain();
    assert!(life.wait().is_clean() && start.elapsed() < DRAIN_MIN);
    let mut late = Client::connect(addr);
    late.send("x").unwrap();
    listener.set_nonblocking(false).unwrap();
    assert_eq!(listener.accept().unwrap().0.read(&mut [0]).unwrap(), 1);
}
