//! A server that is running: how it starts, and how it answers its lifecycle during a drain.

use std::io;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Instant;

use http::StatusCode;

use super::builtins::Builtins;
use super::extension::{Extension, Features};
use super::frontend::Frontend;
use super::requests;
use crate::app::{Error, Router, Table};
use crate::config::{Config, Limits, invalid};
use crate::connection::{Connection, Protocols, Site, SiteSetup, Summary, Warnings};
use crate::lifecycle::{Lifecycle, Service, ShutdownView, WorkItem};
use crate::os::{Listen, Listener, ListenerHandle, ListenerRole, descriptors, memory_limit};
use crate::runtime::{PoolLimits, Scheduler, ThreadSetup, Threads};

const ADMIN_CONNECTIONS: usize = 64;
const ADMIN_MAX_BODY: usize = 64 << 10;
const ADMIN_MAX_BUFFERED: usize = 128 << 20;

pub(crate) struct RunningServer {
    pub shutdown: ShutdownView,
    pub app: Frontend,
    /// It has one thread that polls and one that builds its pages, so a slow page delays no probe.
    pub admin: Option<Frontend>,
    pub(super) extensions: Vec<Arc<dyn Extension>>,
    builtins: Arc<Builtins>,
    app_listeners: Vec<ListenerHandle>,
    /// Those of the app, and then those of the admin listener.
    threads: Vec<Threads<Connection>>,
}

impl RunningServer {
    /// Starts the threads. From here on probes are answered.
    pub(super) fn start(
        listeners: Vec<Listener>,
        features: Features,
        config: &Config,
        life: &Lifecycle,
    ) -> io::Result<Self> {
        let descriptors = descriptors::prepare(&listeners[0], config.is_from_env);
        let of_app = listeners.iter().filter(|listener| listener.role() == ListenerRole::App);
        let app_listeners = of_app.map(Listener::handle).collect();
        let mut inlets = Vec::from_iter(listeners.iter().flat_map(Listener::take_inlets));
        // An earlier process's connections are plain, and must not be served where TLS is wanted.
        let has_handshake = features.protocols.handshake.is_some();
        inlets.retain(|inlet| !has_handshake || inlet.role() != ListenerRole::App);
        let listeners = listeners.into_iter().map(|listener| Box::new(listener) as _);
        let listeners = listeners.chain(inlets).collect();
        // This takes a cgroup's CPU quota into account.
        let cpus = std::thread::available_parallelism().map_or(1, NonZero::get);
        let (limits, now) = (config.limits(descriptors, memory_limit()), Instant::now());
        let assembled = Self::new(listeners, features, config, limits, cpus, life, now)?;
        let mut server = Self { app_listeners, ..assembled };
        for frontend in Vec::from_iter(server.frontends().cloned()) {
            let threads = start_threads(&frontend, life).inspect_err(|_| server.stop())?;
            server.threads.push(threads);
        }
        Ok(server)
    }

    /// Puts a server together, with no threads to drive its frontends.
    pub fn new(
        listeners: Vec<Box<dyn Listen>>,
        features: Features,
        config: &Config,
        limits: Limits,
        cpus: usize,
        life: &Lifecycle,
        now: Instant,
    ) -> io::Result<Self> {
        let Features { extensions, protocols, observer } = features;
        let (of_app, of_admin): (Vec<_>, Vec<_>) =
            listeners.into_iter().partition(|listener| listener.role() == ListenerRole::App);
        let new_scheduler = |Limits { loops, workers, reserve, queued, long_queue, .. }| {
            Scheduler::new(PoolLimits { loops, workers, reserve, queued, long_queue, cpus }, now)
        };
        let (shutdown, warnings) = (life.new_view(), Arc::new(Warnings::default()));
        let scheduler = new_scheduler(limits);
        let builtins =
            Arc::new(Builtins::new(config, &limits, life, &shutdown, &scheduler, &warnings));
        let setup = |role, limits, scheduler: &Scheduler<Connection>| {
            let builtins = builtins.clone();
            SiteSetup {
                role,
                limits,
                shutdown: shutdown.clone(),
                warnings: warnings.clone(),
                trusted_proxies: config.trusted_proxies.clone(),
                builtins: Box::new(move |request, now| builtins.answer(request, role, now)),
                // TLS is for the app's listeners only.
                protocols: Protocols { handshake: None, ..protocols.clone() },
                observer: None,
                acceptor_waker: scheduler.acceptor_waker(),
            }
        };

        let site = SiteSetup {
            protocols: protocols.clone(),
            observer,
            ..setup(ListenerRole::App, limits, &scheduler)
        };
        let app = Frontend::new(of_app, Site::new(site), scheduler)?;
        let mut admin = None;
        if !of_admin.is_empty() {
            let limits = admin_limits(limits);
            let scheduler = new_scheduler(limits);
            let site = Site::new(setup(ListenerRole::Admin, limits, &scheduler));
            site.set_routes(Table::new(admin_pages(&app, &extensions, config, life), &[])?);
            admin = Some(Frontend::new(of_admin, site, scheduler)?);
        }
        let (app_listeners, threads) = (Vec::new(), Vec::new());
        Ok(Self { shutdown, app, admin, extensions, builtins, app_listeners, threads })
    }

