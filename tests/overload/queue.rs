//! Every worker is busy.

use crossbeam_channel::{Receiver, Sender, unbounded};
use lameduck::{Config, Response, Router};

use crate::{assert_probes_pass, assert_service_resumes, assert_shed, crowd, take_turn};
use support::await_all_read;
use support::{App, Client, PATIENCE, get};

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
        // The probe's answer is written just before the request behind it is queued.
        let requests =
            ["livez", name].map(|path| format!("GET /{path} HTTP/1.1\r\nHost: a\r\n\r\n"));
        client.send(requests.concat()).unwrap().reply().unwrap();
        self.settle();
        client
    }

    /// Lets each event loop take a turn.
    fn settle(&self) {
        let loops = std::thread::available_parallelism().unwrap().get().max(4);
        (0..2 * loops).for_each(|_| assert_eq!(get(self.app.admin, "/livez").status, 200));
    }

    fn release(&mut self) {
        self.release = None;
        assert_eq!(self.running.reply().unwrap().text(), "done");
    }
}

#[test]
fn a_full_queue_sheds_at_once() {
    let mut server = Jammed::start(support::config().max_queued(2));
    let queued = ["a", "b"].map(|name| server.enqueue(name));
    let mut client = Client::connect(server.app.addr);
    (0..100).for_each(|_| assert_shed(&client.get("/shed").unwrap()));
    assert_probes_pass(server.app.addr);

    server.release();
    queued.into_iter().for_each(|mut client| assert_eq!(client.reply().unwrap().text(), "done"));
    assert_eq!(client.get("/").unwrap().status, 200);
    assert_eq!(Vec::from_iter(server.begun.try_iter()), ["a", "b"]);
}

#[test]
fn a_queued_request_whose_connection_was_reset_is_not_run() {
    let mut server = Jammed::start(support::config());
    let [reset, mut kept] = ["reset", "kept"].map(|name| server.enqueue(name));
    reset.reset();
    server.settle();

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
