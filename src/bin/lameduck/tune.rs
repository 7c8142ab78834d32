//! `--tune`: the shortest delay before shutdown with which no request fails, found by bisection.

use std::fmt;
use std::time::Duration;

use serde_json::{Value, json};

use crate::analysis::{Conclusion, Summary, Verdict};
use crate::cli::Options;
use crate::error::Result;
use crate::record::{Event, Run, format_duration};
use crate::run::{self, Console};

/// Delays are multiples of this.
const STEP: Duration = Duration::from_millis(100);

/// The setting that holds the delay.
#[derive(Debug, Clone, Copy)]
enum DelaySetting {
    DrainMin,
    PreStopSleep,
}

#[derive(Debug)]
struct Trial {
    delay: Duration,
    sent: usize,
    failed: usize,
}

#[derive(Debug)]
pub struct Tuning {
    delay_setting: DelaySetting,
    routing_delay: Duration,
    has_health_checks: bool,
    grace: Duration,
    trials: Vec<Trial>,
    /// None if no delay helps.
    delay: Option<Duration>,
}

/// Returns the runs of the best trial, or of the last if none passed.
pub fn search(options: &Options, console: &Console) -> Result<(Vec<Run>, Tuning)> {
    let mut tuning = Tuning {
        delay_setting: DelaySetting::DrainMin,
        routing_delay: options.routing_delay(),
        has_health_checks: options.health_interval.is_some(),
        grace: options.grace,
        trials: Vec::new(),
        delay: None,
    };
    let mut range = Range::new(options);
    let mut best = Vec::new();
    while let Some(steps) = range.next_trial() {
        let delay = STEP * steps;
        console.bar.set_prefix(format!("delay {}, ", format_duration(delay)));
        let runs = run::run_all(&tuning.delay_setting.set(options, delay), console)?;
        // The first trial has no delay, so it is the same whichever setting the server has.
        tuning.delay_setting = DelaySetting::of(&runs);

        let summary = Summary::new(&runs);
        let (sent, failed) = (summary.sent(), summary.failed());
        tuning.trials.push(Trial { delay, sent, failed });
        match summary.verdict() {
            _ if runs.iter().any(|run| run.stopped_early) => return Ok((runs, tuning)),
            Verdict::Passed => {
                range.passed = Some(steps);
                tuning.delay = Some(delay);
                best = runs;
            }
            Verdict::Failed if tuning.delay.is_some() => range.failed = Some(steps),
            Verdict::Failed => {
                range.failed = Some(steps);
                best = runs;
            }
            Verdict::Inconclusive => {
                let Conclusion { headline, next_step, .. } = Conclusion::of(&summary);
                return Err(format!("{headline} {next_step}").into());
            }
        }
    }
    Ok((best, tuning))
}

/// What is known of the answer, in steps.
#[derive(Debug)]
struct Range {
    /// The longest delay that failed, and the shortest that passed.
    failed: Option<u32>,
    passed: Option<u32>,
    /// A little more than the lag, which is enough for most servers.
    likely: u32,
    /// A delay that outlasts routing and every request, or fills the grace. More cannot help.
    ceiling: u32,
}

impl Range {
    fn new(options: &Options) -> Self {
        let steps = |delay: Duration| delay.div_duration_f64(STEP).ceil() as u32;
        let ceiling = (options.routing_delay() + options.timeout).min(options.grace * 3 / 4);
        Self {
            failed: None,
            passed: None,
            likely: steps(options.routing_delay()) + 2,
            ceiling: steps(ceiling),
        }
    }

    fn next_trial(&self) -> Option<u32> {
        match (self.failed, self.passed) {
            (None, None) => Some(0),
            (None, Some(_)) => None,
            (Some(failed), None) => {
                let longer = self.likely.max(failed * 2).min(self.ceiling);
                (longer > failed).then_some(longer)
            }
            (Some(failed), Some(passed)) => (passed - failed > 1).then(|| failed.midpoint(passed)),
        }
    }
}

impl DelaySetting {
    fn of(runs: &[Run]) -> Self {
        let mut timelines = runs.iter().flat_map(|run| &run.timelines);
        match timelines.all(|timeline| timeline.has(Event::AdminOpened)) {
            true => Self::DrainMin,
            false => Self::PreStopSleep,
        }
    }

