//! Most of a fleet gets SIGTERM at once, under load, while the registry goes on listing all of it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::consumer::{Call, Consumer, Mechanisms, SERVICE};
use support::Port;
use support::standins::eureka::Eureka;

const POLL: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Scenario {
    /// A program that takes the `LAMEDUCK_*` settings and answers `POST /` with 200.
    pub program: PathBuf,
    /// For each provider, over what the scenario sets.
    pub env: Vec<(String, String)>,
    pub providers: usize,
    pub leaving: usize,
    /// Each consumer's time between calls.
    pub pauses: Vec<Duration>,
    pub mechanisms: Mechanisms,
    pub warm_up: Duration,
    /// How long after the signal the registry lists those that left.
    pub stale: Duration,
    /// The load lasts this long after the signal, and at least until a second after the last exit.
    pub load: Duration,
}

/// Times count from the signal.
#[derive(Debug, Default)]
pub struct Outcome {
    pub calls: usize,
    /// How often each error came.
    pub failures: BTreeMap<String, usize>,
    /// Pairs of a consumer and a leaving provider that it had used before the signal.
    pub pairs: usize,
    /// For each of those pairs in which it happened, when the consumer dropped the provider.
    pub dropped: Vec<Duration>,
    /// Likewise, when the consumer got the provider's GoAway.
    pub notices: Vec<Duration>,
    pub last_call: Duration,
    pub last_exit: Duration,
    pub unclean_exits: usize,
}

/// What was seen between the signal and the end of the load.
struct Watch {
    signalled: Instant,
    /// For each consumer, when it dropped each leaving provider.
    dropped: Vec<HashMap<SocketAddr, Instant>>,
    last_exit: Duration,
    unclean_exits: usize,
}

struct Provider {
    port: Port,
    child: Child,
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

impl Scenario {
    pub fn run(&self) -> io::Result<Outcome> {
        let registry = Eureka::start(None, self.stale);
        let providers = (0..self.providers).map(|_| self.start_provider(&registry.url()));
        let mut providers = providers.collect::<io::Result<Vec<_>>>()?;
        let client = lameduck::fleet::registry(&registry.url())?;
        wait_until("not every provider registered", || {
            registry.refill_cache();
            Ok(client.list(SERVICE)?.len() == self.providers)
        })?;
        let consumers =
            self.pauses.iter().map(|_| Consumer::start(&registry.url(), self.mechanisms));
        let consumers = consumers.collect::<io::Result<Vec<_>>>()?;

        let (leaving, staying) = providers.split_at_mut(self.leaving);
        let (watch, calls) = thread::scope(|scope| {
            let callers: Vec<_> = (consumers.iter().zip(&self.pauses))
                .map(|(consumer, &pause)| scope.spawn(move || consumer.call_every(pause)))
                .collect();
            thread::sleep(self.warm_up);
            registry.refill_cache();
            let watch = self.scale_in(leaving, &consumers);
            consumers.iter().for_each(Consumer::stop);
            (watch, callers.into_iter().map(|caller| caller.join().unwrap()).collect::<Vec<_>>())
        });
        // The rest stop in good order too, so that they flush whatever they export.
        signal("-INT", staying)?;
        wait_until("a provider outlived SIGINT", || all_exited(staying))?;
        Ok(tally(&watch?, leaving, &consumers, &calls))
    }

    fn start_provider(&self, registry: &str) -> io::Result<Provider> {
        let port = Port::reserve();
        let child = Command::new(&self.program)
            .env("LAMEDUCK_ADDR", port.addr.to_string())
            .envs([("LAMEDUCK_REGISTRY", registry), ("LAMEDUCK_SERVICE", SERVICE)])
            .envs([("LAMEDUCK_GOAWAY", "true"), ("RUST_LOG", "error")])
            .envs(self.env.iter().cloned())
            .stdout(Stdio::null())
            .spawn()
            .map_err(|error| io::Error::other(format!("{}: {error}", self.program.display())))?;
        Ok(Provider { port, child })
    }

    fn scale_in(&self, leaving: &mut [Provider], consumers: &[Consumer]) -> io::Result<Watch> {
        let signalled = Instant::now();
        signal("-TERM", leaving)?;
        let mut dropped = vec![HashMap::new(); consumers.len()];
        let mut last_exit = None;
        wait_until("a provider outlived its grace", || {
            for (consumer, dropped) in consumers.iter().zip(&mut dropped) {
                let available: HashSet<_> = consumer.balancer.available().into_iter().collect();
                for provider in leaving.iter().filter(|gone| !available.contains(&gone.port.addr)) {
                    dropped.entry(provider.port.addr).or_insert_with(Instant::now);
                }
            }
            if last_exit.is_none() && all_exited(leaving)? {
                last_exit = Some(signalled.elapsed());
            }
            let end = last_exit.map(|exit| self.load.max(exit + Duration::from_secs(1)));
            Ok(end.is_some_and(|end| signalled.elapsed() >= end))
        })?;
        let exits = leaving.iter_mut().map(|provider| provider.child.wait());
        let unclean_exits = exits.filter(|exit| !exit.as_ref().is_ok_and(|s| s.success())).count();
        Ok(Watch { signalled, dropped, last_exit: last_exit.unwrap_or_default(), unclean_exits })
    }
}

fn tally(
    watch: &Watch,
    leaving: &[Provider],
    consumers: &[Consumer],
    calls: &[Vec<Call>],
) -> Outcome {
    let &Watch { signalled, last_exit, unclean_exits, .. } = watch;
    let leaving: HashSet<_> = leaving.iter().map(|provider| provider.port.addr).collect();
    let mut outcome = Outcome { last_exit, unclean_exits, ..Outcome::default() };
    for ((consumer, calls), dropped) in consumers.iter().zip(calls).zip(&watch.dropped) {
        let mut used = HashSet::new();
        for call in calls {
            outcome.calls += 1;
            if let Some(failure) = &call.failure {
                *outcome.failures.entry(failure.clone()).or_default() += 1;
            }
            if let Some(provider) = call.provider.filter(|addr| leaving.contains(addr)) {
                outcome.last_call = outcome.last_call.max(call.began - signalled);
                used.extend((call.ended < signalled).then_some(provider));
            }
        }
        let times = |events: &HashMap<SocketAddr, Instant>| -> Vec<_> {
            used.iter().filter_map(|addr| events.get(addr)).map(|at| *at - signalled).collect()
        };
        outcome.pairs += used.len();
        outcome.dropped.extend(times(dropped));
        outcome.notices.extend(times(&consumer.notices.lock().unwrap()));
    }
    outcome
}

/// One `kill` for all of them, as near to "at once" as signals get.
fn signal(flag: &str, providers: &[Provider]) -> io::Result<()> {
    let pids = providers.iter().map(|provider| provider.child.id().to_string());
    let status = Command::new("sh").args(["-c", r#"kill "$@""#, "sh", flag]).args(pids).status()?;
    status.success().then_some(()).ok_or_else(|| io::Error::other(format!("kill: {status}")))
}

fn all_exited(providers: &mut [Provider]) -> io::Result<bool> {
    for provider in providers {
        if provider.child.try_wait()?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

fn wait_until(otherwise: &str, mut done: impl FnMut() -> io::Result<bool>) -> io::Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !done()? {
        if Instant::now() > deadline {
            return Err(io::Error::new(io::ErrorKind::TimedOut, otherwise));
        }
        thread::sleep(POLL);
    }
    Ok(())
}
