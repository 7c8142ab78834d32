//! What a blocking listener and its streams share, and how they answer a drain.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use mio::Interest;
use slab::Slab;

use super::alarm::Alarm;
use crate::config::Timing;
use crate::connection::Warnings;
use crate::lifecycle::{ArrivalFilter, Service, ShutdownView, WorkItem, WorkKind};
use crate::os::{Listen, Listener, Socket, sys};
use crate::sync::lock;

/// No event tells that there is room for a connection again, or that an error of `accept` has passed.
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct BlockingService {
    pub name: String,
    pub shutdown: ShutdownView,
    pub timing: Timing,
    /// Rings when the drain begins to close idle connections.
    pub retiring: Alarm,
    pub warnings: Warnings,
    /// Rings when the listeners have closed.
    closed: Alarm,
    max_connections: usize,
    /// Taken before the lifecycle's lock.
    sockets: Mutex<Sockets>,
    /// Taken after `sockets`, and before the lifecycle's lock.
    arrivals: Mutex<ArrivalFilter>,
}

#[derive(Default)]
struct Sockets {
    /// There are several if a supervisor has passed several under one name.
    listeners: Vec<Listener>,
    connections: Slab<Arc<Connection>>,
    /// The keys of the connections that the program has not taken yet, oldest first.
    waiting: VecDeque<usize>,
}

pub(super) struct Connection {
    pub key: usize,
    pub socket: Arc<dyn Socket>,
    pub peer: Option<SocketAddr>,
    pub opened: Instant,
    /// No other lock is taken under this one.
    pub activity: Mutex<Activity>,
}

/// All that can be told of a connection whose protocol is not known.
#[derive(Clone, Copy)]
pub(super) struct Activity {
    /// The program is waiting for input.
    pub is_reading: bool,
    /// Bytes were read, and none have been written since.
    pub is_unanswered: bool,
    /// When bytes last went either way.
    pub last_used: Instant,
    /// When the connection last counted as traffic.
    pub last_counted: Instant,
}

impl BlockingService {
    pub fn new(
        name: &str,
        listeners: Vec<Listener>,
        shutdown: ShutdownView,
        timing: Timing,
        max_connections: usize,
    ) -> io::Result<Self> {
        Ok(Self {
            name: name.into(),
            shutdown,
            timing,
            retiring: Alarm::new()?,
            warnings: Warnings::default(),
            closed: Alarm::new()?,
            max_connections,
            sockets: Mutex::new(Sockets { listeners, ..Sockets::default() }),
            arrivals: Mutex::default(),
        })
    }

    /// Blocks until there is a connection, or until the listeners have closed and none is waiting.
    pub fn next_connection(&self) -> Option<Arc<Connection>> {
        loop {
            let mut sockets = lock(&self.sockets);
            let is_stuck = match self.shutdown.must_stop_accepting() {
                true => self.stop_accepting(&mut sockets).is_err(),
                false => sockets.waiting.is_empty() && self.accept(&mut sockets).is_err(),
            };
            if let Some(key) = sockets.waiting.pop_front() {
                return Some(sockets.connections[key].clone());
            } else if sockets.listeners.is_empty() {
                return None;
            }
            // These copies keep the descriptors valid, and are dropped as soon as `closed` rings.
            let listeners = if is_stuck { Vec::new() } else { sockets.listeners.clone() };
            drop(sockets);
            let descriptors = listeners.iter().map(Listen::descriptor);
            let descriptors = descriptors.chain([self.closed.descriptor()]);
            let timeout = is_stuck.then_some(RETRY_INTERVAL);
            sys::poll(descriptors.map(|descriptor| (descriptor, Interest::READABLE)), timeout);
        }
    }

