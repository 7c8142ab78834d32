//! Runs a part of a test in a process of its own, for what is global: loggers, signals and limits.

use std::process::{Command, Stdio};
use std::{env, process, thread};

use crate::Process;

/// Starts a copy of the current test, which runs `program` at this call and then exits with 0.
pub fn spawn(program: impl FnOnce()) -> Process {
    const MARK: &str = "TEST_IS_THE_CHILD";
    if env::var_os(MARK).is_some() {
        program();
        process::exit(0);
    }
    let test = thread::current().name().unwrap().to_owned();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", &test, "--nocapture", "--include-ignored"]).env(MARK, "1");
    Process::spawn(command.stdout(Stdio::null()))
}
