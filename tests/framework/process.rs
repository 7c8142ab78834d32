//! What a server does to the process around it: threads, descriptors, signals, and its own failure.

use std::process::Command;
use std::sync::{Arc, mpsc};
use std::{fs, io};

use lameduck::{Lifecycle, Response, Router, Server, State};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::{says, serve};
use support::{App, Client, Process, Testbed, alone, config, eventually, get};

fn count(folder: &str) -> usize {
    fs::read_dir(format!("/proc/self/{folder}")).unwrap().count()
}

/// Starts a server with connections in each kind of wait, ends it with `stop`, and checks that the
/// process is as it was.
fn leaves_nothing(stop: impl Fn(&Lifecycle)) {
    let (threads, descriptors) = (count("task"), count("fd"));
    for _round in 0..5 {
        let (state, (opened, senders)) = (Arc::new(()), mpsc::channel());
        let routes = Router::new().get("/", says("hello")).get("/events", move |_| {
            let (sender, response) = Response::events();
            opened.send(sender)?;
            Ok(response)
        });
        let App { life, server, addr, admin } = serve(routes.state(state.clone()));
        let mut clients = [addr, addr, addr, addr, admin, admin].map(Client::connect);
        let [_silent, idle, stream, watch, idle_admin, watch_admin] = &mut clients;
        idle.get("/").unwrap();
        idle_admin.get("/livez").unwrap();
        stream.send_get("/events").unwrap().head().unwrap();
        watch.send_get("/readyz?watch").unwrap().head().unwrap();
        watch_admin.send_get("/readyz?watch").unwrap().head().unwrap();
        let sender = senders.recv().unwrap();

        stop(&life);
        drop(server);
        assert_eq!(count("fd"), descriptors + clients.len());
        assert_eq!(Arc::strong_count(&state), 1, "the routes are dropped");
        assert!(!sender.is_open());
        // The kernel lists a thread for a moment after it has been joined.
        eventually("the threads are gone", || count("task") == threads);
    }
}

#[test]
fn a_server_that_is_dropped_leaves_no_thread_and_no_socket() {
    alone(|| leaves_nothing(|_| {}));
}

#[test]
fn a_server_that_has_drained_leaves_no_thread_and_no_socket() {
    alone(|| {
        leaves_nothing(|life| {
            life.drain();
            assert!(life.wait().is_clean());
        });
    });
}

#[test]
fn a_server_that_is_dropped_while_starting_leaves_no_thread_and_no_socket() {
    alone(|| {
        let (threads, descriptors) = (count("task"), count("fd"));
        let life = Lifecycle::new(&config());
        for _round in 0..50 {
            drop(Server::bind(&config(), &life).unwrap());
            assert_eq!(count("fd"), descriptors);
        }
        eventually("the threads are gone", || count("task") == threads);
    });
}

#[test]
fn the_host_keeps_its_signals() {
    alone(|| {
        let app = serve(Router::new().get("/", says("hello")));
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
        let caught = u64::from_str_radix(caught.trim(), 16).unwrap();
        assert_eq!(caught & (1 << (SIGTERM - 1) | 1 << (SIGINT - 1)), 0);

        let mut signals = Signals::new([SIGTERM]).unwrap();
        signal_hook::low_level::raise(SIGTERM).unwrap();
        assert_eq!(signals.forever().next(), Some(SIGTERM));
        assert_eq!((get(app.addr, "/").text(), app.life.state()), ("hello", State::Ready));
        app.life.drain();
        assert!(app.life.wait().is_clean());
    });
}

#[test]
#[ignore = "needs strace"]
fn an_event_loop_whose_poll_fails_ends_the_process_with_code_1() {
    let mut command = Command::new("strace");
    // With -D the testbed stays this process's own child.
    command.args(["-Df", "-o", "/dev/null", "-e", "inject=/^epoll_p?wait:error=EINVAL:when=20+"]);
    let mut testbed = Testbed::start_as(command.arg(Testbed::path()), &[("GRACE", "300s")]);
    let probe = |addr| -> io::Result<_> { Client::try_connect(addr)?.get("/livez") };
    eventually("the failure comes", || probe(testbed.addr).is_err());
    assert_eq!(testbed.wait().code(), Some(1));
    testbed.await_log("abandoning an event loop, which failed");
}

#[test]
fn a_setting_of_tls_that_cannot_be_met_stops_start_up_and_never_gives_plain_text() {
    let cause = if cfg!(feature = "tls") { "LAMEDUCK_TLS_CERT" } else { "feature `tls`" };
    for names in [&["CERT", "KEY"][..], &["CERT"], &["KEY"], &["CLIENT_CA"]] {
        let mut command = Command::new(Testbed::path());
        command.envs(names.iter().map(|name| (format!("LAMEDUCK_TLS_{name}"), "/no/such.pem")));
        let mut process = Process::spawn(command.env("LAMEDUCK_ADDR", "127.0.0.1:0"));
        assert!(!process.wait().success(), "{names:?}");
        assert!(process.log().contains(cause), "{names:?}");
    }
}
