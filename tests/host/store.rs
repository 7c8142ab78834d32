//! A restart under a real systemd, in which idle connections wait in its descriptor store.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use support::{Client, Testbed, await_all_read, eventually, get, ms};

use crate::programs::{hello, install, install_script, released};
use crate::systemd::Systemd;

fn answered(systemd: &Systemd) -> Client {
    let mut client = Client::connect(systemd.addr);
    assert_eq!(client.get("/").unwrap().status, 200);
    client
}

/// This is more than one passage holds with Linux's default buffers.
#[test]
#[ignore = "needs systemd"]
fn idle_connections_last_through_restarts_and_the_store_is_left_empty() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let systemd = Systemd::start(true, "");
    let mut clients = Vec::from_iter((0..2000).map(|_| answered(&systemd)));
    for verb in ["restart", "restart", "reload", "restart"] {
        systemd.systemctl(&[verb]);
        assert!(clients.iter_mut().all(|client| client.get("/").unwrap().status == 200), "{verb}");
        assert_eq!(systemd.show("NFileDescriptorStore"), "0");
    }
    clients[0].send("GET / HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n").unwrap();
    clients[0].reply().unwrap();
    clients[0].assert_closed();
}

#[test]
#[ignore = "needs systemd"]
fn they_are_closed_in_a_stop_and_where_there_is_no_store() {
    for (verb, lines) in [("stop", ""), ("restart", "FileDescriptorStoreMax=0")] {
        // systemd would keep its store until this has ended, so that is not what closes them.
        let systemd = Systemd::start(true, &format!("{lines}\nExecStopPost=/bin/sleep 600"));
        let mut idle = answered(&systemd);
        systemd.systemctl(&[verb, "--no-block"]);
        idle.assert_closed();
        eventually("the process exits", || systemd.show("SubState") == "stop-post");
        assert_eq!(systemd.show("NFileDescriptorStore"), "0");
    }
}

#[test]
#[ignore = "needs systemd"]
fn they_are_closed_if_the_new_process_never_starts() {
    let systemd = Systemd::start(true, "Restart=no");
    let mut idle = answered(&systemd);
    // A script in the release's place could not take them, so this one looks like a release.
    install_script(&systemd.binary, "exit 3 # \x7flameduck takes connections from the store");
    assert!(systemd.try_systemctl(&["restart"]).is_err());
    idle.assert_closed();
}

#[test]
#[ignore = "needs systemd, and builds the last release"]
fn they_are_not_left_in_the_store_for_a_release_that_would_not_take_them() {
    let systemd = Systemd::start(true, "");
    for (release, verb) in [(released("hello"), "restart"), (hello().into(), "restart")]
        .into_iter()
        .chain([(released("hello"), "reload"), (hello().into(), "reload")])
    {
        let mut idle = answered(&systemd);
        install(&systemd.binary, &release);
        systemd.systemctl(&[verb]);
        idle.assert_closed();
        assert_eq!(systemd.show("NFileDescriptorStore"), "0");
    }
}

#[test]
#[ignore = "needs systemd"]
fn the_old_process_accepts_and_passes_its_health_checks_until_its_slow_request_has_ended() {
    let systemd = Systemd::start_program(Testbed::path(), true, "");
    for _check in 0..4 {
        get(systemd.addr, "/readyz");
        std::thread::sleep(ms(200));
    }
    let (mut slow, mut idle) = (answered(&systemd), answered(&systemd));
    slow.send("POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\n\r\na").unwrap();
    await_all_read(systemd.addr);
    systemd.systemctl(&["restart", "--no-block"]);
    eventually("the drain waits", || systemd.log().contains("still draining"));
    assert_eq!([get(systemd.addr, "/").status, get(systemd.addr, "/readyz").status], [200, 200]);
    assert_eq!(slow.send("b").unwrap().reply().unwrap().text(), "ab");
    eventually("the new process is ready", || systemd.log().matches("] ready").count() == 2);
    assert_eq!(idle.get("/").unwrap().status, 200);
}
