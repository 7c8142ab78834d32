//! The app's announcements and clean-ups. They run on other threads, so that the drain can go on
//! without one that hangs.
//!
//! A hook belongs to a phase. Those of `Announce` run side by side, and a fault is only noted. Those
//! of `CleanUp` run one by one, the last registered first, and a fault makes the report unclean.

use std::collections::VecDeque;
use std::sync::{Arc, MutexGuard};
use std::thread;
use std::time::Instant;

use super::phase::Phase;
use super::shared::{Inner, Shared};
use crate::app::Result;
use crate::logging::warn;
use crate::sync::catch_panic;

pub(super) struct Hook {
    pub name: String,
    pub code: Box<dyn FnOnce(Instant) -> Result<()> + Send>,
}

/// The hooks of one phase.
#[derive(Default)]
pub(super) struct Hooks {
    stage: Stage,
    waiting: VecDeque<Hook>,
    running: Vec<String>,
    registered: usize,
    succeeded: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    NotStarted,
    Started,
    Ended,
}

impl Hooks {
    fn of(inner: &mut Inner, phase: Phase) -> &mut Self {
        if phase == Phase::Announce { &mut inner.drain_hooks } else { &mut inner.stop_hooks }
    }

    /// Whether the hooks have been started, and one has not ended.
    pub fn are_running(&self) -> bool {
        self.stage == Stage::Started && !(self.waiting.is_empty() && self.running.is_empty())
    }
}

/// If the hooks of `phase` have already been started, the hook runs in this call.
pub(super) fn register(shared: &Shared, phase: Phase, hook: Hook) {
    let mut inner = shared.lock();
    let hooks = Hooks::of(&mut inner, phase);
    hooks.registered += 1;
    if hooks.stage == Stage::NotStarted {
        return hooks.waiting.push_front(hook);
    }
    run(shared, inner, phase, hook);
    shared.flush_log_if_stopped();
}

pub(super) fn start(shared: &Arc<Shared>, phase: Phase) {
    let mut inner = shared.lock();
    let hooks = Hooks::of(&mut inner, phase);
    hooks.stage = Stage::Started;
    let waiting = hooks.waiting.len();
    drop(inner);
    let threads = if phase == Phase::Announce { waiting } else { waiting.min(1) };
    for _ in 0..threads {
        let its_shared = shared.clone();
        let builder = thread::Builder::new().name("lameduck-hook".into());
        if builder.spawn(move || run_waiting(&its_shared, phase)).is_err() {
            // The process is out of threads. A hook that hangs will now hang the drain, but that is
            // better than skipping every hook.
            run_waiting(shared, phase);
        }
    }
}

/// The names of the hooks of `phase` that are running.
pub(super) fn running(shared: &Shared, phase: Phase) -> Vec<String> {
    Hooks::of(&mut shared.lock(), phase).running.clone()
}

/// Gives up on the hooks that have not ended. Returns a phrase that says how many succeeded.
pub(super) fn end(shared: &Shared, phase: Phase) -> String {
    let mut inner = shared.lock();
    let hooks = Hooks::of(&mut inner, phase);
    hooks.stage = Stage::Ended;
    let hung = std::mem::take(&mut hooks.running);
    // These stay where they are: dropping them would run the user's code on this thread.
    let unreached: Vec<_> = hooks.waiting.iter().map(|hook| hook.name.clone()).collect();
    let summary = match hooks.registered {
        0 => "no hooks".into(),
        all => format!("{} of {all} hooks succeeded", hooks.succeeded),
    };
    hung.iter().for_each(|name| report_fault(&mut inner, phase, name, "did not end in time"));
    unreached.iter().for_each(|name| report_fault(&mut inner, phase, name, "was never reached"));
    summary
}

fn run_waiting(shared: &Shared, phase: Phase) {
    loop {
        let mut inner = shared.lock();
        let hooks = Hooks::of(&mut inner, phase);
        let Stage::Started = hooks.stage else { return };
        let Some(hook) = hooks.waiting.pop_front() else { return };
        run(shared, inner, phase, hook);
    }
}

/// Takes over the caller's lock, so that the drain always finds the hook waiting or running.
fn run(shared: &Shared, mut inner: MutexGuard<'_, Inner>, phase: Phase, Hook { name, code }: Hook) {
    let hooks = Hooks::of(&mut inner, phase);
    hooks.running.push(name.clone());
    let last_phase = if hooks.stage == Stage::Ended { Phase::CleanUp } else { phase };
    let deadline = inner.plan.as_ref().expect("hooks start in a drain").deadline_of(last_phase);
    shared.observers.iter().for_each(|observer| observer.hook_began(&name));
    drop(inner);

    let outcome = catch_panic(|| code(deadline).map_err(|error| format!("failed: {error}")));
    let fault = outcome.and_then(|result| result).err();

    let mut inner = shared.lock();
    shared.observers.iter().for_each(|observer| observer.hook_ended(fault.as_deref()));
    if let Some(fault) = &fault {
        report_fault(&mut inner, phase, &name, fault);
    }
    let hooks = Hooks::of(&mut inner, phase);
    hooks.succeeded += usize::from(fault.is_none());
    if let Some(index) = hooks.running.iter().position(|other| *other == name) {
        hooks.running.remove(index);
    }
    shared.notify(&mut inner);
}

fn report_fault(inner: &mut Inner, phase: Phase, name: &str, fault: &str) {
    let line = format!("the hook `{name}` {fault}");
    warn!("{}", line.escape_debug());
    match phase {
        Phase::Announce => inner.report.notes.push(line),
        _ => inner.report.abandoned.push(line),
    }
}
