//! Accepts connections, and makes room for them at the limit.
//!
//! A probe arrives in the same accept queue as everything else, so the queue has to keep moving. At the
//! limit, the connection that has waited longest for a request is closed. If all are busy, new ones
//! wait a moment, and are then let in as surplus: their probes are answered, and anything else gets a
//! 503. Running out of descriptors lowers the limit for as long as it lasts.

use std::io;
use std::os::fd::RawFd;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::Token;

use crate::connection::{Connection, OpenListener, Site, spread};
use crate::os::{Accepted, Listen};
use crate::runtime::{self, AcceptOutcome, EventLoop};

/// The most connections that are accepted between two polls.
const BATCH: usize = 64;

/// How long new connections wait for room. A probe has 1 s in all.
const WAIT_FOR_ROOM: Duration = Duration::from_millis(400);

/// The most connections over the limit.
const MAX_SURPLUS: usize = 16;

/// The descriptors that are set aside for surplus connections.
const RESERVED_DESCRIPTORS: usize = 4;

/// No event tells that descriptors are free again, or that an error of `accept` has passed.
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

type Loops<'a> = &'a [EventLoop<Connection>];

pub(super) struct Acceptor {
    listener: Box<dyn Listen>,
    site: Arc<Site>,
    /// When to accept next. It is `None` if the queue was empty, until the next event.
    due: Option<Instant>,
    /// No connection can come any more, as from a predecessor that has exited.
    has_ended: bool,
    /// A connection that has been accepted, and waits for room.
    held: Option<Accepted>,
    at_limit_since: Option<Instant>,
    descriptors: Descriptors,
    /// Connections that could make room. The last has waited longest.
    evictable: Vec<Evictable>,
    next_scan: Option<Instant>,
    count: u32,
    /// This comes last, so that the listener is closed before it stops counting.
    _open: OpenListener,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Evictable {
    since: Instant,
    loop_index: usize,
    token: Token,
}

enum Descriptors {
    /// The reserve is given up when descriptors run out, so that the queue can still be reached.
    Enough { _reserve: Vec<UnixDatagram> },
    /// The process ran out of descriptors, and has enough for only `room` connections.
    Short { room: usize },
}

impl Descriptors {
    /// Sets the reserve aside. Fails unless as many descriptors again are free.
    fn reserve() -> io::Result<Self> {
        let sockets = (0..2 * RESERVED_DESCRIPTORS).map(|_| UnixDatagram::unbound());
        let mut reserve = sockets.collect::<io::Result<Vec<_>>>()?;
        reserve.truncate(RESERVED_DESCRIPTORS);
        Ok(Self::Enough { _reserve: reserve })
    }
}

impl runtime::Acceptor<Connection> for Acceptor {
    fn descriptor(&self) -> RawFd {
        self.listener.descriptor()
    }

    fn accept(&mut self, is_readable: bool, loops: Loops<'_>, now: Instant) -> AcceptOutcome {
        let must_stop = self.site.must_stop_accepting();
        if must_stop && self.listener.is_shared() {
            // The successor takes the queue. Only a connection that is already accepted is ours.
            if let Some(accepted) = self.held.take() {
                self.add_connection(accepted, None, loops, now);
            }
            return AcceptOutcome::Close;
        }
        if is_readable {
            self.due = Some(now);
        }
        // The server wakes this loop when the state changes.
        if self.listener.waits_until_ready() && !self.site.shutdown.has_been_ready() {
            return if must_stop { AcceptOutcome::Close } else { AcceptOutcome::Wait(None) };
        }
        if must_stop {
            self.listener.refuse_more();
        }
        if must_stop || self.due.is_some() {
            self.accept_batch(loops, now);
        }
        // Closing a listener resets what is in its queue, so that has to be empty first.
        if self.has_ended || (must_stop && self.due.is_none()) {
            AcceptOutcome::Close
        } else {
            AcceptOutcome::Wait(self.due)
        }
    }
}

impl Acceptor {
    pub fn new(listener: Box<dyn Listen>, site: Arc<Site>) -> io::Result<Self> {
        Ok(Self {
            listener,
            due: None,
            has_ended: false,
            held: None,
            at_limit_since: None,
            descriptors: Descriptors::reserve()?,
            evictable: Vec::new(),
            next_scan: None,
            count: 0,
            _open: site.connections.add_listener(),
            site,
        })
    }

