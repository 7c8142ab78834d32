//! One copy of the server, started and stopped as a kubelet or systemd would do it.

use std::net::TcpStream;
use std::process::ExitStatus;
use std::rc::Rc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use super::launch::launch;
use super::output::Output;
use super::ports::Ports;
use super::probe::{Check, Probe};
use super::process::Process;
use super::reload::Reload;
use super::routing::Routing;
use crate::cli::Options;
use crate::client::Target;
use crate::error::Result;
use crate::record::{Event, Timeline};

const STARTUP_PROBE_INTERVAL: Duration = Duration::from_millis(25);
const RELOAD_PROBE_INTERVAL: Duration = Duration::from_millis(500);
const SHUTDOWN_PROBE_INTERVAL: Duration = Duration::from_millis(100);

/// How long a server has to fail readiness after its removal, before a pass is held against it.
const READINESS_ALLOWANCE: Duration = Duration::from_millis(200);

/// How long readiness is watched after the stop signal. A server may take the probes for traffic,
/// and must not be kept from leaving by them.
const READINESS_WATCH: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Replica<'a> {
    options: &'a Options,
    ports: Rc<Ports>,
    routing: Routing,
    probe: Probe,
    /// Checks of readiness that show whether it fails during the shutdown.
    shutdown_checks: Option<Receiver<Check>>,
    process: Process,
    output: Output,
    phase: Phase,
    timeline: Timeline,
}

#[derive(Debug)]
enum Phase {
    Starting { checks: Receiver<Check>, deadline: Instant },
    Serving,
    Reloading { reload: Reload, checks: Receiver<Check> },
    PreStop { hook: Process, deadline: Instant },
    Terminating { deadline: Instant },
    Killed,
    Gone,
}

