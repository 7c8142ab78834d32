//! WebSockets, against an echo server in this process that `--during` tells to end its connections.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::thread;

use tungstenite::{Message, WebSocket};

use crate::{Ended, drill};

/// What a connection does once the deployment has begun.
type Ending = fn(&mut WebSocket<TcpStream>);

fn deploy(ending: Ending) -> Ended {
    let folder = tempfile::tempdir().unwrap();
    let marker = folder.path().join("deployed");
    let during = format!("touch '{}'", marker.display());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("ws://{}/", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming() {
            let marker = marker.clone();
            thread::spawn(move || echo(stream.unwrap(), &marker, ending));
        }
    });
    drill(&["--url", &url, "--during", &during, "--lag=1s", "--rate=60"], &[])
}

fn echo(stream: TcpStream, marker: &Path, ending: Ending) -> Option<()> {
    let is_old = !marker.exists();
    let mut socket = tungstenite::accept(stream).ok()?;
    while !(is_old && marker.exists()) {
        let message = read_text(&mut socket)?;
        socket.send(message).ok()?;
    }
    ending(&mut socket);
    Some(())
}

fn read_text(socket: &mut WebSocket<TcpStream>) -> Option<Message> {
    std::iter::from_fn(|| socket.read().ok()).find(Message::is_text)
}

fn close(socket: &mut WebSocket<TcpStream>) {
    socket.close(None).ok();
    while socket.read().is_ok() {}
}

#[test]
fn a_websocket_that_is_closed_properly_passes() {
    deploy(close).exits(0).says(&["streams ended properly"]).never_says(" 0 streams");
}

#[test]
fn a_message_that_crosses_the_close_frame_is_sent_again() {
    // The server has not read the message when it closes, just as if that were still on its way.
    let close_as_a_message_arrives: Ending = |socket| {
        socket.get_ref().peek(&mut [0]).ok();
        close(socket);
    };
    deploy(close_as_a_message_arrives).exits(0);
}

#[test]
fn a_websocket_that_is_cut_fails() {
    deploy(|_| {}).exits(1).says(&["cut streams", "Close frame"]);
}

#[test]
fn a_message_that_is_read_and_never_answered_fails() {
    let drop_a_message: Ending = |socket| {
        read_text(socket);
        close(socket);
    };
    deploy(drop_a_message).exits(1).says(&["lost messages", "before sending Close"]);
}
