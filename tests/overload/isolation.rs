//! With the default settings, no load on one route keeps another from being answered.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use crossbeam_channel::{Sender, unbounded};
use lameduck::{Config, Response, Router};
use support::{App, Client, await_all_read, config, eventually, get};

use crate::{assert_probes_pass, assert_shed, crowd, narrow, take_turn};

/// How many handlers one route can run by default.
const WORKERS: usize = 256;

/// A server with twenty routes of each kind that can hold a worker for ever.
struct Holding {
    release: Option<Sender<()>>,
    begun: Arc<AtomicUsize>,
    app: App,
}

impl Holding {
    fn start(config: Config) -> Self {
        let ((release, released), begun) = (unbounded::<()>(), Arc::new(AtomicUsize::new(0)));
        let mut routes = Router::new()
            .get("/", |_| Ok(Response::text("hello")))
            .get("/short", |_| Ok(Response::writer(|out| Ok(out.write_all(b"short")?))));
        for number in 0..20 {
            let ([hang, upload, rows], released) =
                ([(); 3].map(|()| begun.clone()), released.clone());
            routes = routes
                .get(&format!("/hang/{number}"), move |_| {
                    hang.fetch_add(1, SeqCst);
                    let _ = released.recv();
                    Ok(Response::text("done"))
                })
                .upload(
                    lameduck::http::Method::POST,
                    &format!("/upload/{number}"),
                    1 << 20,
                    move |req| {
                        upload.fetch_add(1, SeqCst);
                        Ok(Response::text(io::copy(&mut req.body(), &mut io::sink())?.to_string()))
                    },
                )
                .get(&format!("/rows/{number}"), move |_| {
                    let rows = rows.clone();
                    Ok(Response::writer(move |out| {
                        rows.fetch_add(1, SeqCst);
                        Ok(io::copy(&mut io::repeat(b'x'), out).map(drop)?)
                    }))
                });
        }
        Self { release: Some(release), begun, app: App::start(config, routes) }
    }

    fn crowd(&self, size: usize, request: &str) -> Vec<Client> {
        let clients = crowd(self.app.addr, size, request);
        await_all_read(self.app.addr);
        clients
    }

    #[track_caller]
    fn await_begun(&self, count: usize) {
        eventually("the workers are taken", || self.begun.load(SeqCst) >= count);
    }

    #[track_caller]
    fn assert_others_are_served(&self) {
        assert_eq!(get(self.app.addr, "/").text(), "hello");
        assert_eq!(get(self.app.addr, "/short").text(), "short");
        assert_probes_pass(self.app.addr);
    }
}

fn request(target: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n")
}

fn unfinished_upload(route: usize) -> String {
    format!("POST /upload/{route} HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nx")
}

#[test]
fn a_route_that_hangs_gets_256_workers_and_neither_it_nor_several_shut_out_another() {
    let _turn = take_turn();
    let mut server = Holding::start(config());
    let mut clients = server.crowd(300, &request("/hang/0"));
    server.await_begun(WORKERS);
    server.assert_others_are_served();
    assert_eq!(server.begun.load(SeqCst), WORKERS);

    (1..10).for_each(|route| clients.extend(server.crowd(60, &request(&format!("/hang/{route}")))));
    server.await_begun(WORKERS + 150);
    server.assert_others_are_served();
    server.release = None;
    clients.iter_mut().for_each(|client| assert_eq!(client.reply().unwrap().text(), "done"));
}

#[test]
fn slow_uploads_and_slow_readers_shut_out_neither_requests_nor_other_streams() {
    let _turn = take_turn();
    for request in [unfinished_upload(0), request("/rows/0")] {
        let server = Holding::start(config());
        let _slow = server.crowd(300, &request);
        server.await_begun(WORKERS);
        server.assert_others_are_served();
        assert_eq!(Client::connect(server.app.addr).post("/upload/1", "abc").unwrap().text(), "3");
    }
}

#[test]
fn slow_clients_on_any_number_of_routes_leave_a_part_of_a_set_number_of_workers() {
    let server = Holding::start(config().workers(8));
    let _slow = Vec::from_iter((0..20).map(|route| {
        [unfinished_upload(route), request(&format!("/rows/{route}"))]
            .map(|it| server.crowd(2, &it))
    }));
    server.await_begun(6);
    assert_eq!(get(server.app.addr, "/").text(), "hello");
    assert_eq!(server.begun.load(SeqCst), 6);
}

#[test]
fn a_set_number_of_workers_is_the_total_and_one_route_can_have_them_all() {
    let server = Holding::start(config().workers(8).max_queued(0));
    let _hanging = server.crowd(8, &request("/hang/0"));
    server.await_begun(8);
    assert_shed(&get(server.app.addr, "/hang/1"));
}

#[test]
fn a_route_that_hangs_gives_up_the_connections_that_other_routes_need() {
    let _turn = take_turn();
    let server = Holding::start(config().workers(1).max_connections(20));
    let mut clients = server.crowd(1, &request("/hang/0"));
    server.await_begun(1);
    clients.extend(server.crowd(10, &request("/hang/0")));
    // Long before `QUEUE_TIMEOUT`, and without the handler's having moved.
    server
        .crowd(9, &request("/hang/0"))
        .iter_mut()
        .for_each(|it| assert_shed(&it.reply().unwrap()));
    assert_eq!(get(server.app.admin, "/requests").text().matches("queued").count(), 10);
}

/// A body whose next part is computed until it is told to end.
struct Computing(Sender<()>, crossbeam_channel::Receiver<()>);

impl Read for Computing {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        let _ = self.0.send(());
        while !self.1.try_recv().is_err_and(|error| error.is_disconnected()) {
            thread::yield_now();
        }
        Ok(0)
    }
}

#[test]
fn bodies_that_compute_do_not_stand_in_front_of_another_routes_body() {
    let _turn = take_turn();
    let ((begin, begun), (end, ended)) = (unbounded(), unbounded::<()>());
    let routes = Router::new()
        .get("/export", move |_| Ok(Response::reader(Computing(begin.clone(), ended.clone()))))
        .get("/download", |_| Ok(Response::reader(io::repeat(0).take(100_000))));
    let app = App::start(config(), routes);
    let mut exports = crowd(app.addr, 200, request("/export"));
    exports.iter_mut().for_each(|export| assert_eq!(export.head().unwrap().status, 200));
    assert_eq!(get(app.addr, "/download").body.len(), 100_000);
    // In one queue for all bodies, every export would have begun before the download did.
    assert!(begun.len() < exports.len(), "{}", begun.len());
    drop(end);
}

#[test]
fn a_burst_that_comes_during_a_pause_is_served_whole() {
    let _turn = take_turn();
    let server = support::Testbed::start(&[]);
    let mut clients = Vec::from_iter((0..3000).map(|_| narrow(server.addr)));
    await_all_read(server.addr);
    server.signal(support::Signal::STOP);
    clients.iter_mut().for_each(|client| _ = client.send_get("/sleep?ms=20").unwrap());
    server.signal(support::Signal::CONT);
    clients.iter_mut().for_each(|client| assert_eq!(client.reply().unwrap().status, 200));
}
