//! Resets, panics and floods of bad requests.

use std::io::{self, Read};
use std::sync::Barrier;
use std::{fmt, thread};

use crossbeam_channel::unbounded;
use lameduck::http::{HeaderValue, Method};
use lameduck::{Response, Router};

use crate::{MIB, assert_probes_pass, assert_service_resumes, crowd, post_head};
use support::await_all_read;
use support::{App, Client, Signal, Testbed, eventually, get};

#[test]
fn a_storm_of_resets_leaves_nothing_behind() {
    let mut server = Testbed::start(&[("WORKERS", "4"), ("MAX_BUFFERED", "2MiB")]);
    let (addr, descriptors) = (server.addr, server.descriptors());
    let request = |target| format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n");
    let mut openings = vec![String::new(), "GET /".into(), "nonsense\r\n".into()];
    openings.extend(
        ["/sleep?ms=1", "/bytes?n=1100000", "/stream?chunks=99999", "/events"].map(request),
    );
    openings.extend([request("/").repeat(50), post_head(MIB) + &"x".repeat(50_000)]);
    thread::scope(|scope| {
        for opening in &openings {
            scope.spawn(move || {
                for round in 0..200 {
                    let mut client = Client::connect(addr);
                    // Every other reset comes in the middle of the response.
                    if client.send(opening).is_ok() && opening.ends_with('\n') && round % 2 == 0 {
                        client.head().unwrap();
                    }
                    client.reset();
                }
            });
        }
        assert_probes_pass(addr);
    });
    await_all_read(addr);
    eventually("the descriptors are back", || server.descriptors() == descriptors);
    // This takes the whole budget, so it shows that no charge is left.
    assert_eq!(Client::connect(addr).post("/echo", vec![0; 2 * MIB]).unwrap().status, 200);
    server.signal(Signal::TERM);
    assert!(server.wait().success());
}

#[test]
fn after_three_panics_for_each_worker_all_of_them_work_and_the_exit_is_clean() {
    let mut server = Testbed::start_as(
        std::process::Command::new(Testbed::path()).env("RUST_BACKTRACE", "0"),
        &[("WORKERS", "4")],
    );
    let panics = crowd(server.addr, 12, "GET /panic HTTP/1.1\r\nHost: a\r\n\r\n");
    for mut client in panics {
        assert_eq!(client.reply().unwrap().status, 500);
        assert_eq!(client.get("/").unwrap().status, 200);
    }
    let sleeps = crowd(server.addr, 4, "GET /sleep?ms=100 HTTP/1.1\r\nHost: a\r\n\r\n");
    server.signal(Signal::TERM);
    sleeps.into_iter().for_each(|mut client| assert_eq!(client.reply().unwrap().status, 200));
    assert!(server.wait().success());
}

/// Panics when it is dropped, and is whatever a handler can hand to the server.
#[derive(Clone, Debug)]
struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        panic!("in a drop");
    }
}

impl Read for Bomb {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Ok(0)
    }
}

impl fmt::Display for Bomb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a bomb")
    }
}

impl std::error::Error for Bomb {}

struct ReadsWith(fn() -> io::Result<usize>);

impl Read for ReadsWith {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0()
    }
}

