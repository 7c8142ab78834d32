//! A running board.

use std::process::Command;
use std::sync::Mutex;

use rustix::process::{Pid, kill_process};
use support::{Signal, Testbed, eventually};
use tempfile::TempDir;

pub const PASSWORD: &str = "correct horse";

pub struct Board {
    /// The first process. Its successors write to the same log.
    pub first: Testbed,
    /// The process that serves now.
    current: Mutex<Pid>,
    pub data: TempDir,
}

impl Board {
    pub fn start() -> Self {
        let data = tempfile::tempdir().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_board"));
        command.env("BOARD_DATA", data.path()).env("BOARD_SECRET", "s".repeat(32));
        command.env("BOARD_PASSWORD", PASSWORD);
        let settings = [("RELOAD_SIGNAL", "SIGHUP"), ("DRAIN_IDLE", "1s")];
        let first = Testbed::start_as(&mut command, &settings);
        let current = Mutex::new(Pid::from_raw(first.id() as i32).unwrap());
        Self { first, current, data }
    }

    /// Replaces the process, and waits until the new one has taken over.
    pub fn reload(&self) {
        let successors = || -> Vec<Pid> {
            let id = |line: &str| {
                line.split_once("reloaded: process ")?.1.split(' ').next()?.parse().ok()
            };
            self.first.log().lines().filter_map(id).filter_map(Pid::from_raw).collect()
        };
        let (mut current, before) = (self.current.lock().unwrap(), successors().len());
        kill_process(*current, Signal::HUP).unwrap();
        eventually("a successor takes over", || successors().len() > before);
        *current = successors()[before];
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        let current = self.current.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        let _ = kill_process(*current, Signal::KILL);
    }
}
