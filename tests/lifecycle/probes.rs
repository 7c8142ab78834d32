//! What the probes say, and that they always say it.

use lameduck::{Lifecycle, Router, Server};

use crate::turnstile::Turnstile;
use support::{App, Client, PATIENCE, await_refusal, config, eventually, get, ms};

#[test]
fn probes_and_routes_follow_the_state_on_both_listeners() {
    let config = config();
    let life = Lifecycle::new(&config);
    let server = Server::bind(&config, &life).unwrap();
    let (main, admin) = (server.local_addr(), server.admin_addr().unwrap());
    let assert_probes = |expected: [u16; 3]| {
        for addr in [main, admin] {
            assert_eq!(
                ["/livez", "/startupz", "/readyz"].map(|path| get(addr, path).status),
                expected
            );
        }
    };

    assert_probes([200, 503, 503]);
    let mut early = Client::connect(main);
    early.send_get("/").unwrap();

    let announcing = Turnstile::default();
    server.serve(announcing.routes()).unwrap();
    assert_probes([200, 200, 200]);
    assert_eq!(early.reply().unwrap().status, 200);
    assert_eq!((get(main, "/").status, get(admin, "/").status), (200, 404));

    life.on_drain("pause", announcing.hook());
    life.drain();
    assert_probes([200, 200, 503]);
    assert_eq!(get(main, "/").status, 200);
    announcing.open();
    assert!(life.wait().is_clean());
    await_refusal(main);
    await_refusal(admin);
}

#[test]
fn probes_take_get_head_and_options() {
    let app = App::start(config(), Router::new());
    for (method, status) in [("GET", 200), ("HEAD", 200), ("OPTIONS", 200), ("POST", 405)] {
        let mut client = Client::connect(app.addr);
        let reply =
            client.send(format!("{method} /readyz HTTP/1.0\r\n\r\n")).unwrap().head().unwrap();
        assert_eq!(reply.status, status, "{method}");
    }
}

#[test]
fn a_shut_gate_fails_readiness_alone_and_its_reason_is_withheld() {
    let app = App::start(config(), Turnstile::default().routes());
    let gate = app.life.gate("disk");
    assert_eq!(get(app.addr, "/readyz").text(), "ok");
    let all = "[+]ping ok\n[+]startup ok\n[+]disk ok\n[+]shutdown ok\nreadyz check passed\n";
    assert_eq!(get(app.addr, "/readyz?verbose").text(), all);

    gate.shut("a secret");
    let failed = "[+]ping ok\n[+]startup ok\n[-]disk failed: reason withheld\n[+]shutdown ok\nreadyz check failed\n";
    assert_eq!(get(app.addr, "/readyz").text(), failed);
    let paths = ["/readyz", "/readyz?exclude=other&exclude=disk", "/livez", "/"];
    assert_eq!(paths.map(|path| get(app.addr, path).status), [503, 200, 200, 200]);

    gate.open();
    assert_eq!(get(app.addr, "/readyz").status, 200);
}

#[test]
fn a_watchdog_that_is_not_beaten_fails_liveness_by_name() {
    let app = App::start(config(), Router::new());
    let _beaten_in_time = app.life.watchdog("slow loop", PATIENCE);
    let watchdog = app.life.watchdog("fast loop", ms(1));
    eventually("liveness fails", || get(app.addr, "/livez").status == 503);
    assert!(get(app.addr, "/livez").text().contains("[+]slow loop ok\n[-]fast loop failed"));
    drop(watchdog);
    assert_eq!(get(app.addr, "/livez").status, 200);
}

#[test]
fn probes_are_answered_with_every_worker_blocked_and_200_requests_waiting() {
    let turnstile = Turnstile::default();
    let app = App::start(config().workers(4), turnstile.routes());
    let mut clients: Vec<_> = (0..204).map(|_| Client::connect(app.addr)).collect();
    clients.iter_mut().for_each(|client| _ = client.send_get("/held").unwrap());
    turnstile.await_arrivals(4);

    for addr in [app.addr, app.admin] {
        assert_eq!(["/livez", "/readyz", "/startupz"].map(|path| get(addr, path).status), [200; 3]);
    }
    assert_eq!(turnstile.arrivals(), 4, "no more handlers run than there are workers");
    turnstile.open();
    assert!(clients.iter_mut().all(|client| client.reply().unwrap().status == 200));
}

#[test]
fn the_pool_watchdog_fails_liveness_only_while_no_worker_moves() {
    let turnstile = Turnstile::default();
    let app = App::start(config().workers(1).pool_watchdog(ms(1)), turnstile.routes());
    assert_eq!(get(app.addr, "/livez").status, 200);
    let mut client = Client::connect(app.addr);
    client.send_get("/held").unwrap();
    eventually("liveness fails", || get(app.addr, "/livez").text().contains("[-]workers failed"));
    turnstile.open();
    client.reply().unwrap();
    assert_eq!(get(app.addr, "/livez").status, 200);
}

#[test]
fn the_metrics_page_is_there_or_names_the_feature_that_it_needs() {
    let app = App::start(config(), Router::new());
    let reply = get(app.admin, "/metrics");
    let (status, text) = match cfg!(feature = "metrics") {
        true => (200, "lameduck_state"),
        false => (404, "feature `metrics`"),
    };
    assert!(reply.status == status && reply.text().contains(text), "{reply:?}");
}
