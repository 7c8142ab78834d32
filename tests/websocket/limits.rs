//! No client makes the server grow or wait without bound, and the operator sees each socket.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::thread;

use lameduck::Router;
use lameduck::websocket::{Event, Sender, Upgrade};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use support::{App, Client, Testbed, await_all_read, config, eventually, get, ms};
use tungstenite::Message;

use crate::setup::{Echo, HANDSHAKE, MIB, Socket, frame, header, text_frame};

/// Writes `bytes` again and again until the server takes no more. Returns how much it has taken.
fn send_until_blocked(socket: &mut Socket, bytes: &[u8]) -> usize {
    let stream = socket.0.get_mut();
    stream.set_write_timeout(Some(ms(300))).unwrap();
    let mut sent = 0;
    while let Ok(length) = stream.write(&bytes[sent % bytes.len()..]) {
        sent += length;
        assert!(sent < 200 * MIB, "there is no back-pressure");
    }
    sent
}

#[test]
fn a_message_over_the_routes_limit_is_refused_at_its_header() {
    let echo = Echo::start_with(config(), |routes| routes.body_limit(100));
    assert_eq!(echo.connect().send(vec![0; 100]).read().len(), 100);
    for bytes in [
        header(2, true, 101),
        header(2, true, usize::MAX),
        [frame(2, false, [0; 60]), header(0, true, 41)].concat(),
    ] {
        let closed = echo.connect().send_raw(&bytes).closed();
        assert_eq!(closed, (1009, "a WebSocket message is over the size limit".into()));
    }
}

