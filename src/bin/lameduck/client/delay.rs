//! `--round-trip`: a connection on which bytes, closes and resets take time to cross, both ways.
//!
//! On loopback a client learns of a close at once, so a request and a close almost never cross. Over
//! a network they do, and the request is lost.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use slab::Slab;
use socket2::SockRef;

const READ_SIZE: usize = 16 << 10;

/// The most reads that are on their way in one direction.
const IN_FLIGHT: usize = 256;

/// Makes slow connections. The client gets one end of a connection on loopback, and a thread carries
/// whatever passes between the other end and the server.
#[derive(Debug)]
pub struct Delay {
    one_way: Duration,
    /// Held from a `connect` to its `accept`.
    listener: Mutex<TcpListener>,
    new_links: mpsc::Sender<[TcpStream; 2]>,
    waker: Waker,
}

impl Delay {
    /// Its thread lasts as long as the process.
    pub fn new(round_trip: Duration) -> io::Result<Arc<Self>> {
        let listener = Mutex::new(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
        let (poll, (new_links, arriving), one_way) =
            (Poll::new()?, mpsc::channel(), round_trip / 2);
        let waker = Waker::new(poll.registry(), Token(usize::MAX))?;
        thread::Builder::new().spawn(move || carry(poll, &arriving, one_way))?;
        Ok(Arc::new(Self { one_way, listener, new_links, waker }))
    }

    pub fn round_trip(&self) -> Duration {
        2 * self.one_way
    }

    /// Takes one round trip, as does a refusal.
    pub fn connect(&self, address: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
        thread::sleep(self.one_way);
        let server = TcpStream::connect_timeout(&address, timeout);
        thread::sleep(self.one_way);
        let (server, (client, relay)) = (server?, self.pair()?);
        for stream in [&server, &relay] {
            stream.set_nodelay(true)?;
            stream.set_nonblocking(true)?;
        }
        self.new_links.send([server, relay]).ok();
        self.waker.wake().map(|()| client)
    }

    fn pair(&self) -> io::Result<(TcpStream, TcpStream)> {
        let listener = self.listener.lock().unwrap_or_else(PoisonError::into_inner);
        let client = TcpStream::connect(listener.local_addr()?)?;
        loop {
            let (relay, peer) = listener.accept()?;
            if peer == client.local_addr()? {
                return Ok((client, relay));
            }
        }
    }
}

/// Serves every link: two sockets, and what is on its way from each.
fn carry(mut poll: Poll, arriving: &mpsc::Receiver<[TcpStream; 2]>, one_way: Duration) {
    let mut links = Slab::<([TcpStream; 2], [Direction; 2])>::new();
    // When a link has something to deliver. All delays are equal, so this stays in order.
    let mut timers = VecDeque::<(Instant, usize)>::new();
    let (mut events, mut buffer) = (Events::with_capacity(256), vec![0; READ_SIZE]);
    loop {
        let timeout = timers.front().map(|(due, _)| due.saturating_duration_since(Instant::now()));
        // A signal can interrupt it, and there are then no events.
        poll.poll(&mut events, timeout).ok();
        for streams in arriving.try_iter() {
            let (token, both) =
                (Token(links.vacant_key()), Interest::READABLE | Interest::WRITABLE);
            let watch = |it: &TcpStream| {
                poll.registry().register(&mut SourceFd(&it.as_raw_fd()), token, both)
            };
            if streams.iter().try_for_each(watch).is_ok() {
                links.insert((streams, Default::default()));
            }
        }
        let now = Instant::now();
        let mut keys = Vec::from_iter(events.iter().map(|event| event.token().0));
        let due = timers.partition_point(|(due, _)| *due <= now);
        keys.extend(timers.drain(..due).map(|(_, key)| key));
        for key in keys {
            let Some(([a, b], [from_a, from_b])) = links.get_mut(key) else { continue };
            let is_reset = !from_a.deliver(b, now) || !from_b.deliver(a, now);
            let due = Instant::now() + one_way;
            if from_a.read(a, &mut buffer, due) | from_b.read(b, &mut buffer, due) {
                timers.push_back((due, key));
            }
            if is_reset || (from_a.is_over() && from_b.is_over()) {
                links.remove(key);
            }
        }
    }
}

#[derive(Default)]
struct Direction {
    /// Each read, with when it arrives. An empty one is a close, and an error a reset.
    in_flight: VecDeque<(Instant, io::Result<Vec<u8>>)>,
    has_ended: bool,
}

impl Direction {
    /// Returns whether anything was read.
    fn read(&mut self, mut from: &TcpStream, buffer: &mut [u8], due: Instant) -> bool {
        let before = self.in_flight.len();
        while !self.has_ended && self.in_flight.len() < IN_FLIGHT {
            match from.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                read => {
                    self.has_ended = !matches!(read, Ok(1..));
                    self.in_flight.push_back((due, read.map(|length| buffer[..length].to_vec())));
                }
            }
        }
        self.in_flight.len() > before
    }

    /// Writes what has arrived by `now`. Returns false if that is a reset: close `to` to pass it on.
    fn deliver(&mut self, mut to: &TcpStream, now: Instant) -> bool {
        while let Some((_, read)) = self.in_flight.front_mut().filter(|(due, _)| *due <= now) {
            let Ok(bytes) = read else {
                SockRef::from(to).set_linger(Some(Duration::ZERO)).ok();
                return false;
            };
            let written = match bytes.is_empty() {
                true => to.shutdown(Shutdown::Write).map(|()| 0),
                false => to.write(bytes),
            };
            match written {
                Ok(length) if length < bytes.len() => drop(bytes.drain(..length)),
                Ok(_) => drop(self.in_flight.pop_front()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                // The other direction has seen why.
                Err(_) => *self = Self { has_ended: true, ..Self::default() },
            }
        }
        true
    }

    fn is_over(&self) -> bool {
        self.has_ended && self.in_flight.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND_TRIP: Duration = Duration::from_millis(60);

    fn connect() -> (TcpStream, TcpStream) {
        static DELAY: std::sync::LazyLock<Arc<Delay>> =
            std::sync::LazyLock::new(|| Delay::new(ROUND_TRIP).unwrap());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = listener.local_addr().unwrap();
        let client = DELAY.connect(address, Duration::from_secs(30));
        (client.unwrap(), listener.accept().unwrap().0)
    }

    #[test]
    fn bytes_and_a_close_each_take_half_of_the_round_trip() {
        let ((mut client, mut server), start) = (connect(), Instant::now());
        client.write_all(b"a").unwrap();
        server.read_exact(&mut [0]).unwrap();
        assert!(start.elapsed() >= ROUND_TRIP / 2);
        drop(server);
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
        assert!(start.elapsed() >= ROUND_TRIP);
    }

    #[test]
    fn a_reset_stays_a_reset() {
        let (mut client, server) = connect();
        SockRef::from(&server).set_linger(Some(Duration::ZERO)).unwrap();
        drop(server);
        assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
}
