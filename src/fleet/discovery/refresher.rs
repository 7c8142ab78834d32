//! The thread that keeps a balancer's list of providers fresh.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};

use super::channel::Channel;
use super::providers::Providers;
use super::source::Source;
use crate::logging::warn;

/// When a hundred providers leave at once, the source is asked a few times and not a hundred.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(250);
/// The interval after a listing that failed, or that left no provider available.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(in crate::fleet) struct Settings {
    pub source: Source,
    pub refresh_interval: Duration,
    pub isolation_time: Duration,
    pub watch_channels: bool,
}

/// Starts listing in the background. The thread ends when the result is dropped.
pub(in crate::fleet) fn start(settings: Settings) -> io::Result<Arc<Providers>> {
    let (request_sender, requests) = bounded(1);
    let (first_listing_ended, first_listing) = bounded(0);
    let name = settings.source.name().to_owned();
    let providers =
        Arc::new(Providers::new(name, settings.isolation_time, request_sender, first_listing));
    let refresher = Refresher {
        providers: Arc::downgrade(&providers),
        settings,
        last_listing_was_empty: false,
        channels: HashMap::new(),
    };
    thread::Builder::new()
        .name("lameduck-balancer".into())
        .spawn(move || refresher.run(first_listing_ended, &requests))?;
    Ok(providers)
}

struct Refresher {
    providers: Weak<Providers>,
    settings: Settings,
    last_listing_was_empty: bool,
    /// One to each listed provider, unless channels are turned off.
    channels: HashMap<SocketAddr, Channel>,
}

impl Refresher {
    fn run(mut self, first_listing_ended: Sender<()>, requests: &Receiver<()>) {
        let mut pause = self.refresh();
        drop(first_listing_ended);
        loop {
            thread::sleep(MIN_REFRESH_INTERVAL);
            match requests.recv_timeout(pause.saturating_sub(MIN_REFRESH_INTERVAL)) {
                Ok(()) | Err(RecvTimeoutError::Timeout) => pause = self.refresh(),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Returns the time until the next refresh.
    fn refresh(&mut self) -> Duration {
        let Settings { source, refresh_interval, .. } = &self.settings;
        let (usual, retry) = (*refresh_interval, RETRY_INTERVAL.min(*refresh_interval));
        let addrs = match source.list() {
            Ok(addrs) => addrs,
            Err(error) => {
                warn!("can't list {:?}, keeping the last list: {error}", source.name());
                return retry;
            }
        };
        let is_empty = addrs.is_empty();
        if is_empty && !self.last_listing_was_empty {
            warn!("nobody is listed as {:?}; check the name and the source", source.name());
        }
        self.last_listing_was_empty = is_empty;

        let Some(providers) = self.providers.upgrade() else { return usual };
        let mut roster = providers.roster();
        roster.replace(addrs, Instant::now());
        let listed = roster.listed().to_vec();
        // If all are isolated the source is stale, and their successors are wanted at once.
        let all_isolated = roster.available(Instant::now()).is_empty();
        drop(roster);
        if self.settings.watch_channels {
            self.update_channels(&listed);
        }
        if is_empty || all_isolated { retry } else { usual }
    }

    /// `listed` is sorted.
    fn update_channels(&mut self, listed: &[SocketAddr]) {
        self.channels.retain(|addr, _| listed.binary_search(addr).is_ok());
        for &addr in listed {
            if let Entry::Vacant(entry) = self.channels.entry(addr) {
                match Channel::open(addr, self.providers.clone()) {
                    Ok(channel) => _ = entry.insert(channel),
                    Err(error) => warn!("can't watch {addr}: {error}"),
                }
            }
        }
    }
}
