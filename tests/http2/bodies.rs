//! Bodies in both directions, under flow control and the memory budget.

use std::io::{self, Cursor, Read, Seek, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use lameduck::http::Method;
use lameduck::{Lifecycle, Response, Router, Server};
use socket2::SockRef;
use support::{App, PATIENCE, Testbed, config, eventually, get};

use crate::client::*;
use crate::setup::{Latch, MIB, listed, noise, routes};

/// What a client may send ahead of its handler.
const STREAM_WINDOW: usize = 256 << 10;

/// It sends `n` bytes of noise, from the kind of source that the path names.
fn sources() -> Router {
    routes().get("/from/{kind}", |req| {
        let body = noise(req.query("n")?);
        let length = body.len() as u64;
        Ok(match req.path().rsplit('/').next().unwrap() {
            "bytes" => Response::bytes(body),
            "shared" => Response::shared(body.into()),
            "reader" => Response::reader(Cursor::new(body)),
            "sized" => Response::sized_reader(Cursor::new(body), length),
            "writer" => Response::writer(move |out| Ok(out.write_all(&body)?)),
            _ => {
                let mut file = tempfile::tempfile()?;
                file.write_all(&body)?;
                file.rewind()?;
                Response::file(file)?
            }
        })
    })
}

const KINDS: [&str; 6] = ["bytes", "shared", "reader", "sized", "writer", "file"];

#[test]
fn every_kind_of_body_stops_at_its_window_and_goes_on_when_it_is_given_more() {
    let app = App::start(config(), sources());
    let mut client = Client::with_window(app.addr, 1000);
    let ids = KINDS.map(|kind| client.start_get(&format!("/from/{kind}?n=300000")));
    for (more, total) in [(70_000, 1000), (300_000 - 71_000, 71_000)] {
        client.until(|it| ids.iter().all(|&id| it.so_far(id).body.len() >= total));
        assert_eq!(client.get("/").whole(), (200, "hello"));
        for id in ids {
            assert_eq!(client.so_far(id).body.len(), total);
            client.grant(id, more);
        }
    }
    for id in ids {
        let reply = client.reply(id);
        assert!(reply.is_whole && reply.body == noise(300_000), "stream {id}");
    }
}

#[test]
fn bodies_of_every_kind_and_size_share_a_narrow_connection() {
    let app = App::start(config(), sources());
    let mut client = Client::narrow(app.addr, MAX);
    for length in [0, 1, 255, 16_384, 65_536, 65_537, 200_000] {
        for id in KINDS.map(|kind| client.start_get(&format!("/from/{kind}?n={length}"))) {
            let reply = client.reply(id);
            assert!(reply.is_whole && reply.body == noise(length), "{length} bytes on {id}");
        }
    }
}

#[test]
fn requests_go_on_being_served_beside_a_download_that_keeps_the_socket_full() {
    // A body in memory never leaves the output a moment in which to run empty.
    let routes = routes().get("/large", |_| Ok(Response::bytes(vec![0; 16 * MIB])));
    // Nor does a send buffer that is too small for any one flush to take all of the output.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    SockRef::from(&listener).set_send_buffer_size(8192).unwrap();
    let server = Server::from_listener(listener, &config(), &Lifecycle::new(&config())).unwrap();
    server.serve(routes).unwrap();
    let mut client = Client::narrow(server.local_addr(), MAX);
    let downloads = [(); 4].map(|()| client.start_get("/large"));
    for _ in 0..6 {
        for id in [(); 50].map(|()| client.start_get("/")) {
            assert_eq!(client.reply(id).whole(), (200, "hello"));
        }
    }
    assert!(downloads.iter().all(|&id| !client.so_far(id).is_whole));
}

#[test]
fn events_follow_their_window_and_a_reset_closes_the_sender() {
    let (opened, senders) = mpsc::channel();
    let routes = routes().get("/events", move |_| {
        let (sender, response) = Response::events();
        opened.send(sender)?;
        Ok(response)
    });
    let app = App::start(config(), routes);
    let mut client = Client::with_window(app.addr, 5);
    let id = client.start_get("/events");
    let sender = senders.recv_timeout(PATIENCE).unwrap();
    sender.send("one").unwrap();
    sender.send("two").unwrap();
    client.until(|it| it.so_far(id).body.len() >= 5);
    client.round_trip();
    assert_eq!(client.so_far(id).body.len(), 5);
    client.grant(id, 1000);
    client.until(|it| it.so_far(id).body.ends_with(b"data: one\n\ndata: two\n\n"));
    client.cancel(id);
    eventually("the sender is closed", || !sender.is_open());
    assert_eq!(client.get("/").status, 200);
}

#[test]
fn a_body_that_fails_resets_only_its_own_stream() {
    let routes = routes()
        .get("/short", |_| Ok(Response::sized_reader(&b"half"[..], 8)))
        .get("/broken", |_| Ok(Response::writer(|_| Err(io::Error::other("broken").into()))));
    let app = App::start(config(), routes);
    let mut client = Client::connect(app.addr);
    for path in ["/short", "/broken"] {
        let reply = client.get(path);
        assert_eq!((reply.is_whole, reply.reset), (false, Some(INTERNAL_ERROR)));
    }
    assert_eq!(client.get("/").whole(), (200, "hello"));
}

#[test]
fn the_app_is_told_how_much_of_a_response_was_sent() {
    let (ended, endings) = mpsc::channel();
    let routes = routes().wrap(move |req, next| {
        let ended = ended.clone();
        let tell =
            move |it: lameduck::Ending| ended.send((it.is_complete(), it.body_bytes())).unwrap();
        Ok(next.run(req).on_end(tell))
    });
    let app = App::start(config(), routes);
    let mut client = Client::with_window(app.addr, 1000);
    client.get("/");
    assert_eq!(endings.recv_timeout(PATIENCE), Ok((true, 5)));
    for path in ["/bytes?n=2000", "/bytes?n=200000", "/download"] {
        let id = client.start_get(path);
        client.until(|it| it.so_far(id).body.len() == 1000);
        client.cancel(id);
        assert_eq!(endings.recv_timeout(PATIENCE), Ok((false, 1000)), "{path}");
    }
}

#[test]
fn a_request_body_arrives_whole_in_frames_of_any_size_and_may_have_trailers() {
    let app = App::start(config(), routes());
    let mut client = Client::connect(app.addr);
    assert!(client.post("/echo", &noise(MIB)).body == noise(MIB));

    let (id, body) = (client.start_post("/echo", &[]), noise(20_000));
    client.send(&body.iter().flat_map(|&byte| frame(DATA, 0, id, &[byte])).collect::<Vec<_>>());
    client.send(&frame(HEADERS, END_HEADERS | END_STREAM, id, &encode(&[("x-sum", "1")])));
    assert!(client.reply(id).body == body);
}

#[test]
fn a_client_that_expects_100_continue_gets_it_unless_it_is_refused() {
    let app = App::start(config().max_body(10), routes());
    let mut client = Client::connect(app.addr);
    let id = client.start_post("/echo", &[("expect", "100-continue")]);
    client.until(|it| it.so_far(id).status == 100);
    client.send(&frame(DATA, END_STREAM, id, b"wanted"));
    assert_eq!(client.reply(id).whole(), (200, "wanted"));

    let id = client.start_post("/echo", &[("expect", "100-continue"), ("content-length", "11")]);
    client.until(|it| it.so_far(id).status != 0);
    assert_eq!(client.so_far(id).status, 413);
}

#[test]
fn a_client_that_reads_only_after_it_has_sent_everything_gets_its_413() {
    let routes = routes().upload(Method::POST, "/upload", 1000, |req| {
        Ok(Response::text(std::io::copy(&mut req.body(), &mut std::io::sink())?.to_string()))
    });
    let app = App::start(config(), routes);
    let (mut client, body) = (Client::connect(app.addr), noise(3 * MIB));
    let declared = [("content-length", "3145728")];
    for (path, fields) in [("/echo", &declared[..]), ("/echo", &[]), ("/upload", &[])] {
        let id = client.start_post(path, fields);
        client.send_data(id, &body);
        client.end(id);
        client.round_trip();
        let reply = client.reply(id);
        assert_eq!((reply.whole().0, reply.reset), (413, None), "{path} {fields:?}");
    }
    assert_eq!(client.post("/echo", b"small").whole(), (200, "small"));
}

#[test]
fn a_refused_body_that_never_ends_gets_all_of_its_413_and_then_a_reset_with_no_error() {
    let app = App::start(config().max_body(1000).stall_timeout(support::ms(500)), routes());
    let mut client = Client::connect(app.addr);
    let id = client.start_post("/echo", &[]);
    eventually("the stream is reset", || {
        client.send_data(id, &[0; 100_000]);
        client.so_far(id).reset.is_some()
    });
    assert_eq!((client.so_far(id).whole().0, client.so_far(id).reset), (413, Some(NO_ERROR)));
    assert_eq!(client.post("/echo", b"small").whole(), (200, "small"));
}

#[test]
fn a_client_that_stops_sending_when_it_is_refused_gets_no_reset() {
    let app = App::start(config(), routes());
    let mut client = Client::connect(app.addr);
    // On a busy machine, the client may be too late for some of these.
    eventually("a refusal comes with no reset", || {
        let id = client.start_post("/echo", &[("expect", "more")]);
        assert_eq!(client.reply(id).whole().0, 417);
        client.end(id);
        client.round_trip();
        client.so_far(id).reset.is_none()
    });
}

#[test]
fn an_upload_gets_one_window_until_its_handler_reads_and_holds_up_no_other() {
    let latch = Latch::default();
    let waiter = latch.clone();
    let routes = routes().upload(Method::POST, "/upload", u64::MAX, move |req| {
        waiter.wait();
        let mut body = Vec::new();
        req.body().read_to_end(&mut body)?;
        Ok(Response::text((body == noise(4 * MIB)).to_string()))
    });
    let app = App::start(config(), routes);
    let (mut client, body) = (Client::connect(app.addr), noise(4 * MIB));
    let id = client.start_post("/upload", &[]);
    client.send_data(id, &body[..STREAM_WINDOW]);
    assert!(client.post("/echo", &body[..MIB]).body == body[..MIB]);
    assert_eq!(client.window(id), 0);
    latch.open();
    client.send_data(id, &body[STREAM_WINDOW..]);
    client.end(id);
    assert_eq!(client.reply(id).whole(), (200, "true"));
}

#[test]
fn an_upload_that_is_cut_is_an_error_for_its_handler() {
    let (report, results) = mpsc::channel();
    let routes = routes().upload(Method::POST, "/upload", 100, move |req| {
        report.send(req.body().read_exact(&mut [0]).is_ok())?;
        report.send(req.body().read_to_end(&mut Vec::new()).is_ok())?;
        Ok(Response::text("done"))
    });
    let app = App::start(config(), routes);
    let cuts: [fn(&mut Client, u32); 3] = [
        |client, id| client.cancel(id),
        |client, id| client.send(&frame(DATA, END_STREAM, id, &[0; 100])),
        |client, _| client.socket().shutdown(std::net::Shutdown::Both).unwrap(),
    ];
    let mut client = Client::connect(app.addr);
    for cut in cuts {
        let id = client.start_post("/upload", &[]);
        client.send_data(id, b"begun");
        assert_eq!(results.recv_timeout(PATIENCE), Ok(true));
        cut(&mut client, id);
        assert_eq!(results.recv_timeout(PATIENCE), Ok(false));
    }
}

#[test]
fn request_bodies_beyond_the_budget_are_refused_and_a_reset_gives_it_back() {
    let app = App::start(config().max_buffered(MIB), routes());
    let (mut client, part) = (Client::connect(app.addr), noise(100_000));
    let ids = [(); 30].map(|()| {
        let id = client.start_post("/echo", &[]);
        client.send_data(id, &part);
        id
    });
    client.round_trip();
    let (held, refused): (Vec<_>, Vec<_>) =
        ids.iter().partition(|&&id| !client.so_far(id).is_whole);
    assert!((1..=MIB / part.len()).contains(&held.len()), "{held:?}");
    refused.into_iter().for_each(|id| client.so_far(id).assert_refusal(503, "held in memory"));
    assert_eq!(client.get("/readyz").status, 200);

    held.into_iter().for_each(|id| client.cancel(id));
    eventually("the streams end", || listed(&app, "receiving") == 0);
    // A body as large as the budget fits while it is alone.
    assert!(client.post("/echo", &noise(MIB)).body == noise(MIB));
}

#[test]
#[cfg(target_os = "linux")]
fn responses_that_get_no_window_stay_within_the_budget() {
    let server = Testbed::start(&[("MAX_BUFFERED", "8MiB"), ("WORKERS", "4")]);
    let before = server.memory();
    // If all of these were held, they would take 125 MiB.
    let _clients = [(); 20].map(|()| {
        let mut client = Client::with_window(server.addr, 0);
        let ids = [(); 100].map(|()| client.start_get("/download?n=1000000"));
        client.until(|it| ids.iter().all(|&id| it.so_far(id).status != 0));
        client
    });
    let growth = server.peak_memory() - before;
    assert!(growth < 32 * MIB, "{growth}");
    assert_eq!(get(server.addr, "/readyz").status, 200);
}
