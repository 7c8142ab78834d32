//! A server that is running: how it starts, and how it answers its lifecycle during a drain.

use std::io;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Instant;

use super::admin;
use super::admission::ConnectionLimit;
use super::builtin::Builtins;
use super::exchange::Summary;
use super::frontend::{Common, Frontend, FrontendSetup};
use super::meter::Series;
use super::warnings::Warnings;
use crate::app::{Router, Table};
use crate::config::{Config, Limits, invalid};
use crate::lifecycle::{Lifecycle, Service, ShutdownView, WorkItem};
use crate::os::{Listener, ListenerHandle, ListenerRole, sys};
use crate::runtime::{PoolLimits, Scheduler};

const ADMIN_CONNECTIONS: usize = 64;
const ADMIN_MAX_BODY: usize = 64 << 10;
const ADMIN_MAX_BUFFERED: usize = 128 << 20;

pub(super) struct RunningServer {
    pub shutdown: ShutdownView,
    app: Arc<Frontend>,
    admin: Option<Frontend>,
    app_listeners: Vec<ListenerHandle>,
    builtins: Arc<Builtins>,
    /// Without an admin listener nobody could read the counts, so none are kept.
    series: Option<Arc<Series>>,
}

impl RunningServer {
    /// Starts the threads. From here on probes are answered.
    pub fn start(listeners: Vec<Listener>, config: &Config, life: &Lifecycle) -> io::Result<Self> {
        if config.is_from_env {
            sys::raise_descriptor_limit();
        }
        let descriptors = sys::descriptor_limit();
        if let Some(any) = listeners.first() {
            sys::grow_descriptor_table(any, descriptors);
        }
        let limits = config.limits(descriptors);
        let (app_listeners, admin_listeners): (Vec<_>, Vec<_>) =
            listeners.into_iter().partition(|listener| listener.role() == ListenerRole::App);
        let listener_handles = app_listeners.iter().map(Listener::handle).collect();

        let shutdown = life.new_view();
        let warnings = Arc::new(Warnings::default());
        let series = (!admin_listeners.is_empty()).then(|| Arc::new(Series::new()));
        let scheduler = Scheduler::new(pool_limits(&limits), Instant::now());
        let builtins =
            Arc::new(Builtins::new(config, &limits, life, &shutdown, &scheduler, &warnings));
        let common =
            Common { config, life, shutdown: &shutdown, builtins: &builtins, warnings: &warnings };

        let connection_limit = match limits.connections_were_set {
            true => ConnectionLimit::Fixed(limits.connections),
            false => ConnectionLimit::ShareOf(limits.connections),
        };
        let setup = FrontendSetup {
            role: ListenerRole::App,
            listeners: app_listeners,
            limits,
            connection_limit,
            scheduler,
            series: series.clone(),
        };
        let app = Arc::new(Frontend::start(setup, &common)?);
        let admin = series.clone().map(|series| {
            let pages =
                admin::routes(app.clone(), series, limits, life.clone(), config.token.clone());
            start_admin(admin_listeners, pages, limits, &common).inspect_err(|_| app.threads.stop())
        });
        let admin = admin.transpose()?;
        Ok(Self { shutdown, app, admin, app_listeners: listener_handles, builtins, series })
    }

    /// Checks the app's routes against each other and against the probes.
    pub fn check_routes(&self, app: Router) -> io::Result<Table> {
        Table::new(app, &self.builtins.probe_paths())
    }

    pub fn set_routes(&self, routes: Table) -> io::Result<()> {
        if let Some(series) = &self.series {
            series.learn_routes(&routes);
        }
        self.app
            .app
            .routes
            .set(routes)
            .map_err(|_| invalid("this server already has its routes".into()))
    }

    fn frontends(&self) -> impl Iterator<Item = &Frontend> {
        [&*self.app].into_iter().chain(&self.admin)
    }

    /// Closes every listener and connection at once, and ends the threads.
    pub fn stop(&self) {
        self.frontends().for_each(|frontend| frontend.threads.stop());
        #[cfg(feature = "tls")]
        self.app.app.tls.iter().for_each(|tls| tls.stop());
    }

    pub fn has_stopped(&self) -> bool {
        self.app.threads.has_stopped()
    }
}

fn pool_limits(limits: &Limits) -> PoolLimits {
    // This takes a cgroup's CPU quota into account.
    let cpus = std::thread::available_parallelism().map_or(1, NonZero::get);
    PoolLimits { loops: limits.loops, workers: limits.workers, queued: limits.queued, cpus }
}

/// The admin listener has one thread that polls, and one that builds its pages.
fn start_admin(
    listeners: Vec<Listener>,
    pages: Router,
    app_limits: Limits,
    common: &Common<'_>,
) -> io::Result<Frontend> {
    let pages = Table::new(pages, &[])?;
    let limits = Limits {
        loops: 1,
        workers: 1,
        queued: ADMIN_CONNECTIONS,
        body: ADMIN_MAX_BODY,
        buffered: ADMIN_MAX_BUFFERED,
        connection_age: None,
        ..app_limits
    };
    let setup = FrontendSetup {
        role: ListenerRole::Admin,
        listeners,
        limits,
        connection_limit: ConnectionLimit::Fixed(ADMIN_CONNECTIONS),
        scheduler: Scheduler::new(pool_limits(&limits), Instant::now()),
        series: None,
    };
    let admin = Frontend::start(setup, common)?;
    admin.app.routes.get_or_init(|| pages);
    Ok(admin)
}

impl Service for RunningServer {
    fn refresh(&self) {
        self.builtins.tell_watchers();
        self.frontends().for_each(|frontend| frontend.runtime.scheduler().wake_all_connections());
    }

    fn gate_changed(&self) {
        self.builtins.tell_watchers();
    }

    fn take_turn(&self, deadline: Instant) -> bool {
        self.app.runtime.scheduler().catch_up(deadline)
    }

    fn is_live(&self, now: Instant) -> bool {
        self.builtins.pool_check(now).is_none_or(|check| check.passes)
    }

    fn shares_listeners(&self) -> bool {
        let mut open = self.app_listeners.iter().filter_map(ListenerHandle::upgrade).peekable();
        open.peek().is_some() && open.all(|listener| listener.is_shared())
    }

    fn is_accepting(&self) -> bool {
        self.app.admission.connections.is_listening()
    }

    fn has_connections(&self) -> bool {
        self.app.admission.connections.open() > 0
    }

    fn work(&self) -> Vec<WorkItem> {
        let item = |summary: &Summary| {
            let route = self.app.pattern(summary).unwrap_or("(no route)");
            let label = summary.method.as_ref().map(|method| format!("{method} {route}"));
            WorkItem { kind: summary.kind, label: label.unwrap_or_default(), since: summary.since }
        };
        self.app.summaries().iter().map(item).collect()
    }

    fn refuse_waiting(&self, deadline: Instant) {
        // Each exchange asks the view when it gets its turn, and refuses itself.
        let scheduler = self.app.runtime.scheduler();
        scheduler.wake_all_connections();
        scheduler.catch_up(deadline);
    }

    fn close(&self, deadline: Instant) {
        if let Some(admin) = &self.admin {
            admin.runtime.scheduler().wake_all_connections();
            admin.admission.connections.wait_until_empty(deadline);
        }
        self.stop();
    }
}
