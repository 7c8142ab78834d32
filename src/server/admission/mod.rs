//! The limits on what clients can make a server hold: connections, memory, and places in a route.

mod budget;
mod connections;
mod limits;
mod route_limit;
pub(super) mod spread;
mod subscribers;

pub(super) use budget::{Budget, Charge};
pub(super) use connections::{
    ConnectionCount, ConnectionLimit, ConnectionSlot, OpenListener, WatcherSlot,
};
pub(super) use limits::{Admission, EarlyRequest};
pub(super) use route_limit::{PlaceStatus, RoutePlace};
