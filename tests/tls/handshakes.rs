//! Handshakes that are slow, many or malformed hold up nobody else.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;

use lameduck::Response;
use rustls::{ClientConfig, ProtocolVersion, RootCertStore, StreamOwned, version};
use support::tls::{self, Authority};
use support::{App, Client, PATIENCE, await_refusal, get, ms};

use crate::setup::{hello, new_session, socket, start, start_testbed, take_records};

#[test]
fn both_versions_work_and_the_key_exchange_is_post_quantum() {
    let (authority, app) = start(|config| config, hello());
    let client = authority.connect(app.addr);
    let group = client.0.get_ref().conn.negotiated_key_exchange_group().unwrap();
    assert_eq!(group.name(), rustls::NamedGroup::X25519MLKEM768);

    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(tls::certificates(authority.cert()));
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_protocol_versions(&[&version::TLS12]).unwrap();
    let config = builder.with_root_certificates(roots).with_no_client_auth();
    let mut client = tls::connect(app.addr, config).unwrap();
    assert_eq!(client.get("/").unwrap().text(), "hello");
    assert_eq!(client.0.get_ref().conn.protocol_version(), Some(ProtocolVersion::TLSv1_2));
}

#[test]
fn alpn_chooses_h2_only_with_its_feature() {
    let (authority, app) = start(|config| config, hello());
    let mut config = authority.client_config(None);
    config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
    let client = tls::connect(app.addr, config).unwrap();
    let expected = if cfg!(feature = "http2") { "h2" } else { "http/1.1" };
    assert_eq!(client.0.get_ref().conn.alpn_protocol(), Some(expected.as_bytes()));
}

#[test]
fn a_handshake_that_trickles_or_never_begins_ends_with_the_header_timeout() {
    let (authority, server) = start_testbed(&[("HEADER_TIMEOUT", "300ms")]);
    let (mut silent, mut slow) = (Client::connect(server.addr), Client::connect(server.addr));
    let was_cut = take_records(&mut new_session(&authority)).iter().any(|&byte| {
        thread::sleep(ms(20));
        slow.send([byte]).is_err()
    });
    assert!(was_cut);
    server.await_log("a TLS handshake took longer than LAMEDUCK_HEADER_TIMEOUT");
    silent.assert_closed();
}

#[test]
fn a_damaged_hello_gets_an_answer_or_a_close_and_harms_nothing() {
    let (authority, server) = start_testbed(&[]);
    let hello = take_records(&mut new_session(&authority));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let mut damaged = hello.clone();
        damaged[random.usize(..200)] = random.u8(..);
        let mut client = Client::connect(server.addr);
        client.send(damaged).unwrap().stream().shutdown(std::net::Shutdown::Write).unwrap();
        let ended = client.0.read_to_end(&mut Vec::new());
        assert!(!ended.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock));
    }
    let mut client = Client::connect(server.addr);
    let mut answer = Vec::new();
    client.send(b"\x16\x03\x01\x00\x04\x01\0\0\0").unwrap().0.read_to_end(&mut answer).unwrap();
    assert_eq!(answer[0], 21, "{answer:?} is no alert");
    server.await_log("a TLS handshake failed");
    assert_eq!(authority.connect(server.addr).get("/").unwrap().status, 200);
    assert!(!server.log().contains("panicked"), "{}", server.log());
}

#[test]
fn a_probe_over_tls_is_answered_while_every_worker_is_stuck() {
    let (entered, has_entered) = crossbeam_channel::unbounded();
    let (release, released) = crossbeam_channel::bounded::<()>(0);
    let routes = hello().get("/stuck", move |_| {
        entered.send(())?;
        let _ = released.recv();
        Ok(Response::text("released"))
    });
    let (authority, app) = start(|config| config.workers(2), routes);
    let mut stuck: Vec<_> = (0..2).map(|_| authority.connect(app.addr)).collect();
    for client in &mut stuck {
        client.send_get("/stuck").unwrap();
        has_entered.recv_timeout(PATIENCE).unwrap();
    }
    assert_eq!(authority.connect(app.addr).get("/livez").unwrap().status, 200);
    drop(release);
    stuck.iter_mut().for_each(|client| assert_eq!(client.reply().unwrap().text(), "released"));
}

