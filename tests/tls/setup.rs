//! What these tests share.

use std::io::BufReader;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use lameduck::{Config, Response, Router};
use rustls::{ClientConnection, StreamOwned};
use socket2::{Domain, Socket, Type};
use support::tls::{Authority, TlsClient};
use support::{App, Client, PATIENCE, Testbed};

pub const MIB: usize = 1 << 20;

pub fn hello() -> Router {
    Router::new()
        .get("/", |_| Ok(Response::text("hello")))
        .post("/echo", |req| Ok(Response::bytes(req.bytes()?.to_vec())))
}

/// A server in this process, with the certificate `server.pem`.
pub fn start(adjust: impl FnOnce(Config) -> Config, routes: Router) -> (Authority, App) {
    let authority = Authority::generate();
    let app = App::start(adjust(support::tls_config!(authority.issue("server"))), routes);
    (authority, app)
}

/// The same as a process.
pub fn start_testbed(settings: &[(&str, &str)]) -> (Authority, Testbed) {
    let authority = Authority::generate();
    let server = Testbed::start(&[&authority.issue("server").settings(), settings].concat());
    (authority, server)
}

/// Bytes in which a repeated, lost or misplaced part shows.
pub fn pattern(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

pub fn new_session(authority: &Authority) -> ClientConnection {
    let name = "localhost".try_into().unwrap();
    ClientConnection::new(authority.client_config(None).into(), name).unwrap()
}

/// Takes the records that a session has to send, so that a test can send them in its own way.
pub fn take_records(session: &mut ClientConnection) -> Vec<u8> {
    let mut records = Vec::new();
    while session.wants_write() {
        session.write_tls(&mut records).unwrap();
    }
    records
}

/// Connects with a socket that `adjust` has set up.
pub fn socket(addr: SocketAddr, adjust: impl FnOnce(&Socket)) -> TcpStream {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    adjust(&socket);
    socket.connect(&addr.into()).unwrap();
    socket.set_tcp_nodelay(true).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.into()
}

/// A client whose small buffers make the server's writes stop part-way.
pub fn narrow(authority: &Authority, addr: SocketAddr) -> TlsClient {
    let socket = socket(addr, |socket| {
        socket.set_recv_buffer_size(8192).unwrap();
        socket.set_tcp_mss(1200).unwrap();
        socket.set_linger(Some(Duration::ZERO)).unwrap();
    });
    Client(BufReader::new(StreamOwned::new(new_session(authority), socket)))
}
