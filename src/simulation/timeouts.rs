//! Each timeout, at its default length.

use std::io;
use std::time::Duration;

use http::Method;

use super::{Cost, Dialogue, spend};
use crate::app::{Request, Response, Result, Router};
use crate::config::Config;

const SECOND: Duration = Duration::from_secs(1);
const HEADER: Duration = Duration::from_secs(10);
const STALL: Duration = Duration::from_secs(30);
const IDLE: Duration = Duration::from_secs(620);
const LARGE: usize = 100_000;

fn app() -> Router {
    let count = |request: &mut Request| -> Result<Response> {
        Ok(Response::text(io::copy(&mut request.body(), &mut io::sink())?.to_string()))
    };
    let slow = |_: &mut Request| -> Result<Response> {
        spend(Cost::Blocking(1000 * SECOND));
        Ok(Response::text("late"))
    };
    let senders = std::sync::Mutex::new(Vec::new());
    Router::new()
        .any("/", count)
        .upload(Method::POST, "/upload", u64::MAX, count)
        .get("/large", |_| Ok(Response::bytes(vec![0; LARGE])))
        .get("/slow", slow)
        .get("/timed", slow)
        .with(|route| route.timeout(7 * SECOND))
        .get("/events", move |_| {
            let (sender, response) = Response::events();
            senders.lock().unwrap().push(sender);
            Ok(response)
        })
}

fn connect() -> Dialogue {
    Dialogue::new(Config::default(), app(), 4096)
}

fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n")
}

fn post(path: &str, length: usize) -> String {
    format!("POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n")
}

fn has_output(client: &Dialogue) -> bool {
    !client.output.is_empty()
}

fn has_ended(client: &Dialogue) -> bool {
    client.progress().has_output_ended
}

fn is_reset(client: &Dialogue) -> bool {
    client.progress().is_reset
}

fn status(client: &Dialogue) -> &str {
    std::str::from_utf8(&client.output[9..12]).unwrap()
}

/// Does `act` once a second until `is_done`, and returns how long that took.
fn each_second(
    client: &mut Dialogue,
    act: impl Fn(&mut Dialogue),
    is_done: fn(&Dialogue) -> bool,
) -> Duration {
    for _ in 0..1000 {
        if !is_done(client) {
            act(client);
        }
        if !is_done(client) {
            client.wait(SECOND);
        }
    }
    client.wait_until(is_done)
}

#[test]
fn a_connection_that_sends_nothing_or_only_blank_lines_is_closed_without_a_word() {
    for bytes in ["", "\r\n"] {
        let mut client = connect();
        assert_eq!(each_second(&mut client, |it| it.send(bytes), has_ended), HEADER);
        assert!(!has_output(&client) && !is_reset(&client));
    }
}

#[test]
fn a_head_has_the_header_timeout_from_its_first_byte_however_it_trickles() {
    let mut client = connect();
    client.wait(3 * SECOND);
    client.send("GET / HTTP/1.1\r\nX: ");
    assert_eq!(each_second(&mut client, |it| it.send("a"), has_output), 3 * SECOND + HEADER);
    assert_eq!(status(&client), "408");
}

#[test]
fn a_connection_that_is_idle_after_an_answer_is_closed_without_a_word() {
    let mut client = connect();
    client.send(get("/"));
    client.output.clear();
    assert_eq!(client.wait_until(has_ended), IDLE);
    assert!(!has_output(&client) && !is_reset(&client));
}

#[test]
fn a_body_that_stalls_or_trickles_gets_408_and_one_that_moves_may_take_longer() {
    for path in ["/", "/upload"] {
        for (rate, answer, after) in
            [(0, "408", STALL), (200, "408", STALL), (500, "200", 99 * SECOND)]
        {
            let mut client = connect();
            client.send(post(path, 50_000));
            assert_eq!(each_second(&mut client, |it| it.send(vec![0; rate]), has_output), after);
            assert_eq!(status(&client), answer, "{path} at {rate} bytes a second");
        }
    }
}

#[test]
fn trailers_that_trickle_get_408() {
    let mut client = connect();
    client.send("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: ");
    assert_eq!(each_second(&mut client, |it| it.send("a"), has_ended), STALL);
    assert_eq!(status(&client), "408");
}

