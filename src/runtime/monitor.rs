//! The thread that watches the others. It gives a loop to another thread when a job that runs inline
//! is slow, and it samples the workers so that the pool can tell blocking from computing. It sleeps
//! while the server is idle.

use std::thread;
use std::time::{Duration, Instant};

use super::inline_slot::InlineSlot;
use super::runtime::Runtime;
use super::task::Task;
use crate::os::ThreadId;

const TICK: Duration = Duration::from_millis(1);

/// Each tick interrupts a busy core. So after this many in a row that found nothing to do, the monitor
/// ticks more slowly, until it finds something or the server falls idle.
const CALM_TICKS: u32 = 100;
const CALM_TICK: Duration = Duration::from_millis(8);

/// How much longer a job that a tick has found running may keep its loop from polling.
const INLINE_TIME_LIMIT: Duration = Duration::from_micros(100);

/// Runs until the pool stops.
pub(super) fn run<T: Task>(runtime: &Runtime<T>) {
    let (pool, slots) = (&runtime.scheduler().pool, &runtime.scheduler().inline_slots);
    let mut sequences: Vec<_> = slots.iter().map(|_| 0).collect();
    let mut loops_were_idle = true;
    let mut calm_ticks = 0;
    while !pool.is_stopped() {
        if loops_were_idle {
            let idle_since = Instant::now();
            pool.monitor_alarm.sleep_unless(|| {
                let has_changed = |(slot, seen): (&InlineSlot, &u64)| slot.sequence() != *seen;
                slots.iter().zip(&sequences).any(has_changed)
                    || pool.needs_watching()
                    || pool.is_stopped()
            });
            if idle_since.elapsed() > CALM_TICK {
                calm_ticks = 0;
            }
        }
        thread::sleep(if calm_ticks < CALM_TICKS { TICK } else { CALM_TICK });

        loops_were_idle = true;
        for (slot, seen) in slots.iter().zip(&mut sequences) {
            let before = std::mem::replace(seen, slot.sequence());
            loops_were_idle &= *seen == before && !InlineSlot::is_running(*seen);
        }
        let has_reassigned = reassign_overdue_loops(runtime, &sequences);
        let held_jobs_back =
            pool.needs_watching() && pool.adapt_limits(ThreadId::is_runnable, Instant::now());
        let is_calm = !held_jobs_back && !has_reassigned;
        calm_ticks = if is_calm { CALM_TICKS.min(calm_ticks + 1) } else { 0 };
    }
}

/// Hands over each loop that is still in the job that gave its entry of `sequences`. Returns whether
/// there was one.
fn reassign_overdue_loops<T: Task>(runtime: &Runtime<T>, sequences: &[u64]) -> bool {
    if !sequences.iter().copied().any(InlineSlot::is_running) {
        return false;
    }
    thread::sleep(INLINE_TIME_LIMIT);
    let slots = &runtime.scheduler().inline_slots;
    let mut has_reassigned = false;
    for ((event_loop, slot), &seen) in runtime.loops().iter().zip(slots).zip(sequences) {
        if InlineSlot::is_running(seen) && slot.sequence() == seen {
            has_reassigned |= event_loop.give_role_away(seen, Instant::now());
        }
    }
    has_reassigned
}
