//! Asks a replica's readiness route again and again, on a thread of its own.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use crate::cli::Protocol;
use crate::client::{BodyCheck, Client, Reply, Target, Transport};
use crate::record::{Fault, Persistence};

/// The readiness route of one replica.
#[derive(Debug, Clone)]
pub struct Probe {
    target: Target,
    address: SocketAddr,
    /// The status with which the replica became ready.
    pub ready_status: Option<u16>,
}

#[derive(Debug)]
pub struct Check {
    pub sent: Instant,
    pub status: Result<u16, ProbeError>,
}

#[derive(Debug)]
pub struct ProbeError {
    pub reason: String,
    /// Waiting will not help, because the drill and the server do not speak the same protocol.
    pub is_permanent: bool,
}

impl Probe {
    pub fn new(target: Target, address: SocketAddr) -> Self {
        Self { target, address, ready_status: None }
    }

    /// Checks every `interval` until the receiver is dropped.
    pub fn repeat(&self, interval: Duration, timeout: Duration) -> Receiver<Check> {
        let (sender, checks) = mpsc::channel();
        let probe = self.clone();
        thread::spawn(move || {
            let mut sent = Instant::now();
            loop {
                thread::sleep(interval.saturating_sub(sent.elapsed()));
                sent = Instant::now();
                if sender.send(Check { sent, status: probe.check(sent + timeout) }).is_err() {
                    return;
                }
            }
        });
        checks
    }

    /// Whether a replica that was ready still is. One with no such route keeps giving its 404.
    pub fn passes(&self, status: u16) -> bool {
        status < 400 || Some(status) == self.ready_status
    }

    fn check(&self, deadline: Instant) -> Result<u16, ProbeError> {
        let (target, address) = (&self.target, self.address);
        let transport = Transport::connect(target, address, deadline).map_err(|error| {
            let reason = match error.kind() {
                ErrorKind::ConnectionRefused => {
                    format!("nothing listens on {address}; make the server use $PORT")
                }
                ErrorKind::InvalidData => format!(
                    "TLS failed ({error}); check that the server speaks TLS and --protocol, and \
                     that --cacert has its certificate or its CA"
                ),
                _ => format!("cannot connect to {address}: {error}"),
            };
            ProbeError { reason, is_permanent: error.kind() == ErrorKind::InvalidData }
        })?;
        let reply = Client::new(transport, target).and_then(|mut client| {
            client.send(target, Persistence::Close, deadline, &mut BodyCheck::new(None))
        });
        match reply {
            Ok(Reply::Answered { status: Some(status), .. }) => Ok(status),
            Ok(_) => Err(self.no_answer(Fault::Unanswered)),
            Err(fault) => Err(self.no_answer(fault)),
        }
    }

    fn no_answer(&self, fault: Fault) -> ProbeError {
        let Target { path, protocol, tls, .. } = &self.target;
        let hint = match (fault, tls) {
            (Fault::Timeout, _) => "",
            (_, Some(_)) => "; check --protocol",
            (_, None) => "; check --protocol, and give --cacert if the server speaks TLS",
        };
        ProbeError {
            reason: format!("{path} gives no {} answer ({fault}){hint}", protocol.name()),
            is_permanent: fault == Fault::Malformed && *protocol == Protocol::Http2,
        }
    }
}