#[test]
fn a_reader_that_stalls_or_trickles_is_reset_and_one_that_moves_may_take_longer() {
    let is_over = |client: &Dialogue| is_reset(client) || client.output.len() > LARGE;
    for (rate, after) in [(0, STALL), (200, STALL), (500, 200 * SECOND)] {
        let mut client = connect();
        client.is_reading = false;
        client.send(get("/large"));
        assert_eq!(each_second(&mut client, |it| it.read(rate), is_over), after);
        assert_eq!(is_reset(&client), after == STALL);
    }
}

#[test]
fn the_time_that_a_handler_takes_is_not_held_against_its_client() {
    let mut client = connect();
    client.send(get("/slow") + "GET / HT");
    assert_eq!(client.wait_until(has_output), 1000 * SECOND);
    assert_eq!(status(&client), "200");
    assert_eq!(client.wait_until(has_ended), 1000 * SECOND + HEADER);
}

#[test]
fn a_request_waits_for_a_worker_for_a_minute() {
    let mut client = Dialogue::new(Config::default().workers(1), app(), 4096);
    client.send(get("/slow"));
    client.wait(SECOND);
    client.connect_again();
    client.send(get("/"));
    assert_eq!(client.wait_until(has_output), 61 * SECOND);
    assert_eq!(status(&client), "503");
}

#[test]
fn a_connection_whose_answer_is_still_on_its_way_makes_room_only_after_the_stall_timeout() {
    for (after, answer) in [(SECOND, "503"), (STALL + SECOND, "200")] {
        let mut client = Dialogue::new(Config::default().max_connections(1), app(), 4096);
        client.is_reading = false;
        client.send(get("/"));
        client.wait(after);
        client.connect_again();
        client.is_reading = true;
        client.send(get("/"));
        client.wait_until(has_output);
        assert_eq!(status(&client), answer);
    }
}

#[test]
fn a_routes_timeout_answers_while_the_handler_runs_on() {
    let mut client = connect();
    client.send(get("/timed"));
    assert_eq!(client.wait_until(has_output), 7 * SECOND);
    assert_eq!(status(&client), "504");
}

#[test]
fn a_quiet_event_stream_sends_a_comment_every_15_s() {
    let mut client = connect();
    client.send(get("/events"));
    for beat in 1..100 {
        client.output.clear();
        assert_eq!(client.wait_until(has_output), beat * 15 * SECOND);
        assert_eq!(client.output, b"3\r\n:\n\n\r\n");
    }
}

#[test]
fn a_subscriber_that_acknowledges_nothing_is_reset() {
    let mut client = connect();
    client.send(get("/events"));
    client.is_reading = false;
    assert_eq!(client.wait_until(is_reset), 2 * STALL);
}

#[test]
fn a_client_that_was_refused_is_read_from_until_it_is_silent_or_the_stall_timeout_has_passed() {
    for (bytes, after) in [("", 2 * SECOND), ("more", STALL)] {
        let mut client = connect();
        client.send(post("/", 1 << 30));
        assert_eq!(status(&client), "413");
        assert_eq!(
            each_second(&mut client, |it| it.send(bytes), |it| it.progress().is_closed),
            after
        );
    }
}

#[test]
fn a_drain_closes_an_idle_connection_just_before_its_listener() {
    let mut client = connect();
    client.begin_drain();
    assert_eq!(client.wait_until(has_ended), Duration::from_millis(4750));
}

#[test]
fn a_pause_of_the_process_times_out_no_client_whose_bytes_came_in_time() {
    let (whole, body) = (get("/"), post("/", 2) + "a");
    for (before, during) in [("", &*whole), (&whole, &whole), whole.split_at(5), (&body, "b")] {
        let mut client = connect();
        client.send(before);
        client.output.clear();
        client.send_during_pause(during, 2 * IDLE);
        assert_eq!(status(&client), "200", "after {before:?}");
    }
}

#[cfg(feature = "http2")]
mod http2 {
    use super::*;
    use crate::properties::frames::{self, END_HEADERS, END_STREAM, Frame, PREFACE, kind};

    fn connect(window: u32) -> Dialogue {
        let mut client = super::connect();
        client.send(PREFACE);
        send(
            &mut client,
            Frame::new(kind::SETTINGS, 0, 0, [&[0, 4][..], &window.to_be_bytes()].concat()),
        );
        client
    }

