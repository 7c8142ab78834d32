//! The simulated clients: which connection each request goes on, and what is recorded of it.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crossbeam_channel::Sender;

use super::balancer::LoadBalancer;
use super::traffic::Observation;
use crate::cli::{Options, Protocol};
use crate::client::{BodyCheck, Client, IdleState, Reply, Subscription, Target, Transport};
use crate::record::{Closure, Connection, Fault, Persistence, Sample};

/// The pause before a request that the server did not process is sent again.
const RESEND_PAUSE: Duration = Duration::from_millis(20);

/// When the load was stopped, once it has been.
pub type StopTime = Arc<OnceLock<Instant>>;

/// A connection that is kept open, and the replica that it leads to.
type Pooled = (usize, Client);

/// What the threads that send requests share.
pub struct Clients {
    pub stopped: StopTime,
    /// How many connections stay open.
    pub pool_size: usize,
    options: Options,
    target: Target,
    balancer: LoadBalancer,
    /// The longest idle first. No other lock of the drill is taken while this one is held.
    pool: Mutex<VecDeque<Pooled>>,
    observations: Sender<Observation>,
}

impl Clients {
    pub fn new(
        options: &Options,
        target: Target,
        balancer: LoadBalancer,
        stopped: StopTime,
        observations: Sender<Observation>,
    ) -> Self {
        Self {
            stopped,
            pool_size: options.connections(),
            options: options.clone(),
            target,
            balancer,
            pool: Mutex::default(),
            observations,
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.get().is_some()
    }

    pub fn report(&self, observation: Observation) {
        self.observations.send(observation).ok();
    }

    /// Sends one request. Even turns share the open connections, and odd ones have their own.
    pub fn send(&self, turn: u64) {
        let persistence = [Persistence::KeepAlive, Persistence::Close][turn as usize % 2];
        let mut sample = begin_sample();
        let deadline = sample.sent + self.options.timeout;
        let mut pooled = (persistence == Persistence::KeepAlive).then(|| self.reuse()).flatten();
        // A connection that carries several requests at once has stayed in the pool.
        let mut is_in_pool = pooled.as_ref().is_some_and(|(_, client)| client.share().is_some());
        loop {
            let client = match pooled.take() {
                Some((replica, client)) => {
                    (sample.replica, sample.connection) = (Some(replica), Connection::Reused);
                    Ok(client)
                }
                None => match self.connect(&mut sample, persistence, deadline) {
                    Some(transport) => transport.and_then(|open| Client::new(open, &self.target)),
                    None => return,
                },
            };
            let mut body = self.body_check();
            let exchanged = client.and_then(|mut client| {
                Ok((client.send(&self.target, persistence, deadline, &mut body)?, client))
            });
            match exchanged {
                Ok((Reply::NotProcessed, _)) if Instant::now() + RESEND_PAUSE < deadline => {
                    is_in_pool = false;
                    thread::sleep(RESEND_PAUSE);
                }
                Ok((Reply::NotProcessed, _)) => return self.finish(sample, Err(Fault::Timeout)),
                Ok((Reply::Answered { status: Some(status), .. }, _))
                    if !self.options.accepts(status) =>
                {
                    return self.finish(sample, Err(Fault::Status(status)));
                }
                Ok((Reply::Answered { status, persistence }, client)) => {
                    sample.status = status;
                    if self.target.protocol.is_stream() {
                        self.finish(sample, Ok(persistence));
                    } else {
                        sample.length = body.finish().ok();
                        self.finish(sample, body.finish().and(Ok(persistence)));
                    }
                    match (persistence, sample.replica) {
                        _ if is_in_pool => {}
                        (Persistence::KeepAlive, Some(replica)) => {
                            self.pool().push_back((replica, client));
                        }
                        _ => client.close(),
                    }
                    return;
                }
                Err(fault) => return self.finish(sample, Err(fault)),
            }
        }
    }

    /// Holds an event stream open until the load stops, and opens it again whenever it ends.
    pub fn subscribe(&self) {
        let mut subscription = Subscription::new();
        while !self.is_stopped() {
            self.follow_one_stream(&mut subscription);
            if !self.is_stopped() {
                thread::sleep(subscription.retry);
            }
        }
    }

    /// Drops the connections that the server has closed, as a client's pool does.
    pub fn check_idle_connections(&self) {
        self.pool().retain_mut(|(replica, client)| self.is_open(*replica, client));
    }

    fn follow_one_stream(&self, subscription: &mut Subscription) {
        let mut sample = begin_sample();
        let deadline = sample.sent + self.options.timeout;
        let Some(transport) = self.connect(&mut sample, Persistence::KeepAlive, deadline) else {
            return;
        };
        let stream = transport.and_then(|open| subscription.open(open, &self.target));
        sample.status = stream.is_ok().then_some(200);
        let outcome = stream.as_ref().map(|_| Persistence::KeepAlive).map_err(|fault| *fault);
        self.report(Observation::Unscheduled(end_sample(sample, outcome)));
        let (Ok(stream), Some(replica)) = (stream, sample.replica) else {
            return;
        };
        let on_gap = || self.report_stream_failure(replica, Fault::LostMessage);
        let mut body = self.body_check();
        let is_whole = subscription.follow(stream, &|| self.is_stopped(), &on_gap, &mut body);
        match body.finish() {
            _ if !is_whole && self.is_stopped() => {}
            _ if !is_whole => self.report_stream_failure(replica, Fault::Cut),
            Err(fault) => self.report_stream_failure(replica, fault),
            Ok(length) => {
                let answer = Some(end_sample(Sample { length: Some(length), ..sample }, outcome));
                self.report(Observation::Closure(Closure { replica, announced: true, answer }));
            }
        }
    }

    fn body_check(&self) -> BodyCheck<'_> {
        BodyCheck::new(self.options.expect_body.as_deref())
    }

