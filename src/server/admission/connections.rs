//! Counts the open listeners and connections of one kind of listener.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex};
use std::task::Waker;
use std::time::Instant;

use crate::lifecycle::ShutdownView;
use crate::sync::{lock, wait_while};

/// The descriptors of an event loop: its poll and its waker.
const DESCRIPTORS_PER_LOOP: usize = 2;

/// How many more connections than the least busy loop the accepting loop may have, and still keep a
/// new one. Keeping it saves waking another thread.
const IMBALANCE: usize = 3;

/// The descriptor limit belongs to the process, so its servers have to know of each other.
static SERVERS_IN_PROCESS: AtomicUsize = AtomicUsize::new(0);
static LOOPS_IN_PROCESS: AtomicUsize = AtomicUsize::new(0);

/// The most connections that may be open.
pub(in crate::server) enum ConnectionLimit {
    Fixed(usize),
    /// An equal share, among the servers of the process, of this many descriptors.
    ShareOf(usize),
}

/// The counts are `SeqCst`, so that of a thread that lowers one and a thread that begins to wait for
/// that, at least one sees the other.
pub(in crate::server) struct ConnectionCount {
    limit: ConnectionLimit,
    open: AtomicUsize,
    /// It only guides the choice of a loop, so `Relaxed` is enough.
    open_by_loop: Vec<AtomicUsize>,
    listeners: AtomicUsize,
    watchers: AtomicUsize,
    /// An acceptor is waiting for a connection to close.
    room_is_awaited: AtomicBool,
    acceptor_waker: Waker,
    shutdown: ShutdownView,
    /// It guards no data, and goes with `emptied`. No other lock is taken under it.
    mutex: Mutex<()>,
    emptied: Condvar,
}

/// Counts one connection for as long as it exists.
pub(in crate::server) struct ConnectionSlot {
    count: Arc<ConnectionCount>,
    pub loop_index: usize,
}

/// Counts one listener for as long as it exists.
pub(in crate::server) struct OpenListener(Arc<ConnectionCount>);

/// Counts one stream that watches readiness for as long as it exists.
pub(in crate::server) struct WatcherSlot(Arc<ConnectionCount>);

impl ConnectionCount {
    pub fn new(
        limit: ConnectionLimit,
        loops: usize,
        acceptor_waker: Waker,
        shutdown: ShutdownView,
    ) -> Self {
        LOOPS_IN_PROCESS.fetch_add(loops, Relaxed);
        if let ConnectionLimit::ShareOf(_) = limit {
            SERVERS_IN_PROCESS.fetch_add(1, Relaxed);
        }
        Self {
            limit,
            open: AtomicUsize::new(0),
            open_by_loop: (0..loops).map(|_| AtomicUsize::new(0)).collect(),
            listeners: AtomicUsize::new(0),
            watchers: AtomicUsize::new(0),
            room_is_awaited: AtomicBool::new(false),
            acceptor_waker,
            shutdown,
            mutex: Mutex::new(()),
            emptied: Condvar::new(),
        }
    }

    pub fn limit(&self) -> usize {
        match self.limit {
            ConnectionLimit::Fixed(limit) => limit,
            ConnectionLimit::ShareOf(descriptors) => {
                let of_loops = LOOPS_IN_PROCESS.load(Relaxed) * DESCRIPTORS_PER_LOOP;
                (descriptors.saturating_sub(of_loops) / SERVERS_IN_PROCESS.load(Relaxed)).max(1)
            }
        }
    }

    pub fn open(&self) -> usize {
        self.open.load(SeqCst)
    }

    pub fn is_listening(&self) -> bool {
        self.listeners.load(SeqCst) > 0
    }

    pub fn add_listener(self: &Arc<Self>) -> OpenListener {
        self.listeners.fetch_add(1, SeqCst);
        OpenListener(self.clone())
    }

    /// Counts a new connection, and chooses its loop. The first loop is the one that accepts.
    pub fn add_connection(self: &Arc<Self>) -> ConnectionSlot {
        let counts = self.open_by_loop.iter().map(|count| count.load(Relaxed));
        let (least_busy, fewest) =
            counts.enumerate().min_by_key(|&(_, count)| count).unwrap_or_default();
        let has_room = self.open_by_loop[0].load(Relaxed) < fewest + IMBALANCE;
        let loop_index = if has_room { 0 } else { least_busy };
        self.open_by_loop[loop_index].fetch_add(1, Relaxed);
        self.open.fetch_add(1, SeqCst);
        ConnectionSlot { count: self.clone(), loop_index }
    }

    /// Watchers never close by themselves, so they get only half of the connections.
    pub fn add_watcher(self: &Arc<Self>) -> Option<WatcherSlot> {
        let others = self.watchers.fetch_add(1, SeqCst);
        Some(WatcherSlot(self.clone())).filter(|_| others < self.limit().div_ceil(2))
    }

    /// Has the next connection that closes wake the acceptors.
    pub fn await_room(&self) {
        self.room_is_awaited.store(true, SeqCst);
    }

    /// Blocks until the listeners and all their connections have closed, or until `deadline`.
    pub fn wait_until_empty(&self, deadline: Instant) {
        let is_open = |(): &mut ()| self.is_listening() || self.open() > 0;
        drop(wait_while(&self.emptied, lock(&self.mutex), Some(deadline), is_open));
    }

    fn notify_if_closed(&self) {
        if !self.is_listening() {
            drop(lock(&self.mutex));
            self.emptied.notify_all();
        }
        self.shutdown.work_ended();
    }
}

impl Drop for ConnectionCount {
    fn drop(&mut self) {
        LOOPS_IN_PROCESS.fetch_sub(self.open_by_loop.len(), Relaxed);
        if let ConnectionLimit::ShareOf(_) = self.limit {
            SERVERS_IN_PROCESS.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        let count = &self.count;
        count.open_by_loop[self.loop_index].fetch_sub(1, Relaxed);
        if count.open.fetch_sub(1, SeqCst) == 1 {
            count.notify_if_closed();
        }
        if count.room_is_awaited.load(SeqCst) && count.room_is_awaited.swap(false, SeqCst) {
            count.acceptor_waker.wake_by_ref();
        }
    }
}

impl Drop for OpenListener {
    fn drop(&mut self) {
        self.0.listeners.fetch_sub(1, SeqCst);
        self.0.notify_if_closed();
    }
}

impl Drop for WatcherSlot {
    fn drop(&mut self) {
        self.0.watchers.fetch_sub(1, SeqCst);
    }
}
