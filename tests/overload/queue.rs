//! Every worker is busy.

use std::net::Shutdown;
use std::thread;

use crossbeam_channel::{Receiver, Sender, unbounded};
use lameduck::{Config, Response, Router};

use crate::{assert_probes_pass, assert_service_resumes, assert_shed, crowd, take_turn};
use support::await_all_read;
use support::{App, Client, PATIENCE, get, ms};

/// A server with one worker, whose handlers at `/{name}` block until `release` is dropped.
struct Jammed {
    release: Option<Sender<()>>,
    begun: Receiver<String>,
    running: Client,
    app: App,
}

impl Jammed {
    fn start(config: Config) -> Self {
        let ((release, released), (begin, begun)) = (unbounded(), unbounded());
        let routes =
            Router::new().get("/", |_| Ok(Response::text("hello"))).get("/{name}", move |req| {
                begin.send(req.param("name")?)?;
                let _ = released.recv();
                Ok(Response::text("done"))
            });
        let app = App::start(config.workers(1), routes);
        let mut running = Client::connect(app.addr);
        running.send_get("/running").unwrap();
        assert_eq!(begun.recv_timeout(PATIENCE).unwrap(), "running");
        Self { release: Some(release), begun, running, app }
    }

    fn enqueue(&self, name: &str) -> Client {
        let mut client = Client::connect(self.app.addr);
        // The probe's answer is written just after the request behind it is queued.
        let requests =
            ["livez", name].map(|path| format!("GET /{path} HTTP/1.1\r\nHost: a\r\n\r\n"));
        client.send(requests.concat()).unwrap().reply().unwrap();
        client
    }

    fn release(&mut self) {
        self.release = None;
        assert_eq!(self.running.reply().unwrap().text(), "done");
    }
}

/// Long enough for a close to count as giving up.
fn let_the_queue_stand() {
    thread::sleep(ms(250));
}

#[test]
fn a_full_queue_sheds_at_once() {
    let mut server = Jammed::start(support::config().max_queued(0));
    let mut client = Client::connect(server.app.addr);
    (0..100).for_each(|_| assert_shed(&client.get("/shed").unwrap()));
    assert_probes_pass(server.app.addr);

    server.release();
    assert_eq!(client.get("/").unwrap().status, 200);
    assert_eq!(server.begun.try_iter().count(), 0);
}

#[test]
fn patient_clients_are_served_in_order_of_arrival_and_a_full_queue_refuses_the_newcomer() {
    let mut server = Jammed::start(support::config().max_queued(3));
    let queued = ["a", "b", "c"].map(|name| server.enqueue(name));
    let_the_queue_stand();
    let mut newest = server.enqueue("d");

    server.release();
    assert_shed(&newest.reply().unwrap());
    queued.into_iter().for_each(|mut client| assert_eq!(client.reply().unwrap().text(), "done"));
    assert_eq!(Vec::from_iter(server.begun.try_iter()), ["a", "b", "c"]);
    assert_eq!(newest.get("/").unwrap().status, 200);
}

#[test]
fn after_a_client_has_closed_or_reset_in_the_queue_the_newest_is_served_first() {
    for resets in [false, true] {
        let mut server = Jammed::start(support::config().loops(1));
        let [mut quitter, a, b] = ["quitter", "a", "b"].map(|name| server.enqueue(name));
        let_the_queue_stand();
        if resets {
            quitter.reset();
        } else {
            quitter.stream().shutdown(Shutdown::Write).unwrap();
            assert_shed(&quitter.reply().unwrap());
        }
        let c = server.enqueue("c");

        server.release();
        [a, b, c].into_iter().for_each(|mut it| assert_eq!(it.reply().unwrap().text(), "done"));
        assert_eq!(server.begun.recv().unwrap(), "c", "resets: {resets}");
    }
}

#[test]
fn a_request_that_waits_for_the_queue_timeout_is_refused_and_never_run() {
    let mut server = Jammed::start(support::config().queue_timeout(ms(50)));
    let reply = server.enqueue("late").reply().unwrap();
    assert_shed(&reply);
    assert!(reply.text().contains("waited too long"), "{}", reply.text());
    server.release();
    assert_eq!(get(server.app.addr, "/").status, 200);
    assert_eq!(server.begun.try_iter().count(), 0);
}

#[test]
fn a_client_that_closes_during_a_long_wait_is_refused_and_one_that_half_closes_is_served() {
    let mut server = Jammed::start(support::config());
    let mut half_closer = Client::connect(server.app.addr);
    half_closer.send_get("/kept").unwrap().stream().shutdown(Shutdown::Write).unwrap();
    let mut quitter = server.enqueue("dropped");
    let_the_queue_stand();
    quitter.stream().shutdown(Shutdown::Write).unwrap();
    assert_shed(&quitter.reply().unwrap());

    server.release();
    assert_eq!(half_closer.reply().unwrap().text(), "done");
    assert_eq!(Vec::from_iter(server.begun.try_iter()), ["kept"]);
}

#[test]
fn a_queued_request_whose_connection_was_reset_is_not_run() {
    let mut server = Jammed::start(support::config());
    let [reset, mut kept] = ["reset", "kept"].map(|name| server.enqueue(name));
    reset.reset();
    let_the_queue_stand();

    server.release();
    assert_eq!(kept.reply().unwrap().text(), "done");
    assert_eq!(Vec::from_iter(server.begun.try_iter()), ["kept"]);
}

#[test]
fn probes_pass_with_the_workers_the_queue_and_the_connection_limit_all_full() {
    let _turn = take_turn();
    let mut server = Jammed::start(support::config().max_queued(4).max_connections(5));
    let queued = ["a", "b", "c", "d"].map(|name| server.enqueue(name));
    assert_probes_pass(server.app.addr);

    let mut surplus = crowd(server.app.addr, 100, "GET /surplus HTTP/1.1\r\nHost: a\r\n\r\n");
    assert_probes_pass(server.app.addr);
    assert_probes_pass(server.app.admin);
    await_all_read(server.app.addr);
    surplus.iter_mut().for_each(|client| assert_shed(&client.reply().unwrap()));

    server.release();
    queued.into_iter().for_each(|mut client| assert_eq!(client.reply().unwrap().text(), "done"));
    assert_service_resumes(server.app.addr);
}