    fn send(client: &mut Dialogue, frame: Frame) {
        client.send(Frame::join(&[frame]));
    }

    fn head(method: &str, path: &str, flags: u8) -> Frame {
        let fields =
            [(":method", method), (":scheme", "http"), (":authority", "a"), (":path", path)];
        Frame::new(kind::HEADERS, flags, 1, frames::encode(&fields))
    }

    fn has<const KIND: u8>(client: &Dialogue) -> bool {
        Frame::split(&client.output).iter().any(|frame| frame.kind == KIND)
    }

    #[test]
    fn a_connection_with_no_whole_head_falls_under_the_header_timeout() {
        let mut client = super::connect();
        client.send(&PREFACE[..20]);
        assert_eq!(client.wait_until(has_ended), HEADER);
        assert_eq!(connect(100).wait_until(has::<{ kind::GOAWAY }>), HEADER);
        let mut client = connect(100);
        client.wait(SECOND);
        send(&mut client, head("GET", "/", 0));
        assert_eq!(client.wait_until(has::<{ kind::GOAWAY }>), SECOND + HEADER);
    }

    #[test]
    fn pings_do_not_keep_an_idle_connection_open_and_a_running_handler_does() {
        for (path, after) in [("/", IDLE), ("/slow", 1000 * SECOND + IDLE)] {
            let mut client = connect(100);
            send(&mut client, head("GET", path, END_HEADERS | END_STREAM));
            for _ in 0..6 {
                client.wait(100 * SECOND);
                send(&mut client, Frame::new(kind::PING, 0, 0, [0; 8]));
            }
            assert_eq!(client.wait_until(has::<{ kind::GOAWAY }>), after);
            assert_eq!(client.wait_until(has_ended), after + 2 * SECOND);
        }
    }

    #[test]
    fn a_body_that_stalls_or_trickles_is_refused() {
        for rate in [0, 200] {
            let mut client = connect(100);
            send(&mut client, head("POST", "/", END_HEADERS));
            let trickle = |it: &mut Dialogue| send(it, Frame::new(kind::DATA, 0, 1, vec![0; rate]));
            assert_eq!(each_second(&mut client, trickle, has::<{ kind::DATA }>), STALL);
            assert!(String::from_utf8_lossy(&client.output).contains("has stalled"));
        }
    }

    #[test]
    fn a_response_that_gets_no_window_is_reset() {
        let mut client = connect(0);
        send(&mut client, head("GET", "/large", END_HEADERS | END_STREAM));
        assert_eq!(client.wait_until(has::<{ kind::RST_STREAM }>), STALL);
    }
}

#[cfg(feature = "websocket")]
mod websocket {
    use super::*;
    use crate::properties::HANDSHAKE;
    use crate::websocket::Upgrade;

    const PING_AFTER: Duration = Duration::from_secs(20);

    fn connect() -> Dialogue {
        let app = Router::new().get("/", |req| Ok(Upgrade::new(req).accept(|_, _| Ok(()))?.1));
        let mut client = Dialogue::new(Config::default(), app, 4096);
        client.send(HANDSHAKE);
        assert_eq!(status(&client), "101");
        client.output.clear();
        client
    }

    #[test]
    fn a_quiet_client_is_kept_for_as_long_as_it_answers_pings() {
        let (mut client, ping, pong) = (connect(), [0x89, 0], [0x8a, 0x80, 0, 0, 0, 0]);
        for round in 1..=50 {
            assert_eq!(client.wait_until(has_output), round * PING_AFTER);
            assert_eq!(std::mem::take(&mut client.output), ping);
            client.send(pong);
        }
        assert_eq!(client.wait_until(is_reset), 51 * PING_AFTER + STALL);
    }

    #[test]
    fn a_message_that_stalls_closes_the_socket() {
        let (part_of_a_frame, first_fragment) =
            ([0x82, 0x85, 0, 0, 0, 0, 7], [2, 0x81, 0, 0, 0, 0, 7]);
        for bytes in [part_of_a_frame, first_fragment] {
            let mut client = connect();
            client.send(bytes);
            assert_eq!(client.wait_until(has_output), STALL);
            let (head, reason) = client.output.split_at(4);
            assert_eq!((head[0], u16::from_be_bytes([head[2], head[3]])), (0x88, 1008));
            assert_eq!(reason, b"a WebSocket message has stalled");
        }
    }
}
