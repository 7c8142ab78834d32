//! Turns signals into requests for a drain, for programs that ask.

use std::ffi::c_int;
use std::io;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::{Handle, Signals};
use signal_hook::low_level::{emulate_default_handler, signal_name};

use super::state::{Cause, State};
use super::status::Status;
use crate::logging::{self, warn};
use crate::sync::lock;

/// How long after a second Ctrl-C a program that was warming up has to come to `Lifecycle::wait`.
const WARM_UP_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct SignalListener {
    status: Arc<Status>,
    /// No other lock is taken under this one.
    thread: Mutex<Option<(Handle, JoinHandle<()>)>>,
}

impl SignalListener {
    pub fn new(status: Arc<Status>) -> Self {
        Self { status, thread: Mutex::default() }
    }

    /// Has SIGTERM, SIGINT and `others` call `drain`, on a thread that lasts until [`Self::stop`].
    pub fn start(
        &self,
        others: &[c_int],
        drain: impl Fn(Cause) + Send + 'static,
    ) -> io::Result<()> {
        let mut thread = lock(&self.thread);
        if self.status.state() == State::Stopped {
            return Ok(());
        }
        if let Some((handle, _)) = &*thread {
            return others.iter().try_for_each(|signal| handle.add_signal(*signal));
        }
        let mut signals = Signals::new([SIGTERM, SIGINT].iter().chain(others))?;
        let handle = signals.handle();
        let status = self.status.clone();
        let mut stops_with_sigint = status.timing.platform.stops_with_sigint();
        let listen = move || {
            for signal in signals.forever() {
                let was_draining = status.is_draining();
                // Where the platform stops a process with SIGINT, the first one is no Ctrl-C.
                if signal != SIGINT || std::mem::take(&mut stops_with_sigint) {
                    drain(Cause::Signal(signal_name(signal).unwrap_or("a signal")));
                    continue;
                }
                drain(Cause::Interrupt);
                if was_draining && status.ready_at().is_none() {
                    end_hung_warm_up(&status);
                }
            }
        };
        *thread =
            Some((handle, thread::Builder::new().name("lameduck-signal".into()).spawn(listen)?));
        Ok(())
    }

    /// Ends the thread. The signals are ignored from then on.
    pub fn stop(&self) {
        let Some((handle, thread)) = lock(&self.thread).take() else { return };
        handle.close();
        let _ = thread.join();
    }
}

/// A program that hangs in its warm-up never comes to `Lifecycle::wait`, so nothing would end it.
/// Once the clean-up is over, SIGINT gets the effect that it has in any other program.
fn end_hung_warm_up(status: &Status) {
    // Only `wait` drives the drain of a process that is out of threads, so this needs a limit.
    let end = status.drain_start().map(|start| start + status.timing.end());
    status.wait_for(State::Stopped, end);
    if !status.is_awaited_by(Instant::now() + WARM_UP_TIMEOUT) {
        warn!("interrupted again, and the program is still warming up; SIGINT ends it");
        logging::flush(Instant::now() + WARM_UP_TIMEOUT);
        let _ = emulate_default_handler(SIGINT);
    }
}