    /// Afterwards `due` is `None` only if the queue is empty.
    fn accept_batch(&mut self, loops: Loops<'_>, now: Instant) {
        self.due = Some(now);
        if let Descriptors::Short { .. } = self.descriptors
            && let Ok(enough) = Descriptors::reserve()
        {
            self.descriptors = enough;
        }
        for _ in 0..BATCH {
            let can_go_on = match self.held.take().map_or_else(|| self.listener.accept(), Ok) {
                Ok(accepted) => self.admit(accepted, loops, now),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.due = None;
                    self.at_limit_since = None;
                    self.evictable = Vec::new();
                    return;
                }
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    self.has_ended = true;
                    return;
                }
                Err(error) => self.recover(&error, loops, now),
            };
            if !can_go_on {
                let next_scan = self.next_scan.filter(|&at| at > now);
                self.due = next_scan.into_iter().chain([now + RETRY_INTERVAL]).min();
                self.site.connections.await_room();
                return;
            }
        }
    }

    /// Handles an error of `accept`. Returns whether accepting can go on at once.
    fn recover(&mut self, error: &io::Error, loops: Loops<'_>, now: Instant) -> bool {
        let warnings = &self.site.warnings;
        match error.raw_os_error() {
            Some(libc::ECONNABORTED | libc::EINTR) => true,
            Some(libc::EMFILE | libc::ENFILE) => {
                warnings.warn("out of descriptors; raise the limit (ulimit -n)", error, now);
                let open = self.site.connections.open();
                match &mut self.descriptors {
                    Descriptors::Enough { .. } => {
                        self.descriptors = Descriptors::Short { room: open };
                        true
                    }
                    Descriptors::Short { room } => {
                        // The app may have taken the freed descriptors, so close another connection.
                        *room = open.saturating_sub(1).min(*room);
                        self.evict_one(loops, now)
                    }
                }
            }
            _ => {
                warnings.warn("accepting a connection failed, and is tried again", error, now);
                false
            }
        }
    }

    /// Returns false if the connection has to be held until there is room.
    fn admit(&mut self, accepted: Accepted, loops: Loops<'_>, now: Instant) -> bool {
        let limit = self.site.limits.connections;
        if self.open() >= limit {
            let cause = "at the connection limit; see LAMEDUCK_MAX_CONNECTIONS";
            self.site.warnings.warn(cause, format_args!("{limit} are allowed"), now);
        }
        let room = match self.descriptors {
            Descriptors::Enough { .. } => limit,
            Descriptors::Short { room } => room.min(limit),
        };
        if self.open() >= room {
            self.at_limit_since.get_or_insert(now);
        }
        // Closing a surplus connection makes room only for another surplus one. Otherwise busy
        // connections would fill the places that probes need.
        while self.open() >= room && self.evict_one(loops, now) {}
        let surplus_over = (self.open() >= room).then_some(room);
        let may_wait = self.at_limit_since.is_some_and(|since| now < since + WAIT_FOR_ROOM);
        if surplus_over.is_some() && (may_wait || self.open() >= room.saturating_add(MAX_SURPLUS)) {
            self.held = Some(accepted);
            return false;
        }
        self.add_connection(accepted, surplus_over, loops, now);
        true
    }

    fn open(&self) -> usize {
        self.site.connections.open()
    }

    fn add_connection(
        &mut self,
        accepted: Accepted,
        surplus_over: Option<usize>,
        loops: Loops<'_>,
        now: Instant,
    ) {
        self.count = self.count.wrapping_add(1);
        let connection =
            Connection::new(accepted, spread::evenly(self.count), surplus_over, &self.site, now);
        loops[connection.loop_index()].add(connection);
    }

    /// Closes the connection that has waited longest. Returns false if none can be closed.
    fn evict_one(&mut self, loops: Loops<'_>, now: Instant) -> bool {
        if self.evictable.is_empty() && self.next_scan.is_none_or(|at| now >= at) {
            // A scan looks at every connection, so the more there are, the rarer it is.
            self.next_scan = Some(now + Duration::from_micros(1000 + self.open() as u64));
            for (loop_index, event_loop) in loops.iter().enumerate() {
                event_loop.for_each_connection(|token, connection| {
                    let since = connection.evictable_since().filter(|&since| since <= now);
                    self.evictable.extend(since.map(|since| Evictable {
                        since,
                        loop_index,
                        token,
                    }));
                });
            }
            self.evictable.sort_unstable_by(|a, b| b.cmp(a));
        }
        while let Some(Evictable { since, loop_index, token }) = self.evictable.pop() {
            let is_unchanged = |connection: &Connection| {
                connection.evictable_since() == Some(since) && !connection.has_bytes_in_transit(now)
            };
            if loops[loop_index].close_if(token, is_unchanged) {
                return true;
            }
        }
        false
    }
}
