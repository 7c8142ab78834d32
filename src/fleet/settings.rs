//! The settings of the feature `fleet`.

use crate::config::{Config, Secret};

/// These need the feature `fleet`.
impl Config {
    /// `LAMEDUCK_GOAWAY`: whether a drain calls each consumer that asked to be told. Off by default.
    pub fn goaway(mut self, on: bool) -> Self {
        self.fleet.goaway = on;
        self
    }

    /// `LAMEDUCK_REGISTRY`: the registry to join, as `consul://…`, `eureka://…` or `nacos://…`.
    pub fn registry(mut self, url: impl Into<String>) -> Self {
        self.fleet.registry = Some(Secret(url.into()));
        self
    }

    /// `LAMEDUCK_SERVICE`: the name to register under.
    pub fn service(mut self, name: impl Into<String>) -> Self {
        self.fleet.service = Some(Secret(name.into()));
        self
    }

    /// `LAMEDUCK_ADVERTISE`: the address at which consumers reach this instance.
    pub fn advertise(mut self, addr: impl Into<String>) -> Self {
        self.fleet.advertise = Some(Secret(addr.into()));
        self
    }
}
