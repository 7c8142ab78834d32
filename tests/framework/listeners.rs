//! A listener for another protocol takes part in a drain.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::thread;

use lameduck::testing::Drain;
use lameduck::{BlockingListener, BlockingStream, Config, Lifecycle, State};
use support::{PATIENCE, await_refusal, config, eventually, ms};

fn listen(config: &Config) -> (Lifecycle, BlockingListener) {
    let life = Lifecycle::new(config);
    let listener = BlockingListener::bind("lines", "127.0.0.1:0", config, &life).unwrap();
    life.ready();
    (life, listener)
}

fn connect(listener: &BlockingListener) -> TcpStream {
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    client
}

fn read_byte(mut stream: &BlockingStream) -> io::Result<u8> {
    let mut byte = [0];
    stream.read_exact(&mut byte).map(|()| byte[0])
}

#[test]
fn accept_ends_only_after_the_kernels_queue_is_empty() {
    let (life, listener) = listen(&config());
    let clients = [(); 20].map(|()| connect(&listener));
    let drain = Drain::start(&life);
    await_refusal(listener.local_addr().unwrap());
    while let Some(mut stream) = listener.accept() {
        assert!(stream.should_finish());
        stream.write_all(b"served").unwrap();
    }
    assert!(drain.finish().is_clean());
    for client in clients {
        assert_eq!(io::read_to_string(client).unwrap(), "served");
    }
}

#[test]
fn a_drain_wakes_accept_and_an_idle_read_and_waits_for_the_stream() {
    let (life, listener) = listen(&config());
    let client = connect(&listener);
    let mut stream = listener.accept().unwrap();
    assert!(!stream.should_finish());
    thread::scope(|scope| {
        let accepting = scope.spawn(|| listener.accept().is_none());
        let reading = scope.spawn(|| read_byte(&stream).unwrap_err().kind());
        life.drain();
        assert!(accepting.join().unwrap());
        assert_eq!(reading.join().unwrap(), ErrorKind::ConnectionAborted);
    });
    assert_eq!(life.state(), State::Draining);
    stream.write_all(b"bye").unwrap();
    drop(stream);
    assert!(life.wait().is_clean());
    assert_eq!(io::read_to_string(client).unwrap(), "bye");
}

#[test]
fn half_a_message_is_waited_for_and_counts_as_traffic() {
    let (life, listener) = listen(&config());
    let mut client = connect(&listener);
    let mut stream = listener.accept().unwrap();
    client.write_all(b"a").unwrap();
    assert_eq!(read_byte(&stream).unwrap(), b'a');

    let drain = Drain::start(&life);
    stream.set_timeout(Some(ms(100)));
    assert_eq!(read_byte(&stream).unwrap_err().kind(), ErrorKind::TimedOut);
    stream.set_timeout(None);
    client.write_all(b"b").unwrap();
    assert_eq!(read_byte(&stream).unwrap(), b'b');
    drop(stream);
    assert!(drain.finish().last_request().is_some());
}

#[test]
fn a_silent_client_of_a_protocol_without_answers_does_not_hold_a_short_drain_to_its_deadline() {
    let (life, listener) = listen(&config().grace(ms(4000)));
    let mut client = connect(&listener);
    let stream = listener.accept().unwrap();
    client.write_all(b"a").unwrap();
    assert_eq!(read_byte(&stream).unwrap(), b'a');
    life.drain();
    assert_eq!(read_byte(&stream).unwrap_err().kind(), ErrorKind::ConnectionAborted);
    drop(stream);
    assert!(life.wait().is_clean());
}

#[test]
fn connections_that_are_cut_are_reset_and_reported() {
    let (life, listener) = listen(&config());
    let clients = [(); 2].map(|()| connect(&listener));
    let mut stream = listener.accept().unwrap();
    let report = Drain::start(&life).cut();
    assert_eq!(Vec::from_iter(report.abandoned()), ["2 requests"]);
    assert!(report.to_string().contains("1 of lines (queued"), "{report}");
    assert_eq!(stream.write(b"late").unwrap_err().kind(), ErrorKind::ConnectionAborted);
    drop(stream);
    assert!(listener.accept().is_none());
    for client in clients {
        assert_eq!(io::read_to_string(client).unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
}

#[test]
fn at_the_connection_limit_a_client_waits_for_room() {
    let (_life, listener) = listen(&config().max_connections(1));
    let _clients = [(); 2].map(|()| connect(&listener));
    let first = listener.accept().unwrap();
    let second = thread::spawn(move || listener.accept().is_some());
    thread::sleep(ms(50));
    assert!(!second.is_finished());
    drop(first);
    eventually("the second is accepted", || second.is_finished());
    assert!(second.join().unwrap());
}

#[test]
fn a_unix_socket_is_served_and_its_file_is_removed() {
    let folder = tempfile::tempdir().unwrap();
    let (path, life) = (folder.path().join("lines.sock"), Lifecycle::new(&config()));
    let addr = format!("unix:{}", path.display());
    let listener = BlockingListener::bind("lines", &addr, &config(), &life).unwrap();
    life.ready();
    UnixStream::connect(&path).unwrap().write_all(b"hello").unwrap();
    assert_eq!(io::read_to_string(listener.accept().unwrap()).unwrap(), "hello");
    assert!(Drain::start(&life).finish().is_clean());
    assert!(!path.exists());
}

#[test]
fn a_signal_during_warm_up_ends_a_listener_whenever_it_is_bound() {
    let life = Lifecycle::new(&config());
    let early = BlockingListener::bind("early", "127.0.0.1:0", &config(), &life).unwrap();
    assert!(Drain::start(&life).finish().is_clean());
    let late = BlockingListener::bind("late", "127.0.0.1:0", &config(), &life).unwrap();
    assert!(early.accept().is_none() && late.accept().is_none());
}

#[test]
fn a_listener_that_could_not_work_is_refused_with_the_cause() {
    let life = Lifecycle::new(&config());
    let refusal =
        |name, addr| BlockingListener::bind(name, addr, &config(), &life).unwrap_err().to_string();
    assert!(refusal("lines", "127.0.0.1").contains("is not an address"));
    assert!(refusal("Admin", "127.0.0.1:0").contains("that name is for a server"));
    life.ready();
    assert!(refusal("lines", "127.0.0.1:0").contains("bind it before `Server::serve`"));
}
