//! What is shown of unfinished work, and what becomes of it at the cut.

use lameduck::Router;
use support::{
    App, Client, PATIENCE, Signal, Testbed, await_all_read, config, eventually, get, ms,
};

use crate::turnstile::Turnstile;

const HALF_A_BODY: &str = "POST /upload HTTP/1.1\r\nHost: test\r\nContent-Length: 4\r\n\r\nha";

/// One worker, and requests that are running, queued and half received, in that order.
fn with_unfinished_requests(config: lameduck::Config) -> (App, Turnstile, [Client; 3]) {
    let turnstile = Turnstile::default();
    let routes = (Router::new().nest("/shops/{shop}", turnstile.routes()))
        .post("/upload", |_| Err("it must not be handled".into()));
    let app = App::start(config.workers(1), routes);
    let held = "GET /shops/s3cret/held?key=s3cret HTTP/1.1\r\nHost: test\r\nCookie: s3cret\r\n\r\n";
    let clients = [held, held, HALF_A_BODY].map(|request| {
        let mut client = Client::connect(app.addr);
        client.send(request).unwrap();
        turnstile.await_arrivals(1);
        await_all_read(app.addr);
        client
    });
    eventually("all are listed", || {
        let page = get(app.admin, "/requests");
        ["running", "queued", "receiving"].iter().all(|state| page.text().contains(state))
    });
    (app, turnstile, clients)
}

#[test]
fn requests_lists_routes_peers_and_holds_and_nothing_that_a_client_sent() {
    let (app, turnstile, clients) = with_unfinished_requests(config());
    let _idle = Client::connect(app.addr);
    let hold = app.life.hold("job \"7\"\n");
    let peers = clients.each_ref().map(|client| client.stream().local_addr().unwrap());

    let page = get(app.admin, "/requests");
    let without_age = |line: &str| {
        let mut words = Vec::from_iter(line.split_whitespace());
        assert!(words.remove(1).strip_suffix('s').unwrap().parse::<f64>().is_ok(), "{line}");
        words.join(" ")
    };
    let expected = [
        format!("running {} GET /shops/{{shop}}/held", peers[0]),
        format!("queued {} GET /shops/{{shop}}/held", peers[1]),
        format!("receiving {} POST /upload", peers[2]),
        r#"held - job \"7\"\n"#.into(),
    ];
    assert_eq!(Vec::from_iter(page.text().lines().skip(1).map(without_age)), expected);

    drop((hold, clients));
    turnstile.open();
}

#[test]
#[cfg(feature = "json")]
fn requests_is_json_for_a_client_that_asks() {
    let (app, turnstile, clients) = with_unfinished_requests(config());
    let _hold = app.life.hold("job \"7\"\n");
    let accept = "GET /requests HTTP/1.1\r\nHost: test\r\nAccept: application/json\r\n\r\n";
    let by_header = Client::connect(app.admin).send(accept).unwrap().reply().unwrap();
    for reply in [get(app.admin, "/requests?format=json"), by_header] {
        assert_eq!(reply.header("content-type"), Some("application/json"));
        let mut page: serde_json::Value = serde_json::from_slice(&reply.body).unwrap();
        assert!(page["requests"][0]["age_seconds"].take().is_f64());
        let running = serde_json::json!({
            "state": "running", "method": "GET", "route": "/shops/{shop}/held", "age_seconds": null,
            "peer": clients[0].stream().local_addr().unwrap(),
        });
        assert_eq!(
            (&page["requests"][0], &page["holds"][0]["name"]),
            (&running, &"job \"7\"\n".into())
        );
        assert!(!reply.text().contains("s3cret"));
    }
    assert_eq!(get(app.admin, "/requests?format=xml").status, 400);
    drop(clients);
    turnstile.open();
}

