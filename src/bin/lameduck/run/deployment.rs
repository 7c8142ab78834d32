//! The replicas, the load balancer and the load of one scenario, and the loop that polls them.

use std::ops::Range;
use std::process::ExitStatus;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use super::console::Console;
use crate::cli::{Options, Scenario};
use crate::client::Target;
use crate::error::Result;
use crate::load::{Load, LoadBalancer, Traffic};
use crate::record::{Fault, MIN_STALL, Run, Sample, Timeline};
use crate::replica::{Ports, Process, Replica, Routing};

const TICK: Duration = Duration::from_millis(4);

/// The load before and between changes, which shows what fails with no shutdown under way.
pub const STEADY_LOAD: Duration = Duration::from_secs(1);

/// Dropping a deployment, as any error does, ends its load and kills its replicas.
#[derive(Debug)]
pub struct Deployment<'a> {
    pub replicas: Vec<Replica<'a>>,
    pub balancer: LoadBalancer,
    pub target: Target,
    /// None for a real deployment.
    scenario: Option<Scenario>,
    options: &'a Options,
    console: &'a Console,
    /// On one host, the ports that each replica uses in its turn.
    host_ports: Option<Rc<Ports>>,
    /// Commands that have ended. Their background processes live as long as the deployment.
    commands: Vec<Process>,
    load: Option<Load>,
    traffic: Traffic,
    stalls: Vec<Range<Instant>>,
    last_tick: Instant,
}

impl<'a> Deployment<'a> {
    pub fn new(
        scenario: Option<Scenario>,
        options: &'a Options,
        console: &'a Console,
    ) -> Result<Self> {
        let is_on_one_host = scenario.is_some_and(Scenario::is_on_one_host);
        let mut host_ports = is_on_one_host.then(Ports::claim).transpose()?;
        if let (Some(Scenario::SocketRestart), Some(ports)) = (scenario, &mut host_ports) {
            ports
                .listen()
                .map_err(|error| format!("cannot listen on {}: {error}", ports.address))?;
        }
        Ok(Self {
            replicas: Vec::new(),
            balancer: LoadBalancer::default(),
            target: Target::new(options)?,
            scenario,
            options,
            console,
            host_ports: host_ports.map(Rc::new),
            commands: Vec::new(),
            load: None,
            traffic: Traffic::default(),
            stalls: Vec::new(),
            last_tick: Instant::now(),
        })
    }

