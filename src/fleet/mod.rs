//! Leaving a fleet without loss, where consumers find providers through a registry. Needs the
//! feature `fleet`.
//!
//! A **provider** needs no code: with `LAMEDUCK_REGISTRY` its server registers, and deregisters
//! when the drain starts; with `LAMEDUCK_GOAWAY` it then also notifies each consumer. [`register`]
//! does the former for a [`Registry`] of your own.
//!
//! A **consumer** picks providers with a [`Balancer`], and receives their notices with [`GoAway`].
//!
//! `docs/fleet.md` is the manual, and specifies the wire protocol.

mod agent;
mod balancer;
mod client;
mod discovery;
mod goaway;
mod provider;
mod registration;
mod registry;
mod settings;
#[cfg(not(feature = "tracing"))]
mod untraced;

pub use balancer::{Balancer, BalancerBuilder};
pub use discovery::Source;
pub use goaway::GoAway;
pub(crate) use provider::Provider;
pub use registration::register;
pub use registry::{Beat, Instance, Registry, registry};