/// It counts handshakes and not time: had the probes waited for the flood, all of it would be answered.
#[test]
fn probes_overtake_a_flood_of_handshakes() {
    const FLOOD: usize = 400;
    let authority = Authority::generate();
    // Its key has 4,096 bits, and so is slow.
    let pair = authority.adopt(include_str!("pairs/rsa.pem"));
    let app = App::start(support::tls_config!(pair).loops(1).header_timeout(PATIENCE), hello());
    let hello = take_records(&mut new_session(&authority));
    let mut established = authority.connect(app.addr);

    let flooder = SocketAddr::from(([127, 0, 0, 2], 0)).into();
    let connect = |_| socket(app.addr, |socket| socket.bind(&flooder).unwrap());
    let mut flood: Vec<_> = (0..FLOOD).map(connect).collect();
    flood.iter_mut().for_each(|socket| socket.write_all(&hello).unwrap());

    assert_eq!(get(app.admin, "/readyz").status, 200);
    assert_eq!(established.get("/readyz").unwrap().status, 200);
    assert_eq!(authority.connect(app.addr).get("/readyz").unwrap().status, 200);
    let is_answered = |socket: &&TcpStream| {
        socket.set_nonblocking(true).unwrap();
        socket.peek(&mut [0]).is_ok()
    };
    let answered = flood.iter().filter(is_answered).count();
    assert!(answered < FLOOD * 3 / 4, "the probes waited for {answered} handshakes");
}

#[test]
fn handshakes_that_hang_make_room_at_the_connection_limit() {
    let (authority, app) =
        start(|config| config.max_connections(4).header_timeout(PATIENCE * 2), hello());
    let hello = take_records(&mut new_session(&authority));
    let mut hanging: Vec<_> = (0..4).map(|_| Client::connect(app.addr)).collect();
    for client in &mut hanging {
        client.send(&hello).unwrap().0.read_exact(&mut [0]).unwrap();
    }
    assert_eq!(authority.connect(app.addr).get("/").unwrap().status, 200);
}

#[test]
fn a_drain_waits_for_a_handshake_that_has_begun_and_answers_its_request() {
    let (authority, app) = start(|config| config, hello());
    let mut silent = Client::connect(app.addr);
    let (mut session, mut socket) = (new_session(&authority), socket(app.addr, |_| ()));
    socket.write_all(&take_records(&mut session)).unwrap();
    socket.peek(&mut [0]).unwrap();
    app.life.drain();
    await_refusal(app.addr);
    silent.assert_closed();

    // The request goes out with the end of the handshake.
    session.writer().write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
    let mut client = Client(std::io::BufReader::new(StreamOwned::new(session, socket)));
    let reply = client.reply().unwrap();
    assert_eq!((reply.text(), reply.closes()), ("hello", true));
    client.assert_closed();
    drop(client);
    assert!(app.life.wait().is_clean());
}

#[test]
fn a_bad_server_name_gets_an_alert_and_stays_out_of_the_log() {
    let (authority, server) = start_testbed(&[]);
    let mut hello = take_records(&mut new_session(&authority));
    let at = hello.windows(9).position(|window| window == b"localhost").unwrap();
    hello[at..at + 9].copy_from_slice(b"evil name");
    let (mut stream, mut answer) = (socket(server.addr, |_| {}), Vec::new());
    stream.write_all(&hello).and_then(|()| stream.read_to_end(&mut answer)).unwrap();
    assert_eq!(answer, [21, 3, 3, 0, 2, 2, 47]);
    server.await_log("a TLS handshake failed");
    assert!(!server.log().contains("evil"), "{}", server.log());
}
