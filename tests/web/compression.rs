use std::io::{Cursor, Write};
use std::sync::{Mutex, mpsc};

use lameduck::testing::Client;
use lameduck::web::compress;
use lameduck::{Response, Router};
use support::{App, PATIENCE};

use crate::{gunzip, header, send};

const GZIP: &str = "Accept-Encoding: gzip, deflate, br";

fn rows() -> String {
    (0..30_000).map(|row| format!("row {row}\n")).collect()
}

fn client() -> Client {
    let routes = Router::new()
        .get("/kind/{kind}", |req| {
            let response = match &*req.param::<String>("kind")? {
                "whole" => Response::text(rows()),
                "shared" => Response::shared(rows().into()),
                "reader" => Response::reader(Cursor::new(rows())),
                "writer" => Response::writer(|out| {
                    Ok(rows().lines().try_for_each(|row| writeln!(out, "{row}"))?)
                }),
                _ => {
                    let mut file = tempfile::tempfile()?;
                    file.write_all(rows().as_bytes())?;
                    Response::file_part(file, 0, rows().len() as u64)
                }
            };
            response.with_header("content-type", "text/csv")?.with_header("etag", "\"1\"")
        })
        .get("/with/{name}/{*value}", |req| {
            let (name, value) = (req.param::<String>("name")?, req.param::<String>("value")?);
            Response::text("x".repeat(256)).with_header(name, value)
        })
        .get("/short", |_| Ok(Response::text("x".repeat(255))))
        .get("/empty", |_| Response::writer(|_| Ok(())).with_header("content-type", "text/csv"))
        .get("/events", |_| Ok(Response::events().1))
        .wrap(compress);
    Client::new(routes).unwrap()
}

#[test]
fn every_finite_kind_of_body_is_compressed() {
    let client = client();
    for kind in ["whole", "shared", "reader", "writer", "file"] {
        let reply = send(&client, &format!("GET /kind/{kind}"), &[GZIP], "");
        let headers =
            ["content-encoding", "vary", "etag"].map(|name| header(&reply, name).unwrap());
        assert_eq!(headers, ["gzip", "accept-encoding", "W/\"1\""], "{kind}");
        assert!(gunzip(reply.body()) == rows().as_bytes(), "{kind}");
        assert!(reply.body().len() < rows().len() / 3, "{kind}");
    }
    assert_eq!(gunzip(send(&client, "GET /empty", &[GZIP], "").body()), b"");
}

/// The compressor has to empty its buffer in the middle of a flush only for such data.
#[test]
fn text_that_hardly_shrinks_arrives_whole_at_any_length() {
    let routes = Router::new().wrap(compress).post("/", |req| {
        Response::bytes(req.bytes()?.to_vec()).with_header("content-type", "text/plain")
    });
    let (client, mut random) = (Client::new(routes).unwrap(), fastrand::Rng::with_seed(1));
    for length in (32_750..32_770).chain([65_536, 100_000, 300_000]) {
        let mut body = vec![0; length];
        random.fill(&mut body);
        assert!(gunzip(send(&client, "POST /", &[GZIP], &body).body()) == body, "{length}");
    }
}

#[test]
fn the_clients_weights_are_obeyed() {
    let client = client();
    for (accepted, is_compressed) in [
        ("GZIP", true),
        ("br;q=1.0, gzip ; q=0.5", true),
        ("*", true),
        ("gzip;q=0", false),
        ("*, gzip;q=0.000", false),
        ("br, identity", false),
        ("", false),
    ] {
        let reply = send(&client, "GET /with/a/b", &[&format!("Accept-Encoding: {accepted}")], "");
        assert_eq!(header(&reply, "content-encoding").is_some(), is_compressed, "{accepted}");
        assert_eq!(header(&reply, "vary"), Some("accept-encoding"));
    }
}

#[test]
fn ranges_events_images_and_short_or_encoded_bodies_are_left_alone() {
    let client = client();
    for (path, is_compressed) in [
        ("/with/content-type/image/svg+xml", true),
        ("/with/content-type/application/json", true),
        ("/with/content-type/image/png", false),
        ("/with/content-type/text/event-stream", false),
        ("/with/content-range/bytes%200-255/999", false),
        ("/with/content-encoding/br", false),
        ("/with/cache-control/private,no-transform", false),
        ("/short", false),
        ("/events", false),
    ] {
        let reply = send(&client, &format!("GET {path}"), &[GZIP], "");
        assert_eq!(reply.status(), 200, "{path}");
        assert_eq!(header(&reply, "content-encoding") == Some("gzip"), is_compressed, "{path}");
    }
}

#[test]
fn what_a_writer_flushes_can_be_decoded_before_it_goes_on() {
    let (resume, resumed) = mpsc::channel::<()>();
    let resumed = Mutex::new(Some(resumed));
    let routes = Router::new().wrap(compress).get("/", move |_| {
        let resumed = resumed.lock().unwrap().take().unwrap();
        let response = Response::writer(move |out| {
            out.write_all(b"first")?;
            out.flush()?;
            resumed.recv_timeout(PATIENCE)?;
            Ok(out.write_all(b" second")?)
        });
        response.with_header("content-type", "text/plain")
    });
    let app = App::start(support::config(), routes);
    let mut client = support::Client::connect(app.addr);
    client.send(format!("GET / HTTP/1.1\r\nHost: a\r\n{GZIP}\r\n\r\n")).unwrap().head().unwrap();
    let mut decoder = flate2::write::GzDecoder::new(Vec::new());
    while let Some(chunk) = client.chunk().unwrap() {
        decoder.write_all(&chunk).and_then(|()| decoder.flush()).unwrap();
        if decoder.get_ref() == b"first" {
            resume.send(()).unwrap();
        }
    }
    assert_eq!(decoder.finish().unwrap(), b"first second");
}
