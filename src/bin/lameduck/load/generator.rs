//! Open-loop load: each request leaves on time, on a free thread, whatever became of the last.
//!
//! A client that waited for answers would slow down just when a server is in trouble, and so hide
//! the loss.

use std::io::{self, ErrorKind};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{iter, thread};

use crossbeam_channel::{Receiver, Sender, TryRecvError, bounded, unbounded};
use rustix::process::{Resource, getrlimit, setrlimit};

use super::balancer::LoadBalancer;
use crate::cli::Options;
use crate::client::{Client, Request};
use crate::record::{Connection, Fault, Persistence, Sample};

/// A request that cannot leave within this time of its turn stays unsent.
const MAX_LATENESS: Duration = Duration::from_secs(1);
const MAX_IN_FLIGHT: usize = 4096;

/// Each request in flight needs a descriptor. If the limit stays low, they count as unsent.
pub fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit.current.map(|now| now.max(2 * MAX_IN_FLIGHT as u64));
    limit.current = wanted.min(limit.maximum.or(wanted));
    setrlimit(Resource::Nofile, limit).ok();
}

/// Running load. It stops when it is dropped.
#[derive(Debug)]
pub struct Load {
    schedule: Arc<Schedule>,
    results: Receiver<Sample>,
}

#[derive(Debug)]
struct Schedule {
    rate: u32,
    began: Instant,
    stopped: OnceLock<Instant>,
}

impl Schedule {
    fn turn_of(&self, request: u64) -> Instant {
        self.began + Duration::from_secs(request) / self.rate
    }

    fn due_by(&self, time: Instant) -> u64 {
        ((time - self.began) * self.rate).as_secs()
    }
}

impl Load {
    pub fn start(options: &Options, balancer: LoadBalancer) -> Self {
        let schedule = Arc::new(Schedule {
            rate: options.rate,
            began: Instant::now(),
            stopped: OnceLock::new(),
        });
        let (samples, results) = unbounded();
        let clients = Arc::new(Clients::new(options, balancer, samples));
        let paced = Arc::clone(&schedule);
        thread::spawn(move || pace(&paced, &clients));
        Self { schedule, results }
    }

    /// Sends no more, and says how many requests were due in all.
    pub fn stop(&self) -> u64 {
        let stopped = self.schedule.stopped.get_or_init(Instant::now);
        self.schedule.due_by(*stopped)
    }

    /// Moves finished requests to `samples`, and says whether more will come.
    pub fn collect(&self, samples: &mut Vec<Sample>) -> bool {
        loop {
            match self.results.try_recv() {
                Ok(sample) => samples.push(sample),
                Err(error) => return error == TryRecvError::Empty,
            }
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop();
    }
}

fn pace(schedule: &Schedule, clients: &Arc<Clients>) {
    // With no capacity, a turn is handed over only if a thread is free to take it now.
    let (turns, waiting) = bounded(0);
    let mut next = 0;
    loop {
        let turn = schedule.turn_of(next);
        thread::sleep(turn.saturating_duration_since(Instant::now()));
        if schedule.stopped.get().is_some_and(|end| turn >= *end) {
            return;
        }
        if turn.elapsed() > MAX_LATENESS {
            next = schedule.due_by(Instant::now());
            continue;
        }
        // A request that gets no thread leaves no sample, and so counts as unsent.
        if turns.try_send(next).is_err() && Arc::strong_count(clients) <= MAX_IN_FLIGHT {
            let (clients, later) = (Arc::clone(clients), waiting.clone());
            let work = move || iter::once(next).chain(later).for_each(|turn| clients.send(turn));
            thread::Builder::new().spawn(work).ok();
        }
        next += 1;
    }
}

/// A kept-alive connection, and the replica that it leads to.
type Idle = (usize, Client);

/// What the threads that send requests share.
struct Clients {
    balancer: LoadBalancer,
    /// Sent by turns: one keeps its connection alive, the other has a connection to itself.
    requests: [Request; 2],
    timeout: Duration,
    /// The longest idle first.
    idle: (Sender<Idle>, Receiver<Idle>),
    /// How many to keep idle: enough to reach every replica, few enough that all stay in use.
    pool_size: usize,
    samples: Sender<Sample>,
}

impl Clients {
    fn new(options: &Options, balancer: LoadBalancer, samples: Sender<Sample>) -> Self {
        let authority = options.url.as_ref().and_then(|url| url.authority());
        let host = authority.map_or("localhost", |authority| authority.as_str());
        let body = options.body.as_deref().unwrap_or_default();
        let (path, headers) = (options.path(), &options.headers);
        let request = |after| Request::new(options.method(), host, &path, headers, body, after);
        Self {
            balancer,
            requests: [Persistence::KeepAlive, Persistence::Close].map(request),
            timeout: options.timeout,
            idle: unbounded(),
            pool_size: (options.rate as usize / 10)
                .min(64)
                .max(usize::from(options.replicas.max(2))),
            samples,
        }
    }

    fn send(&self, turn: u64) {
        let request = &self.requests[turn as usize % 2];
        let sent = Instant::now();
        let deadline = sent + self.timeout;
        let record = |replica, connection, outcome| {
            let ended = Instant::now();
            let sample = Sample { sent, ended, replica, connection, outcome };
            self.samples.send(sample).ok();
        };

        let (connection, replica, mut client) = match self.reuse(request) {
            Some((replica, client)) => (Connection::Reused, replica, client),
            None => {
                let Some((replica, address)) = self.balancer.pick(request.persistence(), sent)
                else {
                    return record(None, Connection::New, Err(Fault::Unreachable));
                };
                match Client::connect(address, deadline) {
                    Ok(client) => (Connection::New, replica, client),
                    Err(error) if is_local(&error) => return,
                    Err(error) => return record(Some(replica), Connection::New, Err(error.into())),
                }
            }
        };
        let outcome = client.send(request, deadline).and_then(|response| match response.status {
            ..400 => Ok(response.persistence),
            status => Err(Fault::Status(status)),
        });
        record(Some(replica), connection, outcome);
        match outcome {
            Ok(Persistence::KeepAlive) => drop(self.idle.0.send((replica, client))),
            Ok(Persistence::Close) => client.await_close(),
            Err(_) => {}
        }
    }

    fn reuse(&self, request: &Request) -> Option<Idle> {
        let idle = &self.idle.1;
        if request.persistence() == Persistence::Close || idle.len() < self.pool_size {
            return None;
        }
        idle.try_recv().ok().filter(|(_, client)| client.is_open())
    }
}

/// Whether connecting failed because this machine ran out of something, which is no server's fault.
fn is_local(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS))
        || matches!(error.kind(), ErrorKind::AddrNotAvailable | ErrorKind::OutOfMemory)
}
