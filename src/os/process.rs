//! Ties a lifecycle to its host: the reload signal, systemd's notifications, and its watchdog.

use std::io;
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, never, select_biased, tick, unbounded};
use signal_hook::iterator::Signals;

use super::background::Background;
use super::jobs;
use super::listeners::AppSocket;
use super::reload::Reloader;
use crate::config::{Address, Config, Platform, ReloadSignal};
use crate::lifecycle::{Cause, Lifecycle, Observer, State, Transition};
use crate::logging::{info, warn};
use crate::os::{Listener, inherited};
use crate::sync::lock;

/// What the servers of one lifecycle have in common. Each holds it, and its threads end with the
/// last of them.
pub(crate) struct Host {
    reloader: Arc<Reloader>,
    /// No other lock is taken under this one.
    signal_thread: Mutex<Option<Background>>,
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
            && jobs::is_being_stopped().unwrap_or_else(|error| {
                warn!(
                    "can't ask systemctl whether this is a stop ({error}), so it is taken for a \
                     restart; set LAMEDUCK_DRAIN_MIN if a load balancer needs time in both"
                );
                false
            })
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
            host.reload_on(signal, config.platform)?;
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

    fn reload_on(&self, signal: ReloadSignal, platform: Platform) -> io::Result<()> {
        let mut thread = lock(&self.signal_thread);
        if thread.is_some() {
            return Ok(());
        }
        let mut signals = Signals::new([signal.number()])?;
        let (handle, reloader) = (signals.handle(), self.reloader.clone());
        // `reload` logs its own failures.
        let run = move || signals.forever().for_each(|_| drop(reloader.reload()));
        *thread = Some(Background::start("lameduck-reload", run, move || handle.close())?);
        drop(thread);

        let advice = match platform {
            Platform::None => return Ok(()),
            Platform::Systemd if self.reloader.systemd.is_listening() => return Ok(()),
            Platform::Systemd => "give the unit Type=notify",
            _ => "unset LAMEDUCK_RELOAD_SIGNAL",
        };
        warn!(
            "after a reload on {signal} this process exits, and {platform} would take that for the \
             end of the service; {advice}"
        );
        Ok(())
    }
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
fn report(reloader: &Reloader, transitions: &Receiver<Transition>, stopped: &Receiver<()>) {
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
