//! Slow clients, overload and faults. In each, the probes answer within their timeout, memory stays
//! bounded, and service resumes by itself.
#![cfg(target_os = "linux")]

mod descriptor_limit;
mod exhaustion;
mod faults;
mod isolation;
mod many_routes;
mod memory;
mod pool;
mod queue;
mod routes;
mod slow;

use std::io::BufReader;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};
use support::{Client, PATIENCE, Reply, eventually, get};

const MIB: usize = 1 << 20;

/// Settings under which no client is ever too slow, so that a timeout can't be what saves a test.
const NO_TIMEOUTS: [(&str, &str); 2] = [("HEADER_TIMEOUT", "1h"), ("STALL_TIMEOUT", "1h")];

/// Asks as a kubelet does: on a new connection, and with a second for all of it.
#[track_caller]
fn assert_probes_pass(addr: SocketAddr) {
    for probe in ["/livez", "/readyz"] {
        let start = Instant::now();
        assert_eq!(get(addr, probe).status, 200, "{probe}");
        assert!(start.elapsed() < Duration::from_secs(1), "{probe} took {:?}", start.elapsed());
    }
}

#[track_caller]
fn assert_service_resumes(addr: SocketAddr) {
    eventually("service resumes", || {
        Client::connect(addr).get("/").is_ok_and(|it| it.status == 200)
    });
}

#[track_caller]
fn assert_shed(reply: &Reply) {
    assert_eq!((reply.status, reply.header("retry-after")), (503, Some("1")));
}

fn post_head(length: usize) -> String {
    format!("POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n")
}

/// Tests with many connections take turns, since they share this process's descriptors. Servers
/// that are started afterwards inherit the raised limit.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Connects with small buffers, so that the kernel hides little of a client that does not read.
/// The close is a reset, which leaves no port in TIME_WAIT.
fn narrow(addr: SocketAddr) -> Client {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(2048).unwrap();
    socket.set_tcp_mss(536).unwrap();
    socket.set_linger(Some(Duration::ZERO)).unwrap();
    socket.connect(&addr.into()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    Client(BufReader::with_capacity(256, socket.into()))
}

/// Clients that have each sent `bytes`, or have been cut off in the attempt.
fn crowd(addr: SocketAddr, size: usize, bytes: impl AsRef<[u8]>) -> Vec<Client> {
    let mut clients: Vec<_> = Vec::new();
    for _ in 0..size {
        let mut client = narrow(addr);
        let _ = client.send(&bytes);
        clients.push(client);
    }
    clients
}
