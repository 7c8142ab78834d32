//! The thread that watches the others. It gives a loop to another thread when a job that runs inline
//! is slow, and it samples the workers so that the pool can tell blocking from computing. It sleeps
//! while the server is idle.

use std::time::{Duration, Instant};

use super::connection::Connection;
use super::dispatch::Dispatcher;
use super::inline_slot::{InlineSlot, LONGEST_SCORED};
use super::primitives::atomic::AtomicBool;
use super::primitives::atomic::Ordering::SeqCst;
use super::primitives::thread;
use crate::os::ThreadId;

const TICK: Duration = Duration::from_millis(1);

/// Each tick interrupts a busy core. So after this many in a row that found nothing to do, the monitor
/// ticks more slowly, until it finds something or the server falls idle.
const CALM_TICKS: u32 = 100;
const CALM_TICK: Duration = Duration::from_millis(8);

/// How much longer a job that a tick has found running may keep its loop from polling.
const INLINE_TIME_LIMIT: Duration = Duration::from_micros(100);

/// Runs until `must_end` is set and the alarm is rung.
pub(super) fn run<C: Connection>(dispatcher: &Dispatcher<C>, must_end: &AtomicBool) {
    let (pool, slots) = (&dispatcher.scheduler.pool, &dispatcher.scheduler.inline_slots);
    let mut sequences: Vec<_> = slots.iter().map(|_| 0).collect();
    let mut loops_were_idle = true;
    let mut calm_ticks = 0;
    while !must_end.load(SeqCst) {
        if loops_were_idle {
            pool.monitor_alarm.sleep_unless(|| {
                let has_changed = |(slot, seen): (&InlineSlot, &u64)| slot.sequence() != *seen;
                slots.iter().zip(&sequences).any(has_changed)
                    || pool.needs_watching()
                    || must_end.load(SeqCst)
            });
            calm_ticks = 0;
        }
        thread::sleep(if calm_ticks < CALM_TICKS { TICK } else { CALM_TICK });

        loops_were_idle = true;
        for (slot, seen) in slots.iter().zip(&mut sequences) {
            let before = std::mem::replace(seen, slot.sequence());
            loops_were_idle &= *seen == before && !InlineSlot::is_running(*seen);
        }
        reassign_overdue_loops(dispatcher, &sequences);
        let pool_needs_watching = pool.needs_watching();
        if pool_needs_watching {
            pool.adapt_limits(ThreadId::is_runnable, Instant::now());
        }
        let is_calm = !pool_needs_watching && slots.iter().all(InlineSlot::has_no_slow_jobs);
        calm_ticks = if is_calm { CALM_TICKS.min(calm_ticks + 1) } else { 0 };
    }
}

/// Hands over each loop that is still in the job that gave its entry of `sequences`.
fn reassign_overdue_loops<C: Connection>(dispatcher: &Dispatcher<C>, sequences: &[u64]) {
    if !sequences.iter().copied().any(InlineSlot::is_running) {
        return;
    }
    thread::sleep(INLINE_TIME_LIMIT);
    let scheduler = &dispatcher.scheduler;
    for (index, (slot, &seen)) in scheduler.inline_slots.iter().zip(sequences).enumerate() {
        let is_overdue = InlineSlot::is_running(seen) && slot.sequence() == seen;
        if is_overdue && slot.take_role(&dispatcher.loops[index].state, seen) {
            slot.record_time(LONGEST_SCORED);
            scheduler.pool.hand_over(index);
        }
    }
}
