//! Child processes that cannot outlive the drill.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};

use super::procfs;
use crate::error::Result;

/// Waits for the end of its input, which comes when the drill dies, and then kills its group.
const WATCHDOG: &str = "trap '' HUP INT TERM; read _; kill -s KILL 0";

/// A process and its descendants, treated as a container is: signals go to the first process
/// alone, and all of them are killed when this value is dropped.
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
        match command.process_group(group).spawn() {
            Ok(child) => Ok(Self { child, watchdog }),
            Err(error) => watchdog.wait().and(Err(error)),
        }
    }

    /// Runs a user's shell command. Its output goes to stderr, since stdout is for the result.
    pub fn shell(script: &str, variables: &[(&str, String)]) -> Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).envs(variables.iter().cloned());
        Self::spawn(command.stdin(Stdio::null()).stdout(io::stderr()))
            .map_err(|error| format!("cannot run {script:?}: {error}").into())
    }

    pub fn signal(&mut self, signal: Signal) -> io::Result<()> {
        // Once a child has been waited for, its id may belong to someone else.
        if self.child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.child), signal)?;
        }
        Ok(())
    }

    pub fn kill(&mut self) {
        kill_process_group(Pid::from_child(&self.watchdog), Signal::KILL).ok();
        // It may have left the group, as `timeout` does to lead one of its own.
        if let Ok(None) = self.child.try_wait() {
            kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
            self.child.kill().ok();
        }
    }

    /// How the first process ended, if it has. Fails if it would wait for the user for ever.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        let status = self.child.try_wait()?;
        if status.is_none() && [&self.watchdog, &self.child].into_iter().any(waits_for_terminal) {
            return Err("a command asked for input on the terminal, and the drill gives it none; \
                        make it run without a prompt, as `sudo -n` and `ssh -o BatchMode=yes` do"
                .into());
        }
        Ok(status)
    }

    /// Whether the first process is known to leave `signal` to its default action.
    pub fn has_no_handler_for(&self, signal: Signal) -> bool {
        procfs::handles(self.child.id(), signal.as_raw()) == Some(false)
    }

    /// The ids of the processes that are running. It is empty on systems other than Linux.
    pub fn members(&self) -> BTreeSet<u32> {
        let mut members = procfs::members_of(&[self.watchdog.id(), self.child.id()]);
        members.remove(&self.watchdog.id());
        members
    }
}

/// When a process outside the foreground uses the terminal, the kernel stops its whole group.
fn waits_for_terminal(child: &Child) -> bool {
    let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let status = waitid(WaitId::Pid(Pid::from_child(child)), options).ok().flatten();
    let signal = status.and_then(|status| status.stopping_signal());
    matches!(signal, Some(libc::SIGTTIN | libc::SIGTTOU))
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        self.child.wait().ok();
        self.watchdog.wait().ok();
    }
}
