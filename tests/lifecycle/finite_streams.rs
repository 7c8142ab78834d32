//! An event stream with an end is work: it arrives whole, or is cut so that its client can tell.

use std::sync::mpsc;
use std::thread;

use lameduck::{Config, EventSender, Response, Router};
use support::{App, Client, config, eventually, get, ms};

/// The two ways to ask for a finite stream.
const REQUESTS: [&str; 2] = ["POST", "GET"];

fn with_stream(config: Config, method: &str) -> (App, Client, EventSender) {
    let (opened, senders) = mpsc::channel();
    let answer = move |(sender, response)| {
        opened.send(sender)?;
        Ok(response)
    };
    let routes = Router::new().post("/", {
        let answer = answer.clone();
        move |_| answer(Response::events())
    });
    let routes = routes.get("/", move |_| answer(Response::finite_events()));
    let app = App::start(config, routes);
    let mut client = Client::connect(app.addr);
    client.send(format!("{method} / HTTP/1.1\r\nHost: a\r\n\r\n")).unwrap().head().unwrap();
    (app, client, senders.recv().unwrap())
}

/// Reads to the end of the stream, and says whether that was a proper one.
fn ends_properly(client: &mut Client) -> bool {
    std::iter::repeat_with(|| client.chunk()).find_map(|chunk| match chunk {
        Ok(Some(_)) => None,
        end => Some(end.is_ok()),
    }) == Some(true)
}

#[test]
fn a_drain_waits_for_a_finite_stream() {
    for method in REQUESTS {
        let (app, mut client, sender) = with_stream(config(), method);
        app.life.drain();
        support::await_refusal(app.addr);
        assert!(get(app.admin, "/requests").text().contains("sending"), "{method}");
        sender.send("last").unwrap();
        drop(sender);
        assert_eq!(client.chunk().unwrap().unwrap(), b"data: last\n\n");
        assert_eq!(client.chunk().unwrap(), None);
        assert!(app.life.wait().is_clean());
    }
}

#[test]
fn at_the_deadline_a_finite_stream_is_cut_visibly_and_counted() {
    for method in REQUESTS {
        let (app, mut client, _sender) = with_stream(config().grace(ms(500)), method);
        app.life.drain();
        assert_eq!(Vec::from_iter(app.life.wait().abandoned()), ["1 request"], "{method}");
        assert!(!ends_properly(&mut client), "{method}");
    }
}

#[test]
fn a_finite_stream_whose_client_falls_too_far_behind_is_cut_visibly() {
    let (_app, mut client, sender) = with_stream(config(), "POST");
    eventually("the client is behind", || sender.send(&"x".repeat(500_000)).is_err());
    assert!(!ends_properly(&mut client));
}

#[test]
fn a_finite_stream_whose_sender_panics_is_cut_visibly() {
    let (_app, mut client, sender) = with_stream(config(), "POST");
    let producer = thread::spawn(move || {
        sender.send("first").unwrap();
        panic!("on purpose");
    });
    assert!(producer.join().is_err());
    assert_eq!(client.chunk().unwrap().unwrap(), b"data: first\n\n");
    assert!(!ends_properly(&mut client));
}
