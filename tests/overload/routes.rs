//! The concurrency limit and the timeout of a route.

use std::{io, thread};

use crossbeam_channel::{Receiver, Sender, unbounded};
use lameduck::{Config, Request, Response, Router};
use support::{App, Client, PATIENCE, await_all_read, config, eventually, get, ms};

use crate::{assert_shed, crowd, narrow};

const HANG: &str = "GET /hang HTTP/1.1\r\nHost: a\r\n\r\n";

/// Each handler at `/hang` says whether it has a deadline, and returns when it is sent a release.
struct Hanging {
    release: Sender<()>,
    begun: Receiver<bool>,
    app: App,
}

impl Hanging {
    fn start(config: Config, limit: impl FnOnce(Router) -> Router) -> Self {
        let ((release, released), (begin, begun)) = (unbounded(), unbounded());
        let hang = move |req: &mut Request| {
            begin.send(req.deadline().is_some())?;
            let _ = released.recv();
            Ok(Response::text("done"))
        };
        let limited = Router::new()
            .get("/hang", hang)
            .get("/endless", |_| Ok(Response::reader(io::repeat(0))));
        let routes = Router::new()
            .get("/", |req| Ok(Response::text(format!("{:?}", req.deadline()))))
            .nest("/", limit(limited))
            .on_refusal(|req, headers| {
                _ = headers.insert("x-refused", req.path().parse().unwrap())
            });
        Self { release, begun, app: App::start(config, routes) }
    }
}

#[test]
fn a_route_that_hangs_takes_neither_the_workers_nor_the_queue_from_the_others() {
    let server = Hanging::start(config().workers(3).max_queued(10), |it| it.concurrency_limit(2));
    let clients = crowd(server.app.addr, 50, HANG);
    await_all_read(server.app.addr);
    (0..2).for_each(|_| _ = server.begun.recv_timeout(PATIENCE).unwrap());
    (0..20).for_each(|_| assert_eq!(get(server.app.addr, "/").status, 200));
    assert!(server.begun.is_empty());

    (0..12).for_each(|_| server.release.send(()).unwrap());
    let replies: Vec<_> = clients.into_iter().map(|mut client| client.reply().unwrap()).collect();
    let refused: Vec<_> = replies.iter().filter(|reply| reply.status != 200).collect();
    refused.iter().for_each(|reply| assert_shed(reply));
    assert_eq!((refused.len(), refused[0].header("x-refused")), (38, Some("/hang")));
}

#[test]
fn a_place_is_held_until_the_response_has_been_sent() {
    let server = Hanging::start(config(), |it| it.concurrency_limit(1));
    let mut download = narrow(server.app.addr);
    download.send_get("/endless").unwrap().head().unwrap();
    let mut next = Client::connect(server.app.addr);
    next.send(HANG).unwrap();
    eventually("it waits", || get(server.app.admin, "/requests").text().contains("queued"));
    assert!(server.begun.is_empty());

    drop(download);
    server.release.send(()).unwrap();
    assert_eq!(next.reply().unwrap().text(), "done");
}

#[test]
fn a_timeout_answers_the_client_while_the_handler_runs_on_and_holds_the_drain() {
    let server =
        Hanging::start(config().grace(ms(1500)), |it| it.timeout(ms(300)).concurrency_limit(1));
    let reply = get(server.app.addr, "/hang");
    assert_eq!((reply.status, reply.header("x-refused")), (504, Some("/hang")));
    assert_eq!(server.begun.try_recv(), Ok(true));

    // The handler still has the route's only place, so this one never begins.
    assert_shed(&get(server.app.addr, "/hang"));
    server.app.life.drain();
    assert_eq!(Vec::from_iter(server.app.life.wait().abandoned()), ["1 request"]);
    assert!(server.begun.is_empty());
}

#[test]
fn a_timeout_does_not_carry_over_to_the_next_request_of_a_connection() {
    let server = Hanging::start(config(), |it| it.timeout(PATIENCE));
    let mut client = Client::connect(server.app.addr);
    server.release.send(()).unwrap();
    assert_eq!(client.get("/hang").unwrap().text(), "done");
    assert_eq!(client.get("/").unwrap().text(), "None");
}

/// Three clients wait for a route's one place, and `meanwhile` gets the first. A fourth comes after
/// that. Returns the order in which they are served.
fn order_of_service(meanwhile: impl FnOnce(Client) -> Option<Client>) -> String {
    let ((release, released), (begin, begun)) = (unbounded::<()>(), unbounded::<String>());
    let limited = Router::new().get("/wait/{name}", move |req| {
        begin.send(req.param("name")?)?;
        let _ = released.recv();
        Ok(Response::text("done"))
    });
    let app = App::start(config().loops(1), Router::new().nest("/", limited.concurrency_limit(1)));
    let enqueue = |name| {
        let mut client = Client::connect(app.addr);
        client.send_get(&format!("/wait/{name}")).unwrap();
        await_all_read(app.addr);
        client
    };
    let [running, a, b, c] = ["running", "a", "b", "c"].map(enqueue);
    assert_eq!(begun.recv_timeout(PATIENCE).unwrap(), "running");
    // Long enough for a close to count as giving up.
    thread::sleep(ms(250));
    let a = meanwhile(a);
    let d = enqueue("d");

    drop(release);
    for mut client in [running, b, c, d].into_iter().chain(a) {
        assert_eq!(client.reply().unwrap().text(), "done");
    }
    begun.try_iter().collect()
}

#[test]
fn patient_clients_get_a_routes_place_in_order_of_arrival() {
    assert_eq!(order_of_service(Some), "abcd");
}

#[test]
fn after_a_waiting_client_has_closed_or_reset_the_newest_gets_a_routes_place_first() {
    for leave in [drop, Client::reset] {
        let order = order_of_service(|client| {
            leave(client);
            None
        });
        assert!(order.starts_with('d'), "{order}");
    }
}
