//! The replicas, the load balancer and the load of one scenario, and the loop that polls them.

use std::process::ExitStatus;
use std::thread;
use std::time::{Duration, Instant};

use super::console::Console;
use crate::cli::Options;
use crate::error::Result;
use crate::load::{Load, LoadBalancer};
use crate::record::{Run, Sample};
use crate::replica::{Process, Replica};

const TICK: Duration = Duration::from_millis(4);

/// Dropping a deployment, as any error does, ends its load and kills its replicas.
#[derive(Debug)]
pub struct Deployment<'a> {
    pub replicas: Vec<Replica<'a>>,
    pub balancer: LoadBalancer,
    name: &'static str,
    options: &'a Options,
    console: &'a Console,
    /// Commands that have ended. Their background processes live as long as the deployment.
    commands: Vec<Process>,
    load: Option<Load>,
    samples: Vec<Sample>,
    failures: usize,
}

impl<'a> Deployment<'a> {
    pub fn new(name: &'static str, options: &'a Options, console: &'a Console) -> Self {
        Self {
            replicas: Vec::new(),
            balancer: LoadBalancer::default(),
            name,
            options,
            console,
            commands: Vec::new(),
            load: None,
            samples: Vec::new(),
            failures: 0,
        }
    }

    /// Starts `count` more replicas, and waits until they are ready.
    pub fn start_replicas(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            let (id, balancer) = (self.replicas.len(), self.balancer.clone());
            let replica = Replica::start(id, self.options, balancer)?;
            self.replicas.push(replica);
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
        self.load = Some(Load::start(self.options, self.balancer.clone()));
        script(&mut self)?;
        let ended = Instant::now();
        let due = self.load.as_ref().map_or(0, Load::stop);
        while self.load.is_some() {
            self.tick()?;
        }
        let verify = self.options.verify.as_deref();
        let verified = verify.map(|script| self.verify(script)).transpose()?;
        self.console.bar.inc(1);
        Ok(Run {
            name: self.name,
            began,
            ended,
            unsent: due.saturating_sub(self.samples.len() as u64),
            samples: self.samples,
            timelines: (self.replicas.into_iter().map(Replica::into_timeline)).collect(),
            verified,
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
        let accepted = self.samples.len() - self.failures;
        let mut variables = vec![("DRILL_ACCEPTED", accepted.to_string())];
        let survivor = self.replicas.iter().find(|replica| replica.is_serving());
        variables.extend(survivor.into_iter().flat_map(Replica::variables));
        Ok(self.run(script, &variables)?.success())
    }

    fn tick(&mut self) -> Result<()> {
        thread::sleep(TICK);
        if self.console.is_interrupted() {
            return Err("interrupted".into());
        }
        for replica in &mut self.replicas {
            replica.advance(Instant::now())?;
        }
        let known = self.samples.len();
        self.load.take_if(|load| !load.collect(&mut self.samples));
        let fresh = self.samples[known..].iter();
        self.failures += fresh.filter(|sample| sample.outcome.is_err()).count();

        let (name, sent, failures) = (self.name, self.samples.len(), self.failures);
        let progress = format!("{name}: {sent} sent, {failures} failed");
        self.console.bar.set_message(progress);
        self.console.bar.tick();
        Ok(())
    }
}
