//! The limits of a connection, and those of the server as its streams meet them.

use std::sync::mpsc;
use std::time::Instant;

use lameduck::Response;
use support::{App, PATIENCE, config, eventually, get, ms};

use crate::client::*;
use crate::setup::{Latch, listed, routes};

const MAX_STREAMS: usize = 100;

#[test]
fn a_stream_over_the_limit_is_refused_and_the_others_are_served() {
    let latch = Latch::default();
    let app = App::start(config().workers(4), routes().get("/wait", latch.handler()));
    let mut client = Client::connect(app.addr);
    let waiting = [(); MAX_STREAMS].map(|()| client.start_get("/wait"));
    assert_eq!(client.get("/").reset, Some(REFUSED_STREAM));
    latch.open();
    assert!(waiting.iter().all(|&id| client.reply(id).status == 200));
    assert_eq!(client.get("/").status, 200);
}

/// A connection whose streams have all been reset, under handlers that still run.
fn with_reset_streams(config: lameduck::Config) -> (App, Client, Latch) {
    let latch = Latch::default();
    let app = App::start(config.workers(2 * MAX_STREAMS), routes().get("/wait", latch.handler()));
    let mut client = Client::connect(app.addr);
    let ids = [(); MAX_STREAMS].map(|()| client.start_get("/wait"));
    latch.await_arrivals(MAX_STREAMS);
    ids.into_iter().for_each(|id| client.cancel(id));
    (app, client, latch)
}

#[test]
fn a_reset_stream_counts_until_its_handler_ends() {
    let (app, mut client, latch) = with_reset_streams(config());
    let id = client.start_get("/");
    assert_eq!(client.get("/livez").status, 200);
    assert_eq!([listed(&app, "running"), listed(&app, "queued")], [MAX_STREAMS, 1]);
    assert_eq!(Client::connect(app.addr).get("/").status, 200);
    client.round_trip();
    assert_eq!(client.so_far(id).status, 0);
    latch.open();
    assert_eq!(client.reply(id).whole(), (200, "hello"));
}

#[test]
fn a_request_that_waits_too_long_behind_reset_streams_is_told_why() {
    let (_app, mut client, latch) = with_reset_streams(config().queue_timeout(ms(2000)));
    client.get("/").assert_refusal(503, "streams that were reset");
    latch.open();
}

#[test]
fn a_handler_sees_the_reset_of_its_own_stream_and_of_no_other() {
    let (latch, (report, reports)) = (Latch::default(), mpsc::channel());
    let waiter = latch.clone();
    let routes = routes().get("/wait", move |req| {
        waiter.wait();
        report.send((req.query::<u32>("n")?, req.client_left()))?;
        Ok(Response::text("done"))
    });
    let app = App::start(config(), routes);
    let mut client = Client::connect(app.addr);
    let [left, _] = ["/wait?n=1", "/wait?n=2"].map(|path| client.start_get(path));
    latch.await_arrivals(2);
    client.cancel(left);
    client.round_trip();
    latch.open();
    let mut seen = [(); 2].map(|()| reports.recv_timeout(PATIENCE).unwrap());
    seen.sort();
    assert_eq!(seen, [(1, true), (2, false)]);
}

#[test]
fn a_client_that_only_resets_is_sent_away_and_one_that_also_reads_is_not() {
    let app = App::start(config(), routes());
    let open_and_reset = |client: &mut Client, count| {
        for _ in 0..count {
            let id = client.start_post("/echo", &[]);
            client.cancel(id);
        }
    };
    let mut client = Client::connect(app.addr);
    for _ in 0..1100 {
        open_and_reset(&mut client, 1);
        assert_eq!(client.get("/").status, 200);
    }
    assert_eq!(client.go_aways, []);
    open_and_reset(&mut client, 1100);
    assert_eq!(client.await_close()[0], (MAX, NO_ERROR));
}

#[test]
fn streams_that_are_answered_and_then_reset_do_not_pile_up_behind_a_full_socket() {
    let app = App::start(config(), routes());
    let mut client = Client::narrow(app.addr, MAX);
    let download = client.start_get("/bytes?n=2000000");
    client.until(|it| it.so_far(download).status == 200);
    // Each reset comes so late that its request has had an answer, which needs no body.
    let head = encode(&pseudo_fields("HEAD", "/livez"));
    let frames = (1..1000_u32).flat_map(|n| {
        let reset = |n| frame(RST_STREAM, 0, 2 * n + 1, &CANCEL.to_be_bytes());
        let reset = n.checked_sub(80).filter(|&n| n > 0).map(reset);
        [frame(HEADERS, END_HEADERS | END_STREAM, 2 * n + 1, &head), reset.unwrap_or_default()]
    });
    client.send(&frames.collect::<Vec<_>>().concat());
    eventually("the limit is reached", || listed(&app, "sending") >= 2 * MAX_STREAMS);
    assert_eq!(get(app.addr, "/").status, 200);
    assert!(listed(&app, "sending") < 4 * MAX_STREAMS);
    assert_eq!(client.reply(2 * 999 + 1).whole(), (200, ""));
}

