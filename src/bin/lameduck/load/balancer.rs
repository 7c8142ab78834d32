//! A load balancer that works on connections, as kube-proxy does, and learns of removals late.
//!
//! It chooses where a new connection goes. One that is open stays where it is.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::record::Persistence;

#[derive(Debug, Clone, Default)]
pub struct LoadBalancer(Arc<Mutex<Table>>);

#[derive(Debug, Default)]
struct Table {
    routes: Vec<Route>,
    /// Each kind of connection has its own turn. The kinds alternate, so with one turn for both,
    /// every other replica could go without a kept-alive connection.
    turns: [usize; 2],
}

#[derive(Debug, Clone, Copy)]
struct Route {
    replica: usize,
    address: SocketAddr,
    until: Option<Instant>,
}

impl LoadBalancer {
    pub fn add(&self, replica: usize, address: SocketAddr) {
        let routes = &mut self.table().routes;
        // A replica that is restarted on one host takes the place of the last.
        routes.retain(|route| route.address != address);
        routes.push(Route { replica, address, until: None });
    }

    pub fn remove_at(&self, replica: usize, until: Instant) {
        for route in &mut self.table().routes {
            if route.replica == replica {
                route.until = Some(until);
            }
        }
    }

    /// The replica whose turn it is, and its address.
    pub fn pick(&self, kind: Persistence, now: Instant) -> Option<(usize, SocketAddr)> {
        let Table { routes, turns } = &mut *self.table();
        routes.retain(|route| route.until.is_none_or(|until| now < until));
        let turn = &mut turns[kind as usize];
        *turn = (*turn + 1).checked_rem(routes.len())?;
        let route = routes[*turn];
        Some((route.replica, route.address))
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_replica_gets_both_kinds_of_connection() {
        let balancer = LoadBalancer::default();
        (0..2).for_each(|replica| balancer.add(replica, ([127, 0, 0, 1], replica as u16).into()));
        let pick = |kind| balancer.pick(kind, Instant::now()).unwrap().0;
        let picks = [(); 2].map(|()| [Persistence::KeepAlive, Persistence::Close].map(pick));
        assert_eq!(picks, [[1, 1], [0, 0]]);
    }
}
