//! The main loop's state. Its `Rc` stands for anything that is not `Send`, such as an interpreter or
//! the handle of a C library.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

const SAMPLES: usize = 60;

/// How many jobs had been done at each of the last ticks.
#[derive(Default)]
pub struct Status(Rc<RefCell<VecDeque<u64>>>);

impl Status {
    pub fn sample(&self, jobs_done: u64) {
        let mut samples = self.0.borrow_mut();
        if samples.len() == SAMPLES {
            samples.pop_front();
        }
        samples.push_back(jobs_done);
    }

    pub fn describe(&self) -> String {
        let samples = self.0.borrow();
        let total = samples.back().unwrap_or(&0);
        let recent = total - samples.front().unwrap_or(&0);
        format!("jobs: {total} in all, {recent} in the last minute\n")
    }
}
