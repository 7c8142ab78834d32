//! An open socket: messages, the callback, and the ways in which it closes.

use std::net::Shutdown;
use std::thread;

use support::{Client, PATIENCE, await_all_read, config, eventually, get, ms};
use tungstenite::Message;
use tungstenite::protocol::CloseFrame;

use crate::setup::{Echo, MIB, Socket, frame, pattern, text_frame};

#[test]
fn messages_of_every_size_come_back_whole() {
    let echo = Echo::start(config().max_body(4 * MIB));
    let mut socket = echo.connect();
    assert_eq!(socket.send("Zoë\r\n\0").text(), "Zoë\r\n\0");
    for length in [0, 125, 126, 65_535, 65_536, MIB, 4 * MIB] {
        assert!(
            socket.send(pattern(length)).read() == Message::binary(pattern(length)),
            "{length}"
        );
    }
}

#[test]
fn a_ping_is_answered_between_fragments_that_split_a_character() {
    let echo = Echo::start(config());
    let mut socket = echo.connect();
    socket.send_raw(&[frame(1, false, b"Zo\xc3"), frame(9, true, "there?")].concat());
    assert_eq!(socket.read(), Message::Pong("there?".into()));
    assert_eq!(socket.send_raw(&frame(0, true, b"\xab")).text(), "Zoë");
}

#[test]
fn the_messages_of_each_socket_are_handled_in_order() {
    let echo = Echo::start(config());
    let addr = echo.app.addr;
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut socket = Socket::connect(addr);
                let numbers = || (0..2000).map(|number| number.to_string());
                socket.send_raw(&Vec::from_iter(numbers().flat_map(|text| text_frame(&text))));
                numbers().for_each(|number| assert_eq!(socket.text(), number));
            });
        }
    });
}

