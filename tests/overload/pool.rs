//! How many handlers the pool runs at once, and which go first.

use std::io::{self, Read};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier};
use std::thread;

use crossbeam_channel::unbounded;
use lameduck::{Response, Router};
use support::{App, Client, PATIENCE, await_all_read, config, get, ms};

use crate::{assert_probes_pass, crowd, take_turn};

fn request(target: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n")
}

fn cpus() -> usize {
    thread::available_parallelism().unwrap().get()
}

#[test]
fn handlers_that_block_get_every_worker_and_handlers_that_compute_do_not() {
    let _turn = take_turn();
    let (all_blocked, counts) = (Barrier::new(200), Arc::new([0, 0].map(AtomicUsize::new)));
    let routes = Router::new()
        .get("/block", move |_| Ok(Response::text(all_blocked.wait().is_leader().to_string())));
    let routes = routes.state(counts.clone()).get("/compute", |req| {
        let counts = req.state::<Arc<[AtomicUsize; 2]>>()?;
        let [running, most] = &**counts;
        most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
        (0..300_000).for_each(|step| _ = std::hint::black_box(step));
        running.fetch_sub(1, SeqCst);
        Ok(Response::text("computed"))
    });
    let app = App::start(config(), routes);
    for target in ["/block", "/compute"] {
        let clients = crowd(app.addr, 200, request(target));
        clients.into_iter().for_each(|mut client| assert_eq!(client.reply().unwrap().status, 200));
    }
    // Each loop may run one inline, and a few may become overdue on a busy machine.
    assert!(counts[1].load(SeqCst) <= 4 * cpus() + 16, "{counts:?}");
}

#[test]
fn long_computations_shut_out_no_quick_request_even_of_their_own_route() {
    let is_done = Arc::new(AtomicBool::new(false));
    let ((begin, begun), must_end) = (unbounded(), is_done.clone());
    let routes =
        Router::new().get("/other", |_| Ok(Response::text("quick"))).get("/", move |req| {
            if req.uri().query().is_some() {
                begin.send(())?;
                while !must_end.load(SeqCst) {
                    thread::yield_now();
                }
            }
            Ok(Response::text("done"))
        });
    let app = App::start(config(), routes);
    let long = crowd(app.addr, cpus() + 2, request("/?long"));
    long.iter().for_each(|_| begun.recv_timeout(PATIENCE).unwrap());
    assert_eq!([get(app.addr, "/other").text(), get(app.addr, "/").text()], ["quick", "done"]);
    assert_probes_pass(app.addr);
    is_done.store(true, SeqCst);
    long.into_iter().for_each(|mut client| assert_eq!(client.reply().unwrap().status, 200));
}

#[test]
fn a_download_goes_ahead_of_requests_that_have_not_begun() {
    let ((release, released), (begin, begun)) = (unbounded::<()>(), unbounded());
    let (reader, mut writer) = io::pipe().unwrap();
    let routes = Router::new()
        .get("/download", move |_| {
            Ok(Response::reader(reader.try_clone()?.chain(io::repeat(0).take(200_000))))
        })
        .get("/new", move |_| {
            begin.send(())?;
            let _ = released.recv();
            Ok(Response::text("done"))
        });
    let app = App::start(config().workers(1).loops(1), routes);
    let mut download = Client::connect(app.addr);
    download.send_get("/download").unwrap().head().unwrap();
    io::Write::write_all(&mut writer, b"begun").unwrap();
    assert_eq!(download.chunk().unwrap().unwrap(), b"begun");

    // The one worker waits in the pipe while these are queued. Each takes it until it is released.
    let _queued = crowd(app.addr, 20, request("/new"));
    await_all_read(app.addr);
    drop(writer);
    let rest =
        thread::spawn(move || std::iter::from_fn(|| download.chunk().unwrap()).flatten().count());
    let mut overtook = 0;
    support::eventually("the download ends", || {
        overtook += begun.try_iter().inspect(|()| release.send(()).unwrap()).count();
        rest.is_finished()
    });
    assert_eq!(rest.join().unwrap(), 200_000);
    // In order of arrival, all 20 would have come before the download's next part.
    assert!(overtook < 20, "{overtook}");
    drop(release);
}

/// An endless body whose every byte keeps a worker for a while.
struct Trickle;

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        thread::sleep(ms(1));
        buffer[0] = b'.';
        Ok(1)
    }
}

#[test]
fn downloads_that_wait_for_a_worker_take_no_place_in_the_queue() {
    let routes = Router::new()
        .get("/", |_| Ok(Response::text("hello")))
        .get("/download", |_| Ok(Response::reader(Trickle)));
    let app = App::start(config().workers(1).max_queued(2), routes);
    let mut downloads = [(); 10].map(|()| Client::connect(app.addr));
    for download in &mut downloads {
        assert_eq!(download.send_get("/download").unwrap().head().unwrap().status, 200);
    }
    (0..10).for_each(|_| assert_eq!(get(app.addr, "/").status, 200));
}
