//! Requests from clients that never retry, half on kept-alive connections and half on new ones.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use crate::{Client, ms};

/// What the clients send.
#[derive(Clone, Copy, Debug)]
pub enum Traffic {
    /// `POST /`, which must be echoed. No proxy sends a POST twice.
    Echo,
    /// `GET /hello/NAME`, for `examples/hello.rs`.
    Hello,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub sent: usize,
    /// Answered by a replica that was draining.
    pub late: usize,
    pub failures: Vec<String>,
    pub slowest: Duration,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sent, failures, slowest, .. } = self;
        write!(f, "{} of {sent} failed; the slowest took {slowest:.2?}", failures.len())
    }
}

/// Sends POSTs for as long as `during` runs. `route` gives the address for each new connection.
pub fn under_load(route: impl Fn() -> SocketAddr + Sync, during: impl FnOnce()) -> Tally {
    under_load_of(Traffic::Echo, route, during)
}

/// The same with any `traffic`.
pub fn under_load_of(
    traffic: Traffic,
    route: impl Fn() -> SocketAddr + Sync,
    during: impl FnOnce(),
) -> Tally {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    let (stop, route) = (&AtomicBool::new(false), &route);
    thread::scope(|scope| {
        let clients: Vec<_> =
            (0..8).map(|n| scope.spawn(move || client(traffic, n % 2 == 0, route, stop))).collect();
        let running = StopOnDrop(stop);
        during();
        drop(running);
        clients.into_iter().map(|client| client.join().unwrap()).fold(Tally::default(), |a, b| {
            Tally {
                sent: a.sent + b.sent,
                late: a.late + b.late,
                failures: [a.failures, b.failures].concat(),
                slowest: a.slowest.max(b.slowest),
            }
        })
    })
}

fn client(
    traffic: Traffic,
    keeps_alive: bool,
    route: &impl Fn() -> SocketAddr,
    stop: &AtomicBool,
) -> Tally {
    let mut tally = Tally::default();
    let mut kept = None;
    while !stop.load(Relaxed) {
        tally.sent += 1;
        let (number, start) = (tally.sent, Instant::now());
        let expected = match traffic {
            Traffic::Echo => format!("order {number}"),
            Traffic::Hello => format!("Hello, {number}!"),
        };
        let outcome = (|| {
            let mut client = kept.take().map_or_else(|| Client::try_connect(route()), Ok)?;
            let reply = match traffic {
                Traffic::Echo => client.post("/", &expected)?,
                Traffic::Hello => client.get(&format!("/hello/{number}"))?,
            };
            kept = (keeps_alive && !reply.closes()).then_some(client);
            io::Result::Ok(reply)
        })();
        tally.slowest = tally.slowest.max(start.elapsed());
        match outcome {
            Ok(reply) if reply.status == 200 && reply.text() == expected => {
                tally.late += usize::from(reply.header("readonly").is_some());
            }
            failure => tally.failures.push(format!("{failure:?}")),
        }
        thread::sleep(ms(5));
    }
    tally
}