#[test]
fn a_callback_that_blocks_delays_only_its_own_messages() {
    let echo = Echo::start(config());
    let (mut blocked, mut other) = (echo.connect(), echo.connect());
    blocked.send("block").send("next");
    echo.assert_events(&[r#"Text("block")"#]);
    assert_eq!(other.send("other").text(), "other");
    echo.sender().send("from another thread").unwrap();
    assert_eq!(blocked.text(), "from another thread");
    assert_eq!(echo.further_events(), [r#"Text("other")"#]);
    echo.release();
    assert_eq!([blocked.text(), blocked.text()], ["released", "next"]);
}

#[test]
fn callbacks_leave_workers_for_requests() {
    let echo = Echo::start(config().workers(2));
    let mut sockets = Vec::from_iter((0..4).map(|_| echo.connect()));
    sockets.iter_mut().for_each(|socket| _ = socket.send("block"));
    eventually("one callback runs and three wait", || {
        let page = get(echo.app.admin, "/requests");
        ["running", "queued"].map(|state| page.text().matches(state).count()) == [1, 3]
    });
    assert_eq!(get(echo.app.addr, "/").text(), "hello");
    sockets.iter().for_each(|_| echo.release());
    sockets.iter_mut().for_each(|socket| assert_eq!(socket.text(), "released"));
}

#[test]
fn a_producer_that_waits_for_room_sends_any_amount() {
    let echo = Echo::start(config());
    let (mut socket, sender) = (echo.connect(), echo.sender());
    let producer = thread::spawn(move || {
        for number in 0..200_u8 {
            assert!(sender.wait_for_room(PATIENCE));
            sender.send_binary(&[number; 100_000]).unwrap();
        }
        sender.close(1000, "");
        assert!(!sender.wait_for_room(PATIENCE));
    });
    (0..200_u8).for_each(|number| assert!(socket.read().into_data() == [number; 100_000][..]));
    assert_eq!(socket.closed().0, 1000);
    producer.join().unwrap();
}

#[test]
fn a_close_ends_the_wait_for_room() {
    let echo = Echo::start(config().stall_timeout(PATIENCE * 4));
    let (_socket, sender) = (echo.connect(), echo.sender());
    while sender.send_binary(&[0; 50_000]).is_ok() && sender.wait_for_room(ms(200)) {}
    let waiting = sender.clone();
    let producer = thread::spawn(move || waiting.wait_for_room(PATIENCE * 4));
    // Time for the producer to begin its wait. The test also passes if it has not.
    thread::sleep(ms(50));
    sender.close(1000, "");
    eventually("the wait ends", || producer.is_finished());
}

#[test]
fn a_clients_close_is_answered_after_the_replies_to_its_messages() {
    let echo = Echo::start(config());
    let mut socket = echo.connect();
    socket.0.write("last".into()).unwrap();
    socket.0.close(Some(CloseFrame { code: 4242.into(), reason: "done".into() })).unwrap();
    assert_eq!(socket.text(), "last");
    assert_eq!(socket.closed().0, 4242);
    echo.assert_events(&[r#"Text("last")"#, "Closed(4242)"]);
    assert!(!echo.sender().is_open());

    let mut socket = echo.connect();
    socket.0.close(None).unwrap();
    assert_eq!(socket.read(), Message::Close(None));
    echo.assert_events(&["Closed(1005)"]);
}

#[test]
fn the_apps_close_follows_its_messages_and_ends_the_callbacks() {
    let echo = Echo::start(config());
    let mut socket = echo.connect();
    socket.send_raw(&[text_frame("close"), text_frame("too late")].concat());
    assert_eq!(socket.text(), "goodbye");
    assert_eq!(socket.closed(), (4000, "é".repeat(61)));
    echo.assert_events(&[r#"Text("close")"#, "Closed(4000)"]);
}

#[test]
fn a_code_that_may_not_be_sent_becomes_1011() {
    let echo = Echo::start(config());
    for code in [0, 200, 1005, 1006, 5000] {
        let mut socket = echo.connect();
        echo.sender().close(code, "");
        assert_eq!(socket.closed().0, 1011);
    }
}

#[test]
fn a_callbacks_failure_closes_its_socket_and_tells_only_what_is_meant_for_the_client() {
    let echo = Echo::start(config());
    assert_eq!(echo.connect().send("refuse").closed(), (1008, "not for you".into()));
    for command in ["fail", "panic"] {
        assert_eq!(echo.connect().send(command).closed(), (1011, "internal server error".into()));
    }
    assert_eq!(echo.connect().send("alive").text(), "alive");
}

#[test]
fn what_was_received_is_handled_although_the_client_has_gone() {
    let echo = Echo::start(config());
    let mut socket = echo.connect();
    socket.send("block").send("second");
    echo.assert_events(&[r#"Text("block")"#]);
    await_all_read(echo.app.addr);
    socket.send("unread");
    Client(std::io::BufReader::new(socket.0.into_inner())).reset();
    let sender = echo.sender();
    eventually("the server notices", || !sender.is_open());
    echo.release();
    echo.assert_events(&[r#"Text("second")"#, r#"Text("unread")"#, "Closed(1006)"]);
}

#[test]
fn a_client_that_closes_its_sending_half_gets_its_replies() {
    let echo = Echo::start(config());
    let mut socket = echo.connect();
    socket.send("last").0.get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(socket.text(), "last");
    echo.assert_events(&[r#"Text("last")"#, "Closed(1006)"]);
}

#[test]
fn a_bad_frame_closes_the_socket_with_its_cause_after_the_good_ones() {
    let echo = Echo::start(config());
    for (bytes, code, cause) in [
        (b"\x81\x01a".to_vec(), 1002, "not masked"),
        (b"\xc1\x80\0\0\0\0".to_vec(), 1002, "extension"),
        (b"\x83\x80\0\0\0\0".to_vec(), 1002, "opcode"),
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), 1002, "opcode"),
        (frame(0, true, "a"), 1002, "out of order"),
        ([frame(1, false, "a"), frame(1, true, "b")].concat(), 1002, "out of order"),
        (frame(9, true, [0; 126]), 1002, "over 125 bytes"),
        (frame(9, false, ""), 1002, "malformed"),
        (frame(8, true, [3]), 1002, "malformed"),
        (frame(1, true, b"\xff"), 1007, "not UTF-8"),
    ] {
        let mut socket = echo.connect();
        assert_eq!(socket.send_raw(&[text_frame("good"), bytes].concat()).text(), "good");
        let (sent_code, reason) = socket.closed();
        assert!(sent_code == code && reason.contains(cause), "{cause}: {sent_code} {reason}");
        echo.assert_events(&[r#"Text("good")"#, &format!("Closed({code})")]);
    }
}
