//! A running board.

use std::process::Command;
use std::sync::Mutex;

use rustix::process::{Pid, kill_process};
use support::{Port, Signal, Testbed, eventually};
use tempfile::TempDir;

pub const PASSWORD: &str = "correct horse";

pub struct Board {
    /// The first process. Its successors write to the same log.
    pub first: Testbed,
    /// The process that serves now.
    current: Mutex<Pid>,
    pub data: TempDir,
    port: Port,
}

impl Board {
    pub fn start() -> Self {
        Self::start_in(tempfile::tempdir().unwrap())
    }

    pub fn start_in(data: TempDir) -> Self {
        let port = Port::reserve();
        let (first, current) = launch(&data, &port, PASSWORD);
        Self { first, current, data, port }
    }

    pub fn stop(&mut self) {
        self.first.signal(Signal::TERM);
        assert!(self.first.wait().success());
    }

    pub fn start_again(&mut self, password: &str) {
        (self.first, self.current) = launch(&self.data, &self.port, password);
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

pub fn command(data: &TempDir, password: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_board"));
    command.env("BOARD_DATA", data.path()).env("BOARD_SECRET", "s".repeat(32));
    command.env("BOARD_PASSWORD", password);
    command
}

fn launch(data: &TempDir, port: &Port, password: &str) -> (Testbed, Mutex<Pid>) {
    let addr = port.addr.to_string();
    let settings = [("ADDR", &*addr), ("RELOAD_SIGNAL", "SIGHUP"), ("DRAIN_IDLE", "1s")];
    let process = Testbed::start_as(&mut command(data, password), &settings);
    let id = Pid::from_raw(process.id() as i32).unwrap();
    (process, Mutex::new(id))
}

impl Drop for Board {
    fn drop(&mut self) {
        let current = self.current.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        // The first process is killed when it is dropped.
        if current.as_raw_pid() as u32 != self.first.id() {
            let _ = kill_process(*current, Signal::KILL);
        }
    }
}
