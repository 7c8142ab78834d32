//! Ties a lifecycle to its host: the reload signal, systemd's notifications, and its watchdog.

use std::fs::File;
use std::os::unix::process::parent_id;
use std::sync::{Arc, Mutex, Once, OnceLock, Weak};
use std::time::Instant;
use std::{env, io, process};

use crossbeam_channel::{Receiver, Sender, never, select_biased, tick, unbounded};
use signal_hook::iterator::Signals;

use super::background::Background;
use super::jobs;
use super::listeners::AppSocket;
use super::reload::Reloader;
use super::store::{self, Deposit};
use crate::config::{Address, Config, Platform, ReloadSignal, invalid};
use crate::lifecycle::{Cause, Lifecycle, Observer, State, Transition};
use crate::logging::{info, warn};
use crate::os::{Listen, Listener, ListenerRole, inherited, sys};
use crate::sync::lock;

/// What the servers of one lifecycle have in common. Each holds it, and its threads end with the
/// last of them.
pub(crate) struct Host {
    reloader: Arc<Reloader>,
    /// No other lock is taken under this one.
    signal_thread: Mutex<Option<(ReloadSignal, Background)>>,
    /// Runs [`report`], if there is a predecessor or a systemd to report to.
    reporter: Option<(Sender<Transition>, Background)>,
    observing: Once,
}

/// What a lifecycle keeps for its [`Host`], which exists only while it has a server.
#[derive(Default)]
pub(crate) struct HostObserver {
    /// Taken before the lifecycle's lock.
    host: Mutex<Weak<Host>>,
    /// The latest transition, and where to send the next. No other lock is taken under this one.
    transitions: Mutex<(Option<Transition>, Option<Sender<Transition>>)>,
    /// Whether the process had a terminal when the lifecycle took its signals.
    had_terminal: OnceLock<bool>,
}

impl HostObserver {
    /// Sends the latest transition, if there was one, and then each that follows.
    fn forward_to(&self, send: Sender<Transition>) {
        let (latest, sender) = &mut *lock(&self.transitions);
        if let Some(transition) = *latest {
            let _ = send.send(transition);
        }
        *sender = Some(send);
    }
}

impl Observer for HostObserver {
    fn rules_out_successor(&self) -> bool {
        let host = lock(&self.host).upgrade();
        host.is_some_and(|host| host.reloader.systemd.owns_unit())
            && jobs::is_under_way("stop").unwrap_or_else(|error| {
                warn!(
                    "can't ask systemctl whether this is a stop ({error}), so it is taken for a \
                     restart; set LAMEDUCK_DRAIN_MIN if a load balancer needs time in both"
                );
                false
            })
    }

    fn prepare_for_successor(&self) {
        let host = lock(&self.host).upgrade();
        if let Some(Err(error)) = host.map(|host| host.use_store()) {
            warn!("idle connections are closed, as systemd's store can't be used: {error}");
        }
    }

    /// With neither a supervisor nor a terminal, only somebody who knows the program sends it.
    fn wants_hangup(&self, platform: Platform) -> bool {
        let has_terminal = *self.had_terminal.get_or_init(has_terminal);
        sys::has_default_action(libc::SIGHUP) && (platform != Platform::None || has_terminal)
    }

    fn handle_hangup(&self, platform: Platform) -> bool {
        let host = lock(&self.host).upgrade();
        let reload_signal =
            host.as_ref().and_then(|host| Some(lock(&host.signal_thread).as_ref()?.0));
        if reload_signal == Some(ReloadSignal::Sighup) {
            // The host's own thread has been given it too.
            return true;
        }
        if platform == Platform::None || (self.had_terminal.get() == Some(&true) && !has_terminal())
        {
            return false;
        }
        match host {
            Some(host) if host.reloader.systemd.follows_reloads() => host.reloader.request(),
            Some(_) => warn!(
                "SIGHUP is ignored: only systemd with Type=notify can follow a reload to its new \
                 process, so restart the service to deploy"
            ),
            None => warn!("SIGHUP is ignored: there is no server to reload"),
        }
        true
    }

    fn transition(&self, transition: Transition) {
        let (latest, sender) = &mut *lock(&self.transitions);
        *latest = Some(transition);
        if let Some(send) = sender {
            let _ = send.send(transition);
        }
    }
}

impl Host {
    /// The host of `life`, which the first server's `config` sets up.
    pub fn of(life: &Lifecycle, config: &Config) -> io::Result<Arc<Self>> {
        let mut slot = lock(&life.observer::<HostObserver>().host);
        let host = match slot.upgrade() {
            Some(host) => host,
            None => Arc::new(Self::new(life, config)?),
        };
        *slot = Arc::downgrade(&host);
        if let Some(signal) = config.reload_signal {
            host.reload_on(signal, config)?;
        }
        Ok(host)
    }

    fn new(life: &Lifecycle, config: &Config) -> io::Result<Self> {
        let reloader = Arc::new(Reloader::new(config, life));
        log_platform(config, reloader.systemd.is_listening());
        let mut reporter = None;
        if reloader.systemd.is_listening() || lock(&reloader.listeners).has_predecessor() {
            let ((send, transitions), (stop, stopped)) = (unbounded(), unbounded());
            let reloader = reloader.clone();
            let run = move || report(&reloader, &transitions, &stopped);
            reporter = Some((send, Background::start("lameduck-notify", run, move || drop(stop))?));
        }
        Ok(Self { reloader, signal_thread: Mutex::new(None), reporter, observing: Once::new() })
    }

    /// Opens the listeners of one server. The first is an app listener.
    pub fn listen(&self, config: &Config, app: AppSocket) -> io::Result<Vec<Listener>> {
        let listeners = lock(&self.reloader.listeners).open(config, app)?;
        if self.reloader.life.state() == State::Starting {
            self.reloader.systemd.starting();
        }
        Ok(listeners)
    }

