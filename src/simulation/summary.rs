//! Plays many deploys, and counts their violations, their exceptions and the rare paths that they reach.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZero;
use std::ops::Range;
use std::sync::Mutex;
use std::thread;

use super::checkers::Guarantee;
use super::deploy::{Outcome, Record, play};
use crate::connection::Timer;
use crate::sync::{catch_panic, lock};

/// All but `Pong`, which only a WebSocket has.
const TIMERS: [Timer; 10] = [
    Timer::Idle,
    Timer::Head,
    Timer::Body,
    Timer::Delivery,
    Timer::Queue,
    Timer::Handler,
    Timer::Heartbeat,
    Timer::PeerCheck,
    Timer::Linger,
    Timer::Drain,
];

/// Rare paths, and the words by which a client knows each one's refusal.
const REFUSALS: [(&str, &str); 6] = [
    ("a full queue", "requests are waiting"),
    ("a wait that times out", "waited too long"),
    ("an exhausted budget", "memory"),
    ("the connection limit", "too many connections"),
    ("a start-up that ends no wait", "is starting"),
    ("a refusal at the deadline", "is stopping"),
];

#[derive(Default)]
pub(super) struct Summary {
    deploys: usize,
    calls: usize,
    /// In how many deploys each rare path was reached.
    paths: BTreeMap<String, usize>,
    exceptions: BTreeMap<(Guarantee, &'static str), usize>,
    failures: BTreeMap<String, Failure>,
}

/// One kind of violation.
struct Failure {
    seeds: Vec<u64>,
    /// That of the lowest seed.
    timeline: String,
}

impl Summary {
    /// Plays `seeds` on every CPU.
    pub fn of(seeds: Range<u64>, guarantees: &[Guarantee]) -> Self {
        let (seeds, summary) = (Mutex::new(seeds), Mutex::new(Self::default()));
        let next_seed = || lock(&seeds).next();
        let play_seeds = || {
            while let Some(seed) = next_seed() {
                match catch_panic(|| play(seed)) {
                    Ok(record) => lock(&summary).add(seed, &record, guarantees),
                    Err(panic) => lock(&summary).fail(format!("it {panic}"), seed, String::new),
                }
            }
        };
        thread::scope(|scope| {
            for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
                scope.spawn(play_seeds);
            }
        });
        std::mem::take(&mut lock(&summary))
    }

    pub fn has_failures(&self) -> bool {
        !self.failures.is_empty()
    }

    pub fn unreached_paths(&self) -> Vec<&str> {
        self.paths.iter().filter(|(_, count)| **count == 0).map(|(path, _)| &**path).collect()
    }

    /// Call it on the thread that played the deploy, which has the marks of the timers.
    fn add(&mut self, seed: u64, record: &Record, guarantees: &[Guarantee]) {
        self.deploys += 1;
        self.calls += record.calls.len();
        self.count_paths(record);
        for &guarantee in guarantees {
            let verdict = guarantee.check(record);
            for name in verdict.exceptions {
                *self.exceptions.entry((guarantee, name)).or_default() += 1;
            }
            for violation in verdict.violations {
                let timeline = || record.timeline(violation.instance, &violation.calls);
                self.fail(format!("{guarantee:?}: {}", violation.what), seed, timeline);
            }
        }
    }

    fn count_paths(&mut self, Record { calls, instances, .. }: &Record) {
        let mut count = |path: &str, is_reached: bool| {
            *self.paths.entry(path.into()).or_default() += usize::from(is_reached);
        };
        for timer in TIMERS {
            count(&format!("the timer {timer:?}"), timer.take_mark());
        }
        for (path, cause) in REFUSALS {
            count(path, calls.iter().any(|call| call.was_refused_for(cause)));
        }
        let mut reports = instances.iter().filter_map(|history| history.report.as_ref());
        count("the deadline", reports.any(|report| !report.is_clean()));
        count("SIGKILL", instances.iter().any(|history| history.report.is_none()));
        count("a client that gives up", calls.iter().any(|call| call.outcome == Outcome::Left));
        count("a panic", calls.iter().any(|call| call.status() == Some(500)));
    }

    fn fail(&mut self, what: String, seed: u64, timeline: impl FnOnce() -> String) {
        let new = || Failure { seeds: Vec::new(), timeline: String::new() };
        let failure = self.failures.entry(what).or_insert_with(new);
        if let Err(position) = failure.seeds.binary_search(&seed) {
            failure.seeds.insert(position, seed);
            if position == 0 {
                failure.timeline = timeline();
            }
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} deploys, {} requests", self.deploys, self.calls)?;
        writeln!(f, "\nDeploys that reached each rare path:")?;
        for (path, count) in &self.paths {
            writeln!(f, "{count:9}  {path}")?;
        }
        writeln!(f, "\nExceptions:")?;
        for ((guarantee, name), count) in &self.exceptions {
            writeln!(f, "{count:9}  {guarantee:?}: {name}")?;
        }
        for (what, Failure { seeds, timeline }) in &self.failures {
            let (count, first) = (seeds.len(), &seeds[..seeds.len().min(8)]);
            writeln!(f, "\nFAILED {what}\nin {count} deploys, first with the seeds {first:?}")?;
            write!(f, "{timeline}")?;
        }
        Ok(())
    }
}
