//! Child processes that cannot outlive the drill.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::error::Result;

/// Waits for the end of its input, which comes when the drill dies, and then kills its group.
const WATCHDOG: &str = "trap '' HUP INT TERM; read _; kill -s KILL 0";

/// A process and its descendants, treated as a container is: SIGTERM goes to the first process
/// alone, and when that one exits or this value is dropped, all of them are killed.
#[derive(Debug)]
pub struct Process {
    child: Child,
    /// Leads the process group. It covers the one case that `drop` cannot, SIGKILL to the drill.
    watchdog: Child,
}

impl Process {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let group = Pid::from_child(&watchdog).as_raw_nonzero().get();
        match command.stdin(Stdio::null()).process_group(group).spawn() {
            Ok(child) => Ok(Self { child, watchdog }),
            Err(error) => watchdog.wait().and(Err(error)),
        }
    }

    /// Runs a user's shell command. Its output goes to stderr, since stdout is for the result.
    pub fn shell(script: &str, variables: &[(&str, String)]) -> Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).envs(variables.iter().cloned());
        Self::spawn(command.stdout(io::stderr()))
            .map_err(|error| format!("cannot run {script:?}: {error}").into())
    }

    pub fn terminate(&mut self) -> io::Result<()> {
        // Once a child has been waited for, its id may belong to someone else.
        if self.exit_status()?.is_none() {
            kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        }
        Ok(())
    }

    pub fn kill(&mut self) {
        kill_process_group(Pid::from_child(&self.watchdog), Signal::KILL).ok();
        // It may have left the group, as `timeout` does to lead one of its own.
        if let Ok(None) = self.exit_status() {
            kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
            self.child.kill().ok();
        }
    }

    pub fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        self.child.wait().ok();
        self.watchdog.wait().ok();
    }
}