#[test]
fn no_panic_costs_a_worker() {
    let all_four = Barrier::new(4);
    let routes = Router::new()
        .get("/", move |_| Ok(Response::text(all_four.wait().is_leader().to_string())))
        .get("/handler", |_| panic!("in a handler"))
        .upload(Method::GET, "/upload", 9, |_| panic!("in an upload"))
        .get("/payload", |_| std::panic::panic_any(Bomb))
        .get("/error", |_| Err(Bomb.into()))
        .get("/extension", |req| {
            req.extensions_mut().insert(Bomb);
            Ok(Response::text(""))
        })
        .get("/reader/drop", |_| Ok(Response::reader(Bomb)))
        .get("/reader/unread", |_| Ok(Response::reader(io::repeat(0).chain(Bomb))))
        .get("/reader/read", |_| Ok(Response::reader(ReadsWith(|| panic!("in a read")))))
        .get("/reader/lie", |_| Ok(Response::reader(ReadsWith(|| Ok(usize::MAX)))))
        .get("/reader/error", |_| Ok(Response::reader(ReadsWith(|| Err(io::Error::other(Bomb))))));
    let app = App::start(support::config().workers(4), routes);
    for _ in 0..12 {
        for (target, status) in [
            ("/handler", Some(500)),
            ("/upload", Some(500)),
            ("/payload", Some(500)),
            ("/error", Some(500)),
            ("/extension", Some(200)),
            ("/reader/drop", Some(200)),
            ("/reader/read", None),
            ("/reader/lie", None),
            ("/reader/error", None),
        ] {
            let reply = Client::connect(app.addr).get(target);
            let expected = status.ok_or(io::ErrorKind::UnexpectedEof);
            assert_eq!(reply.map(|it| it.status).map_err(|it| it.kind()), expected, "{target}");
        }
        Client::connect(app.addr).send_get("/reader/unread").unwrap().head().unwrap();
    }
    assert_probes_pass(app.addr);
    let parallel = crowd(app.addr, 4, "GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    parallel.into_iter().for_each(|mut client| assert_eq!(client.reply().unwrap().status, 200));
    app.life.drain();
    assert!(app.life.wait().is_clean());
}

#[test]
fn a_hook_that_panics_costs_no_request_and_no_other_hook() {
    let app =
        App::start(support::config(), Router::new().post("/echo", |_| Ok(Response::text(""))));
    let (ran, runs) = std::sync::mpsc::channel();
    let (announced, is_announced) = std::sync::mpsc::channel();
    app.life.on_stop("sound", move |_| Ok(ran.send(())?));
    app.life.on_stop("payload", |_| std::panic::panic_any(Bomb));
    app.life.on_stop("error", |_| Err(Bomb.into()));
    app.life.on_drain("panic", move |_| panic!("after {:?}", announced.send(())));

    let mut client = Client::connect(app.addr);
    client.send(post_head(2) + "h").unwrap();
    app.life.drain();
    thread::scope(|scope| {
        let report = scope.spawn(|| app.life.wait());
        is_announced.recv().unwrap();
        assert_eq!(get(app.admin, "/livez").status, 200);
        assert_eq!(client.send("i").unwrap().reply().unwrap().status, 200);
        assert!(report.join().unwrap().to_string().contains("panicked"));
    });
    assert!(runs.try_recv().is_ok());
}

#[test]
fn a_flood_of_bad_requests_does_not_flood_the_log() {
    let mut server = Testbed::start(&[]);
    for round in 0..300 {
        for (request, status) in [
            (format!("evil{round}\r\n\r\n"), 400),
            (format!("GET / HTTP/1.1\r\nevil {round}: a\r\n\r\n"), 400),
            (format!("\x16\x03\x01evil{round}"), 400),
            (post_head(9 * MIB + round), 413),
            (format!("GET /evil{round} HTTP/1.1\r\nHost: a\r\n\r\n"), 404),
            (format!("GET /sleep?ms=evil{round} HTTP/1.1\r\nHost: a\r\n\r\n"), 400),
        ] {
            let mut client = Client::connect(server.addr);
            assert_eq!(client.send(request).unwrap().reply().unwrap().status, status);
            client.reset();
        }
    }
    assert_service_resumes(server.addr);
    server.signal(Signal::TERM);
    server.wait();
    // Each of the four causes has a line, and another for each ten seconds.
    let log = server.log();
    assert!((4..40).contains(&log.matches(" WARN ").count()) && log.lines().count() < 60, "{log}");
    assert!(!log.contains("evil"), "{log}");
}

#[test]
fn the_variables_of_a_service_named_lameduck_do_not_stop_the_start() {
    let server = Testbed::start(&[("PORT", "tcp://127.0.0.1:80"), ("SERVICE_HOST", "127.0.0.1")]);
    assert_eq!(get(server.addr, "/").status, 200);
}

/// The owner of a shared body, whose `Drop` is the user's code.
struct Owner<F: Fn()>(Vec<u8>, F);

impl<F: Fn()> AsRef<[u8]> for Owner<F> {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl<F: Fn()> Drop for Owner<F> {
    fn drop(&mut self) {
        self.1();
    }
}

/// A server with one loop, whose `/{length}` answers with a body that calls `on_drop`.
fn with_owned_bodies(on_drop: impl Fn() + Clone + Send + Sync + 'static) -> App {
    let routes = Router::new().get("/{length}", move |req| {
        let owner = Owner(vec![b'x'; req.param("length")?], on_drop.clone());
        Ok(Response::shared(lameduck::Bytes::from_owner(owner)))
    });
    App::start(support::config().loops(1), routes)
}

#[test]
fn a_body_whose_drop_panics_costs_no_other_connection() {
    let app = with_owned_bodies(|| panic!("in a drop"));
    let mut bystander = Client::connect(app.addr);
    for length in [10, 8 * MIB] {
        assert_eq!(get(app.addr, &format!("/{length}")).body.len(), length);
        let mut leaver = Client::connect(app.addr);
        leaver.send_get(&format!("/{length}")).unwrap().head().unwrap();
        leaver.reset();
        assert_eq!(bystander.get("/readyz").unwrap().status, 200);
    }
    app.life.drain();
    assert!(app.life.wait().is_clean());
}

#[test]
fn a_body_whose_drop_blocks_delays_no_probe() {
    let ((begin, begun), (release, released)) = (unbounded(), unbounded::<()>());
    let app = with_owned_bodies(move || {
        begin.send(()).unwrap();
        let _ = released.recv_timeout(support::ms(3000));
    });
    for length in [10, MIB] {
        thread::scope(|scope| {
            scope.spawn(|| get(app.addr, &format!("/{length}")));
            begun.recv().unwrap();
            assert_probes_pass(app.addr);
            release.send(()).unwrap();
        });
    }
}

#[test]
fn a_panic_in_a_turn_closes_only_its_connection() {
    // A header's value is dropped on the event loop, once it has been encoded.
    let routes = Router::new().get("/", |_| {
        let owner = Owner(b"value".into(), || panic!("in a drop"));
        let value = HeaderValue::from_maybe_shared(lameduck::Bytes::from_owner(owner))?;
        Response::text("hello").with_header("x-owned", value)
    });
    let app = App::start(support::config().loops(1), routes);
    let mut bystander = Client::connect(app.addr);
    for _ in 0..3 {
        assert!(Client::connect(app.addr).get("/").is_err());
        assert_eq!(bystander.get("/readyz").unwrap().status, 200);
    }
    assert_eq!(app.life.state(), lameduck::State::Ready);
}
