//! The listeners of one role, with the event loops and the pool that serve them.

use std::io;
use std::sync::Arc;

use super::acceptor::Acceptor;
use crate::connection::{Connection, Site, Summary, Workspace};
use crate::lifecycle::WorkKind;
use crate::os::{DeliveryCheck, Listen};
use crate::runtime::{self, Runtime, Scheduler};

#[derive(Clone)]
pub(crate) struct Frontend {
    pub site: Arc<Site>,
    pub runtime: Arc<Runtime<Connection>>,
}

impl Frontend {
    pub fn new(
        listeners: Vec<Box<dyn Listen>>,
        site: Arc<Site>,
        scheduler: Arc<Scheduler<Connection>>,
    ) -> io::Result<Self> {
        let mut acceptors: Vec<Box<dyn runtime::Acceptor<Connection>>> = Vec::new();
        for listener in listeners {
            acceptors.push(Box::new(Acceptor::new(listener, site.clone())?));
        }
        let runtime =
            Runtime::new(scheduler, site.clone(), |_| Workspace::new(site.clone()), acceptors);
        Ok(Self { site, runtime })
    }

    /// Lists what is open on every connection, as far as the event loops know. A queued request counts
    /// as running here, and a connection whose last response is still in the kernel as idle. Each loop
    /// stands still while its own connections are listed.
    pub fn rough_summaries(&self) -> Vec<Summary> {
        let mut list = Vec::new();
        for event_loop in self.runtime.loops() {
            event_loop.for_each_connection(|_, connection| connection.list_work(&mut list));
        }
        list
    }

    /// Like [`Self::rough_summaries`], and asks the pool and the kernel too. That takes a system call
    /// for each idle connection, during which no loop stands still.
    pub fn summaries(&self) -> Vec<Summary> {
        let mut list = self.rough_summaries();
        for summary in &mut list {
            if summary.ticket.is_some_and(|ticket| self.runtime.scheduler().is_waiting(ticket)) {
                summary.kind = WorkKind::Queued;
            } else if summary.delivery.as_ref().is_some_and(DeliveryCheck::has_undelivered_data) {
                summary.kind = WorkKind::Sending;
            }
        }
        list
    }

    /// The pattern of the route that `summary` is for, if it matched one.
    pub fn pattern(&self, summary: &Summary) -> Option<&str> {
        self.site.routes()?.route(summary.endpoint?.index()).pattern.as_deref()
    }
}
