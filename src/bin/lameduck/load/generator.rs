//! Open-loop load: each request leaves on time, on a free thread, whatever became of the last.
//!
//! A client that waited for answers would slow down just when a server is in trouble, and so hide
//! the loss.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{iter, thread};

use crossbeam_channel::{Receiver, TryRecvError, bounded, unbounded};
use rustix::process::{Resource, getrlimit, setrlimit};

use super::balancer::LoadBalancer;
use super::clients::{Clients, StopTime};
use super::schedule::Schedule;
use super::traffic::{Observation, Traffic};
use crate::cli::{Options, Protocol};
use crate::client::Target;

/// A request that cannot leave within this time of its turn stays unsent.
const MAX_LATENESS: Duration = Duration::from_secs(1);
const MAX_IN_FLIGHT: usize = 4096;

/// How often idle connections are checked, and a pause looks whether the load has stopped.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Each request in flight needs up to three descriptors. If the limit stays low, some count as
/// unsent.
pub fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit.current.map(|now| now.max(4 * MAX_IN_FLIGHT as u64));
    limit.current = wanted.min(limit.maximum.or(wanted));
    setrlimit(Resource::Nofile, limit).ok();
}

/// Running load. It stops when it is dropped.
#[derive(Debug)]
pub struct Load {
    stopped: StopTime,
    observations: Receiver<Observation>,
}

impl Load {
    pub fn start(options: &Options, target: Target, balancer: LoadBalancer) -> Self {
        let stopped = StopTime::default();
        let (sender, observations) = unbounded();
        let clients = Arc::new(Clients::new(options, target, balancer, stopped.clone(), sender));
        let spawn = |work: fn(&Clients)| {
            let clients = clients.clone();
            thread::spawn(move || work(&clients));
        };
        match options.protocol() {
            Protocol::Events => (0..clients.pool_size).for_each(|_| spawn(Clients::subscribe)),
            _ => spawn(watch_idle_connections),
        }
        let schedule =
            Schedule::new(Instant::now(), options.rate, options.gaps, fastrand::Rng::new());
        thread::spawn(move || pace(schedule, &clients));
        Self { stopped, observations }
    }

    /// Sends no more requests. Those under way go on.
    pub fn stop(&self) {
        self.stopped.get_or_init(Instant::now);
    }

    /// Moves what has happened to `traffic`, and says whether more will come.
    pub fn collect(&self, traffic: &mut Traffic) -> bool {
        loop {
            match self.observations.try_recv() {
                Ok(observation) => traffic.add(observation),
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

fn watch_idle_connections(clients: &Clients) {
    while !clients.is_stopped() {
        clients.check_idle_connections();
        thread::sleep(POLL_INTERVAL);
    }
}

fn pace(mut schedule: Schedule, clients: &Arc<Clients>) {
    // With no capacity, a turn is handed over only if a thread is free to take it now.
    let (turns, waiting) = bounded(0);
    loop {
        let (turn, due) = (schedule.turns_taken(), schedule.next_due());
        while Instant::now() < due && !clients.is_stopped() {
            thread::sleep(due.saturating_duration_since(Instant::now()).min(POLL_INTERVAL));
        }
        let stopped = clients.stopped.get().copied();
        if stopped.is_some_and(|end| due >= end) {
            return clients.report(Observation::Due(turn));
        }
        if due.elapsed() > MAX_LATENESS {
            schedule.skip_to(stopped.unwrap_or_else(Instant::now));
            continue;
        }
        // A request that gets no thread leaves no sample, and so counts as unsent.
        if turns.try_send(turn).is_err() && Arc::strong_count(clients) <= MAX_IN_FLIGHT {
            let (clients, later) = (Arc::clone(clients), waiting.clone());
            let work = move || iter::once(turn).chain(later).for_each(|turn| clients.send(turn));
            thread::Builder::new().spawn(work).ok();
        }
        schedule.take_turns(1);
    }
}
