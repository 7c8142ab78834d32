//! Writers, shared bytes and sized readers; middleware that changes a body or awaits its end.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver};

use lameduck::http::{self, StatusCode};
use lameduck::{Bytes, Request, Response, Result, Router, testing};
use support::{App, Client, PATIENCE, eventually, get};

use crate::serve;

const KINDS: [&str; 6] = ["whole", "shared", "reader", "sized", "file", "writer"];

/// `hello` as each kind of body, and bodies that fail or never end.
fn body(req: &mut Request) -> Result<Response> {
    Ok(match &*req.param::<String>("kind")? {
        "whole" => Response::text("hello"),
        "shared" => Response::shared(Bytes::from_static(b"hello")),
        "reader" => Response::reader(&b"hello"[..]),
        "sized" => Response::sized_reader(&b"hello and more"[..], 5),
        "short" => Response::sized_reader(&b"hel"[..], 5),
        "writer" => Response::writer(|out| Ok(out.write_all(b"hello")?)),
        "error" => Response::writer(|out| Err(out.write_all(b"hel").map(|()| "broken")?.into())),
        "panic" => Response::writer(|_| panic!("on purpose")),
        "endless" => Response::writer(|out| Ok(io::copy(&mut io::repeat(0), out).map(drop)?)),
        _ => {
            let mut file = tempfile::tempfile()?;
            file.write_all(b"oh hello you")?;
            Response::file_part(file, 3, 5)
        }
    })
}

/// Also gives whether each response was complete, and how much of its body was sent.
fn app() -> (App, Receiver<(bool, u64)>) {
    let (ended, endings) = mpsc::channel();
    let routes = Router::new()
        .get("/{kind}", body)
        .get("/loud/{kind}", body)
        .with(|route| {
            route.wrap(|req, next| {
                next.run(req).map_body(|piece, out| {
                    out.extend(piece.unwrap_or(b"!").to_ascii_uppercase());
                    Ok(())
                })
            })
        })
        .wrap(move |req, next| {
            let ended = ended.clone();
            Ok(next
                .run(req)
                .on_end(move |end| _ = ended.send((end.is_complete(), end.body_bytes()))))
        });
    (serve(routes), endings)
}

#[test]
fn each_kind_of_body_is_sent_whole_can_be_wrapped_and_reports_its_end() {
    let (app, endings) = app();
    let mut client = Client::connect(app.addr);
    for kind in KINDS {
        let reply = client.get(&format!("/{kind}")).unwrap();
        let length = (kind != "reader" && kind != "writer").then_some("5");
        assert_eq!((reply.text(), reply.header("content-length")), ("hello", length), "{kind}");
        assert_eq!(endings.recv_timeout(PATIENCE), Ok((true, 5)), "{kind}");
        assert_eq!(client.get(&format!("/loud/{kind}")).unwrap().text(), "HELLO!", "{kind}");
        assert_eq!(endings.recv_timeout(PATIENCE), Ok((true, 6)), "{kind}");
    }
}

#[test]
fn a_body_that_fails_never_looks_whole_to_the_client_or_to_middleware() {
    let (app, endings) = app();
    for path in ["/error", "/panic", "/short", "/loud/error", "/loud/panic", "/loud/short"] {
        for version in ["1.1", "1.0"] {
            let mut client = Client::connect(app.addr);
            client.send(format!("GET {path} HTTP/{version}\r\nHost: a\r\n\r\n")).unwrap();
            assert!(client.reply().is_err(), "{path} over HTTP/{version}");
            assert!(!endings.recv_timeout(PATIENCE).unwrap().0, "{path} over HTTP/{version}");
        }
    }
}

#[test]
fn a_writer_stops_when_its_client_leaves_and_is_not_run_for_head() {
    let (app, endings) = app();
    let mut client = Client::connect(app.addr);
    client.send("HEAD /endless HTTP/1.1\r\nHost: a\r\n\r\n").unwrap().head().unwrap();
    assert_eq!(endings.recv_timeout(PATIENCE), Ok((true, 0)));

    client.send_get("/endless").unwrap().head().unwrap();
    client.chunk().unwrap();
    client.reset();
    let (is_complete, sent) = endings.recv_timeout(PATIENCE).unwrap();
    assert!(!is_complete && sent > 0);
}