    /// Opens a connection to the replica whose turn it is, and notes that in `sample`. Returns
    /// none if this machine ran out of something, which is no server's fault.
    fn connect(
        &self,
        sample: &mut Sample,
        kind: Persistence,
        deadline: Instant,
    ) -> Option<Result<Transport, Fault>> {
        let route = self.balancer.pick(kind, Instant::now());
        sample.connection = Connection::New;
        sample.replica = route.map(|(replica, _)| replica);
        let Some((_, address)) = route else {
            return Some(Err(Fault::Unreachable));
        };
        match Transport::connect(&self.target, address, deadline) {
            Err(error) if is_local(&error) => None,
            connected => Some(connected.map_err(Fault::from)),
        }
    }

    /// The connection that has been idle longest, unless the pool needs another.
    fn reuse(&self) -> Option<Pooled> {
        let mut pool = self.pool();
        if pool.len() < self.pool_size {
            return None;
        }
        let (replica, mut client) = pool.pop_front()?;
        if !self.is_open(replica, &mut client) {
            return None;
        }
        pool.extend(client.share().map(|handle| (replica, handle)));
        Some((replica, client))
    }

    /// Checks an idle connection, and reports its end where the protocol has a proper one.
    fn is_open(&self, replica: usize, client: &mut Client) -> bool {
        let state = client.check_idle();
        match (state, self.target.protocol) {
            (IdleState::Open, _) | (_, Protocol::Http1) => {}
            (IdleState::ClosedWithoutNotice, Protocol::Websocket) => {
                self.report_stream_failure(replica, Fault::Cut);
            }
            _ => {
                let announced = state == IdleState::ClosedWithNotice;
                self.report(Observation::Closure(Closure { replica, announced, answer: None }));
            }
        }
        state == IdleState::Open
    }

    fn finish(&self, sample: Sample, outcome: Result<Persistence, Fault>) {
        self.report(Observation::Scheduled(end_sample(sample, outcome)));
    }

    fn report_stream_failure(&self, replica: usize, fault: Fault) {
        self.report(Observation::Unscheduled(Sample::stream_failure(
            replica,
            fault,
            Instant::now(),
        )));
    }

    fn pool(&self) -> MutexGuard<'_, VecDeque<Pooled>> {
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The sample of a request that starts now, and has reached no replica yet.
fn begin_sample() -> Sample {
    let now = Instant::now();
    Sample {
        sent: now,
        ended: now,
        replica: None,
        connection: Connection::New,
        status: None,
        length: None,
        // `end_sample` turns this total into the request's share.
        cpu_wait: total_cpu_wait().unwrap_or(Duration::MAX),
        outcome: Err(Fault::Unreachable),
    }
}

fn end_sample(sample: Sample, outcome: Result<Persistence, Fault>) -> Sample {
    let status = match outcome {
        Err(Fault::Status(status)) => Some(status),
        _ => sample.status,
    };
    let cpu_wait = total_cpu_wait().unwrap_or_default().saturating_sub(sample.cpu_wait);
    Sample { ended: Instant::now(), status, outcome, cpu_wait, ..sample }
}

/// How long this thread has been ready to run and had no CPU. Only Linux tells, in nanoseconds.
fn total_cpu_wait() -> Option<Duration> {
    let statistics = fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    statistics.split(' ').nth(1)?.parse().ok().map(Duration::from_nanos)
}

fn is_local(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS))
        || matches!(error.kind(), ErrorKind::AddrNotAvailable | ErrorKind::OutOfMemory)
}