impl<'a> Replica<'a> {
    pub fn start(
        name: String,
        options: &'a Options,
        target: &Target,
        ports: Rc<Ports>,
        routing: Routing,
    ) -> Result<Self> {
        let (process, output) = launch(options, &ports)?;
        let probe = Probe::new(target.probe(options.ready_path()), ports.address);
        // Longer than a kubelet waits: with no readiness route, a slow handler may get the probe.
        let timeout = options.timeout.min(options.ready_timeout);
        let phase = Phase::Starting {
            checks: probe.repeat(STARTUP_PROBE_INTERVAL, timeout),
            deadline: Instant::now() + options.ready_timeout,
        };
        let timeline = Timeline::new(name);
        Ok(Self {
            options,
            ports,
            routing,
            probe,
            shutdown_checks: None,
            process,
            output,
            phase,
            timeline,
        })
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.phase, Phase::Starting { .. })
    }

    pub fn is_serving(&self) -> bool {
        matches!(self.phase, Phase::Serving)
    }

    /// Whether a process is on its way out, or the load balancer has yet to learn that it went.
    pub fn is_leaving(&self, now: Instant) -> bool {
        match self.phase {
            Phase::Starting { .. } | Phase::Serving => false,
            Phase::Gone => self.routing.unrouted.is_none_or(|unrouted| now < unrouted),
            _ => true,
        }
    }

    pub fn variables(&self) -> [(&'static str, String); 3] {
        self.ports.variables()
    }

    /// Deletes the replica: PreStop, the stop signal, and SIGKILL when the grace that both share
    /// is over.
    pub fn remove(&mut self) -> Result<()> {
        if !self.is_serving() {
            return Ok(());
        }
        let now = self.record(Event::Removed);
        let deadline = now + self.options.grace;
        self.routing.on_removal(now);
        if self.routing.has_load_balancer() {
            let checks = self.probe.repeat(SHUTDOWN_PROBE_INTERVAL, self.options.timeout);
            self.shutdown_checks = Some(checks);
        }
        match &self.options.pre_stop {
            Some(script) => {
                self.record(Event::PreStop);
                let hook = Process::shell(script, &self.variables())?;
                self.phase = Phase::PreStop { hook, deadline };
                Ok(())
            }
            None => self.terminate(deadline),
        }
    }

    pub fn evict(&mut self) {
        if self.is_serving() {
            self.routing.on_removal(Instant::now());
            self.kill(Event::Evicted);
        }
    }

    pub fn reload(&mut self) -> Result<()> {
        if self.is_serving() {
            let old = self.process.members();
            let now = self.record(Event::ReloadSignal);
            self.phase = Phase::Reloading {
                reload: Reload::new(old, now, self.options.grace),
                checks: self.probe.repeat(RELOAD_PROBE_INTERVAL, self.options.timeout),
            };
            self.process.signal(self.options.reload_signal.signal)?;
        }
        Ok(())
    }

    /// Moves to the next phase, if its time has come.
    pub fn advance(&mut self, now: Instant) -> Result<()> {
        self.routing.advance(&self.probe, now);
        self.watch_readiness(now);
        if matches!(self.phase, Phase::Gone) {
            return Ok(());
        }
        let exit = self.process.exit_status()?;
        // In a reload, a first process that exits with 0 may have left a successor to serve.
        let is_reloaded = self.timeline.has(Event::ReloadSignal);
        if let Some(status) = exit.filter(|status| !(is_reloaded && status.success())) {
            return self.on_exit(status);
        }
        match self.phase {
            Phase::Starting { ref checks, deadline } => {
                if let Ok(check) = checks.try_recv() {
                    self.on_startup_check(check, now >= deadline)?;
                }
            }
            Phase::Reloading { ref mut reload, ref checks } if reload.needs_listing(now) => {
                if let Some(check) = checks.try_iter().last() {
                    reload.is_ready = check.status.is_ok_and(|status| self.probe.passes(status));
                }
                let running = self.process.members();
                if let Some(status) = exit.filter(|_| reload.left_nothing(&running)) {
                    self.on_exit(status)?;
                } else if let Some(outcome) = reload.outcome(&running, now) {
                    self.record(outcome);
                    self.phase = Phase::Serving;
                }
            }
            Phase::PreStop { deadline, .. } | Phase::Terminating { deadline }
                if now >= deadline =>
            {
                self.kill(Event::GraceExpired);
            }
            Phase::PreStop { ref mut hook, deadline } => {
                if let Some(status) = hook.exit_status()? {
                    if !status.success() {
                        self.record(Event::PreStopFailed(status));
                    }
                    self.terminate(deadline)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn into_timeline(mut self) -> Timeline {
        self.timeline.events.extend(self.routing.unrouted.map(|at| (at, Event::Unrouted)));
        self.timeline.events.extend(self.output.take_steps());
        self.timeline
    }

    fn on_startup_check(&mut self, check: Check, is_overdue: bool) -> Result<()> {
        let reason = match check.status {
            // 4xx and 501 come from a server that is up and has no such route.
            Ok(status @ (..=499 | 501)) => {
                self.serve(status);
                return Ok(());
            }
            Ok(status) => format!("{} answers {status}", self.options.ready_path()),
            Err(error) if error.is_permanent => {
                return Err(self.failure(&format!("cannot be probed: {}", error.reason)));
            }
            Err(error) => error.reason,
        };
        match is_overdue {
            true => Err(self.failure(&format!("was not ready within --ready-timeout: {reason}"))),
            false => Ok(()),
        }
    }

    fn serve(&mut self, status: u16) {
        if TcpStream::connect_timeout(&self.ports.admin_address, self.options.timeout).is_ok() {
            self.record(Event::AdminOpened);
        }
        if status >= 400 {
            self.record(Event::NoReadinessRoute(status));
        }
        self.record(Event::Ready);
        self.probe.ready_status = Some(status);
        self.routing.on_ready(&self.probe);
        self.phase = Phase::Serving;
    }

    /// Records whether readiness fails once the replica has been removed.
    fn watch_readiness(&mut self, now: Instant) {
        let (Some(checks), Some(removed)) =
            (&self.shutdown_checks, self.timeline.when(Event::Removed))
        else {
            return;
        };
        if let Ok(Check { sent, status: Ok(status) }) = checks.try_recv() {
            if !self.probe.passes(status) {
                self.record(Event::ReadinessFailed);
                self.shutdown_checks = None;
            } else if sent >= removed + READINESS_ALLOWANCE
                && !self.timeline.has(Event::ReadinessPassed)
            {
                self.record(Event::ReadinessPassed);
            }
        }
        if self.timeline.when(Event::StopSignal).is_some_and(|at| now >= at + READINESS_WATCH) {
            self.shutdown_checks = None;
        }
    }

    fn on_exit(&mut self, status: ExitStatus) -> Result<()> {
        self.process.kill();
        if self.is_starting() {
            return Err(self.failure(&format!("ended before it was ready ({status})")));
        }
        let now = self.record(Event::Exited(status));
        self.routing.on_removal(now);
        self.phase = Phase::Gone;
        Ok(())
    }

    fn terminate(&mut self, deadline: Instant) -> Result<()> {
        let signal = self.options.stop_signal.signal;
        if self.process.has_no_handler_for(signal) {
            self.record(Event::NoSignalHandler);
        }
        self.record(Event::StopSignal);
        self.phase = Phase::Terminating { deadline };
        Ok(self.process.signal(signal)?)
    }

    fn kill(&mut self, reason: Event) {
        self.record(reason);
        self.phase = Phase::Killed;
        self.process.kill();
    }

    fn record(&mut self, event: Event) -> Instant {
        let now = Instant::now();
        self.timeline.events.push((now, event));
        now
    }

    /// Kills a replica that cannot start, and returns the error with its last output.
    fn failure(&mut self, what: &str) -> Box<dyn std::error::Error> {
        self.process.kill();
        let tip = match self.ports.listener {
            Some(_) => {
                "\n  tip: in socket-restart the drill holds the port; the server must accept on \
                 descriptor 3, which LISTEN_FDS announces, and not bind $PORT"
            }
            None => "",
        };
        format!("{} {what}{}{tip}", self.timeline.name, self.output.format_last_lines()).into()
    }
}
