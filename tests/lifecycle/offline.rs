//! `/offline`, and the channel at `/readyz?watch`.

use lameduck::{Lifecycle, Router, Server};

use support::{Client, Reply, Signal, Testbed, config, get};

#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has 127.0.0.6"))]
fn call(from: [u8; 4], server: &Testbed, method: &str, field: &str) -> Reply {
    Client::connect_from(from, server.admin)
        .send(format!("{method} /offline HTTP/1.1\r\nHost: test\r\n{field}\r\n\r\n"))
        .unwrap()
        .head()
        .unwrap()
}

#[test]
fn offline_answers_when_the_work_is_finished_and_the_process_waits_for_sigterm() {
    let mut server = Testbed::start(&[("GRACE", "600s")]);
    let mut slow = Client::connect(server.addr);
    slow.send_get("/sleep?ms=100").unwrap();
    let report = get(server.admin, "/offline");
    assert!(
        report.status == 200 && report.text().ends_with("abandoned: nothing\n"),
        "{}",
        report.text()
    );
    slow.stream().set_nonblocking(true).unwrap();
    assert_eq!(slow.reply().unwrap().status, 200);

    server.await_log("waiting for SIGTERM");
    assert_eq!(Client::connect(server.admin).post("/offline", "").unwrap().status, 200);
    assert_eq!(get(server.admin, "/livez").status, 200);
    server.signal(Signal::TERM);
    assert!(server.wait().success());
    assert_eq!(server.log().matches("drain 3/6").count(), 1);
}

#[test]
fn without_a_sigterm_the_process_leaves_at_the_deadline() {
    let mut server = Testbed::start(&[("GRACE", "2s")]);
    assert_eq!(get(server.admin, "/offline").status, 200);
    assert!(server.wait().success());
}

#[test]
#[cfg(target_os = "linux")]
fn offline_refuses_browsers_proxies_and_other_hosts_without_the_token() {
    const LOCAL: [u8; 4] = [127, 0, 0, 1];
    const SIDECAR: [u8; 4] = [127, 0, 0, 6];
    let server = Testbed::start(&[("TOKEN", "s3cret")]);
    for (from, field) in [
        (LOCAL, "Origin: http://example.com"),
        (LOCAL, "sec-fetch-site: none"),
        (LOCAL, "Forwarded: for=192.0.2.1"),
        (LOCAL, "X-Forwarded-For: 192.0.2.1\r\nAuthorization: Bearer s3cret"),
        (SIDECAR, "Accept: */*"),
        (SIDECAR, "Authorization: Bearer s3cre"),
        (SIDECAR, "Authorization: Bearer s3cret2"),
        (SIDECAR, "Authorization: Basic s3cret"),
    ] {
        assert_eq!(call(from, &server, "GET", field).status, 403, "{field}");
    }
    assert_eq!(call(LOCAL, &server, "HEAD", "Accept: */*").status, 405);
    assert_eq!(get(server.addr, "/offline").status, 404);
    assert_eq!(get(server.addr, "/readyz").status, 200);

    assert_eq!(call(SIDECAR, &server, "GET", "authorization: bearer s3cret").status, 200);
    assert!(!server.log().contains("s3cre"));
    let tokenless = Testbed::start(&[("TOKEN", " ")]);
    assert_eq!(call(SIDECAR, &tokenless, "GET", "Authorization: Bearer ").status, 403);
}

#[test]
fn the_channel_says_ready_and_then_readonly_and_is_not_traffic() {
    let config = config().workers(1);
    let life = Lifecycle::new(&config);
    let server = Server::bind(&config, &life).unwrap();
    let mut client = Client::connect(server.local_addr());
    let head = client.send_get("/readyz?watch").unwrap().head().unwrap();
    assert_eq!((head.status, head.header("content-type")), (200, Some("text/event-stream")));
    let mut event = || client.chunk().unwrap().map(|chunk| String::from_utf8(chunk).unwrap());

    server.serve(Router::new()).unwrap();
    assert_eq!(event().unwrap(), "event: ready\ndata: ready\n\n");
    life.drain();
    assert_eq!(event().unwrap(), "event: readonly\ndata: readonly\n\n");
    assert_eq!(event(), None);
    drop(client);
    assert_eq!(life.wait().last_request(), None);
}

#[test]
fn the_channel_says_unready_while_any_gate_is_shut() {
    let app = support::App::start(config(), Router::new());
    let (cache, disk) = (app.life.gate("cache"), app.life.gate("disk"));
    cache.shut("reloading");
    let mut client = Client::connect(app.addr);
    client.send_get("/readyz?watch").unwrap().head().unwrap();
    let mut expect = |name| {
        let event = String::from_utf8(client.chunk().unwrap().unwrap()).unwrap();
        assert_eq!(event, format!("event: {name}\ndata: {name}\n\n"));
    };
    expect("unready");
    disk.shut("full");
    cache.open();
    drop(disk);
    expect("ready");
    cache.shut("reloading");
    expect("unready");
    app.life.drain();
    cache.open();
    expect("readonly");
}