    /// Takes a connection from each listener's queue, and returns whether there was any.
    fn accept(&self, sockets: &mut Sockets) -> io::Result<bool> {
        let (now, mut found) = (Instant::now(), false);
        let warn = |error: io::Error| {
            let detail = format!("`{}`: {error}", self.name);
            self.warnings.warn("a listener can't accept, so its clients wait", detail, now);
            error
        };
        for listener in &sockets.listeners {
            // A drain empties the queue even so, since closing would reset what is in it.
            if sockets.connections.len() >= self.max_connections
                && !self.shutdown.must_stop_accepting()
            {
                return Err(warn(io::Error::other("it is at LAMEDUCK_MAX_CONNECTIONS")));
            }
            let accepted = match listener.accept() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                accepted => accepted.map_err(warn)?,
            };
            self.count_request(accepted.peer, now);
            let activity = Mutex::new(Activity {
                is_reading: false,
                is_unanswered: false,
                last_used: now,
                last_counted: now,
            });
            let entry = sockets.connections.vacant_entry();
            let (key, socket, peer) = (entry.key(), accepted.socket, accepted.peer);
            entry.insert(Arc::new(Connection { key, socket, peer, opened: now, activity }));
            sockets.waiting.push_back(key);
            found = true;
        }
        Ok(found)
    }

    /// Empties the kernel's queues, and closes the listeners. This needs no thread of the program, so
    /// connections count as work even if it never comes to accept them.
    fn stop_accepting(&self, sockets: &mut Sockets) -> io::Result<()> {
        // The successor takes the queue of a shared listener.
        sockets.listeners.retain(|listener| !listener.is_shared());
        if self.shutdown.has_been_ready() {
            let most = sockets.connections.len().saturating_add(self.max_connections.max(4096));
            while sockets.connections.len() < most && self.accept(sockets)? {}
        }
        self.close_listeners(sockets);
        Ok(())
    }

    fn close_listeners(&self, sockets: &mut Sockets) {
        sockets.listeners.clear();
        self.closed.ring();
        self.shutdown.work_ended();
    }

    /// Closes the listeners, and the connections that the program has not taken. If there are any,
    /// `report` gets their number before a drain can see that they are gone.
    pub fn refuse_all(&self, report: impl FnOnce(usize)) {
        let sockets = &mut *lock(&self.sockets);
        if !sockets.waiting.is_empty() {
            report(sockets.waiting.len());
        }
        for key in sockets.waiting.drain(..) {
            sockets.connections.remove(key).socket.set_reset_on_close(true);
        }
        self.close_listeners(sockets);
    }

    /// Tells the lifecycle of traffic from `peer`.
    pub fn count_request(&self, peer: Option<SocketAddr>, now: Instant) {
        self.shutdown.request_arrived(peer.map(|peer| peer.ip()), now, &mut lock(&self.arrivals));
    }

    /// The program is done with a connection.
    pub fn remove(&self, connection: &Connection) {
        lock(&self.sockets).connections.remove(connection.key);
        self.shutdown.work_ended();
    }
}

impl Activity {
    /// While the listener is open, only input that is being worked on counts as a request. A client
    /// that gets no answers, or only gets them, would otherwise make the drain stay to its limit.
    fn kind(self, is_finishing: bool) -> WorkKind {
        match (self.is_reading, self.is_unanswered) {
            (false, true) => WorkKind::Running,
            (true, true) if is_finishing => WorkKind::Receiving,
            (false, false) if is_finishing => WorkKind::Sending,
            _ => WorkKind::Idle,
        }
    }
}

impl Service for BlockingService {
    fn refresh(&self) {
        if self.shutdown.must_stop_accepting() {
            // After an error, `next_connection` tries again.
            let _ = self.stop_accepting(&mut lock(&self.sockets));
        }
        if self.shutdown.idle_deadline(Instant::now()).is_some() {
            self.retiring.ring();
        }
    }

    fn gate_changed(&self) {}

    /// The threads are the program's and can't be made to take a turn. But clients that wait for one
    /// are no silence.
    fn take_turn(&self, _deadline: Instant) -> bool {
        let sockets = lock(&self.sockets);
        let listeners = sockets.listeners.iter().map(|it| (it.descriptor(), Interest::READABLE));
        if self.shutdown.is_leaving() && sys::poll(listeners, Some(Duration::ZERO)) {
            self.count_request(None, Instant::now());
        }
        true
    }

    fn is_live(&self, _now: Instant) -> bool {
        true
    }

    fn shares_listeners(&self) -> bool {
        lock(&self.sockets).listeners.iter().all(Listen::is_shared)
    }

    fn is_accepting(&self) -> bool {
        !lock(&self.sockets).listeners.is_empty()
    }

    fn has_connections(&self) -> bool {
        !lock(&self.sockets).connections.is_empty()
    }

    fn work(&self) -> Vec<WorkItem> {
        let (sockets, is_finishing) = (lock(&self.sockets), self.shutdown.must_stop_accepting());
        let mut kinds: Slab<_> = (sockets.connections.iter())
            .map(|(key, connection)| {
                let activity = *lock(&connection.activity);
                (key, (activity.kind(is_finishing), activity.last_used))
            })
            .collect();
        sockets.waiting.iter().for_each(|&key| kinds[key].0 = WorkKind::Queued);
        let item = |(kind, since)| WorkItem { kind, label: self.name.clone(), since };
        kinds.drain().map(item).collect()
    }

    fn refuse_waiting(&self, _deadline: Instant) {
        // The drain has counted them.
        self.refuse_all(drop);
        // A client must not take an answer that was cut for a whole one.
        for (_, connection) in &lock(&self.sockets).connections {
            connection.socket.set_reset_on_close(true);
        }
    }

    fn close(&self, _deadline: Instant) {
        self.refuse_all(drop);
    }
}