#[test]
fn a_full_queue_refuses_a_stream_and_delays_no_probe_on_the_same_connection() {
    let latch = Latch::default();
    let app = App::start(config().workers(1).max_queued(2), routes().get("/wait", latch.handler()));
    let mut client = Client::connect(app.addr);
    client.start_get("/wait");
    latch.await_arrivals(1);
    let ids = [(); 5].map(|()| client.start_get("/wait"));
    assert_eq!(client.get("/readyz").status, 200);
    client.until(|it| ids.iter().filter(|&&id| it.so_far(id).is_whole).count() == 3);
    latch.open();
    let refused = ids.map(|id| client.reply(id)).into_iter().filter(|reply| reply.status != 200);
    refused.for_each(|reply| reply.assert_refusal(503, "waiting for a worker"));
    assert_eq!(latch.arrivals(), 3);
}

#[test]
fn a_queued_request_that_is_reset_is_never_handled() {
    let latch = Latch::default();
    let app = App::start(config().workers(1), routes().get("/wait", latch.handler()));
    let mut client = Client::connect(app.addr);
    client.start_get("/wait");
    latch.await_arrivals(1);
    let queued = client.start_get("/wait");
    eventually("it is queued", || listed(&app, "queued") == 1);
    client.cancel(queued);
    eventually("it is withdrawn", || listed(&app, "queued") == 0);
    latch.open();
    assert_eq!((client.get("/").status, latch.arrivals()), (200, 1));
}

#[test]
fn the_concurrency_limit_and_the_timeout_of_a_route_hold_for_each_stream() {
    let latch = Latch::default();
    let routes = routes()
        .get("/limited", latch.handler())
        .with(|route| route.concurrency_limit(2))
        .get("/timed", latch.handler())
        .with(|route| route.timeout(ms(500)));
    let app = App::start(config(), routes);
    let mut client = Client::connect(app.addr);
    let limited = [(); 6].map(|()| client.start_get("/limited"));
    latch.await_arrivals(2);
    client.get("/timed").assert_refusal(504, "timeout");
    assert_eq!((latch.arrivals(), listed(&app, "queued")), (3, 4));
    latch.open();
    assert!(limited.iter().all(|&id| client.reply(id).status == 200));
    assert_eq!(client.go_aways, []);
}

#[test]
fn a_connection_that_is_closed_to_make_room_is_told_its_last_stream() {
    let app = App::start(config().max_connections(1), routes());
    let mut idle = Client::connect(app.addr);
    assert_eq!(idle.get("/").status, 200);
    assert_eq!(Client::connect(app.addr).get("/").status, 200);
    assert_eq!(idle.await_close(), [(1, NO_ERROR)]);
}

#[test]
fn over_the_limit_a_connection_gets_only_probes_even_if_others_give_their_answers_no_window() {
    let latch = Latch::default();
    let app = App::start(config().max_connections(1), routes().get("/wait", latch.handler()));
    let mut busy = Client::connect(app.addr);
    let waiting = busy.start_get("/wait");
    latch.await_arrivals(1);
    Client::connect(app.addr).get("/").assert_refusal(503, "too many connections");

    let start = Instant::now();
    let _holders = [(); 20].map(|()| {
        let mut client = Client::with_window(app.addr, 0);
        client.start_get("/livez");
        client
    });
    assert_eq!(Client::connect(app.addr).get("/readyz").status, 200);
    assert!(start.elapsed() < PATIENCE / 2, "it has waited for the stall timeout");
    latch.open();
    assert_eq!(busy.reply(waiting).status, 200);
}

#[test]
#[cfg(feature = "metrics")]
fn the_metrics_and_the_list_of_requests_count_streams() {
    let latch = Latch::default();
    let app = App::start(config(), routes().get("/wait", latch.handler()));
    let mut client = Client::with_window(app.addr, 100);
    let [left, answered] = [(); 2].map(|()| client.start_get("/wait"));
    client.start_post("/echo", &[]);
    client.start_get("/download");
    let states = || ["running", "receiving", "sending"].map(|state| listed(&app, state));
    eventually("each stream is listed", || states() == [2, 1, 1]);
    latch.await_arrivals(2);
    client.cancel(left);
    client.round_trip();
    latch.open();
    client.reply(answered);

    let value = |name: &str, label: &str| {
        let page = get(app.admin, "/metrics");
        let line = page.text().lines().find(|it| it.starts_with(name) && it.contains(label));
        line.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap())
    };
    eventually("both are counted", || value("lameduck_requests_total", "/wait") == Some(2));
    assert_eq!(value("lameduck_client_left_total", "/wait"), Some(1));
    assert_eq!(value("lameduck_connections ", ""), Some(1));
}
