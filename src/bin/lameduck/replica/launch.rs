//! Starts the server's command.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use super::output::Output;
use super::ports::Ports;
use super::process::Process;
use crate::cli::{Options, tip_for_missing_program};
use crate::error::Result;

/// Passes the socket on its standard input as `sd_listen_fds(3)` expects it. A shell does this
/// because `LISTEN_PID` must be the server's own process id, which is known only after the fork.
const ACTIVATE: &str = r#"export LISTEN_FDS=1 LISTEN_PID=$$; exec "$@" 3<&0 </dev/null"#;

pub fn launch(options: &Options, ports: &Ports) -> Result<(Process, Output)> {
    let (program, arguments) = options.command.split_first().ok_or("name a server to run")?;
    let mut command = Command::new(if ports.listener.is_some() { "/bin/sh" } else { program });
    match &ports.listener {
        Some(listener) => command
            .args(["-c", ACTIVATE, "sh", program])
            .env_remove("LISTEN_FDNAMES")
            .stdin(OwnedFd::from(listener.try_clone()?)),
        None => command.stdin(Stdio::null()),
    };
    let (reader, writer) = io::pipe()?;
    command
        .args(arguments)
        .envs(ports.variables())
        .envs(options.settings.iter().cloned())
        .stdout(writer.try_clone()?)
        .stderr(writer);
    let process = Process::spawn(&mut command).map_err(|error| {
        let message = format!("cannot run {program:?}: {error}");
        match tip_for_missing_program(&options.command) {
            Some(tip) if error.kind() == ErrorKind::NotFound => format!("{message}\n  tip: {tip}"),
            _ => message,
        }
    })?;
    Ok((process, Output::follow(reader)))
}