#[test]
fn a_writer_stays_only_a_little_ahead_of_a_slow_client() {
    const BLOCK: usize = 64 << 10;
    const BLOCKS: usize = 1024;
    let written = Arc::new(AtomicUsize::new(0));
    let counter = written.clone();
    let app = serve(Router::new().get("/", move |_| {
        let counter = counter.clone();
        Ok(Response::writer(move |out| {
            for _ in 0..BLOCKS {
                out.write_all(&[0; BLOCK])?;
                counter.fetch_add(BLOCK, SeqCst);
            }
            Ok(())
        }))
    }));
    let mut client = Client::connect(app.addr);
    client.send_get("/").unwrap().head().unwrap();
    eventually("the writer begins", || written.load(SeqCst) > 0);
    // These round trips give a writer that nothing holds back the time to run away.
    (0..50).for_each(|_| _ = get(app.addr, "/livez"));
    let mut read = 0;
    while let Some(chunk) = client.chunk().unwrap() {
        read += chunk.len();
        // The kernel's buffers at both ends hold most of this.
        assert!(written.load(SeqCst) < read + (BLOCK * BLOCKS) / 2);
    }
    assert_eq!(read, BLOCK * BLOCKS);
}

#[test]
fn a_drain_waits_for_a_writer() {
    let (resume, resumed) = crossbeam_channel::unbounded::<()>();
    let app = serve(Router::new().get("/", move |_| {
        let resumed = resumed.clone();
        Ok(Response::writer(move |out| {
            out.write_all(b"first").and_then(|()| out.flush())?;
            resumed.recv_timeout(PATIENCE)?;
            Ok(out.write_all(b"last")?)
        }))
    }));
    let mut client = Client::connect(app.addr);
    client.send_get("/").unwrap().head().unwrap();
    assert_eq!(client.chunk().unwrap().unwrap(), b"first");
    app.life.drain();
    support::await_refusal(app.addr);
    resume.send(()).unwrap();
    assert_eq!(client.chunk().unwrap().unwrap(), b"last");
    assert_eq!(client.chunk().unwrap(), None);
    drop(client);
    assert!(app.life.wait().is_clean());
}

#[test]
fn middleware_can_replace_a_body_and_keep_the_status_and_headers() {
    let routes = Router::new()
        .get("/", |_| Ok(Response::text("")))
        .wrap(|req, next| Ok(next.run(req).with_body_of(Response::html("<p>no</p>"))));
    let reply = testing::Client::new(routes).unwrap().post("/", "");
    assert_eq!((reply.status().as_u16(), &reply.body()[..]), (405, &b"<p>no</p>"[..]));
    assert_eq!(reply.headers()["allow"], "GET, HEAD");
    assert_eq!(reply.headers()["content-type"], "text/html; charset=utf-8");
}

#[test]
fn a_response_that_middleware_drops_reports_that_it_was_not_sent() {
    let (ended, endings) = mpsc::channel();
    drop(Response::text("a").on_end(move |end| ended.send(end.is_complete()).unwrap()));
    assert_eq!(Vec::from_iter(endings), [false]);
}

#[test]
fn a_response_converts_to_and_from_that_of_the_http_crate() {
    let original = http::Response::builder().status(201).header("a", "1").header("a", "2");
    let back = http::Response::try_from(Response::from(original.body("made").unwrap())).unwrap();
    assert_eq!((back.status(), &back.body()[..]), (StatusCode::CREATED, &b"made"[..]));
    assert_eq!(Vec::from_iter(back.headers().get_all("a")), ["1", "2"]);
    assert!(http::Response::try_from(Response::writer(|_| Err("broken".into()))).is_err());
}

#[test]
fn a_redirect_keeps_a_users_text_inside_its_location() {
    let response = Response::redirect("/é x?a=%20\r\nSet-Cookie: b");
    assert_eq!(response.status(), 303);
    assert_eq!(response.headers()["location"], "/%C3%A9%20x?a=%20%0D%0ASet-Cookie:%20b");
}

#[test]
fn a_writer_that_never_flushes_passes_each_token_of_a_live_stream_on() {
    for is_transformed in [false, true] {
        let (source, mut tokens) = io::pipe().unwrap();
        let app = serve(Router::new().get("/", move |_| {
            let mut source = source.try_clone()?;
            let response = Response::writer(move |out| Ok(io::copy(&mut source, out).map(drop)?));
            if !is_transformed {
                return Ok(response);
            }
            response
                .map_body(|piece, out| Ok(io::Write::write_all(out, piece.unwrap_or_default())?))
        }));
        let mut client = Client::connect(app.addr);
        client.send_get("/").unwrap().head().unwrap();
        for token in [b"one", b"two"] {
            io::Write::write_all(&mut tokens, token).unwrap();
            assert_eq!(client.chunk().unwrap().unwrap(), token);
        }
        drop(tokens);
        assert_eq!(client.chunk().unwrap(), None);
    }
}