#[test]
fn at_the_cut_requests_that_never_began_get_503_and_the_report_names_every_route() {
    let (app, turnstile, [mut running, queued, receiving]) =
        with_unfinished_requests(config().grace(ms(2000)));
    app.life.drain();
    let report = app.life.wait();
    for mut client in [queued, receiving] {
        let reply = client.reply().unwrap();
        assert!(reply.status == 503 && reply.text().contains("was not handled"), "{reply:?}");
    }
    assert!(running.reply().is_err(), "a 503 would invite a retry of what may have had its effect");
    assert_eq!(turnstile.arrivals(), 1);
    turnstile.open();

    assert_eq!(Vec::from_iter(report.abandoned()), ["3 requests"]);
    let [note] = Vec::from_iter(report.notes())[..] else { panic!("{report}") };
    for route in ["held (running", "GET /shops/{shop}/held (queued", "POST /upload (being received"]
    {
        assert!(note.contains(route) && !note.contains("s3cret"), "{note}");
    }
}

#[test]
fn a_drain_that_waits_says_what_for() {
    let server = Testbed::start(&[("GRACE", "600s")]);
    let mut clients = [(); 4].map(|()| Client::connect(server.addr));
    clients.iter_mut().for_each(|client| _ = client.send_get("/sleep?ms=600000").unwrap());
    server.signal(Signal::TERM);
    assert!(server.await_log("still draining at").contains("waiting for 4 of GET /sleep (running"));
}

#[test]
fn an_old_connection_is_closed_by_a_response_and_the_server_stays() {
    let age = ms(300);
    let app = App::start(config().max_connection_age(age), Turnstile::default().routes());
    let start = std::time::Instant::now();
    let mut clients = Vec::from_iter((0..20).map(|_| Client::connect(app.addr)));
    while !clients.is_empty() {
        assert!(start.elapsed() < PATIENCE);
        clients.retain_mut(|client| {
            let reply = client.get("/").unwrap();
            assert_eq!((reply.status, reply.header("readonly")), (200, None));
            assert!(!reply.closes() || start.elapsed() > age / 2);
            !reply.closes()
        });
        std::thread::sleep(ms(5));
    }
    assert!(!get(app.addr, "/").closes());
}

/// What `/requests` tells a caller at `source`, while a request from 127.0.0.1 is running.
#[cfg(target_os = "linux")]
fn requests_page(config: lameduck::Config, source: [u8; 4], field: &str) -> support::Reply {
    let turnstile = Turnstile::default();
    let app = App::start(config, turnstile.routes());
    let mut running = Client::connect(app.addr);
    running.send_get("/held").unwrap();
    turnstile.await_arrivals(1);
    let request = format!("GET /requests HTTP/1.1\r\nHost: a\r\n{field}\r\n\r\n");
    let page = Client::connect_from(source, app.admin).send(request).unwrap().reply().unwrap();
    turnstile.open();
    page
}

#[test]
#[cfg(target_os = "linux")]
fn only_a_local_caller_or_one_with_the_token_sees_the_addresses_of_clients() {
    const LOCAL: [u8; 4] = [127, 0, 0, 1];
    const OTHER: [u8; 4] = [127, 0, 0, 6];
    const PROXIED: &str = "X-Forwarded-For: 192.0.2.1";
    for (token, source, field, status, sees_addresses) in [
        (None, LOCAL, "Sec-Fetch-Site: none", 200, true),
        (None, LOCAL, PROXIED, 200, false),
        (None, OTHER, "Accept: */*", 200, false),
        (None, OTHER, "Accept: application/json", 200, false),
        (Some("s3cret"), LOCAL, "Accept: */*", 200, true),
        (Some("s3cret"), LOCAL, PROXIED, 401, false),
        (Some("s3cret"), OTHER, "Accept: */*", 401, false),
        (Some("s3cret"), OTHER, "Authorization: Bearer wrong", 401, false),
        (Some("s3cret"), OTHER, "Authorization: Bearer s3cret", 200, true),
    ] {
        let page =
            requests_page(token.into_iter().fold(config(), |it, t| it.token(t)), source, field);
        let seen = (page.status, page.text().contains("/held"), page.text().contains("127.0.0.1"));
        assert_eq!(seen, (status, status == 200, sees_addresses), "{token:?} {source:?} {field}");
    }
}