    /// Checks the app's routes against each other and against the probes.
    pub fn check_routes(&self, app: Router) -> io::Result<Table> {
        Table::new(app, &self.builtins.probe_paths())
    }

    pub fn set_routes(&self, routes: Table) -> io::Result<()> {
        let is_first = self.app.site.set_routes(routes);
        is_first.then_some(()).ok_or_else(|| invalid("this server already has its routes".into()))
    }

    fn frontends(&self) -> impl Iterator<Item = &Frontend> {
        [&self.app].into_iter().chain(&self.admin)
    }

    /// Closes every listener and connection at once, and ends the threads.
    pub(super) fn stop(&self) {
        self.threads.iter().for_each(Threads::stop);
        self.extensions.iter().for_each(|extension| extension.close());
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.threads.first().is_some_and(Threads::has_stopped)
    }
}

fn start_threads(frontend: &Frontend, life: &Lifecycle) -> io::Result<Threads<Connection>> {
    let (is_admin, warnings) = (frontend.site.is_admin(), frontend.site.warnings.clone());
    let life = life.clone();
    let setup = ThreadSetup {
        name: if is_admin { "lameduck-admin" } else { "lameduck" },
        needs_monitor: !is_admin,
        on_failure: Box::new(move |fault| life.fail(format!("an event loop, which {fault}"))),
        on_out_of_threads: Box::new(move |error| {
            warnings.warn("out of threads, so requests wait", error, Instant::now());
        }),
    };
    Threads::start(&frontend.runtime, setup)
}

fn admin_limits(app_limits: Limits) -> Limits {
    Limits {
        loops: 1,
        workers: 1,
        reserve: 0,
        queued: ADMIN_CONNECTIONS,
        long_queue: usize::MAX,
        connections: ADMIN_CONNECTIONS,
        body: ADMIN_MAX_BODY,
        buffered: ADMIN_MAX_BUFFERED,
        connection_age: None,
        ..app_limits
    }
}

/// The pages that describe `app`.
fn admin_pages(
    app: &Frontend,
    extensions: &[Arc<dyn Extension>],
    config: &Config,
    life: &Lifecycle,
) -> Router {
    let (described, token, life) = (app.clone(), config.token.clone(), life.clone());
    let pages = Router::new()
        .get("/requests", move |request| requests::page(request, token.as_ref(), &described, &life))
        .fallback(|request| {
            let message = match request.path() {
                "/metrics" => "this server was built without lameduck's feature `metrics`",
                _ => "the admin listener has no such path",
            };
            Err(Error::new(StatusCode::NOT_FOUND, message))
        });
    extensions.iter().fold(pages, |pages, extension| extension.clone().add_admin_pages(pages, app))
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
        self.app.site.connections.is_listening()
    }

    fn has_connections(&self) -> bool {
        self.app.site.connections.open() > 0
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
            admin.site.connections.wait_until_empty(deadline);
        }
        self.stop();
    }
}
