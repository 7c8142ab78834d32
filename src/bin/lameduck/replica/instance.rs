//! One copy of the server, started and stopped as a kubelet would do it.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use http::Method;

use super::output::Output;
use super::ports::Ports;
use super::process::Process;
use crate::cli::Options;
use crate::client::{Client, Request};
use crate::error::Result;
use crate::load::LoadBalancer;
use crate::record::{Event, Persistence, Timeline};

const PROBE_INTERVAL: Duration = Duration::from_millis(25);

#[derive(Debug)]
pub struct Replica<'a> {
    id: usize,
    ports: Ports,
    options: &'a Options,
    balancer: LoadBalancer,
    process: Process,
    output: Output,
    phase: Phase,
    timeline: Timeline,
}

#[derive(Debug)]
enum Phase {
    Starting { probe: Probe, deadline: Instant },
    Serving,
    PreStop { hook: Process, deadline: Instant },
    Terminating { deadline: Instant },
    Killed,
    Gone,
}

/// A readiness probe under way. Its error says why the replica is not ready.
type Probe = Receiver<Result<(), String>>;

impl<'a> Replica<'a> {
    pub fn start(id: usize, options: &'a Options, balancer: LoadBalancer) -> Result<Self> {
        let (program, arguments) = options.command.split_first().ok_or("name a server to run")?;
        let ports = Ports::claim()?;
        let (reader, writer) = io::pipe()?;
        let process = Process::spawn(
            Command::new(program)
                .args(arguments)
                .envs(ports.variables())
                .envs(options.settings.iter().cloned())
                .stdout(writer.try_clone()?)
                .stderr(writer),
        )
        .map_err(|error| format!("cannot run {program:?}: {error}"))?;
        Ok(Self {
            id,
            options,
            balancer,
            process,
            output: Output::follow(reader),
            phase: Phase::Starting {
                probe: start_probe(ports.address, options),
                deadline: Instant::now() + options.ready_timeout,
            },
            timeline: Timeline::new(format!("replica {}", id + 1)),
            ports,
        })
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.phase, Phase::Starting { .. })
    }

    pub fn is_serving(&self) -> bool {
        matches!(self.phase, Phase::Serving)
    }

    /// Whether the process is on its way out, or the load balancer has yet to learn that it went.
    pub fn is_leaving(&self, now: Instant) -> bool {
        let unrouted = self.timeline.when(Event::Unrouted);
        unrouted.is_some_and(|unrouted| now < unrouted || !matches!(self.phase, Phase::Gone))
    }

    pub fn variables(&self) -> [(&'static str, String); 3] {
        self.ports.variables()
    }

    /// Deletes the replica: PreStop, SIGTERM, and SIGKILL when the grace that both share is over.
    pub fn remove(&mut self) -> Result<()> {
        if !self.is_serving() {
            return Ok(());
        }
        let deadline = self.record(Event::Removed) + self.options.grace;
        self.unroute();
        match &self.options.pre_stop {
            Some(script) => {
                self.record(Event::PreStop);
                let hook = Process::shell(script, &self.variables())?;
                self.phase = Phase::PreStop { hook, deadline };
            }
            None => self.terminate(deadline)?,
        }
        Ok(())
    }

    pub fn evict(&mut self) {
        if self.is_serving() {
            self.unroute();
            self.kill(Event::Evicted);
        }
    }

    /// Moves to the next phase, if its time has come.
    pub fn advance(&mut self, now: Instant) -> Result<()> {
        if matches!(self.phase, Phase::Gone) {
            return Ok(());
        }
        if let Some(status) = self.process.exit_status()? {
            self.process.kill();
            if self.is_starting() {
                return Err(self.failure(&format!("ended before it was ready ({status})")));
            }
            self.record(Event::Exited(status));
            self.unroute();
            self.phase = Phase::Gone;
        }
        match self.phase {
            Phase::Starting { ref mut probe, deadline } => match probe.try_recv() {
                Ok(Ok(())) => self.serve(),
                Ok(Err(reason)) if now >= deadline => {
                    let what = format!("was not ready within --ready-timeout: {reason}");
                    return Err(self.failure(&what));
                }
                Ok(Err(_)) => *probe = start_probe(self.ports.address, self.options),
                Err(_) => {}
            },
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
        self.timeline.events.extend(self.output.take_steps());
        self.timeline
    }

    fn serve(&mut self) {
        if TcpStream::connect_timeout(&self.ports.admin_address, self.options.timeout).is_ok() {
            self.record(Event::AdminOpened);
        }
        self.record(Event::Ready);
        self.balancer.add(self.id, self.ports.address);
        self.phase = Phase::Serving;
    }

    fn terminate(&mut self, deadline: Instant) -> io::Result<()> {
        self.record(Event::Sigterm);
        self.phase = Phase::Terminating { deadline };
        self.process.terminate()
    }

    fn kill(&mut self, reason: Event) {
        self.record(reason);
        self.phase = Phase::Killed;
        self.process.kill();
    }

    fn unroute(&mut self) {
        if self.timeline.when(Event::Unrouted).is_none() {
            let caught_up = Instant::now() + self.options.lag;
            self.timeline.events.push((caught_up, Event::Unrouted));
            self.balancer.remove_at(self.id, caught_up);
        }
    }

    fn record(&mut self, event: Event) -> Instant {
        let now = Instant::now();
        self.timeline.events.push((now, event));
        now
    }

    fn failure(&mut self, what: &str) -> Box<dyn std::error::Error> {
        self.process.kill();
        format!("{} {what}{}", self.timeline.name, self.output.format_last_lines()).into()
    }
}

fn start_probe(address: SocketAddr, options: &Options) -> Probe {
    let path = options.ready_path.to_string();
    // Longer than a kubelet waits: with no readiness route, a slow handler may get the probe.
    let timeout = options.timeout.min(options.ready_timeout);
    let (result, probe) = mpsc::channel();
    thread::spawn(move || {
        thread::sleep(PROBE_INTERVAL);
        result.send(check_readiness(address, &path, timeout)).ok();
    });
    probe
}

fn check_readiness(address: SocketAddr, path: &str, timeout: Duration) -> Result<(), String> {
    let request = Request::new(Method::GET, "localhost", path, &[], "", Persistence::Close);
    let deadline = Instant::now() + timeout;
    let response = Client::connect(address, deadline)
        .map_err(|_| format!("nothing listens on {address}; make the server use $PORT"))?
        .send(&request, deadline)
        .map_err(|fault| format!("{path} gives no HTTP answer ({fault})"))?;
    match response.status {
        // 4xx and 501 come from a server that is up and has no such route.
        ..=499 | 501 => Ok(()),
        status => Err(format!("{path} answers {status}")),
    }
}