#[test]
fn nothing_piles_up_behind_a_callback_that_blocks() {
    let echo = Echo::start(config());
    let mut socket = echo.connect();
    socket.send("block");
    echo.assert_events(&[r#"Text("block")"#]);
    send_until_blocked(&mut socket, &frame(2, true, [0; 60_000]));
    assert_eq!(echo.further_events(), [""; 0]);
    echo.release();
    assert_eq!(socket.text(), "released");
}

#[test]
fn a_client_that_does_not_read_is_not_read_from_and_loses_no_reply() {
    let echo = Echo::start(config());
    for (opcode, length) in [(2, 60_000), (9, 125)] {
        let (mut socket, one) = (echo.connect(), frame(opcode, true, vec![7; length]));
        let sent = send_until_blocked(&mut socket, &one.repeat(MIB / one.len()));
        assert_eq!(get(echo.app.addr, "/").status, 200);
        (0..sent / one.len()).for_each(|_| assert_eq!(socket.read().len(), length));
    }
}

#[test]
fn a_client_that_falls_far_behind_gets_all_that_was_accepted_and_then_1013() {
    let echo = Echo::start(config());
    let (mut socket, sender) = (echo.connect(), echo.sender());
    let accepted = (0..10_000).take_while(|_| sender.send_binary(&[0; 50_000]).is_ok()).count();
    assert!(accepted < 10_000);
    (0..accepted).for_each(|_| assert_eq!(socket.read().len(), 50_000));
    assert_eq!(socket.closed(), (1013, "a WebSocket client is too far behind".into()));
}

fn send_numbered(sender: &Sender, count: usize) -> std::io::Result<()> {
    let filling = "x".repeat(1000);
    (0..count).try_for_each(|number| sender.send(&format!("{number} {filling}")))
}

#[track_caller]
fn assert_numbered(socket: &mut Socket, count: usize) {
    (0..count).for_each(|number| assert!(socket.text().starts_with(&format!("{number} "))));
}

/// The handler sends `greeting` messages. A client's number then has as many sent to every socket.
fn room(greeting: usize) -> Router {
    let members = Arc::new(Mutex::new(Vec::new()));
    Router::new().get("/ws", move |req| {
        let everyone = members.clone();
        let (sender, response) = Upgrade::new(req).accept(move |_, event| {
            if let Event::Text(count) = event {
                for member in &*everyone.lock().unwrap() {
                    let _ = send_numbered(member, count.parse()?);
                }
            }
            Ok(())
        })?;
        send_numbered(&sender, greeting)?;
        members.lock().unwrap().push(sender);
        Ok(response)
    })
}

#[test]
fn all_that_a_handler_or_one_callback_sends_arrives_at_every_client() {
    let app = App::start(config(), room(2_000));
    let mut sockets = [Socket::connect(app.addr), Socket::connect(app.addr)];
    sockets.iter_mut().for_each(|socket| assert_numbered(socket, 2_000));
    for count in [2_000, 10_000] {
        sockets[0].send(count.to_string());
        sockets.iter_mut().for_each(|socket| assert_numbered(socket, count));
    }
}

#[test]
fn a_client_that_falls_behind_over_many_callbacks_is_still_closed() {
    let app = App::start(config(), room(0));
    let (mut quick, mut stalled) = (Socket::connect(app.addr), Socket::connect(app.addr));
    (0..40).for_each(|_| assert_numbered(quick.send("500"), 500));
    let end = std::iter::repeat_with(|| stalled.read()).take(20_000).find(Message::is_close);
    assert!(matches!(end, Some(Message::Close(Some(frame))) if u16::from(frame.code) == 1013));
}

#[test]
fn the_memory_budget_bounds_what_one_callback_sends() {
    let app = App::start(config().max_buffered(4 * MIB), room(0));
    let (mut socket, mut asking) = (Socket::connect(app.addr), Socket::connect(app.addr));
    // The second socket's turn comes only when a send to the first has failed.
    asking.send("1000000000").read();
    let end = std::iter::repeat_with(|| socket.read()).find(Message::is_close);
    assert!(matches!(end, Some(Message::Close(Some(frame))) if u16::from(frame.code) == 1013));
}

#[test]
fn unfinished_messages_share_the_memory_budget_and_give_it_back() {
    let echo = Echo::start(config().max_body(MIB).max_buffered(2 * MIB));
    let length = 950_000;
    let unfinished = [header(2, true, length), vec![0; length - 1]].concat();
    let mut first = echo.connect();
    first.send_raw(&unfinished);
    await_all_read(echo.app.addr);

    let closed = echo.connect().send_raw(&unfinished).closed();
    assert_eq!(closed, (1013, "there is no memory for a WebSocket message".into()));
    assert_eq!(echo.connect().send("small").text(), "small");
    drop(first);
    // All three sockets have closed once these have come.
    (0..4).for_each(|_| drop(echo.event()));
    eventually("the sockets are gone", || !get(echo.app.admin, "/requests").text().contains("/ws"));
    assert_eq!(echo.connect().send_raw(&unfinished).send_raw(&[0]).read().len(), length);
}

#[test]
fn a_quiet_client_is_kept_for_as_long_as_it_answers_pings() {
    let echo = Echo::start(config().stall_timeout(ms(500)).idle_timeout(ms(100)));
    let mut socket = echo.connect();
    // Each read sends the Pong for the Ping before.
    (0..3).for_each(|_| assert_eq!(socket.read(), Message::Ping("".into())));
    echo.assert_events(&["Closed(1006)"]);
    assert!(socket.0.get_mut().read(&mut [0]).is_err());
}

#[test]
fn a_slow_reader_is_kept_while_its_ping_waits_behind_earlier_messages() {
    let echo = Echo::start(config().stall_timeout(ms(1000)));
    let (mut socket, sender) = (echo.connect(), echo.sender());
    socket2::SockRef::from(socket.0.get_ref()).set_recv_buffer_size(32 << 10).unwrap();
    // The kernel takes all of this at once, and the client needs three seconds for it.
    (0..100).for_each(|_| sender.send_binary(&[0; 10_000]).unwrap());
    let mut messages = std::iter::repeat_with(|| socket.read()).filter(|it| !it.is_ping());
    for _ in 0..100 {
        assert_eq!(messages.next().unwrap().len(), 10_000);
        thread::sleep(ms(30));
    }
    assert!(sender.is_open());
}

#[test]
fn a_client_that_never_gets_to_its_ping_is_dropped() {
    let echo = Echo::start(config().stall_timeout(ms(200)));
    let (socket, sender) = (echo.connect(), echo.sender());
    socket2::SockRef::from(socket.0.get_ref()).set_recv_buffer_size(32 << 10).unwrap();
    sender.send_binary(&[0; 500_000]).unwrap();
    echo.assert_events(&["Closed(1006)"]);
}

#[test]
fn the_time_that_a_callback_takes_is_not_held_against_the_client() {
    let echo = Echo::start(config().stall_timeout(ms(100)));
    let mut client = Client::connect(echo.app.addr);
    // While some of these wait, the server reads nothing, and so would not see a Pong.
    let bytes = [HANDSHAKE.into(), text_frame("block"), text_frame("next").repeat(99)].concat();
    client.send(bytes).unwrap();
    let mut socket = Socket::after_handshake(client);
    thread::sleep(ms(400));
    echo.release();
    let texts = std::iter::repeat_with(|| socket.read()).filter(|message| !message.is_ping());
    assert!(texts.take(100).all(|message| message.is_text()));
}

#[test]
fn a_client_that_stops_reading_is_dropped() {
    let echo = Echo::start(config().stall_timeout(ms(300)));
    let (_socket, sender) = (echo.connect(), echo.sender());
    while sender.send_binary(&[0; 50_000]).is_ok() && sender.wait_for_room(support::PATIENCE) {}
    echo.assert_events(&["Closed(1006)"]);
}

#[test]
fn a_client_that_never_pauses_is_dropped_once_the_app_has_closed_its_socket() {
    let echo = Echo::start(config());
    let mut socket = echo.connect();
    socket.send("close").keep_sending(&frame(2, true, [0; 125]));
    echo.assert_events(&[r#"Text("close")"#, "Closed(1006)"]);
}

#[test]
fn a_socket_keeps_its_place_in_the_limit_of_its_route() {
    let echo =
        Echo::start_with(config().queue_timeout(ms(100)), |routes| routes.concurrency_limit(1));
    let mut socket = echo.connect();
    assert_eq!(get(echo.app.addr, "/").status, 503);
    socket.0.close(None).unwrap();
    eventually("the place is free", || get(echo.app.addr, "/").status == 200);
}

#[test]
fn sockets_count_as_connections_and_are_never_closed_to_make_room() {
    let echo = Echo::start(config().max_connections(2));
    let mut sockets = [echo.connect(), echo.connect()];
    let reply = Client::connect(echo.app.addr).send(HANDSHAKE).unwrap().reply().unwrap();
    assert_eq!(reply.status, 503);
    assert_eq!(get(echo.app.addr, "/livez").status, 200);
    sockets.iter_mut().for_each(|socket| assert_eq!(socket.send("open").text(), "open"));
}

#[test]
fn middleware_learns_of_the_end_when_the_socket_has_closed() {
    let (report, endings) = std::sync::mpsc::channel();
    let echo = Echo::start_with(config(), |routes| {
        routes.wrap(move |req, next| {
            let report = report.clone();
            Ok(next.run(req).on_end(move |ending| report.send(ending.is_complete()).unwrap()))
        })
    });
    let mut socket = echo.connect();
    assert_eq!(socket.send("open").text(), "open");
    assert!(endings.try_recv().is_err());
    drop(socket);
    assert_eq!(endings.recv_timeout(support::PATIENCE), Ok(true));
}

#[test]
fn the_admin_pages_show_a_socket() {
    let echo = Echo::start(config());
    let _socket = echo.connect();
    let page = get(echo.app.admin, "/requests");
    let is_listed = |line: &str| line.starts_with("streaming") && line.ends_with("GET /ws");
    assert!(page.text().lines().any(is_listed), "{}", page.text());
    #[cfg(feature = "metrics")]
    eventually("the upgrade is counted", || {
        get(echo.app.admin, "/metrics").text().contains(r#"{route="/ws",status="101"} 1"#)
    });
}

#[test]
#[ignore = "opens 10,000 sockets"]
fn ten_thousand_idle_sockets_take_no_thread_and_under_30_mib() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let server = Testbed::start(&[("WORKERS", "8")]);
    let before = server.memory();
    // A socket that has carried a message must give its buffers back.
    let open = |_| {
        let mut socket = Socket::connect(server.addr);
        assert_eq!(socket.send(vec![0; 2000]).read().len(), 2000);
        socket.0.into_inner()
    };
    let sockets = Vec::from_iter((0..10_000).map(open));
    let (memory, threads) = (server.memory(), server.threads());
    println!("{memory} bytes in all, and {} for each socket", (memory - before) / sockets.len());
    assert!(memory - before < 30 * MIB && threads < 30, "{memory} bytes, {threads} threads");
}
