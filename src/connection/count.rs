//! Counts the open listeners and connections of one kind of listener.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex};
use std::task::Waker;
use std::time::Instant;

use crate::lifecycle::ShutdownView;
use crate::sync::{lock, wait_while};

/// How many more connections than the least busy loop the accepting loop may have, and still keep a
/// new one. Keeping it saves waking another thread.
const IMBALANCE: usize = 3;

/// The counts are `SeqCst`, so that of a thread that lowers one and a thread that begins to wait for
/// that, at least one sees the other.
pub(crate) struct ConnectionCount {
    open: AtomicUsize,
    /// It only guides the choice of a loop, so `Relaxed` is enough.
    open_by_loop: Vec<AtomicUsize>,
    listeners: AtomicUsize,
    /// An acceptor is waiting for a connection to close.
    room_is_awaited: AtomicBool,
    acceptor_waker: Waker,
    shutdown: ShutdownView,
    /// It guards no data, and goes with `emptied`. No other lock is taken under it.
    mutex: Mutex<()>,
    emptied: Condvar,
}

/// Counts one connection for as long as it exists.
pub(crate) struct ConnectionSlot {
    count: Arc<ConnectionCount>,
    pub loop_index: usize,
}

/// Counts one listener for as long as it exists.
pub(crate) struct OpenListener(Arc<ConnectionCount>);

impl ConnectionCount {
    pub(super) fn new(loops: usize, acceptor_waker: Waker, shutdown: ShutdownView) -> Arc<Self> {
        Arc::new(Self {
            open: AtomicUsize::new(0),
            open_by_loop: (0..loops).map(|_| AtomicUsize::new(0)).collect(),
            listeners: AtomicUsize::new(0),
            room_is_awaited: AtomicBool::new(false),
            acceptor_waker,
            shutdown,
            mutex: Mutex::new(()),
            emptied: Condvar::new(),
        })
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