    /// Opens the listeners for a protocol of the program's own. There is at least one.
    pub fn listen_as(
        &self,
        name: &str,
        address: &Address,
        config: &Config,
    ) -> io::Result<Vec<Listener>> {
        lock(&self.reloader.listeners).open_as(name, address, config)
    }

    /// A server has its routes. Nothing is reported before this, because a lifecycle can be Ready
    /// before it has a server.
    pub fn report_from_now_on(&self) {
        self.observing.call_once(|| {
            if let Some((send, _)) = &self.reporter {
                self.reloader.life.observer::<HostObserver>().forward_to(send.clone());
            }
            for address in inherited::unused() {
                warn!(
                    "no server accepts from the inherited socket {address}; unless the program \
                     does, give it FileDescriptorName=app, or set LAMEDUCK_ADDR to its address"
                );
            }
        });
    }

    /// Reloads, and returns the id of the process that has taken over.
    pub fn reload(&self) -> io::Result<u32> {
        self.reloader.reload()
    }

    /// Has idle connections wait in systemd's store, if the unit has one and this is a restart.
    fn use_store(&self) -> io::Result<()> {
        let Reloader { systemd, listeners, program, .. } = &*self.reloader;
        let entries = lock(listeners).entries().to_vec();
        let mut deposits = Vec::new();
        for listener in entries.iter().filter_map(|entry| entry.handle.upgrade()) {
            if listener.is_shared() && listener.role() != ListenerRole::Other {
                let Some(notify) = systemd.connect_to_store() else { return Ok(()) };
                let Some(deposit) = Deposit::open(notify?, &listener)? else { break };
                deposits.push((deposit, listener));
            }
        }
        // After a real stop systemd closes what it has stored, so a guess can be a restart. But it
        // would keep the connections open and unread beside a release that knows nothing of them.
        let is_wanted = !deposits.is_empty()
            && jobs::is_under_way("restart").unwrap_or(true)
            && program.contains(store::MARK_OF_A_READER).unwrap_or(false);
        deposits.into_iter().try_for_each(|(deposit, listener)| match is_wanted {
            true => deposit.connect(&listener),
            false => deposit.withdraw(),
        })
    }

    fn reload_on(&self, signal: ReloadSignal, config: &Config) -> io::Result<()> {
        let mut thread = lock(&self.signal_thread);
        if thread.is_some() {
            return Ok(());
        }
        if let Some(advice) = self.obstacle_to_reload(config) {
            return Err(invalid(format!(
                "LAMEDUCK_RELOAD_SIGNAL can't work here: after a reload this process exits, and {} \
                 would take that for the end of the service; {advice}",
                config.platform
            )));
        }
        let mut signals = Signals::new([signal.number()])?;
        let (handle, reloader) = (signals.handle(), self.reloader.clone());
        let run = move || signals.forever().for_each(|_| reloader.request());
        *thread =
            Some((signal, Background::start("lameduck-reload", run, move || handle.close())?));
        Ok(())
    }

    /// What to do about a supervisor that can't follow a change of the process id.
    fn obstacle_to_reload(&self, config: &Config) -> Option<&'static str> {
        // A program such as `systemfd` passes sockets as systemd does, and watches no process.
        let is_unit = !config.platform_is_detected
            || parent_id() == 1
            || env::var("SYSTEMD_EXEC_PID").is_ok_and(|id| id.parse() == Ok(process::id()));
        match config.platform {
            Platform::None => None,
            Platform::Systemd if self.reloader.systemd.follows_reloads() || !is_unit => None,
            Platform::Systemd => Some("give the unit Type=notify, or unset it"),
            _ => Some("unset it, and restart the service to deploy"),
        }
    }
}

/// Whether the process has a controlling terminal that has not hung up.
fn has_terminal() -> bool {
    File::open("/dev/tty").is_ok()
}

fn log_platform(config: &Config, notifies_systemd: bool) {
    let (platform, timing) = (config.platform, config.timing());
    if platform == Platform::None {
        return;
    }
    let source = match config.platform_is_detected {
        true => "detected; LAMEDUCK_PLATFORM overrules that",
        false => "as set",
    };
    let signal = if platform.stops_with_sigint() { "SIGINT or SIGTERM" } else { "SIGTERM" };
    let advice = match timing.given.grace {
        _ if platform == Platform::Systemd && notifies_systemd => {
            ", and asks systemd for that time"
        }
        Some(_) => "",
        None => "; set LAMEDUCK_GRACE if the platform allows another time",
    };
    info!(
        "the platform is {platform} ({source}): a drain starts on {signal} and aims to end within \
         {:?}{advice}",
        timing.grace
    );
}

/// Passes each transition on to the predecessor and to systemd, and feeds systemd's watchdog for as
/// long as liveness passes. It returns when the sender of `stopped` is dropped.
fn report(reloader: &Arc<Reloader>, transitions: &Receiver<Transition>, stopped: &Receiver<()>) {
    let interval = reloader.systemd.watchdog_interval();
    let ticks = interval.map_or_else(never, tick);
    loop {
        select_biased! {
            recv(transitions) -> transition => match transition {
                Ok(Transition::Ready) => reloader.report_ready(),
                Ok(Transition::Draining(Cause::Reload)) => {}
                Ok(Transition::Draining(_)) => reloader.systemd.stopping(),
                Ok(Transition::Stopped) | Err(_) => return,
            },
            recv(stopped) -> _ => return,
            recv(ticks) -> _ => {
                if reloader.life.is_live(Instant::now() + interval.unwrap_or_default()) {
                    reloader.systemd.alive();
                }
            }
        }
    }
}
