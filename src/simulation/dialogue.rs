//! One client and a real server, with no network between them. Time passes only when it is told to.

use std::task::Waker;
use std::time::{Duration, Instant};

use super::process::Process;
use crate::app::Router;
use crate::config::{Config, Probe};
use crate::lifecycle::Cause;
use crate::os::memory::{Progress, Remote};
use crate::server::Features;

/// Every timeout has passed after this long.
const FOR_EVER: Duration = Duration::from_secs(3600);

pub(crate) struct Dialogue {
    /// All that the client has taken.
    pub output: Vec<u8>,
    /// While this is false, the client takes nothing by itself.
    pub is_reading: bool,
    process: Process,
    remote: Remote,
    send_buffer: usize,
    start: Instant,
    now: Instant,
    next_run: Option<Instant>,
}

impl Dialogue {
    /// Every path is the app's. It has one event loop, and otherwise the settings of `config`.
    pub fn new(config: Config, app: Router, send_buffer: usize) -> Self {
        let probes = [Probe::Liveness, Probe::Readiness, Probe::Startup].into_iter();
        let config =
            probes.fold(config.loops(1), |config, probe| config.probe_paths(probe, [""; 0]));
        let (mut features, now) = (Features::default(), Instant::now());
        #[cfg(feature = "http2")]
        crate::http2::attach(&mut features);
        let mut process = Process::start(&config, features, now);
        process.serve(app, now);
        let remote = connect(&mut process, send_buffer);
        let (output, next_run) = (Vec::new(), None);
        let mut dialogue = Self {
            output,
            is_reading: true,
            process,
            remote,
            send_buffer,
            start: now,
            now,
            next_run,
        };
        dialogue.settle();
        dialogue
    }

    /// Goes on with a new connection, and leaves the old one open.
    pub fn connect_again(&mut self) {
        self.remote = connect(&mut self.process, self.send_buffer);
        self.output.clear();
        self.settle();
    }

    /// It sends nothing once the server has closed.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        if !self.progress().is_closed {
            self.remote.send(bytes.as_ref());
        }
        self.settle();
    }

    /// Sends while the process is paused, and lets it go on after `pause`.
    pub fn send_during_pause(&mut self, bytes: impl AsRef<[u8]>, pause: Duration) {
        self.remote.send(bytes.as_ref());
        self.now += pause;
        self.process.interrupt_polls(self.now);
        self.settle();
    }

    /// Takes at most so many bytes.
    pub fn read(&mut self, most: usize) {
        self.take(most);
        self.settle();
    }

    pub fn begin_drain(&mut self) {
        self.process.signal(Cause::Signal("SIGTERM"), self.now);
        self.settle();
    }

    pub fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while self.step_before(end) {}
        self.now = end;
        self.settle();
    }

    /// Waits until `is_done`, and returns the time since the start. It panics if that never comes.
    #[track_caller]
    pub fn wait_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Duration {
        while !is_done(self) {
            assert!(self.step_before(self.start + FOR_EVER), "the client would wait for ever");
        }
        self.now - self.start
    }

    /// The client closes its sending half, and reads to the end. That must be no reset, and the server
    /// must have nothing left: no memory that is charged, and no work that a drain would abandon.
    pub fn finish(&mut self) {
        self.is_reading = true;
        self.remote.close_write();
        self.settle();
        self.wait_until(|it| it.progress().is_closed);
        assert!(!self.progress().is_reset, "the connection was reset");
        assert_eq!(self.charged(), 0, "memory is still charged");
        self.process.signal(Cause::Interrupt, self.now);
        self.settle();
        self.wait_until(|it| it.process.exit_report().is_some());
        assert!(self.process.exit_report().is_some_and(|report| report.is_clean()));
    }

    pub fn progress(&self) -> Progress {
        self.remote.progress()
    }

    /// How much of the budget is in use.
    pub fn charged(&self) -> usize {
        self.process.charged()
    }

    /// Goes to the next time at which the server has something to do, if that is before `end`.
    fn step_before(&mut self, end: Instant) -> bool {
        let Some(next) = self.next_run.filter(|&next| next < end) else { return false };
        self.now = next;
        self.settle();
        true
    }

    /// Lets the server run until it has nothing to do at this time.
    pub fn settle(&mut self) {
        loop {
            self.process.notice(&self.remote);
            self.next_run = self.process.run(self.now);
            if !self.is_reading || self.take(usize::MAX) == 0 {
                return;
            }
        }
    }

    fn take(&mut self, most: usize) -> usize {
        let bytes = self.remote.take(most);
        self.remote.acknowledge(bytes.len());
        self.output.extend_from_slice(&bytes);
        bytes.len()
    }
}

fn connect(process: &mut Process, send_buffer: usize) -> Remote {
    let peer = ([10, 0, 0, 1], 40_000).into();
    process.connect(peer, send_buffer, Waker::noop().clone()).expect("the server is listening")
}
