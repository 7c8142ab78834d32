//! What a drain did.

use std::io::{self, Write};
use std::process::{ExitCode, Termination};
use std::time::Duration;
use std::{fmt, thread};

/// How long an unclean exit waits for standard error, which may be a pipe that nobody reads.
const PRINT_TIMEOUT: Duration = Duration::from_millis(250);

/// What a drain did. Returned from `main`, it exits with 0 only if nothing was abandoned.
/// Otherwise it prints what was to standard error, as an `Err` from `main` would be printed.
///
/// `Display` gives all of it, a line for each fact. The default is a clean report of no steps, for
/// a `main` that returns before it serves.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub(super) steps: Vec<Duration>,
    /// The requests that came during the drain.
    pub(crate) requests: u32,
    pub(super) last_request: Option<Duration>,
    /// The health checkers that had not been told when the listeners closed.
    pub(super) untold_checkers: usize,
    pub(super) notes: Vec<String>,
    pub(super) abandoned: Vec<String>,
}

impl Report {
    pub(crate) const STEP_NAMES: [&str; 6] =
        ["fail readiness", "announce", "keep serving", "stop accepting", "finish", "clean up"];

    /// Whether nothing was abandoned.
    #[must_use]
    pub fn is_clean(&self) -> bool {
        self.abandoned.is_empty()
    }

    /// What was given up: requests, holds, items of queues, clean-up hooks that failed or hung, a
    /// failed event loop.
    pub fn abandoned(&self) -> impl Iterator<Item = &str> {
        self.abandoned.iter().map(String::as_str)
    }

    /// What else is worth knowing, such as an announcement that failed, a health checker that could
    /// not be told in time, or the routes of the requests that were abandoned.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.notes.iter().map(String::as_str)
    }

    /// The name of each step, and what it took.
    pub fn steps(&self) -> impl Iterator<Item = (&'static str, Duration)> {
        Self::STEP_NAMES.into_iter().zip(self.steps.iter().copied())
    }

    /// How long after the start of the drain the last request came, if any did. This is how late
    /// the load balancers were.
    #[must_use]
    pub fn last_request(&self) -> Option<Duration> {
        self.last_request
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, took) in self.steps() {
            writeln!(f, "{name}: {took:.2?}")?;
        }
        write!(f, "requests during the drain: {}", self.requests)?;
        if let Some(at) = self.last_request {
            write!(f, ", the last at {at:.2?}")?;
        }
        for note in self.notes() {
            write!(f, "\nnote: {}", note.escape_debug())?;
        }
        for lost in self.abandoned() {
            write!(f, "\nabandoned: {}", lost.escape_debug())?;
        }
        if self.is_clean() { f.write_str("\nabandoned: nothing") } else { Ok(()) }
    }
}

impl Termination for Report {
    fn report(self) -> ExitCode {
        if self.is_clean() {
            return ExitCode::SUCCESS;
        }
        let lost = self.abandoned().map(|lost| format!("Abandoned: {}\n", lost.escape_debug()));
        let notes = self.notes().map(|note| format!("Note: {}\n", note.escape_debug()));
        let text = String::from_iter(lost.chain(notes));
        let (printed, is_printed) = crossbeam_channel::bounded(1);
        let print = move || printed.send(io::stderr().write_all(text.as_bytes()));
        if thread::Builder::new().name("lameduck-report".into()).spawn(print).is_ok() {
            let _ = is_printed.recv_timeout(PRINT_TIMEOUT);
        }
        ExitCode::FAILURE
    }
}
