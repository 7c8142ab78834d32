//! What the connections of one kind of listener share: the routes, the limits and the shutdown.

use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Instant;

use super::budget::Budget;
use super::count::ConnectionCount;
use super::limit::Limit;
use super::protocol::Protocols;
use super::subscribers::Subscribers;
use super::warnings::Warnings;
use crate::app::{EndpointId, Request, Response, Table};
use crate::config::{Limits, TrustedProxies};
use crate::lifecycle::{Observer, ShutdownView, State};
use crate::logging::BackgroundQueue;
use crate::os::ListenerRole;
use crate::runtime::ConcurrencyLimit;

/// The app's listeners are one site, and the admin listener is another. They share no limit, so
/// nothing that the app's clients do can delay an admin call.
pub(crate) struct Site {
    pub limits: Limits,
    pub shutdown: ShutdownView,
    pub warnings: Arc<Warnings>,
    pub connections: Arc<ConnectionCount>,
    pub budget: Arc<Budget>,
    pub subscribers: Arc<Subscribers>,
    pub protocols: Protocols,
    /// Watchers of readiness never close by themselves, so they get only half of the connections.
    pub(super) watchers: Arc<Limit>,
    /// The requests that wait for the end of start-up.
    pub(super) early_requests: Arc<Limit>,
    pub(super) trusted_proxies: TrustedProxies,
    pub(super) builtins: Builtins,
    pub(super) observer: Option<Arc<dyn Observer>>,
    /// Runs the app's formatter for refusals. It is made for the first of them.
    pub(super) formatter_queue: OnceLock<BackgroundQueue>,
    role: ListenerRole,
    routes: OnceLock<Table>,
}

pub(crate) struct SiteSetup {
    pub role: ListenerRole,
    pub limits: Limits,
    pub shutdown: ShutdownView,
    pub warnings: Arc<Warnings>,
    pub trusted_proxies: TrustedProxies,
    pub builtins: Builtins,
    pub protocols: Protocols,
    pub observer: Option<Arc<dyn Observer>>,
    /// Gives the acceptors a turn.
    pub acceptor_waker: Waker,
}

/// Answers the routes that need no worker and run no user code, and gives `None` for any other.
type Builtins = Box<dyn Fn(&Request, Instant) -> Option<Builtin> + Send + Sync>;

/// How a built-in route answers.
pub(crate) enum Builtin {
    Now(Response),
    /// With what this returns, once it does. It is asked again at each step of a drain.
    Later(Box<dyn Fn() -> Option<Response> + Send>),
    /// With a stream of changes to readiness, which ends when the listener closes.
    Watch(Response),
}

impl Site {
    pub fn new(setup: SiteSetup) -> Arc<Self> {
        let SiteSetup { limits, shutdown, .. } = setup;
        let budget = Arc::new(Budget::new(limits.buffered));
        Arc::new(Self {
            connections: ConnectionCount::new(limits.loops, setup.acceptor_waker, shutdown.clone()),
            subscribers: Subscribers::new(budget.clone()),
            watchers: Limit::new(limits.connections.div_ceil(2)),
            early_requests: Limit::new(limits.queued),
            formatter_queue: OnceLock::new(),
            routes: OnceLock::new(),
            role: setup.role,
            warnings: setup.warnings,
            protocols: setup.protocols,
            trusted_proxies: setup.trusted_proxies,
            builtins: setup.builtins,
            observer: setup.observer,
            budget,
            limits,
            shutdown,
        })
    }

    /// Returns false if it already has its routes.
    pub fn set_routes(&self, table: Table) -> bool {
        if let Some(observer) = &self.observer {
            observer.routes_set(&table);
        }
        self.routes.set(table).is_ok()
    }

    pub fn routes(&self) -> Option<&Table> {
        self.routes.get()
    }

    /// The routes, for a request that has been routed.
    pub(super) fn table(&self) -> &Table {
        self.routes().expect("only the routes give a request its endpoint")
    }

    /// The concurrency limits of the routers around an endpoint.
    pub(super) fn concurrency_limits(&self, endpoint: EndpointId) -> Vec<ConcurrencyLimit> {
        let table = self.table();
        let limit = |&id: &usize| ConcurrencyLimit { id, places: table.concurrency_limits()[id] };
        table.limits(endpoint).concurrency.iter().map(limit).collect()
    }
}

/// The admin listener works from before start-up until after the clean-up, so it gets other answers
/// to these questions than the app does.
impl Site {
    pub fn is_admin(&self) -> bool {
        self.role == ListenerRole::Admin
    }

    /// The routes, once requests may reach them.
    pub(super) fn serving_routes(&self) -> Option<&Table> {
        self.routes().filter(|_| self.is_admin() || self.shutdown.state() != State::Starting)
    }

    pub fn may_start_handler(&self) -> bool {
        self.shutdown.may_start_handler() || self.is_admin()
    }

    pub fn must_stop_accepting(&self) -> bool {
        match self.role {
            ListenerRole::App | ListenerRole::Other => self.shutdown.must_stop_accepting(),
            ListenerRole::Admin => self.shutdown.must_stop_accepting_admin(),
        }
    }

    /// When the shutdown closes a connection that has had no request under way since `idle_since`.
    pub fn idle_deadline(&self, idle_since: Instant) -> Option<Instant> {
        match self.role {
            ListenerRole::App | ListenerRole::Other => self.shutdown.idle_deadline(idle_since),
            ListenerRole::Admin => self.shutdown.must_close_admin().then_some(idle_since),
        }
    }
}