    fn set(self, options: &Options, delay: Duration) -> Options {
        let mut options = options.clone();
        match self {
            Self::DrainMin => options.settings = variables(delay, options.grace).into(),
            Self::PreStopSleep => options.pre_stop = Some(format!("sleep {}", delay.as_secs_f32())),
        }
        options
    }
}

/// What a lameduck server is given in a trial, and so what the user is told to give it.
fn variables(delay: Duration, grace: Duration) -> [(&'static str, String); 2] {
    [
        ("LAMEDUCK_DRAIN_MIN", format!("{}s", delay.as_secs_f32())),
        ("LAMEDUCK_GRACE", format!("{}s", grace.as_secs_f32())),
    ]
}

impl Tuning {
    /// The delay to use. A shorter one than the load balancer's can pass only by luck, or because
    /// the drill's own requests kept the server from leaving. A quiet service has no such help.
    fn advised_delay(&self) -> Option<Duration> {
        match self.delay_setting {
            // Readiness still passes during a PreStop sleep, so health checks gain nothing by it.
            DelaySetting::PreStopSleep if self.has_health_checks => self.delay,
            _ => self.delay.map(|delay| delay.max(self.routing_delay)),
        }
    }

    /// Why the advice is longer than the delay that was found, if it is.
    fn reason(&self) -> Option<String> {
        let advised = self.advised_delay().filter(|advised| Some(*advised) > self.delay)?;
        let [found, advised] = [self.delay?, advised].map(format_duration);
        let cause = match self.delay_setting {
            DelaySetting::DrainMin => "the drill's steady traffic kept the server from leaving",
            DelaySetting::PreStopSleep => "the server was slow enough to leave under this load",
        };
        Some(format!(
            "{found} was enough only because {cause}. With less traffic it may leave sooner, while \
             the load balancer goes on sending to it for {advised} (see --lag). So the advice is \
             {advised}."
        ))
    }

    fn settings(&self) -> Vec<String> {
        let Some(delay) = self.advised_delay() else {
            return Vec::new();
        };
        // Kubernetes counts in whole seconds.
        let seconds = |duration: Duration| duration.as_secs_f64().ceil();
        // As in the trials, a quarter of the grace is left for the work after the delay.
        let grace = match delay * 4 / 3 {
            needed if needed > self.grace => Duration::from_secs_f64(seconds(needed)),
            _ => self.grace,
        };
        let mut settings = match self.delay_setting {
            DelaySetting::DrainMin => {
                variables(delay, grace).map(|(name, value)| format!("{name}={value}")).into()
            }
            DelaySetting::PreStopSleep if delay.is_zero() => Vec::new(),
            DelaySetting::PreStopSleep => {
                let sleep = format!("sleep: {{seconds: {}}}", seconds(delay));
                vec![format!("lifecycle: {{preStop: {{{sleep}}}}}")]
            }
        };
        settings.push(format!("terminationGracePeriodSeconds: {}", seconds(grace)));
        settings
    }

    pub fn json(&self) -> Value {
        let trial = |trial: &Trial| {
            json!({
                "delay_ms": trial.delay.as_millis(),
                "sent": trial.sent,
                "failed": trial.failed,
            })
        };
        json!({
            "delay_ms": self.delay.map(|delay| delay.as_millis()),
            "advised_ms": self.advised_delay().map(|delay| delay.as_millis()),
            "reason": self.reason(),
            "settings": self.settings(),
            "trials": self.trials.iter().map(trial).collect::<Value>(),
        })
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for trial in &self.trials {
            let (delay, sent, failed) = (format_duration(trial.delay), trial.sent, trial.failed);
            writeln!(f, "delay {delay:>8} {sent:>7} sent {failed:>6} failed")?;
        }
        let Some(delay) = self.delay else {
            return writeln!(f, "\nNo delay is enough: fix what the diagnosis names.");
        };
        writeln!(f, "\nThe shortest delay with no failure is {}.", format_duration(delay))?;
        if let Some(reason) = self.reason() {
            writeln!(f, "{reason}")?;
        }
        writeln!(f, "Use:\n")?;
        for setting in self.settings() {
            writeln!(f, "    {setting}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_ends_on_the_shortest_delay_that_passes() {
        for needed in 0..130 {
            let mut range = Range { failed: None, passed: None, likely: 22, ceiling: 120 };
            while let Some(steps) = range.next_trial() {
                match steps >= needed {
                    true => range.passed = Some(steps),
                    false => range.failed = Some(steps),
                }
            }
            assert_eq!(range.passed, (needed <= 120).then_some(needed));
        }
    }
}
