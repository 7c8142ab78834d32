//! Where a balancer's addresses come from.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::{fmt, io};

use crate::fleet::registry::Registry;

/// Where a [`Balancer`](crate::fleet::Balancer) gets its list of providers.
pub struct Source {
    name: String,
    list: Box<dyn Fn() -> io::Result<Vec<SocketAddr>> + Send>,
}

impl Source {
    /// The healthy instances of `service`.
    pub fn registry(registry: Arc<dyn Registry>, service: impl Into<String>) -> Self {
        let service = service.into();
        Self { name: service.clone(), list: Box::new(move || registry.list(&service)) }
    }

    /// Every address of `host`, such as a headless Kubernetes Service.
    pub fn dns(host: impl Into<String>, port: u16) -> Self {
        let host = host.into();
        Self {
            name: format!("{host}:{port}"),
            list: Box::new(move || Ok((host.as_str(), port).to_socket_addrs()?.collect())),
        }
    }

    /// Always these addresses.
    pub fn fixed(addrs: impl IntoIterator<Item = SocketAddr>) -> Self {
        let addrs = Vec::from_iter(addrs);
        Self { name: "the fixed set".to_owned(), list: Box::new(move || Ok(addrs.clone())) }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn list(&self) -> io::Result<Vec<SocketAddr>> {
        (self.list)()
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Source").field(&self.name).finish()
    }
}
