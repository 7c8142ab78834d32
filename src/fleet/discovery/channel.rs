//! Watching one provider's `GET /readyz?watch`.

use std::io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable};
use std::io::{self, BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::sync::Weak;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};

use super::providers::Providers;
use super::roster::Isolation;
use crate::fleet::agent::direct_agent;
use crate::logging::debug;

const OPEN_TIMEOUT: Duration = Duration::from_secs(2);
const REOPEN_AFTER: Duration = Duration::from_secs(1);
/// For a provider that answers with something else, and so probably has no channel.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(30);
/// Three heartbeats. A host that loses power breaks no connection, so after this much silence the
/// watcher opens another to find out.
const LONGEST_SILENCE: Duration = Duration::from_secs(45);
const LONGEST_LINE: u64 = 1024;

/// A thread that follows one provider's channel. Dropping this ends the thread.
pub(super) struct Channel {
    agent: ureq::Agent,
    /// Never sends. Its drop ends the watcher's pause between two streams.
    _open: Sender<()>,
}

impl Channel {
    pub fn open(addr: SocketAddr, providers: Weak<Providers>) -> io::Result<Self> {
        let config = direct_agent()
            .timeout_connect(Some(OPEN_TIMEOUT))
            .timeout_per_read(Some(LONGEST_SILENCE))
            .accept("text/event-stream")
            // A compressor would hold events back.
            .accept_encoding("identity")
            .input_buffer_size(8 * 1024)
            .output_buffer_size(1024)
            .max_idle_connections(0);
        let agent = ureq::Agent::from(config.build());
        let (open, closed) = bounded(0);
        let watcher = Watcher { addr, agent: agent.clone(), providers, closed };
        thread::Builder::new().name("lameduck-channel".into()).spawn(move || watcher.run())?;
        Ok(Self { agent, _open: open })
    }
}

impl Drop for Channel {
    /// Wakes the watcher if it is blocked in a read.
    fn drop(&mut self) {
        self.agent.clone().shutdown();
    }
}

struct Watcher {
    addr: SocketAddr,
    agent: ureq::Agent,
    providers: Weak<Providers>,
    closed: Receiver<()>,
}

impl Watcher {
    fn run(&self) {
        while self.closed.recv_timeout(self.watch()) == Err(RecvTimeoutError::Timeout) {}
    }

    /// Follows one stream to its end. Returns the time until the next.
    fn watch(&self) -> Duration {
        let url = format!("http://{}/readyz?watch", self.addr);
        match self.agent.get(url).call() {
            Ok(response) if response.body().mime_type() == Some("text/event-stream") => {
                if let Some(reason) =
                    self.follow(BufReader::new(response.into_body().into_reader()))
                {
                    self.isolate(reason);
                }
                // Only an open stream could say that a gate has opened again.
                self.lift(&[Isolation::Unready]);
            }
            Ok(response) if matches!(response.status().as_u16(), 429 | 503) => {}
            Ok(_) => return ASK_AGAIN_AFTER,
            Err(error) if never_connected(&error) => self.isolate(Isolation::Unreachable),
            Err(error) => debug!("can't watch {}: {error}", self.addr),
        }
        REOPEN_AFTER
    }

    /// Acts on each event. Returns what the end of the stream says about the provider, if anything.
    fn follow(&self, mut stream: impl BufRead) -> Option<Isolation> {
        // A new process at an isolated address may be Starting for longer than the isolation lasts.
        self.providers.upgrade()?.roster().extend_isolation(self.addr, Instant::now());
        // A provider that leaves says `readonly` before it ends the stream. Any other end is a crash.
        let mut reason_at_end = Isolation::Unreachable;
        let mut line = String::new();
        loop {
            line.clear();
            match stream.by_ref().take(LONGEST_LINE).read_line(&mut line).map_err(Into::into) {
                Ok(1..) => {}
                Err(ureq::Error::Timeout(_)) => return None,
                Ok(0) | Err(_) => return Some(reason_at_end),
            }
            // `ready` and `unready` can come from a new process, at the address of one that left.
            match line.strip_prefix("event:").map(str::trim) {
                Some("ready") => self.lift(&Isolation::ALL),
                Some("unready") => {
                    self.isolate(Isolation::Unready);
                    self.lift(&[Isolation::Leaving, Isolation::Unreachable]);
                }
                Some("readonly") => {
                    reason_at_end = Isolation::Leaving;
                    self.isolate(Isolation::Leaving);
                }
                _ => {}
            }
        }
    }

    fn isolate(&self, reason: Isolation) {
        if let Some(providers) = self.providers.upgrade() {
            providers.isolate(self.addr, reason);
        }
    }

    fn lift(&self, reasons: &[Isolation]) {
        if let Some(providers) = self.providers.upgrade() {
            providers.roster().lift(self.addr, reasons);
        }
    }
}

fn never_connected(error: &ureq::Error) -> bool {
    match error {
        ureq::Error::Timeout(phase) => *phase == ureq::Timeout::Connect,
        ureq::Error::Io(error) => {
            matches!(error.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable)
        }
        _ => false,
    }
}
