//! POSTs from clients that never retry, half on kept-alive connections and half on new ones.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use support::{Client, ms};

#[derive(Debug, Default)]
pub struct Tally {
    pub sent: usize,
    /// Answered by a replica that was draining.
    pub late: usize,
    pub failures: Vec<String>,
}

/// Sends load for as long as `during` runs. `route` gives the address for each new connection.
pub fn under_load(route: impl Fn() -> SocketAddr + Sync, during: impl FnOnce()) -> Tally {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    let (stop, route) = (&AtomicBool::new(false), &route);
    thread::scope(|scope| {
        let clients: Vec<_> =
            (0..8).map(|n| scope.spawn(move || client(n % 2 == 0, route, stop))).collect();
        let running = StopOnDrop(stop);
        during();
        drop(running);
        clients.into_iter().map(|client| client.join().unwrap()).fold(Tally::default(), |a, b| {
            Tally {
                sent: a.sent + b.sent,
                late: a.late + b.late,
                failures: [a.failures, b.failures].concat(),
            }
        })
    })
}

fn client(keeps_alive: bool, route: &impl Fn() -> SocketAddr, stop: &AtomicBool) -> Tally {
    let mut tally = Tally::default();
    let mut kept = None;
    while !stop.load(Relaxed) {
        tally.sent += 1;
        let order = format!("order {}", tally.sent);
        let outcome = (|| {
            let mut client = kept.take().map_or_else(|| Client::try_connect(route()), Ok)?;
            let reply = client.post("/", &order)?;
            kept = (keeps_alive && !reply.closes()).then_some(client);
            io::Result::Ok(reply)
        })();
        match outcome {
            Ok(reply) if reply.status == 200 && reply.text() == order => {
                tally.late += usize::from(reply.header("readonly").is_some());
            }
            failure => tally.failures.push(format!("{failure:?}")),
        }
        thread::sleep(ms(5));
    }
    tally
}
