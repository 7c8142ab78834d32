//! What the clients report, and the totals of it.

use crate::record::{Closure, Sample};

#[derive(Debug)]
pub enum Observation {
    /// The result of a request on the schedule.
    Scheduled(Sample),
    /// The opening or the failure of a stream, which does not count towards the rate.
    Unscheduled(Sample),
    Closure(Closure),
    /// The load has stopped, and this many requests were on the schedule.
    Due(u64),
}

#[derive(Debug, Default)]
pub struct Traffic {
    pub samples: Vec<Sample>,
    pub closures: Vec<Closure>,
    pub failures: usize,
    scheduled: u64,
    due: u64,
}

impl Traffic {
    pub fn add(&mut self, observation: Observation) {
        self.scheduled += u64::from(matches!(observation, Observation::Scheduled(_)));
        match observation {
            Observation::Scheduled(sample) | Observation::Unscheduled(sample) => {
                self.failures += usize::from(sample.outcome.is_err());
                self.samples.push(sample);
            }
            Observation::Closure(closure) => self.closures.push(closure),
            Observation::Due(count) => self.due = count,
        }
    }

    pub fn unsent(&self) -> u64 {
        self.due.saturating_sub(self.scheduled)
    }
}
