//! `close_notify` follows the last byte, and never a body that was cut.

use std::io::{self, Read, Write};
use std::net::Shutdown;

use lameduck::{Response, Router};
use support::ms;

use crate::setup::{MIB, hello, narrow, pattern, start, take_records};

#[test]
fn it_follows_a_last_response_that_fills_the_socket() {
    let routes = Router::new()
        .get("/whole", |req| Ok(Response::bytes(pattern(req.query("n")?))))
        .get("/stream", |req| Ok(Response::reader(io::Cursor::new(pattern(req.query("n")?)))));
    let (authority, app) = start(|config| config, routes);
    for (path, length) in [("/whole", 5), ("/whole", MIB), ("/stream", 5), ("/stream", MIB)] {
        let mut client = narrow(&authority, app.addr);
        let reply = client.send(format!("GET {path}?n={length} HTTP/1.0\r\n\r\n")).unwrap().reply();
        assert!(reply.unwrap().body == pattern(length), "{path} {length}");
        client.assert_closed();
    }
}

#[test]
fn it_ends_a_connection_that_is_idle_too_long_or_in_a_drain() {
    let (authority, app) = start(|config| config.idle_timeout(ms(50)), hello());
    let mut client = authority.connect(app.addr);
    client.get("/").unwrap();
    client.assert_closed();

    let (authority, app) = start(|config| config, hello());
    let mut client = authority.connect(app.addr);
    client.get("/").unwrap();
    app.life.drain();
    client.assert_closed();
    assert!(app.life.wait().is_clean());
}

#[test]
fn it_ends_a_connection_that_makes_room_for_another() {
    let (authority, app) = start(|config| config.max_connections(1), hello());
    let mut first = authority.connect(app.addr);
    first.get("/").unwrap();
    assert_eq!(authority.connect(app.addr).get("/").unwrap().status, 200);
    first.assert_closed();
}

#[test]
fn a_client_that_closes_its_half_behind_its_request_is_answered() {
    let (authority, app) = start(|config| config, hello());
    let mut client = authority.connect(app.addr);
    let stream = client.0.get_mut();
    stream.conn.writer().write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
    stream.conn.send_close_notify();
    stream.sock.write_all(&take_records(&mut stream.conn)).unwrap();
    stream.sock.shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.reply().unwrap().text(), "hello");
    client.assert_closed();
}

#[test]
fn it_does_not_follow_a_body_that_has_failed() {
    let routes = Router::new().get("/short", |_| Ok(Response::sized_reader(&b"half"[..], 8))).get(
        "/failing",
        |_| {
            Ok(Response::writer(|out| {
                out.write_all(b"half")?;
                out.flush()?;
                Err(io::Error::other("the database has gone").into())
            }))
        },
    );
    let (authority, app) = start(|config| config, routes);
    for line in ["/short HTTP/1.1", "/failing HTTP/1.1", "/failing HTTP/1.0"] {
        let mut client = authority.connect(app.addr);
        client.send(format!("GET {line}\r\nHost: a\r\n\r\n")).unwrap();
        let kind = client.0.read_to_end(&mut Vec::new()).unwrap_err().kind();
        let is_cut = matches!(kind, io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset);
        assert!(is_cut, "{line}: {kind}");
    }
}

#[test]
fn it_does_not_follow_a_body_that_the_drain_has_cut() {
    let (release, released) = crossbeam_channel::bounded::<()>(0);
    let routes = Router::new().get("/", move |_| {
        let released = released.clone();
        Ok(Response::writer(move |out| {
            out.write_all(b"half")?;
            out.flush()?;
            Ok(released.recv()?)
        }))
    });
    let (authority, app) = start(|config| config.grace(ms(1000)), routes);
    let mut client = authority.connect(app.addr);
    client.send_get("/").unwrap().head().unwrap();
    assert_eq!(client.chunk().unwrap().unwrap(), b"half");
    app.life.drain();
    assert!(!app.life.wait().is_clean());
    assert_ne!(client.0.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
    drop(release);
}
