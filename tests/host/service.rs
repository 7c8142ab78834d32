//! A process and its successors, which share one log.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, WaitOptions, kill_process, kill_process_group, waitpid};
use support::{Process, Signal, eventually};

/// Dropping it kills all of its processes.
pub struct Service {
    first: Process,
    /// The id of the process that serves now.
    pub current: u32,
}

fn pid(id: u32) -> Pid {
    Pid::from_raw(id as i32).unwrap()
}

impl Service {
    pub fn spawn(command: &mut Command, stdin: impl Into<Stdio>) -> Self {
        // A successor outlives its parent. This makes it a child of the test, which can wait for it.
        rustix::process::set_child_subreaper(Some(pid(std::process::id()))).unwrap();
        let command = command.process_group(0).env("RUST_LOG", "info");
        let first = Process::spawn_with_stdin(command, stdin);
        Self { current: first.id(), first }
    }

    /// Spawns it, and waits until it is Ready.
    pub fn start(command: &mut Command, stdin: impl Into<Stdio>) -> Self {
        let service = Self::spawn(command, stdin);
        service.await_log("] ready");
        service
    }

    pub fn addr(&self) -> SocketAddr {
        self.await_log("listening on http://").parse().unwrap()
    }

    pub fn admin_addr(&self) -> SocketAddr {
        self.await_log("admin listener on http://").parse().unwrap()
    }

    pub fn log(&self) -> String {
        self.first.log()
    }

    #[track_caller]
    pub fn await_log(&self, needle: &str) -> String {
        self.first.await_log(needle)
    }

    pub fn signal(&self, signal: Signal) {
        self.signal_process(self.current, signal);
    }

    pub fn signal_process(&self, id: u32, signal: Signal) {
        kill_process(pid(id), signal).unwrap();
    }

    /// Runs `action`, waits for a new line with `needle` in it, and returns what follows that.
    #[track_caller]
    pub fn logs_after(&self, needle: &str, action: impl FnOnce()) -> String {
        let earlier = self.log().matches(needle).count();
        action();
        let line = || Some(self.log().split(needle).nth(earlier + 1)?.lines().next()?.to_owned());
        eventually(needle, || line().is_some());
        line().unwrap()
    }

    /// Runs `trigger`, and waits until a successor has taken over. Returns the old process's id.
    #[track_caller]
    pub fn hand_over(&mut self, trigger: impl FnOnce(&Self)) -> u32 {
        let line = self.logs_after("reloaded: process ", || trigger(self));
        std::mem::replace(&mut self.current, line.split(' ').next().unwrap().parse().unwrap())
    }

    /// Reloads with SIGHUP, and waits until the old process has exited with 0.
    #[track_caller]
    pub fn reload(&mut self) {
        let old = self.hand_over(|service| service.signal(Signal::HUP));
        assert_eq!(self.wait_for(old), Some(0));
    }

    /// Sends SIGTERM, and waits until the current process has exited with 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.wait(), Some(0));
    }

    /// Waits for the current process, and returns its exit code unless a signal ended it.
    #[track_caller]
    pub fn wait(&mut self) -> Option<i32> {
        self.wait_for(self.current)
    }

    #[track_caller]
    pub fn wait_for(&mut self, id: u32) -> Option<i32> {
        if id == self.first.id() {
            // Its log ends only with its last successor, so `Process::wait` would not return.
            eventually("the process exits", || !self.first.is_running());
            return self.first.exit_status()?.code();
        }
        let mut status = None;
        eventually("the process exits", || {
            status = waitpid(Some(pid(id)), WaitOptions::NOHANG).ok().flatten();
            status.is_some()
        });
        status?.1.exit_status()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = kill_process_group(pid(self.first.id()), Signal::KILL);
    }
}
