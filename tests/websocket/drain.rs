//! The end of a socket when its server stops.

use std::thread;
use std::time::Instant;

use support::{await_refusal, config, ms};

use crate::setup::{Echo, Socket, frame, text_frame};

#[test]
fn the_app_hears_of_a_drain_while_messages_still_flow() {
    let echo = Echo::start(config().drain_min(ms(20_000)).drain_max(ms(20_000)));
    let mut socket = echo.connect();
    echo.app.life.drain();
    assert_eq!(socket.text(), "draining");
    assert_eq!(socket.send("still open").text(), "still open");
    assert_eq!(echo.connect().text(), "draining");
}

#[test]
fn a_drain_handles_what_was_received_sends_what_was_queued_and_closes_with_1012() {
    let echo = Echo::start(config());
    let (mut socket, sender) = (echo.connect(), echo.sender());
    socket.send("block");
    echo.assert_events(&[r#"Text("block")"#]);
    // The server reads only a few of these while the callback blocks.
    let texts = Vec::from_iter((0..1000).map(|number| number.to_string()));
    texts.iter().for_each(|text| _ = socket.send(text.as_str()));
    sender.send_binary(&[0; 900_000]).unwrap();
    echo.app.life.drain();
    await_refusal(echo.app.addr);
    echo.release();

    assert_eq!(socket.read().len(), 900_000);
    assert_eq!(socket.text(), "released");
    let mut replies = Vec::from_iter((0..=texts.len()).map(|_| socket.text()));
    replies.remove(replies.iter().position(|reply| reply == "draining").unwrap());
    assert_eq!(replies, texts);
    assert_eq!(socket.closed(), (1012, "the server is restarting".into()));
    assert!(echo.app.life.wait().is_clean());
    assert_eq!(echo.further_events().last().unwrap(), "Closed(1012)");
}

#[test]
fn a_message_that_has_begun_to_arrive_is_awaited() {
    let echo = Echo::start(config());
    let (mut socket, frame) = (echo.connect(), text_frame("in two parts"));
    socket.send_raw(&frame[..9]);
    echo.app.life.drain();
    await_refusal(echo.app.addr);
    assert_eq!(socket.text(), "draining");
    assert_eq!(socket.send_raw(&frame[9..]).text(), "in two parts");
    assert_eq!(socket.closed().0, 1012);
}

#[test]
fn a_message_that_crosses_the_close_frame_is_still_handled() {
    let echo = Echo::start(config());
    let mut socket = echo.connect();
    echo.app.life.drain();
    assert_eq!(socket.text(), "draining");
    assert_eq!(socket.close_frame().0, 1012);
    socket.send_raw(&text_frame("crossed")).assert_ended();
    assert!(echo.app.life.wait().is_clean());
    assert_eq!(echo.further_events(), ["Draining", r#"Text("crossed")"#, "Closed(1012)"]);
}

#[test]
fn the_closes_are_spread_out() {
    let echo = Echo::start(config());
    let sockets = Vec::from_iter((0..30).map(|_| echo.connect()));
    let start = Instant::now();
    echo.app.life.drain();
    let close = move |mut socket: Socket| {
        assert_eq!((socket.text().as_str(), socket.closed().0), ("draining", 1012));
        start.elapsed()
    };
    let threads = Vec::from_iter(sockets.into_iter().map(|it| thread::spawn(move || close(it))));
    let times = Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()));
    // They are 20 ms apart, and a busy machine can only make them later.
    assert!(times.iter().filter(|&&time| time > ms(250)).count() >= 12, "{times:?}");
    assert!(echo.app.life.wait().is_clean());
}

#[test]
fn clients_that_never_answer_read_or_finish_hold_a_drain_up_only_briefly() {
    let echo = Echo::start(config().grace(ms(60_000)));
    let (_deaf, sender) = (echo.connect(), echo.sender());
    while sender.send_binary(&[0; 50_000]).is_ok() && sender.wait_for_room(ms(200)) {}
    let (_silent, mut halfway) = (echo.connect(), echo.connect());
    halfway.send_raw(&text_frame("never whole")[..8]);
    let start = Instant::now();
    echo.app.life.drain();
    assert!(echo.app.life.wait().is_clean());
    assert!(start.elapsed() < ms(20_000));
    assert_eq!(echo.further_events().iter().filter(|event| *event == "Closed(1006)").count(), 3);
}

#[test]
fn a_client_that_never_pauses_does_not_keep_its_socket_open() {
    let echo = Echo::start(config().grace(ms(120_000)));
    let mut socket = echo.connect();
    socket.keep_sending(&frame(10, true, [0; 125]));
    echo.app.life.drain();
    assert_eq!((socket.text().as_str(), socket.close_frame().0), ("draining", 1012));
    echo.assert_events(&["Draining", "Closed(1006)"]);
}

#[test]
fn a_callback_that_outlasts_the_drain_is_reported_and_its_client_still_gets_1012() {
    let echo = Echo::start(config().grace(ms(2000)));
    let mut socket = echo.connect();
    socket.send("block").send("never handled");
    echo.assert_events(&[r#"Text("block")"#]);
    echo.app.life.drain();
    assert_eq!(socket.close_frame().0, 1012);
    let report = echo.app.life.wait();
    assert!(
        !report.is_clean() && report.notes().any(|note| note.contains("GET /ws")),
        "{report:?}"
    );
    echo.release();
    echo.assert_events(&["Closed(1006)"]);
}
