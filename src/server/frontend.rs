//! The listeners of one role, with the threads and the limits that serve them.
//!
//! The app has one frontend and the admin listener has another. They share no thread, no queue and no
//! limit, so nothing that the app's clients do can delay an admin call.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::acceptor::Acceptor;
use super::admission::{Admission, Budget, ConnectionCount, ConnectionLimit};
use super::app::App;
use super::builtin::Builtins;
use super::connection::Connection;
use super::context::Context;
use super::exchange::Summary;
use super::meter::{Meter, Series};
#[cfg(feature = "tls")]
use super::protocol::ALPN_PROTOCOLS;
use super::warnings::Warnings;
use crate::config::{Config, Limits};
use crate::lifecycle::{Lifecycle, ShutdownView, WorkKind};
#[cfg(feature = "tls")]
use crate::os::tls::TlsService;
use crate::os::{DeliveryCheck, Listener, ListenerRole};
use crate::runtime::{self, Runtime, Scheduler, ThreadSetup, Threads};

pub(super) struct Frontend {
    pub app: Arc<App>,
    pub admission: Arc<Admission>,
    pub runtime: Arc<Runtime<Connection>>,
    pub threads: Threads<Connection>,
}

/// What both frontends of a server are started with.
pub(super) struct Common<'a> {
    pub config: &'a Config,
    pub life: &'a Lifecycle,
    pub shutdown: &'a ShutdownView,
    pub builtins: &'a Arc<Builtins>,
    pub warnings: &'a Arc<Warnings>,
}

/// What is particular to one frontend.
pub(super) struct FrontendSetup {
    pub role: ListenerRole,
    pub listeners: Vec<Listener>,
    pub limits: Limits,
    pub connection_limit: ConnectionLimit,
    pub scheduler: Arc<Scheduler<Connection>>,
    /// Where its requests are counted, if anywhere.
    pub series: Option<Arc<Series>>,
}

impl Frontend {
    pub fn start(setup: FrontendSetup, common: &Common<'_>) -> io::Result<Self> {
        let FrontendSetup { role, limits, scheduler, .. } = setup;
        let app = Arc::new(App {
            role,
            routes: OnceLock::new(),
            shutdown: common.shutdown.clone(),
            budget: Arc::new(Budget::new(limits.buffered)),
            warnings: common.warnings.clone(),
            trusted_proxies: common.config.trusted_proxies.clone(),
            max_body: limits.body as u64,
            #[cfg(feature = "tls")]
            tls: match role {
                ListenerRole::App => {
                    TlsService::start(&common.config.tls, ALPN_PROTOCOLS, limits.loops)?
                }
                ListenerRole::Admin => None,
            },
        });
        let connections = ConnectionCount::new(
            setup.connection_limit,
            limits.loops,
            scheduler.acceptor_waker(),
            common.shutdown.clone(),
        );
        let admission =
            Arc::new(Admission::new(&limits, Arc::new(connections), app.budget.clone()));

        let mut acceptors: Vec<Box<dyn runtime::Acceptor<Connection>>> = Vec::new();
        for listener in setup.listeners {
            acceptors.push(Box::new(Acceptor::new(listener, app.clone(), admission.clone())?));
        }
        let context = |_| {
            let meter = Meter::new(setup.series.clone());
            Context::new(app.clone(), admission.clone(), common.builtins.clone(), meter)
        };
        let (life, warnings) = (common.life.clone(), common.warnings.clone());
        let runtime = Runtime::new(scheduler, app.clone(), context, acceptors);
        let threads = Threads::start(
            &runtime,
            ThreadSetup {
                name: if app.is_admin() { "lameduck-admin" } else { "lameduck" },
                needs_monitor: !app.is_admin(),
                on_failure: Box::new(move |fault| {
                    life.fail(format!("an event loop, which {fault}"))
                }),
                on_out_of_threads: Box::new(move |error| {
                    warnings.warn("out of threads, so requests wait", error, Instant::now());
                }),
            },
        )?;
        Ok(Self { app, admission, runtime, threads })
    }

    /// Lists what is open on every connection, as far as the event loops know. A queued request counts
    /// as running here, and a connection whose last response is still in the kernel as idle. Each loop
    /// stands still while its own connections are listed.
    pub fn rough_summaries(&self) -> Vec<Summary> {
        let mut list = Vec::new();
        for event_loop in self.runtime.loops() {
            event_loop.for_each_connection(|_, connection| connection.summarize(&mut list));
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
        self.app.routes.get()?.route(summary.endpoint?.index()).pattern.as_deref()
    }
}
