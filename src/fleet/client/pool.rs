//! Idle connections, kept for the next call.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::connection::Connection;
use crate::sync::lock;

const MAX_IDLE: usize = 256;
const MAX_IDLE_PER_PROVIDER: usize = 32;
/// Shorter than most servers' idle timeouts, so that a call seldom meets the provider's close.
const MAX_IDLE_TIME: Duration = Duration::from_secs(15);

#[derive(Debug, Default)]
pub(super) struct Pool {
    /// Each connection with the time when it fell idle, oldest first. No other lock is taken while
    /// this one is held.
    idle: Mutex<VecDeque<(Connection, Instant)>>,
}

impl Pool {
    /// The connection to `provider` that was used last, among those that are still open.
    pub fn take(&self, provider: SocketAddr) -> Option<Connection> {
        std::iter::from_fn(|| self.take_newest(provider)).find(Connection::is_reusable)
    }

    fn take_newest(&self, provider: SocketAddr) -> Option<Connection> {
        let mut idle = lock(&self.idle);
        let now = Instant::now();
        idle.retain(|(_, since)| now - *since < MAX_IDLE_TIME);
        let index = idle.iter().rposition(|(connection, _)| connection.provider == provider)?;
        idle.remove(index).map(|(connection, _)| connection)
    }

    pub fn put(&self, connection: Connection) {
        let mut idle = lock(&self.idle);
        let to_same_provider =
            idle.iter().filter(|(other, _)| other.provider == connection.provider);
        if to_same_provider.count() == MAX_IDLE_PER_PROVIDER {
            return;
        }
        if idle.len() == MAX_IDLE {
            idle.pop_front();
        }
        idle.push_back((connection, Instant::now()));
    }
}
