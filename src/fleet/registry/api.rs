//! The trait that every registry implements, and the types in its methods.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

/// A service registry. [`registry`](crate::fleet::registry()) makes the built-in ones; implement this for another.
///
/// Methods run on background threads and may block, but should give up after about two seconds:
/// the deregistration waits for a beat that is under way. Their errors are logged, so keep
/// credentials out of them.
pub trait Registry: Send + Sync {
    /// Lists the instance, replacing any earlier registration of it.
    fn register(&self, instance: &Instance) -> io::Result<()>;

    /// Renews the instance's lease.
    fn beat(&self, instance: &Instance) -> io::Result<Beat>;

    /// Removes the instance. One that is not listed is no error.
    fn deregister(&self, instance: &Instance) -> io::Result<()>;

    /// The addresses of the service's healthy instances. An unknown service has none.
    fn list(&self, service: &str) -> io::Result<Vec<SocketAddr>>;

    /// The time between beats.
    fn beat_interval(&self) -> Duration {
        Duration::from_secs(5)
    }
}

/// A registry's answer to a beat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Beat {
    /// The lease is renewed.
    Renewed,
    /// The registry does not know the instance, which has to register again.
    Forgotten,
}

/// One provider of a service, as a registry knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    service: String,
    addr: SocketAddr,
    /// Whether it speaks HTTPS at that address, and no plain HTTP.
    pub(in crate::fleet) is_secure: bool,
}

impl Instance {
    /// The provider of `service` that consumers reach at `addr`.
    pub fn new(service: impl Into<String>, addr: SocketAddr) -> Self {
        let service = service.into();
        Self { service, addr, is_secure: false }
    }

    /// The name under which consumers look it up.
    pub fn service(&self) -> &str {
        &self.service
    }

    /// The address at which consumers reach it.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// The id is the same after a restart, so that a new process replaces the entry that a killed
    /// one left behind.
    pub(super) fn id(&self) -> String {
        format!("{}:{}:{}", self.addr.ip(), self.service, self.addr.port())
    }
}
