//! The app's announcements and clean-ups. They run on other threads, so that the drain can go on
//! without one that hangs.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use super::status::Status;
use super::trace::Trace;
use crate::app::Result;
use crate::logging::warn;
use crate::sync::{catch_panic, lock};

pub(super) struct Hook {
    pub name: String,
    pub code: Box<dyn FnOnce(Instant) -> Result<()> + Send>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HookKind {
    /// These run side by side, and a fault is only noted.
    OnDrain,
    /// These run one by one, the last registered first, and a fault makes the report unclean.
    OnStop,
}

/// The hooks of one kind.
pub(super) struct Hooks {
    kind: HookKind,
    status: Arc<Status>,
    trace: Arc<Trace>,
    /// No other lock is taken under this one, and no hook runs or is dropped under it.
    batch: Mutex<Batch>,
}

#[derive(Default)]
struct Batch {
    stage: Stage,
    waiting: VecDeque<Hook>,
    running: Vec<String>,
    registered: usize,
    succeeded: usize,
}

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    NotStarted,
    Started {
        deadline: Instant,
    },
    Ended,
}

impl Hooks {
    pub fn new(kind: HookKind, status: Arc<Status>, trace: Arc<Trace>) -> Self {
        Self { kind, status, trace, batch: Mutex::default() }
    }

    /// If the hooks of this kind have already been started, the hook runs in this call.
    pub fn register(&self, hook: Hook) {
        let mut batch = lock(&self.batch);
        batch.registered += 1;
        let deadline = match (batch.stage, self.status.drain_start()) {
            (Stage::Started { deadline }, _) => deadline,
            (Stage::Ended, Some(start)) => start + self.status.timing.end(),
            _ => return batch.waiting.push_front(hook),
        };
        batch.running.push(hook.name.clone());
        drop(batch);
        self.run(hook, deadline);
        self.status.flush_log_if_stopped();
    }

    pub fn start(self: &Arc<Self>, deadline: Instant) {
        let mut batch = lock(&self.batch);
        batch.stage = Stage::Started { deadline };
        let threads = match self.kind {
            HookKind::OnDrain => batch.waiting.len(),
            HookKind::OnStop => batch.waiting.len().min(1),
        };
        drop(batch);
        for _ in 0..threads {
            let hooks = self.clone();
            let builder = thread::Builder::new().name("lameduck-hook".into());
            if builder.spawn(move || hooks.run_waiting(deadline)).is_err() {
                // The process is out of threads. A hook that hangs will now hang the drain, but
                // that is better than skipping every hook.
                self.run_waiting(deadline);
            }
        }
    }

    /// Whether the hooks have been started, and one has not ended.
    pub fn are_running(&self) -> bool {
        let batch = lock(&self.batch);
        matches!(batch.stage, Stage::Started { .. })
            && !(batch.waiting.is_empty() && batch.running.is_empty())
    }

    pub fn running_names(&self) -> Vec<String> {
        lock(&self.batch).running.clone()
    }

    /// Gives up on the hooks that have not ended. Returns how many succeeded, and of how many.
    pub fn end(&self) -> (usize, usize) {
        let mut batch = lock(&self.batch);
        batch.stage = Stage::Ended;
        let hung = std::mem::take(&mut batch.running);
        // These stay where they are: dropping them would run the user's code on this thread.
        let unreached: Vec<_> = batch.waiting.iter().map(|hook| hook.name.clone()).collect();
        let counts = (batch.succeeded, batch.registered);
        drop(batch);
        hung.iter().for_each(|name| self.report_fault(name, "did not end in time"));
        unreached.iter().for_each(|name| self.report_fault(name, "was never reached"));
        counts
    }

    fn run_waiting(&self, deadline: Instant) {
        loop {
            let mut batch = lock(&self.batch);
            let Stage::Started { .. } = batch.stage else { return };
            let Some(hook) = batch.waiting.pop_front() else { return };
            batch.running.push(hook.name.clone());
            drop(batch);
            self.run(hook, deadline);
        }
    }

    fn run(&self, Hook { name, code }: Hook, deadline: Instant) {
        let task = self.trace.begin_hook(&name);
        let outcome = catch_panic(|| code(deadline).map_err(|error| format!("failed: {error}")));
        let fault = outcome.and_then(|result| result).err();
        self.trace.end_task(task, fault.as_deref());
        if let Some(fault) = &fault {
            self.report_fault(&name, fault);
        }
        let mut batch = lock(&self.batch);
        batch.succeeded += usize::from(fault.is_none());
        if let Some(index) = batch.running.iter().position(|other| *other == name) {
            batch.running.remove(index);
        }
        drop(batch);
        self.status.notify_driver();
    }

    fn report_fault(&self, name: &str, fault: &str) {
        let line = format!("the hook `{name}` {fault}");
        warn!("{}", line.escape_debug());
        self.status.update_report(|report| match self.kind {
            HookKind::OnDrain => report.notes.push(line),
            HookKind::OnStop => report.abandoned.push(line),
        });
    }
}
