//! Turns signals into requests for a drain, for programs that ask.

use std::ffi::c_int;
use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::{Handle, Signals};
use signal_hook::low_level::{emulate_default_handler, signal_name};

use super::phase::{Cause, Phase};
use super::shared::Shared;
use crate::logging::{self, warn};

/// How long after a second Ctrl-C a program that was warming up has to come to `Lifecycle::wait`.
const WARM_UP_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct SignalThread {
    handle: Handle,
    thread: JoinHandle<()>,
}

/// Has SIGTERM, SIGINT and `others` call `drain`, on a thread that lasts until [`stop`]. The
/// observers say what becomes of SIGHUP.
pub(super) fn start(
    shared: &Arc<Shared>,
    others: &[c_int],
    drain: impl Fn(Cause) + Send + 'static,
) -> io::Result<()> {
    let platform = shared.timing.platform;
    let wants_hangup = shared.observers.iter().any(|observer| observer.wants_hangup(platform));
    let others = [others, if wants_hangup { &[SIGHUP] } else { &[] }].concat();
    let mut inner = shared.lock();
    if shared.phase() == Phase::Stopped {
        return Ok(());
    }
    if let Some(SignalThread { handle, .. }) = &inner.signal_thread {
        return others.iter().try_for_each(|signal| handle.add_signal(*signal));
    }
    let mut signals = Signals::new([SIGTERM, SIGINT].iter().chain(&others))?;
    let (handle, shared) = (signals.handle(), shared.clone());
    let mut stops_with_sigint = platform.stops_with_sigint();
    let mut was_stopped = false;
    let listen = move || {
        for signal in signals.forever() {
            if signal == SIGHUP && shared.observers.iter().any(|it| it.handle_hangup(platform)) {
                continue;
            }
            let was_draining = shared.is_draining();
            // Where the platform stops a process with SIGINT, the first one is no Ctrl-C.
            if signal != SIGINT || std::mem::take(&mut stops_with_sigint) {
                drain(Cause::Signal(name(signal)));
                if !std::mem::replace(&mut was_stopped, true) && shared.lock().ready_at.is_none() {
                    // This thread has to stay free for a Ctrl-C. With no other, SIGKILL does it.
                    let shared = shared.clone();
                    let _ =
                        thread::Builder::new().name("lameduck-signal".into()).spawn(move || {
                            end_hung_warm_up(&shared, signal, end_of_clean_up(&shared));
                        });
                }
                continue;
            }
            drain(Cause::Interrupt);
            if was_draining && shared.lock().ready_at.is_none() {
                // Only `wait` drives the drain of a process that is out of threads, so this needs
                // a limit.
                let end = Some(end_of_clean_up(&shared));
                drop(shared.wait_while(end, |_| shared.phase() < Phase::Stopped));
                end_hung_warm_up(&shared, signal, Instant::now() + WARM_UP_TIMEOUT);
            }
        }
    };
    let thread = thread::Builder::new().name("lameduck-signal".into()).spawn(listen)?;
    inner.signal_thread = Some(SignalThread { handle, thread });
    Ok(())
}

/// Ends the thread. The signals are ignored from then on.
pub(super) fn stop(shared: &Shared) {
    let signal_thread = shared.lock().signal_thread.take();
    if let Some(SignalThread { handle, thread }) = signal_thread {
        handle.close();
        let _ = thread.join();
    }
}

fn end_of_clean_up(shared: &Shared) -> Instant {
    shared.lock().plan.as_ref().map_or_else(Instant::now, |plan| plan.deadline_of(Phase::CleanUp))
}

/// A program that hangs in its warm-up never comes to `Lifecycle::wait`, so nothing would end it. If
/// it has not come there by `deadline`, `signal` gets the effect that it has in any other program.
fn end_hung_warm_up(shared: &Shared, signal: c_int, deadline: Instant) {
    let is_awaited = shared.wait_while(Some(deadline), |inner| !inner.is_awaited).is_awaited;
    if !is_awaited {
        warn!("the program is still warming up; {} ends it", name(signal));
        logging::flush(shared.flush_deadline());
        let _ = emulate_default_handler(signal);
    }
}

fn name(signal: c_int) -> &'static str {
    signal_name(signal).unwrap_or("a signal")
}
