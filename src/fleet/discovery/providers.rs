//! The roster of one service, as its balancer's threads share it.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::roster::{Isolation, Roster};
use crate::logging::info;
use crate::sync::lock;

const FIRST_LISTING_TIMEOUT: Duration = Duration::from_secs(5);

/// Background threads hold this weakly, and end when the last balancer drops it.
#[derive(Debug)]
pub(in crate::fleet) struct Providers {
    name: String,
    /// No other lock is taken while this one is held.
    roster: Mutex<Roster>,
    /// Asks the refresher to list again now.
    refresh_requests: Sender<()>,
    /// Disconnects when the first listing has ended, whether or not it succeeded.
    first_listing: Receiver<()>,
    first_listing_deadline: Instant,
}

impl Providers {
    pub(super) fn new(
        name: String,
        isolation_time: Duration,
        refresh_requests: Sender<()>,
        first_listing: Receiver<()>,
    ) -> Self {
        // Consumers that start together must not all begin with the same provider.
        let first_turn = RandomState::new().hash_one(()) as usize;
        Self {
            name,
            roster: Mutex::new(Roster::new(isolation_time, first_turn)),
            refresh_requests,
            first_listing,
            first_listing_deadline: Instant::now() + FIRST_LISTING_TIMEOUT,
        }
    }

    pub fn pick(&self, except: &[SocketAddr]) -> io::Result<SocketAddr> {
        self.roster_after_first_listing().pick(except, Instant::now()).ok_or_else(|| {
            let message = format!("no provider is listed for {:?}", self.name);
            io::Error::new(io::ErrorKind::NotFound, message)
        })
    }

    pub fn available(&self) -> Vec<SocketAddr> {
        self.roster_after_first_listing().available(Instant::now())
    }

    pub fn isolate(&self, addr: SocketAddr, reason: Isolation) {
        let was_available = self.roster().isolate(addr, reason, Instant::now());
        if was_available {
            info!("isolated {addr} of {:?}: {reason:?}", self.name);
            // When the channel is full, a refresh is already due.
            self.refresh_requests.try_send(()).ok();
        }
    }

    pub(super) fn roster(&self) -> MutexGuard<'_, Roster> {
        lock(&self.roster)
    }

    fn roster_after_first_listing(&self) -> MutexGuard<'_, Roster> {
        self.first_listing.recv_deadline(self.first_listing_deadline).ok();
        self.roster()
    }
}