    /// Starts `count` more replicas, and waits until they are ready.
    pub fn start_replicas(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            let id = self.replicas.len();
            let (noun, ports) = match &self.host_ports {
                Some(ports) => ("process", ports.clone()),
                None => ("replica", Rc::new(Ports::claim()?)),
            };
            let (balancer, is_on_one_host) = (self.balancer.clone(), self.host_ports.is_some());
            let routing = Routing::new(balancer, id, ports.address, self.options, is_on_one_host);
            let name = format!("{noun} {}", id + 1);
            self.replicas.push(Replica::start(name, self.options, &self.target, ports, routing)?);
        }
        while self.replicas.iter().any(Replica::is_starting) {
            self.tick()?;
        }
        Ok(())
    }

    /// Runs `script` under load. Then waits for the last answer, runs `--verify` while the
    /// replicas that remain are still there to recover work, and kills them.
    pub fn run_under_load(mut self, script: impl FnOnce(&mut Self) -> Result<()>) -> Result<Run> {
        let began = Instant::now();
        self.load = Some(Load::start(self.options, self.target.clone(), self.balancer.clone()));
        self.wait(STEADY_LOAD)?;
        // Only `--verify` can fail an eviction, so that scenario always runs to its end.
        let stopped_early =
            self.scenario != Some(Scenario::Evict) && all_were_rejected(&self.traffic.samples);
        if !stopped_early {
            script(&mut self)?;
        }
        let ended = Instant::now();
        self.load.iter().for_each(Load::stop);
        while self.load.is_some() {
            self.tick()?;
        }
        let verify = self.options.verify.as_deref().filter(|_| !stopped_early);
        let verified = verify.map(|script| self.verify(script)).transpose()?;
        self.console.bar.inc(1);

        let timelines: Vec<_> = self.replicas.into_iter().map(Replica::into_timeline).collect();
        if self.host_ports.is_some() {
            credit_successor(&mut self.traffic.samples, &timelines);
        }
        Ok(Run {
            scenario: self.scenario,
            options: self.options.clone(),
            began,
            ended,
            unsent: self.traffic.unsent(),
            stalls: self.stalls,
            samples: self.traffic.samples,
            closures: self.traffic.closures,
            timelines,
            verified,
            stopped_early,
        })
    }

    pub fn wait(&mut self, duration: Duration) -> Result<()> {
        let end = Instant::now() + duration;
        while Instant::now() < end {
            self.tick()?;
        }
        Ok(())
    }

    pub fn wait_for_removals(&mut self) -> Result<()> {
        while (self.replicas.iter()).any(|replica| replica.is_leaving(Instant::now())) {
            self.tick()?;
        }
        Ok(())
    }

    pub fn run(&mut self, script: &str, variables: &[(&str, String)]) -> Result<ExitStatus> {
        let mut process = Process::shell(script, variables)?;
        loop {
            if let Some(status) = process.exit_status()? {
                self.commands.push(process);
                return Ok(status);
            }
            self.tick()?;
        }
    }

    fn verify(&mut self, script: &str) -> Result<bool> {
        let accepted = self.traffic.samples.len() - self.traffic.failures;
        let mut variables = vec![("DRILL_ACCEPTED", accepted.to_string())];
        let survivor = self.replicas.iter().find(|replica| replica.is_serving());
        variables.extend(survivor.into_iter().flat_map(Replica::variables));
        Ok(self.run(script, &variables)?.success())
    }

    fn tick(&mut self) -> Result<()> {
        thread::sleep(TICK);
        let due = self.last_tick + TICK;
        self.last_tick = Instant::now();
        if self.last_tick - due >= MIN_STALL {
            self.stalls.push(due..self.last_tick);
        }
        if self.console.is_interrupted() {
            return Err("interrupted".into());
        }
        for replica in &mut self.replicas {
            replica.advance(Instant::now())?;
        }
        self.load.take_if(|load| !load.collect(&mut self.traffic));

        let name = self.scenario.map_or("live", Scenario::name);
        let (sent, failures) = (self.traffic.samples.len(), self.traffic.failures);
        let progress = format!("{name}: {sent} sent, {failures} failed");
        self.console.bar.set_message(progress);
        self.console.bar.tick();
        Ok(())
    }
}

/// Whether every request got the same answer, and one that says that the request itself is wrong.
fn all_were_rejected(samples: &[Sample]) -> bool {
    let Some(Err(fault)) = samples.first().map(|sample| sample.outcome) else {
        return false;
    };
    let is_rejection = match fault {
        // These two depend on the load, and may pass.
        Fault::Status(408 | 429) => false,
        Fault::Status(status) => status < 500 || status == 501,
        other => matches!(other, Fault::NotAStream | Fault::WrongBody),
    };
    is_rejection && samples.iter().all(|sample| sample.outcome == Err(fault))
}

/// On one host, a client cannot tell which process it reached. A good answer came from the second
/// if it was asked for after the first had exited, or arrived well after that.
fn credit_successor(samples: &mut [Sample], timelines: &[Timeline]) {
    const DELIVERY_TIME: Duration = Duration::from_millis(100);
    if let [first, _] = timelines
        && let Some((exited, _)) = first.exit()
    {
        for sample in samples.iter_mut().filter(|sample| sample.outcome.is_ok()) {
            if sample.sent > exited || sample.ended > exited + DELIVERY_TIME {
                sample.replica = Some(1);
            }
        }
    }
}
